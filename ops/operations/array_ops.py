"""Shapes, types, slices and new tensors."""

import math
from collections.abc import Sequence
from typing import Any

from cellnet import _checks
from cellnet._compat import row_lookups
from cellnet.common import Parameter, Tensor, int64
from cellnet.common._wrapping import Axes, sizes, wrap
from cellnet.common._wrapping import indices as _indices
from cellnet.ops import _labels
from cellnet.ops import function as F
from cellnet.ops.function.nn_func import _pad_with_itself
from cellnet.ops.operations._from_functions import *  # noqa: F403
from cellnet.ops.primitive import Primitive, _export_classes


class Flatten(Primitive):
    """A matrix with one row for each slice along the first axis."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return F.flatten(input_x) if input_x.ndim > 1 else input_x.reshape(-1, 1)


class TensorShape(Primitive):
    """The shape as an int64 Tensor."""

    def __call__(self, x: Tensor) -> Tensor:
        return Tensor(x.shape, int64)


class Squeeze(Primitive):
    """`squeeze` of `axis`; ``()`` means every axis of size 1."""

    def __init__(self, axis: Axes = ()) -> None:
        self.axis = axis

    def __call__(self, input: Tensor) -> Tensor:
        return F.squeeze(input, self.axis)


class Unstack(Primitive):
    """`unstack` along `axis`, whose size must be `num` if that is given."""

    def __init__(self, axis: int = 0, num: int | None = None) -> None:
        self.axis = axis
        self.num = num

    def __call__(self, x: Tensor) -> tuple[Tensor, ...]:
        if self.num not in (None, x.shape[self.axis]):
            raise ValueError(f"Unstack: num is {self.num}, but axis {self.axis} of shape {x.shape} has another size.")
        return F.unstack(x, self.axis)


class Split(Primitive):
    """`output_num` equal pieces along `axis`."""

    def __init__(self, axis: int = 0, output_num: int = 1) -> None:
        _checks.integer("Split", "output_num", output_num)
        self.axis = axis
        self.output_num = output_num

    def __call__(self, input_x: Tensor) -> tuple[Tensor, ...]:
        length, rest = divmod(input_x.shape[self.axis], self.output_num)
        if rest:
            raise ValueError(
                f"Split cannot cut axis {self.axis} of shape {input_x.shape} into {self.output_num} equal pieces. "
                "Use ops.split with a list of sizes."
            )
        return F.split(input_x, [length] * self.output_num, self.axis)


class Pad(Primitive):
    """Add zeros: `paddings` has their number before and after each axis."""

    def __init__(self, paddings: Sequence[Sequence[int]]) -> None:
        self.paddings = paddings

    def __call__(self, input_x: Tensor) -> Tensor:
        if len(self.paddings) != input_x.ndim:
            raise ValueError(f"Pad needs a pair for each axis of shape {input_x.shape}, but got {self.paddings}.")
        return F.pad(input_x, [count for pair in reversed(self.paddings) for count in pair])


class MirrorPad(Primitive):
    """Extend each axis by its mirror image, without the edge itself or, with ``'SYMMETRIC'``, with it.

    `paddings` is as for `Pad`. If it is a Tensor, a step that uses it runs op by op.
    """

    def __init__(self, mode: str = "REFLECT") -> None:
        self.mode = _checks.choice("MirrorPad", "mode", mode, ("REFLECT", "SYMMETRIC"))

    def __call__(self, input_x: Tensor, paddings: Any) -> Tensor:
        if len(paddings) != input_x.ndim:
            raise ValueError(f"MirrorPad needs a pair for each axis of shape {input_x.shape}, but got {paddings}.")
        return _pad_with_itself(input_x, sizes(paddings), self.mode.lower())  # type: ignore[arg-type]


class PadV3(Primitive):
    """`pad`, whose ``'replicate'`` is ``'edge'`` here. Unless `paddings_contiguous`, all the starts come first."""

    def __init__(self, mode: str = "constant", paddings_contiguous: bool = True) -> None:
        self.mode = _checks.choice("PadV3", "mode", mode, ("constant", "reflect", "edge", "circular"))
        self.paddings_contiguous = paddings_contiguous

    def __call__(self, x: Tensor, paddings: Any, constant_value: Any = None) -> Tensor:
        widths = sizes(paddings)
        if not self.paddings_contiguous:
            widths = tuple(width for n in range(len(widths) // 2) for width in widths[n :: len(widths) // 2])
        padded = F.pad(x, widths, self.mode.replace("edge", "replicate"))
        if self.mode != "constant" or constant_value is None:
            return padded
        return padded.masked_fill(F.pad(F.zeros(x.shape), widths, value=1) > 0, constant_value)


class Meshgrid(Primitive):
    """`meshgrid` of a tuple of vectors."""

    def __init__(self, indexing: str = "xy") -> None:
        self.indexing = indexing

    def __call__(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return F.meshgrid(*inputs, indexing=self.indexing)


class DiagPart(Primitive):
    """The inverse of `diag`."""

    def __call__(self, input_x: Tensor) -> Tensor:
        half = input_x.shape[: input_x.ndim // 2]
        if input_x.shape != half * 2:
            raise ValueError(f"DiagPart needs a shape whose two halves are equal, but got {input_x.shape}.")
        return input_x.reshape(math.prod(half), -1).diagonal().reshape(half)


class SparseGatherV2(Primitive):
    """`gather` of indices from 0 up. Along axis 0 of a Parameter, the gradient records the rows that were looked up.

    `nn.LazyAdam` and `nn.FTRL` then update those alone. If the Parameter is used in another way too, all rows count.
    """

    def __init__(self) -> None:
        pass

    def __call__(self, input_params: Tensor, input_indices: Tensor, axis: int | Tensor) -> Tensor:
        axis, shape = int(axis), input_params.shape
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"SparseGatherV2: axis must be an axis of shape {shape}, but got {axis}.")
        advice = f". Along axis {axis} of shape {shape}, indices must be from 0 to {shape[axis] - 1}."
        ids = _labels.in_range(_indices(input_indices), shape[axis], "SparseGatherV2 got the index", advice)
        if isinstance(input_params, Parameter) and axis % len(shape) == 0:
            return row_lookups.look_up(input_params, ids)
        return F.gather(input_params, wrap(ids), axis)


_export_classes(globals())
