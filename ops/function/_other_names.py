"""Second names of functions, most of them from MindSpore 1.x."""

from typing import Any

from cellnet.common import Tensor
from cellnet.ops._declaration import op
from cellnet.ops.function import array_func, creation_func, math_func

__all__ = [
    "absolute", "cat", "divide", "floor_div", "floor_mod", "gather_d", "inv", "multiply",
    "neg_tensor", "negative", "numel", "pows", "reduce_max", "reduce_mean", "reduce_min", "scalar_to_array", "select",
    "subtract", "tensor_add", "tensor_div", "tensor_mul", "tensor_pow", "tensor_sub",
]  # fmt: skip

absolute, negative, neg_tensor = math_func.abs, math_func.neg, math_func.neg
tensor_add, tensor_sub, tensor_mul = math_func.add, math_func.sub, math_func.mul
tensor_div, tensor_pow, pows = math_func.true_divide, math_func.pow, math_func.pow
subtract, multiply, divide = math_func.sub, math_func.mul, math_func.div
floor_div, floor_mod = math_func.floor_divide, math_func.remainder
select, inv = math_func.where, math_func.reciprocal
reduce_mean, reduce_max, reduce_min = math_func.mean, math_func.amax, math_func.amin
cat, numel, gather_d = array_func.concat, array_func.size, array_func.gather_elements
scalar_to_array = creation_func.scalar_to_tensor


@op(primitive="TopK(sorted)")
def top_k(input_x: Tensor, k: int, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """`topk` along the last axis."""
    return math_func.topk(input_x, int(k), sorted=sorted)


@op()
def make_tuple(*items: Any) -> tuple[Any, ...]:
    """The arguments, as a tuple."""
    return items


@op()
def make_range(*bounds: int) -> tuple[int, ...]:
    """Python's ``range``, as a tuple."""
    return tuple(range(*bounds))


@op()
def tuple_len(items: tuple[Any, ...]) -> int:
    """Python's ``len``."""
    return len(items)
