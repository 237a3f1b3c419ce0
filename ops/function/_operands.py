"""Brings the operands of an operation to one dtype, and to a device that has a kernel for it."""

from collections.abc import Callable
from typing import Any

import torch

from cellnet._torch_private import map_tensors
from cellnet.common import Tensor
from cellnet.common._wrapping import WIDE_UNSIGNED, operand, unwrap, widened, wrap


def promoted(input: Any, other: Any) -> tuple[Any, Any]:
    """Two operands, of which one at least is a tensor. Unlike in torch, a tensor with no axes counts for the dtype."""
    return _promoted(operand(input), operand(other))


def _promoted(left: Any, right: Any) -> tuple[Any, Any]:
    if not isinstance(right, torch.Tensor):
        return left if isinstance(left, torch.Tensor) else unwrap(left), right
    if isinstance(left, torch.Tensor) and left.dtype != right.dtype:
        common = torch.promote_types(widened(left).dtype, widened(right).dtype)
        return left.to(common), right.to(common)
    return left, right


def tensors(input: Any, other: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Like `promoted`, for the torch functions that take no number."""
    left, right = promoted(input, other)
    if not isinstance(left, torch.Tensor):
        return tensors(right, left)[::-1]
    if isinstance(right, torch.Tensor):
        return left, right
    left = left.to(torch.result_type(left, right))
    return left, left.new_full((), right)


def combine(function: Callable[[Any, Any], torch.Tensor], left: Any, right: Any) -> Tensor:
    """`function` of what `promoted` or `tensors` gave."""
    dtype = (left if isinstance(left, torch.Tensor) else right).dtype
    if dtype not in WIDE_UNSIGNED:
        return wrap(function(left, right))
    result = function(*(side.long() if isinstance(side, torch.Tensor) else side for side in (left, right)))
    return wrap(result.to(dtype) if result.dtype == torch.int64 else result)


def scaled(function: Callable[[Any, Any], torch.Tensor], input: Any, other: Any) -> Tensor:
    """A product or a quotient. Here alone, MindSpore lets a tensor with no axes take the other one's dtype."""
    left, right = operand(input), operand(other)
    result = combine(function, *_promoted(left, right))
    if isinstance(left, torch.Tensor) and isinstance(right, torch.Tensor) and left.dtype != right.dtype:
        # Rounding the result, and not the factor, keeps a loss scale of 65536 from overflowing float16.
        dtype = torch.result_type(widened(left), widened(right))
        if dtype.is_floating_point == result.is_floating_point() and dtype != result._data.dtype:
            return wrap(result._data.to(dtype))
    return result


def integers_on_cpu(function: Callable[..., Any], *operands: torch.Tensor) -> Any:
    """``function(*operands)``, for what CUDA does with floats alone. float64 would round large integers."""
    if operands and operands[0].is_cuda and not (operands[0].is_floating_point() or operands[0].is_complex()):
        return map_tensors(lambda data: wrap(data.to(operands[0].device)), function(*map(torch.Tensor.cpu, operands)))
    return map_tensors(wrap, function(*operands))
