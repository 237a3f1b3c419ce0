# Generated from the declarations in ops/ by `python -m tests.conformance.update`. Do not edit.
from collections.abc import Sequence
from typing import Any
from cellnet.common._wrapping import Axes, Wrapper
from cellnet.common.tensor import Tensor
from cellnet.ops import function as F

class OpMethods(Wrapper):
    masked_select, nonzero, argwhere, gather_nd = F.masked_select, F.nonzero, F.argwhere, F.gather_nd
    swapaxes, swapdims, moveaxis, movedim, t, tile = F.swapaxes, F.swapaxes, F.moveaxis, F.moveaxis, F.t, F.tile
    flip, roll, tril, triu, diag, diagonal, rot90 = F.flip, F.roll, F.tril, F.triu, F.diag, F.diagonal, F.rot90
    reverse_sequence, abs, absolute, neg, negative, sign = F.reverse_sequence, F.abs, F.abs, F.neg, F.neg, F.sign
    square, sqrt, rsqrt, reciprocal, exp, expm1, log = F.square, F.sqrt, F.rsqrt, F.reciprocal, F.exp, F.expm1, F.log
    log1p, log2, log10, sin, cos, tan, asin, arcsin = F.log1p, F.log2, F.log10, F.sin, F.cos, F.tan, F.asin, F.asin
    acos, arccos, atan, arctan, sinh, cosh, asinh = F.acos, F.acos, F.atan, F.atan, F.sinh, F.cosh, F.asinh
    acosh, atanh, deg2rad, rad2deg, erfinv, lgamma = F.acosh, F.atanh, F.deg2rad, F.rad2deg, F.erfinv, F.lgamma
    erf, erfc, floor, ceil, trunc, isfinite, isinf = F.erf, F.erfc, F.floor, F.ceil, F.trunc, F.isfinite, F.isinf
    isnan, logical_not, mul, multiply, true_divide = F.isnan, F.logical_not, F.mul, F.mul, F.true_divide
    floor_divide, remainder, fmod, atan2, arctan2 = F.floor_divide, F.remainder, F.fmod, F.atan2, F.atan2
    logaddexp, xlogy, maximum, minimum, equal, eq = F.logaddexp, F.xlogy, F.maximum, F.minimum, F.equal, F.equal
    not_equal, ne, less, lt, less_equal, le = F.not_equal, F.not_equal, F.less, F.less, F.less_equal, F.less_equal
    greater, gt, greater_equal, ge, logical_and = F.greater, F.greater, F.greater_equal, F.greater_equal, F.logical_and
    logical_or, logical_xor, bitwise_and, bitwise_or = F.logical_or, F.logical_xor, F.bitwise_and, F.bitwise_or
    bitwise_xor, pow, div, divide, round, isclose = F.bitwise_xor, F.pow, F.div, F.div, F.round, F.isclose
    nan_to_num, clamp, clip, lerp, addcmul, addcdiv = F.nan_to_num, F.clamp, F.clamp, F.lerp, F.addcmul, F.addcdiv
    masked_fill, matmul, mm, bmm, dot, outer = F.masked_fill, F.matmul, F.mm, F.bmm, F.dot, F.outer
    bernoulli, multinomial, addmm, baddbmm, inner = F.bernoulli, F.multinomial, F.addmm, F.baddbmm, F.inner
    inverse, det, svd, real, imag, conj, sigmoid = F.inverse, F.det, F.svd, F.real, F.imag, F.conj, F.sigmoid
    tanh, hardshrink, unfold, fold = F.tanh, F.hardshrink, F.unfold, F.fold
    def index_select(self, axis: int = ..., index: Tensor = ..., **synonyms: Any) -> Tensor: """The slices at `index` along `axis`."""
    def gather_elements(self, dim: int = ..., index: Tensor = ..., **synonyms: Any) -> Tensor: """One element for each of `index`, which gives its position along `dim`."""
    def scatter(self, axis: int = ..., index: Tensor = ..., src: Any = ..., **synonyms: Any) -> Tensor: """A copy of `input` with `src` at the places that `gather_elements` would read."""
    def scatter_(self, *args: Any, **kwargs: Any) -> Tensor: """`scatter`, written into this Tensor."""
    def index_fill(self, axis: int = ..., index: Tensor = ..., value: Any = ..., **synonyms: Any) -> Tensor: """A copy of `x` whose slices at `index` along `axis` are full of `value`."""
    def index_fill_(self, *args: Any, **kwargs: Any) -> Tensor: """`index_fill`, written into this Tensor."""
    def unique_consecutive(self, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None, **synonyms: Any) -> Any: """One of each run of equal elements, and if asked each element's run and the runs' lengths."""
    def squeeze(self, axis: Axes = None, **synonyms: Any) -> Tensor: """Remove the axes of size 1, or those of them that are in `axis`."""
    def expand_dims(self, axis: int = ..., **synonyms: Any) -> Tensor: """Insert an axis of size 1."""
    def unsqueeze(self, axis: int = ..., **synonyms: Any) -> Tensor: """Insert an axis of size 1."""
    def repeat_interleave(self, repeats: Any, axis: int | None = None, **synonyms: Any) -> Tensor: """Repeat each slice along `axis`, or each element, `repeats` times: one count, or one for each."""
    def split(self, split_size_or_sections: int | Sequence[int], axis: int = 0, **synonyms: Any) -> tuple[Tensor, ...]: """Pieces of one size, of which the last may be smaller, or of the listed sizes."""
    def chunk(self, chunks: int, axis: int = 0, **synonyms: Any) -> tuple[Tensor, ...]: """At most `chunks` pieces of one size, of which the last may be smaller."""
    def tensor_split(self, indices_or_sections: int | Sequence[int], axis: int = 0, **synonyms: Any) -> tuple[Tensor, ...]: """The pieces between the listed indices, or that many pieces whose sizes differ by 1 at most."""
    def unbind(self, axis: int = 0, **synonyms: Any) -> tuple[Tensor, ...]: """The slices along `axis`, each without that axis."""
    def narrow(self, axis: int = ..., start: int = ..., length: int = ..., **synonyms: Any) -> Tensor: """`length` slices along `axis`, from `start` on."""
    def sign_(self, *args: Any, **kwargs: Any) -> Tensor: """`sign`, written into this Tensor."""
    def exp_(self, *args: Any, **kwargs: Any) -> Tensor: """`exp`, written into this Tensor."""
    def log_(self, *args: Any, **kwargs: Any) -> Tensor: """`log`, written into this Tensor."""
    def erfinv_(self, *args: Any, **kwargs: Any) -> Tensor: """`erfinv`, written into this Tensor."""
    def floor_(self, *args: Any, **kwargs: Any) -> Tensor: """`floor`, written into this Tensor."""
    def add_(self, *args: Any, **kwargs: Any) -> Tensor: """`add`, written into this Tensor."""
    def sub_(self, *args: Any, **kwargs: Any) -> Tensor: """`sub`, written into this Tensor."""
    def mul_(self, *args: Any, **kwargs: Any) -> Tensor: """`mul`, written into this Tensor."""
    def floor_divide_(self, *args: Any, **kwargs: Any) -> Tensor: """`floor_divide`, written into this Tensor."""
    def remainder_(self, *args: Any, **kwargs: Any) -> Tensor: """`remainder`, written into this Tensor."""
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
    def cummax(self, axis: int = ..., **synonyms: Any) -> tuple[Tensor, Tensor]: """The running maximum along `axis`, and the index at which each was last reached."""
    def diff(self, n: int = 1, axis: int = -1, prepend: Tensor | None = None, append: Tensor | None = None, **synonyms: Any) -> Tensor: """The differences of neighbours along `axis`, taken `n` times, after joining `prepend` and `append` to `x`."""
    def median(self, axis: int = -1, keepdims: bool = False, **synonyms: Any) -> tuple[Tensor, Tensor]: """The middle elements along `axis`, of two the lower, and their indices."""
    def sort(self, axis: int = -1, descending: bool = False, stable: bool = False, **synonyms: Any) -> tuple[Tensor, Tensor]: """The sorted elements and their int32 indices. Equal elements always keep their order."""
    def argsort(self, axis: int = -1, descending: bool = False, stable: bool = False, **synonyms: Any) -> Tensor: """The int32 indices that sort `input`."""
    def topk(self, k: int, dim: int | None = None, largest: bool = True, sorted: bool = True, **synonyms: Any) -> tuple[Tensor, Tensor]: """The `k` largest or smallest elements, always in order, and their int32 indices. In a tie the first wins."""
    def div_(self, *args: Any, **kwargs: Any) -> Tensor: """`div`, written into this Tensor."""
    def clamp_(self, *args: Any, **kwargs: Any) -> Tensor: """`clamp`, written into this Tensor."""
    def masked_fill_(self, *args: Any, **kwargs: Any) -> Tensor: """`masked_fill`, written into this Tensor."""
    def count_nonzero(self, axis: Axes = (), keep_dims: bool = False, dtype: Any = ..., **synonyms: Any) -> Tensor: """The number of elements that are not 0."""
    def bernoulli_(self, *args: Any, **kwargs: Any) -> Tensor: """`bernoulli`, written into this Tensor."""
    def addmm_(self, *args: Any, **kwargs: Any) -> Tensor: """`addmm`, written into this Tensor."""
    def cross(self, other: Tensor, dim: int | None = None, **synonyms: Any) -> Tensor: """The cross products along `dim`, by default the first axis of size 3."""
    def sigmoid_(self, *args: Any, **kwargs: Any) -> Tensor: """`sigmoid`, written into this Tensor."""
    def tanh_(self, *args: Any, **kwargs: Any) -> Tensor: """`tanh`, written into this Tensor."""
