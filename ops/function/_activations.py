"""Activations. Where the slope jumps, the gradient is MindSpore's."""

from typing import Any

import torch
import torch.nn.functional as F

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.common._wrapping import optional_dtype, unwrap, wrap
from cellnet.ops._declaration import NONZERO, REALS, Domain, op
from cellnet.ops.function.math_func import clamp, maximum, minimum


@op(primitive="ReLU", domain=[REALS])
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """``max(input, 0)``."""
    _checks.only("relu", "inplace", inplace, False)
    return wrap(torch.relu(unwrap(input)))


@op(primitive="ReLU6", domain=[REALS])
def relu6(x: Tensor) -> Tensor:
    """``min(max(x, 0), 6)``."""
    return clamp(wrap(torch.relu(unwrap(x))), max=6)


@op(domain=[REALS])
def leaky_relu(input: Tensor, alpha: float = 0.2) -> Tensor:
    """`input` where it is positive, and ``alpha * input`` elsewhere. At 0 the gradient is the mean of both slopes."""
    x = unwrap(input)
    return wrap((torch.maximum if alpha <= 1 else torch.minimum)(x, alpha * x))


@op(primitive="PReLU")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`input` where it is positive, and ``weight * input`` elsewhere. `weight` has one value, or one per channel."""
    return wrap(F.prelu(unwrap(input), unwrap(weight)))


@op(primitive="Elu(alpha)", domain=[REALS])
def elu(input_x: Tensor, alpha: float = 1.0) -> Tensor:
    """`input_x` where it is positive, and ``alpha * (exp(input_x) - 1)`` elsewhere."""
    return wrap(F.elu(unwrap(input_x), alpha))


@op(domain=[REALS])
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function at `input`: exact, or with ``'tanh'`` in its tanh form."""
    _checks.choice("gelu", "approximate", approximate, ("none", "tanh"))
    return wrap(F.gelu(unwrap(input), approximate=approximate))


@op(domain=[REALS])
def silu(input: Tensor) -> Tensor:
    """``input * sigmoid(input)``."""
    return wrap(F.silu(unwrap(input)))


@op(primitive="Mish", domain=[Domain(high=80)])  # Above that, MindSpore overflows.
def mish(x: Tensor) -> Tensor:
    """``x * tanh(log(1 + exp(x)))``."""
    return wrap(F.mish(unwrap(x)))


@op(method=True, in_place=True, primitive="Sigmoid", domain=[REALS])
def sigmoid(input: Tensor) -> Tensor:
    """``1 / (1 + exp(-input))``."""
    return wrap(unwrap(input).sigmoid())


@op(method=True, in_place=True, primitive="Tanh", numpy="tanh", domain=[REALS])
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return wrap(unwrap(input).tanh())


@op(primitive="HSigmoid", domain=[REALS])
def hardsigmoid(input: Tensor) -> Tensor:
    """``relu6(input + 3) / 6``."""
    return wrap(F.hardsigmoid(unwrap(input)))


@op(primitive="HSwish", domain=[REALS])
def hardswish(input: Tensor) -> Tensor:
    """``input * relu6(input + 3) / 6``."""
    x = unwrap(input)
    return wrap(x * (clamp(wrap(x + 3), 0, 6)._data / 6))


@op(primitive="Softplus", domain=[REALS])
def softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """``log(1 + exp(beta * input)) / beta``, or `input` itself where ``beta * input`` is above `threshold`."""
    return wrap(F.softplus(unwrap(input), beta, threshold))


@op(domain=[Domain(-80)])  # Below that, MindSpore underflows.
def logsigmoid(x: Tensor) -> Tensor:
    """``log(sigmoid(x))``."""
    return wrap(-F.softplus(-unwrap(x)))


@op(primitive="FastGeLU", domain=[Domain(-50)])  # Below that, MindSpore's gradient is NaN.
def fast_gelu(x: Tensor) -> Tensor:
    """``x * sigmoid(1.702 * x)``."""
    return x * sigmoid(1.702 * x)


@op(primitive="SeLU", domain=[NONZERO])
def selu(input_x: Tensor) -> Tensor:
    """``1.0507 * elu(input_x, 1.6733)``."""
    return wrap(F.selu(unwrap(input_x)))


@op(domain=[REALS])
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """``alpha * elu(x / alpha)``."""
    return wrap(F.celu(unwrap(x), alpha))


@op(primitive="Softsign", domain=[REALS])
def softsign(x: Tensor) -> Tensor:
    """``x / (1 + |x|)``."""
    return wrap(F.softsign(unwrap(x)))


@op(primitive="SoftShrink(lambd)", domain=[REALS])
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each element towards 0 by `lambd`, and stop at 0."""
    return wrap(F.softshrink(unwrap(input), lambd))


@op(method=True, primitive="HShrink(lambd)", domain=[REALS])
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero the elements that are within `lambd` of 0."""
    return wrap(F.hardshrink(unwrap(input), lambd))


@op(domain=[REALS])
def tanhshrink(input: Tensor) -> Tensor:
    """``input - tanh(input)``."""
    return input - tanh(input)


@op(domain=[REALS])
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`input`, limited to the range from `min_val` to `max_val`. On a limit the gradient is 1/2."""
    return minimum(maximum(input, min_val), max_val).to(input.dtype)


@op()
def threshold(input: Tensor, thr: float, value: float) -> Tensor:
    """`input` where it is above `thr`, and `value` elsewhere."""
    return wrap(F.threshold(unwrap(input), thr, value))


@op(synonyms=True)
def glu(x: Tensor, axis: int = -1) -> Tensor:
    """The first half along `axis`, times the sigmoid of the second."""
    return wrap(F.glu(unwrap(x), axis))


@op(synonyms=True)
def softmin(x: Tensor, axis: int = -1, *, dtype: Any = None) -> Tensor:
    """`softmax` of ``-x``."""
    return softmax(-x, axis, dtype=dtype)


@op(synonyms=True)
def softmax(input: Tensor, axis: int = -1, *, dtype: Any = None) -> Tensor:
    """``exp(input)``, scaled to sum to 1 along `axis`. With `dtype` the input is cast to that first."""
    return wrap(unwrap(input).softmax(axis, optional_dtype(dtype)))


@op(synonyms=True, primitive="LogSoftmax(axis)")
def log_softmax(logits: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, computed without overflow."""
    return wrap(torch.log_softmax(unwrap(logits), axis))
