"""Second names of functions, most of them from MindSpore 1.x."""

from typing import Any

from cellnet.common import Tensor, _pointwise, _reductions, _shapes
from cellnet.ops.function import array_func, creation_func

__all__ = [
    "absolute", "cat", "divide", "floor_div", "floor_mod", "gather_d", "make_range", "make_tuple", "multiply",
    "neg_tensor", "negative", "numel", "reduce_max", "reduce_mean", "reduce_min", "scalar_to_array", "select",
    "subtract", "tensor_add", "tensor_div", "tensor_mul", "tensor_pow", "tensor_sub", "top_k", "tuple_len",
]  # fmt: skip

absolute, negative, neg_tensor = _pointwise.abs, _pointwise.neg, _pointwise.neg
tensor_add, tensor_sub, tensor_mul = _pointwise.add, _pointwise.sub, _pointwise.mul
tensor_div, tensor_pow = _pointwise.true_divide, _pointwise.pow
subtract, multiply, divide = _pointwise.sub, _pointwise.mul, _pointwise.div
floor_div, floor_mod = _pointwise.floor_divide, _pointwise.remainder
select = _pointwise.where
reduce_mean, reduce_max, reduce_min = _reductions.mean, _reductions.amax, _reductions.amin
cat, numel, gather_d = array_func.concat, array_func.size, _shapes.gather_elements
scalar_to_array = creation_func.scalar_to_tensor


def top_k(input_x: Tensor, k: int, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """`topk` along the last axis."""
    return _reductions.topk(input_x, k, sorted=sorted)


def make_tuple(*items: Any) -> tuple[Any, ...]:
    """The arguments, as a tuple."""
    return items


def make_range(*bounds: int) -> tuple[int, ...]:
    """Python's ``range``, as a tuple."""
    return tuple(range(*bounds))


def tuple_len(items: tuple[Any, ...]) -> int:
    """Python's ``len``."""
    return len(items)
