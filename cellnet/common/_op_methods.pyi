# Generated from the declarations in ops/ by `python -m tests.conformance.update`. Do not edit.
from collections.abc import Sequence
from typing import Any
from cellnet.common._wrapping import Axes, Wrapper
from cellnet.common.tensor import Tensor
from cellnet.ops import function as F

class OpMethods(Wrapper):
    swapaxes, moveaxis, t, tile, flip, roll, tril = F.swapaxes, F.moveaxis, F.t, F.tile, F.flip, F.roll, F.tril
    triu, masked_select, nonzero, abs, neg, sign = F.triu, F.masked_select, F.nonzero, F.abs, F.neg, F.sign
    square, sqrt, rsqrt, reciprocal, exp, expm1, log = F.square, F.sqrt, F.rsqrt, F.reciprocal, F.exp, F.expm1, F.log
    log1p, log2, log10, sin, cos, tan, asin, acos = F.log1p, F.log2, F.log10, F.sin, F.cos, F.tan, F.asin, F.acos
    atan, sinh, cosh, erf, erfc, floor, ceil, trunc = F.atan, F.sinh, F.cosh, F.erf, F.erfc, F.floor, F.ceil, F.trunc
    isfinite, isinf, isnan, logical_not, mul = F.isfinite, F.isinf, F.isnan, F.logical_not, F.mul
    true_divide, floor_divide, remainder, fmod, atan2 = F.true_divide, F.floor_divide, F.remainder, F.fmod, F.atan2
    maximum, minimum, equal, eq, not_equal, ne = F.maximum, F.minimum, F.equal, F.equal, F.not_equal, F.not_equal
    less, lt, less_equal, le, greater, gt = F.less, F.less, F.less_equal, F.less_equal, F.greater, F.greater
    greater_equal, ge, logical_and, logical_or = F.greater_equal, F.greater_equal, F.logical_and, F.logical_or
    logical_xor, bitwise_and, bitwise_or, bitwise_xor = F.logical_xor, F.bitwise_and, F.bitwise_or, F.bitwise_xor
    pow, div, round, isclose, nan_to_num, clamp, clip = F.pow, F.div, F.round, F.isclose, F.nan_to_num, F.clamp, F.clamp
    lerp, masked_fill, matmul, mm, bmm, dot, outer = F.lerp, F.masked_fill, F.matmul, F.mm, F.bmm, F.dot, F.outer
    sigmoid, tanh, hardshrink, unfold, fold = F.sigmoid, F.tanh, F.hardshrink, F.unfold, F.fold
    def squeeze(self, axis: Axes = None, **synonyms: Any) -> Tensor: """Remove the axes of size 1, or those of them that are in `axis`."""
    def expand_dims(self, axis: int = ..., **synonyms: Any) -> Tensor: """Insert an axis of size 1."""
    def unsqueeze(self, axis: int = ..., **synonyms: Any) -> Tensor: """Insert an axis of size 1."""
    def repeat_interleave(self, repeats: Any, axis: int | None = None, **synonyms: Any) -> Tensor: """Repeat each slice along `axis`, or each element, `repeats` times: one count, or one for each."""
    def split(self, split_size_or_sections: int | Sequence[int], axis: int = 0, **synonyms: Any) -> tuple[Tensor, ...]: """Pieces of one size, of which the last may be smaller, or of the listed sizes."""
    def chunk(self, chunks: int, axis: int = 0, **synonyms: Any) -> tuple[Tensor, ...]: """At most `chunks` pieces of one size, of which the last may be smaller."""
    def unbind(self, axis: int = 0, **synonyms: Any) -> tuple[Tensor, ...]: """The slices along `axis`, each without that axis."""
    def narrow(self, axis: int = ..., start: int = ..., length: int = ..., **synonyms: Any) -> Tensor: """`length` slices along `axis`, from `start` on."""
    def index_select(self, axis: int = ..., index: Tensor = ..., **synonyms: Any) -> Tensor: """The slices at `index` along `axis`."""
    def gather_elements(self, dim: int = ..., index: Tensor = ..., **synonyms: Any) -> Tensor: """One element for each of `index`, which gives its position along `dim`."""
    def scatter(self, axis: int = ..., index: Tensor = ..., src: Any = ..., **synonyms: Any) -> Tensor: """A copy of `input` with `src` at the places that `gather_elements` would read."""
    def add_(self, *args: Any, **kwargs: Any) -> Tensor: """`add`, written into this Tensor."""
    def sub_(self, *args: Any, **kwargs: Any) -> Tensor: """`sub`, written into this Tensor."""
    def mul_(self, *args: Any, **kwargs: Any) -> Tensor: """`mul`, written into this Tensor."""
    def mean(self, axis: Axes = None, keep_dims: bool = False, *, dtype: Any = None, **synonyms: Any) -> Tensor: """The mean over `axis`, or over everything. That of integers is rounded towards 0."""
    def prod(self, axis: Axes = None, keep_dims: bool = False, dtype: Any = None, **synonyms: Any) -> Tensor: """The product over `axis`, or over everything."""
    def amax(self, axis: Axes = None, keepdims: bool = False, *, initial: Any = None, where: Any = None, **synonyms: Any) -> Tensor: """The largest element over `axis`, or of all. Equal ones share the gradient."""
    def amin(self, axis: Axes = None, keepdims: bool = False, *, initial: Any = None, where: Any = None, **synonyms: Any) -> Tensor: """The smallest element over `axis`, or of all. Equal ones share the gradient."""
    def argmax(self, dim: int | None = None, keepdim: bool = False, **synonyms: Any) -> Tensor: """The int64 index of the first largest element along `dim`, or in the flattened tensor."""
    def argmin(self, axis: int | None = None, keepdims: bool = False, **synonyms: Any) -> Tensor: """The int32 index of the first smallest element along `axis`, or in the flattened tensor."""
    def var(self, axis: Axes = None, ddof: int = 0, keepdims: bool = False, **synonyms: Any) -> Tensor: """The variance, with the divisor ``n - ddof``."""
    def std(self, axis: Axes = None, ddof: int = 0, keepdims: bool = False, **synonyms: Any) -> Tensor: """The standard deviation, with the divisor ``n - ddof``."""
    def norm(self, ord: Any = None, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None, **synonyms: Any) -> Tensor: """A vector norm over one axis or a matrix norm over two. By default, the 2-norm of all elements."""
    def logsumexp(self, dim: Axes = ..., keepdim: bool = False, **synonyms: Any) -> Tensor: """``log(sum(exp(input)))``, computed without overflow."""
    def all(self, axis: Axes = None, keep_dims: bool = False, **synonyms: Any) -> Tensor: """Whether every element is true."""
    def any(self, axis: Axes = None, keep_dims: bool = False, **synonyms: Any) -> Tensor: """Whether some element is true."""
    def cumsum(self, axis: int | None = None, dtype: Any = None, **synonyms: Any) -> Tensor: """The running sum along `axis`, or of the flattened tensor."""
    def cumprod(self, dim: int = ..., dtype: Any = None, **synonyms: Any) -> Tensor: """The running product along `dim`. Integers give int64."""
    def sort(self, axis: int = -1, descending: bool = False, stable: bool = False, **synonyms: Any) -> tuple[Tensor, Tensor]: """The sorted elements and their int32 indices. Equal elements always keep their order."""
    def argsort(self, axis: int = -1, descending: bool = False, stable: bool = False, **synonyms: Any) -> Tensor: """The int32 indices that sort `input`."""
    def topk(self, k: int, dim: int | None = None, largest: bool = True, sorted: bool = True, **synonyms: Any) -> tuple[Tensor, Tensor]: """The `k` largest or smallest elements, always in order, and their int32 indices. In a tie the first wins."""
    def div_(self, *args: Any, **kwargs: Any) -> Tensor: """`div`, written into this Tensor."""
    def clamp_(self, *args: Any, **kwargs: Any) -> Tensor: """`clamp`, written into this Tensor."""
    def masked_fill_(self, *args: Any, **kwargs: Any) -> Tensor: """`masked_fill`, written into this Tensor."""
