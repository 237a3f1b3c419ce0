"""New tensors, on the context's device."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from cellnet import _checks, _config
from cellnet.common import Tensor, dtype_to_nptype, float32, int32, int64
from cellnet.common._wrapping import indices, operand, optional_dtype, sizes, unwrap, wrap
from cellnet.ops._declaration import op
from cellnet.ops.function.math_func import where

_Shape = int | Sequence[int]


@op(primitive="FillV2")
def full(size: _Shape, fill_value: Any, *, dtype: Any = None) -> Tensor:
    """Every element is `fill_value`, a number or a Tensor, which also gives the dtype if there is none."""
    value, target = operand(fill_value), optional_dtype(dtype)
    if isinstance(value, torch.Tensor):
        return wrap(value.reshape(()).to(target or value.dtype).expand(sizes(size)).clone())
    return wrap(torch.full(sizes(size), value, dtype=target, device=_config.device()))


@op(primitive="Fill")
def fill(type: Any, shape: _Shape, value: Any) -> Tensor:
    """`full`, with the dtype first."""
    return full(shape, value, dtype=type)


@op(primitive="Zeros")
def zeros(size: _Shape, dtype: Any = None) -> Tensor:
    """All zeros, by default in float32."""
    return full(size, 0.0, dtype=dtype)


@op(primitive="Ones")
def ones(shape: _Shape, dtype: Any = None) -> Tensor:
    """All ones, by default in float32."""
    return full(shape, 1.0, dtype=dtype)


@op()
def full_like(input: Tensor, fill_value: Any, *, dtype: Any = None) -> Tensor:
    """`full` with the shape of `input`, and by default its dtype."""
    like = unwrap(input)
    return full(like.shape, fill_value, dtype=dtype or like.dtype)


@op(primitive="ZerosLike", numpy="zeros_like(a, dtype)")
def zeros_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    """Zeros with the shape of `input`, and by default its dtype."""
    return full_like(input, 0, dtype=dtype)


@op(primitive="OnesLike", numpy="ones_like(a, dtype)")
def ones_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    """Ones with the shape of `input`, and by default its dtype."""
    return full_like(input, 1, dtype=dtype)


@op(primitive="Eye")
def eye(n: int, m: int | None = None, dtype: Any = None) -> Tensor:
    """An `n` by `m` matrix with ones on its diagonal."""
    return wrap(torch.eye(n, n if m is None else m, dtype=optional_dtype(dtype), device=_config.device()))


@op()
def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Tensor:
    """The numbers from `start` up to but without `end`. Integers give int64, and floats float32."""
    bounds = (0, start, step) if end is None else (start, end, step)
    first, last, gap = (value.item() if hasattr(value, "item") else value for value in bounds)
    if gap == 0:
        raise ValueError("arange: step must not be 0.")
    whole = all(isinstance(value, int | torch.SymInt) for value in (first, last, gap))
    count = max(0, (last - first + gap - (1 if gap > 0 else -1)) // gap if whole else math.ceil((last - first) / gap))
    steps = torch.arange(count, dtype=torch.int64 if whole else torch.float64, device=_config.device())
    return wrap(first + gap * steps).to(dtype or (int64 if whole else float32))


@op(primitive="Range(maxlen)")
def range(start: Any, end: Any, step: Any, maxlen: int = 1_000_000) -> Tensor:
    """`arange` of at most `maxlen` numbers, in the dtype of `start` if that is a Tensor."""
    result = arange(start, end, step, dtype=getattr(start, "dtype", None))
    if result.size > maxlen:
        raise ValueError(f"range gives {result.size} numbers, but maxlen is {maxlen}. Raise maxlen, or use arange.")
    return result


@op(primitive="LinSpace")
def linspace(start: Any, end: Any, steps: int) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`."""
    dtype = start._data.dtype if isinstance(start, Tensor) and start.is_floating_point() else None
    return wrap(torch.linspace(operand(start), operand(end), steps, dtype=dtype, device=_config.device()))


@op()
def logspace(start: Any, end: Any, steps: int, base: float = 10, *, dtype: Any = float32) -> Tensor:
    """`base` to the powers of `linspace`."""
    return (base ** linspace(start, end, steps)).to(dtype)


@op()
def meshgrid(*inputs: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """A grid of coordinates for each vector. With ``'xy'`` the first two axes are exchanged."""
    _checks.choice("meshgrid", "indexing", indexing, ("xy", "ij"))
    return tuple(wrap(grid.contiguous()) for grid in torch.meshgrid(*map(unwrap, inputs), indexing=indexing))


@op(primitive="OneHot(axis)")
def one_hot(indices: Tensor, depth: int, on_value: Any = 1, off_value: Any = 0, axis: int = -1) -> Tensor:
    """A new axis of size `depth`, with `on_value` at each index. An index out of range gives `off_value` alone."""
    return where(_hits(indices, depth, axis), on_value, off_value)


def _hits(labels: Tensor, depth: int, axis: int) -> torch.Tensor:
    positions = indices(labels)
    classes = torch.arange(_checks.integer("one_hot", "depth", int(depth), minimum=0), device=positions.device)
    return (positions.unsqueeze(-1) == classes).movedim(-1, axis)


@op()
def sequence_mask(lengths: Tensor, maxlen: int | None = None) -> Tensor:
    """A new last axis that is true up to each length. Without `maxlen`, a step that uses it runs op by op."""
    return arange(lengths.max() if maxlen is None else maxlen) < lengths.unsqueeze(-1)


@op(primitive="ScalarCast")
def scalar_cast(input_x: Any, input_y: Any) -> Any:
    """A number as the Python type that goes with the dtype `input_y`."""
    return dtype_to_nptype(input_y)(input_x.item() if isinstance(input_x, Tensor) else input_x).item()


@op(primitive="ScalarToTensor")
def scalar_to_tensor(input_x: Any, dtype: Any = float32) -> Tensor:
    """A number as a Tensor with no axes."""
    return full((), input_x, dtype=dtype)


@op(primitive="TupleToArray")
def tuple_to_array(input_x: Sequence[Any]) -> Tensor:
    """Numbers as a vector: int32 if the first is an integer, and otherwise float32."""
    return Tensor(input_x, int32 if isinstance(input_x[0], int) else float32)
