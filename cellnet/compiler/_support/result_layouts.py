"""The shapes, strides and dtypes of an operator's results on the CPU, found once for each kind of call.

Fake tensors know them all, but take milliseconds for each new call. So the commonest operators have a short cut.
"""

import contextlib
import functools
from typing import Any, NamedTuple

import numpy as np
import torch

from cellnet import _torch_private

aten = torch.ops.aten
_COPIES = (aten.copy_.default, aten._to_copy.default)
# With the number of images among the arguments.
_BATCH_NORM = {aten.native_batch_norm.default: 1, aten.native_batch_norm_backward.default: 2}


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, data: torch.Tensor) -> "Layout":
        return cls(tuple(data.shape), data.dtype, data.stride(), int(data.storage_offset()))

    @classmethod
    def in_c_order(cls, shape: Any, dtype: torch.dtype) -> "Layout":
        strides = [1] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            strides[axis - 1] = strides[axis] * max(shape[axis], 1)
        return cls(tuple(shape), dtype, tuple(strides))

    @property
    def is_in_c_order(self) -> bool:
        return self.strides == self.in_c_order(self.shape, self.dtype).strides


class Given(NamedTuple):
    """A result that is the call's own tensor with this number, as an in-place operator's is."""

    number: int


def results(op: Any, args: Any, kwargs: dict[str, Any], layouts: list[Layout]) -> Any:
    """The result of a call, with a `Layout` or `Given` for each tensor. `layouts` are those of the call's tensors."""

    def run(tensors: list[torch.Tensor]) -> Any:
        remaining, numbers = iter(tensors), {id(data): Given(number) for number, data in enumerate(tensors)}
        given, named = _torch_private.map_tensors(lambda _: next(remaining), (args, kwargs))
        return _torch_private.map_tensors(lambda data: numbers.get(id(data)) or plain(data), op(*given, **named))

    def plain(data: torch.Tensor) -> Layout:
        if data.layout != torch.strided or data.is_conj() or data.is_neg() or not (data.is_cpu or op.is_view):
            raise NotImplementedError(f"{op} gives no plain tensor")
        return Layout.of(data)

    with contextlib.suppress(Exception):  # Fake tensors then say what is wrong.
        if op.is_view:
            return run(list(map(_on_meta, layouts)))
        is_simple = all(layout.is_in_c_order and all(layout.shape) for layout in layouts)
        if is_simple and op in _BATCH_NORM and (found := _of_batch_norm(op, args, layouts)):
            return found
        if is_simple and _is_element_wise(op, kwargs):
            shape = np.broadcast_shapes(*(layout.shape for layout in layouts))
            result = run([torch.ones([1] * len(layout.shape), dtype=layout.dtype, device="cpu") for layout in layouts])
            if isinstance(result, Layout):
                return Layout.in_c_order(shape, result.dtype)
            if isinstance(result, Given) and layouts[result.number].shape == shape:
                return result
    examples = list(map(_on_meta, layouts))
    with _torch_private.faked(examples) as fakes:
        return run(fakes)


def _of_batch_norm(op: Any, args: Any, layouts: list[Layout]) -> tuple[Layout | None, ...] | None:
    """Those of the usual call while training, which on fake tensors is forty operators."""
    x, each = layouts[0]._replace(offset=0), Layout.in_c_order(layouts[0].shape[1:2], torch.float32)
    given = _torch_private.arguments_by_name(op, args, {})
    is_usual = all(layout[:3] == (x if place < _BATCH_NORM[op] else each)[:3] for place, layout in enumerate(layouts))
    if not (is_usual and x.dtype == each.dtype and given.get("training", given.get("train")) and x.shape[1] > 1):
        return None
    wanted = given.get("output_mask", [True] * 3)
    return tuple(result if is_wanted else None for result, is_wanted in zip((x, each, each), wanted, strict=True))


def _is_element_wise(op: Any, kwargs: dict[str, Any]) -> bool:
    return _maps_elements(op) and kwargs.get("memory_format") in (None, torch.preserve_format, torch.contiguous_format)


@functools.cache
def _maps_elements(op: Any) -> bool:
    return op in _COPIES or (torch.Tag.pointwise in op.tags and torch.Tag.nondeterministic_seeded not in op.tags)


def _on_meta(layout: Layout) -> torch.Tensor:
    shape, dtype, strides, offset = layout
    end = offset + 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    return torch.empty(end, dtype=dtype, device="meta").as_strided(shape, strides, offset)
