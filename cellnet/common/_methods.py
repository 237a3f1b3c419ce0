"""Tensor's operators, and its methods that are no function of `cellnet.ops` or take other arguments than it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from cellnet import _checks
from cellnet.common import _integer_gradients, _tracing
from cellnet.common._wrapping import (
    Wrapper,
    any_spelling,
    functions,
    indices,
    optional_dtype,
    sizes,
    torch_dtype,
    unwrap,
    wrap,
)
from cellnet.common.dtype import Type

if TYPE_CHECKING:
    from cellnet.common._op_methods import OpMethods
    from cellnet.common._wrapping import Axes
    from cellnet.common.tensor import Tensor
else:
    OpMethods = Wrapper  # The declarations in `cellnet.ops` add their methods to it.

_OPERANDS = (Wrapper, torch.Tensor, int, float, complex, np.ndarray, np.generic, list, tuple, *_tracing.SYMBOLS)


def _operator(name: str, *, reflected: bool = False) -> Callable[[Any, Any], Tensor]:
    def method(self: Any, other: Any) -> Tensor:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        function = getattr(functions, name)
        return function(other, self) if reflected else function(self, other)

    return method


def _operators(name: str) -> tuple[Callable[[Any, Any], Tensor], ...]:
    return _operator(name), _operator(name, reflected=True)


def _prefix(name: str) -> Callable[[Any], Tensor]:
    return lambda self: getattr(functions, name)(self)


def _cast(dtype: torch.dtype) -> Callable[[Any], Tensor]:
    return lambda self: self.to(dtype)


def _extreme(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, return_indices: bool = False, **kwargs: Any) -> Any:
        """Values and indices along an axis that is given by position or as ``dim``; with ``axis=``, values alone."""
        axis = args[0] if args else kwargs.get("axis", kwargs.get("dim"))
        if isinstance(axis, tuple | list):
            return getattr(self, f"a{name}")(*args, **kwargs)
        pair = getattr(functions, name)(self, *args, **kwargs)
        like_torch = axis is not None and kwargs.keys() <= {"dim", "keepdim"}
        return pair if like_torch or return_indices else pair[0]

    return method


def _new(name: str) -> Callable[..., Tensor]:
    def method(self: Any, size: Any, dtype: Any = None) -> Tensor:
        return wrap(getattr(self._data, name)(sizes(size), dtype=optional_dtype(dtype)))

    return method


class Methods(OpMethods):
    __slots__ = ()

    # Operators. As in MindSpore, ``x += y`` makes a new Tensor, and ``self.parameter += y`` in a Cell assigns it.

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("true_divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("pow")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __eq__: Any = _operator("equal")
    __ne__: Any = _operator("not_equal")
    __neg__, __abs__, __invert__ = map(_prefix, ("neg", "abs", "logical_not"))

    def __pos__(self) -> Self:
        return self

    # Element by element

    def add(self: Any, other: Any, *, alpha: float = 1) -> Tensor:
        """``self + alpha * other``."""
        return functions.add(self, other if alpha == 1 else alpha * other)

    def sub(self: Any, other: Any, *, alpha: float = 1) -> Tensor:
        """``self - alpha * other``."""
        return functions.sub(self, other if alpha == 1 else alpha * other)

    subtract = sub

    def allclose(self: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
        return bool(self.isclose(other, rtol, atol, equal_nan).all())

    def where(self, condition: Any, y: Any) -> Tensor:
        """This Tensor where `condition` is true, and `y` elsewhere."""
        return functions.where(condition, self, y)

    @any_spelling
    def softmax(self, axis: int = -1, dtype: Any = None) -> Tensor:
        return functions.softmax(self, axis, dtype=dtype)

    # Along axes

    max, min = _extreme("max"), _extreme("min")

    @any_spelling
    def sum(self, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
        """The sum over `axis`, or over everything. ``sum(axis, True)`` keeps the axes too."""
        if isinstance(dtype, bool):
            dtype, keepdims = None, dtype
        return functions.sum(self, axis, keepdims, dtype=dtype)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
        """The sum of a diagonal."""
        return functions.sum(functions.diagonal(self, offset, axis1, axis2), -1, dtype=dtype)

    # Shape

    def dim(self) -> int:
        return self._data.ndim

    def numel(self) -> int:
        return self._data.numel()

    ndimension, nelement = dim, numel

    def stride(self, dim: int | None = None) -> Any:
        """The steps along each axis, or along one, in elements."""
        return list(self._data.stride()) if dim is None else self._data.stride(dim)

    def is_contiguous(self) -> bool:
        return self._data.is_contiguous()

    def reshape(self: Any, *shape: Any) -> Tensor:
        return functions.reshape(self, sizes(*shape))

    def reshape_as(self, other: Tensor) -> Tensor:
        return self.reshape(other.shape)

    def view(self, *shape: Any) -> Tensor:
        """`reshape`, or with a dtype the same bytes read as that."""
        if len(shape) == 1 and isinstance(shape[0], Type):
            return wrap(self._data.view(shape[0]._torch))
        return self.reshape(*shape)

    view_as = reshape_as

    def flatten(self, *args: Any, order: str = "C", **kwargs: Any) -> Tensor:
        """Join the axes from ``start_dim`` to ``end_dim``, by default all. `order` may come first."""
        if args and isinstance(args[0], str):
            order, args = args[0], args[1:]
        _checks.only("flatten", "order", order, "C")
        return wrap(self._data.flatten(*args, **kwargs))

    def ravel(self) -> Tensor:
        return self.flatten()

    def permute(self: Any, *axis: Any) -> Tensor:
        return functions.permute(self, sizes(*axis))

    def transpose(self: Any, *axes: Any) -> Tensor:
        """Exchange two axes given one by one, put all axes in a given order, or with no argument reverse them."""
        if len(axes) == 2:
            return functions.swapaxes(self, *axes)
        return self.permute(sizes(*axes) or range(self.ndim)[::-1])

    def broadcast_to(self: Any, *shape: Any) -> Tensor:
        return functions.broadcast_to(self, sizes(*shape))

    expand = broadcast_to

    def expand_as(self, other: Tensor) -> Tensor:
        return self.broadcast_to(other.shape)

    def repeat(self, *repeats: Any, axis: int | None = None) -> Tensor:
        """Repeat the whole Tensor along each axis. With ``axis=``, as before MindSpore 2.6, repeat each slice."""
        if axis is not None:
            return functions.repeat_interleave(self, *repeats, axis)
        return wrap(self._data.repeat(sizes(*repeats)))

    def gather(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        """``gather(indices, axis)`` picks slices; ``gather(dim, index)`` is `gather_elements`."""
        by_element = "index" in kwargs or (len(args) > 1 and isinstance(args[1], Wrapper))
        return (functions.gather_elements if by_element else functions.gather)(self, *args, **kwargs)

    def take(self: Any, index: Any, axis: int | None = None, mode: str = "clip") -> Tensor:
        """The slices along `axis`, or the elements, at `index`. One out of range is clipped or wrapped by `mode`."""
        source, along = (self.flatten(), 0) if axis is None else (self, axis)
        chosen, length = indices(index), source.shape[along]
        if _checks.choice("take", "mode", mode, ("clip", "wrap", "raise")) != "raise":
            chosen = chosen % length if mode == "wrap" else chosen.clamp(-length, length - 1)
        return functions.gather(source, chosen, along)

    def select(self, *args: Any, **kwargs: Any) -> Tensor:
        """``select(dim, index)`` is one slice, and ``select(condition, y)`` is `where`."""
        if "condition" in kwargs or (args and isinstance(args[0], Wrapper)):
            return self.where(*args, **kwargs)
        return wrap(self._data.select(*args, **kwargs))

    def index_add(self, dim: Any, index: Any, source: Any, *, alpha: float = 1) -> Tensor:
        """A copy with `source` added to the slices at `index`. The order may also be ``(index, source, dim)``."""
        if isinstance(dim, Wrapper):
            dim, index, source = source, dim, index
        return wrap(self._data.index_add(dim, indices(index), unwrap(source), alpha=alpha))

    def scatter_add(self, *args: Any, **kwargs: Any) -> Tensor:
        """``scatter_add(dim, index, src)`` adds elements; ``scatter_add(indices, updates)`` is `tensor_scatter_add`."""
        if len(args) + len(kwargs) == 2:
            return functions.tensor_scatter_add(self, *args, **kwargs)
        given = dict(zip(("dim", "index", "src"), args, strict=False), **kwargs)
        return functions.tensor_scatter_elements(self, given["index"], given["src"], given["dim"], "add")

    def index_put(self, indices: Any, values: Any, accumulate: bool = False) -> Tensor:
        """A copy with `values` written or added at ``self[tuple(indices)]``."""
        places = tuple(map(unwrap, indices))
        if any(part.dtype == torch.bool for part in places):
            _tracing.refuse(_tracing.SHAPE_FROM_VALUES)
        return wrap(self._data.index_put(places, unwrap(values).to(self._data.dtype), accumulate))

    # Types and copies

    def astype(self, dtype: Any, copy: bool = True) -> Tensor:
        """The values in `dtype`. A gradient passes through integers too, rounded towards 0."""
        data = self._data.to(torch_dtype(dtype), copy=copy)
        if self._data.requires_grad:
            _integer_gradients.note_cast(self._data, data)
        return wrap(data)

    def to(self, dtype: Any, *, copy: bool = False) -> Tensor:
        """The values in `dtype`, or in that of another Tensor."""
        return self.astype(dtype._data.dtype if isinstance(dtype, Wrapper) else dtype, copy)

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other)

    def is_complex(self) -> bool:
        return self._data.is_complex()

    def is_floating_point(self) -> bool:
        return self._data.is_floating_point()

    def copy(self) -> Tensor:
        return wrap(self._data.clone())

    def clone(self) -> Tensor:
        return wrap(self._data.clone())

    def contiguous(self) -> Tensor:
        return wrap(self._data.contiguous())

    def init_data(self) -> Self:
        """Return this Tensor, which has had its values from the start."""
        return self

    new_zeros, new_ones, new_empty = _new("new_zeros"), _new("new_ones"), _new("new_zeros")

    def new_full(self: Any, size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
        return functions.full(size, fill_value, dtype=dtype or self.dtype)

    def fill(self, value: float) -> Tensor:
        """A new Tensor like this one, full of `value`."""
        return wrap(torch.full_like(self._data, value))

    # Writing

    def copy_(self: Any, src: Any) -> Tensor:
        """Overwrite the values with `src`, which is broadcast and cast."""
        self[...] = src
        return self

    def fill_(self, value: Any) -> Tensor:
        return self.copy_(value)

    def zero_(self) -> Tensor:
        return self.copy_(0)

    def assign_value(self, value: Any) -> Tensor:
        return self.copy_(value)

    def uniform_(self: Any, from_: float = 0, to: float = 1) -> Tensor:
        return self.copy_(functions.rand(self.shape) * (to - from_) + from_)

    def normal_(self: Any, mean: float = 0, std: float = 1) -> Tensor:
        return self.copy_(functions.normal(self.shape, mean, std))

    def exponential_(self: Any, lambd: float = 1) -> Tensor:
        return self.copy_(-(-functions.rand(self.shape)).log1p() / lambd)

    def index_add_(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.copy_(self.index_add(*args, **kwargs))

    def scatter_add_(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.copy_(self.scatter_add(*args, **kwargs))

    def index_put_(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.copy_(self.index_put(*args, **kwargs))

    def fill_diagonal_(self, fill_value: float, wrap: bool = False) -> Tensor:
        return self.copy_(self._data.clone().fill_diagonal_(fill_value, wrap))

    # These come last, because they hide Python's types in the class's body.
    def type(self: Any, dtype: Any = None) -> Any:
        """`to`, or with no argument the dtype's name."""
        return str(self.dtype) if dtype is None else self.to(dtype)

    half, float, double, bfloat16 = map(_cast, (torch.float16, torch.float32, torch.float64, torch.bfloat16))
    bool, byte, short, int, long = map(_cast, (torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64))
