"""The first weights of layers, and the check of their input."""

import math
from typing import Any

import numpy as np

from cellnet.common import Parameter, Tensor
from cellnet.common.initializer import Uniform, initializer
from cellnet.nn.cell import Cell


def weight_and_bias(
    owner: str, shape: tuple[int, ...], weight_init: Any, bias_init: Any, has_bias: bool, dtype: Any
) -> tuple[Parameter, Parameter | None]:
    """By default both are uniform within ``1 / sqrt(fan_in)``, but a weight given as an array gets a zero bias."""
    default = Uniform(1 / math.sqrt(math.prod(shape[1:])))
    weight = _parameter(owner, "weight", default if weight_init is None else weight_init, shape, dtype)
    if not has_bias:
        return weight, None
    if bias_init is None:
        bias_init = "zeros" if isinstance(weight_init, Tensor | np.ndarray) else default
    return weight, _parameter(owner, "bias", bias_init, shape[:1], weight.dtype)


def check_dtype(layer: Cell, x: Any, weight: Parameter) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{layer._describe()} takes a Tensor or a NumPy array, but got {type(x).__name__}.")
    if x.dtype is not weight.dtype:
        raise TypeError(
            f"{layer._describe()} has {weight.dtype} weights but got {x.dtype} input. "
            f"Convert the input with astype({weight.dtype!r})."
        )


def _parameter(owner: str, name: str, init: Any, shape: tuple[int, ...], dtype: Any) -> Parameter:
    if isinstance(init, Tensor | np.ndarray) and init.shape != shape:
        raise ValueError(f"{owner}: {name}_init must have shape {shape}, but it has shape {init.shape}.")
    return Parameter(initializer(init, shape, dtype), name=name)
