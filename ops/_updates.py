"""One step of each formula that both an optimizer and a primitive apply. Gradients come in float32 at least."""

from cellnet.common import Parameter, Tensor
from cellnet.ops._formulas import running_mean, where, widened

Scalar = float | Tensor


def descent(weight: Parameter, direction: Tensor, lr: Tensor) -> None:
    weight.set_data(weight - lr * widened(direction))


def momentum(weight: Parameter, grad: Tensor, lr: Tensor, moment: Parameter, keep: Tensor, nesterov: bool) -> None:
    moment.set_data(keep * widened(moment) + grad)
    descent(weight, grad + keep * widened(moment) if nesterov else moment, lr)


def sgd(
    weight: Parameter,
    grad: Tensor,
    lr: Tensor,
    accum: Parameter,
    is_first: Parameter,
    keep: Tensor,
    dampening: float,
    nesterov: bool,
) -> None:
    active = keep > 0
    moved = where(is_first > 0, grad, keep * widened(accum) + (1 - dampening) * grad)
    direction = grad + keep * moved if nesterov else moved
    descent(weight, where(active, direction, grad), lr)
    accum.set_data(where(active, moved, accum))
    is_first.set_data(is_first * (keep <= 0))


def adagrad(weight: Parameter, grad: Tensor, lr: Tensor, accum: Parameter, update_slots: bool) -> None:
    total = accum + grad * grad if update_slots else accum
    # With accum=0, a weight that has had no gradient would become 0 / 0.
    weight.set_data(weight - where(grad == 0, grad, lr * grad / total**0.5))
    accum.set_data(total)


def rmsprop(
    weight: Parameter,
    grad: Tensor,
    lr: Tensor,
    mean_square: Parameter,
    moment: Parameter,
    decay: Scalar,
    keep: Scalar,
    epsilon: Scalar,
    mean: Parameter | None = None,
) -> None:
    variance = running_mean(mean_square, grad * grad, decay)
    if mean is not None:
        variance = variance - running_mean(mean, grad, decay) ** 2
    moment.set_data(keep * widened(moment) + lr * grad / (variance + epsilon) ** 0.5)
    weight.set_data(weight - moment)


def ftrl(
    weight: Parameter,
    grad: Tensor,
    lr: Tensor,
    squares: Parameter,
    linear: Parameter,
    l1: Scalar,
    l2: Scalar,
    lr_power: Scalar,
) -> None:
    total = squares + grad * grad
    before, after = (n**-lr_power / lr for n in (widened(squares), total))
    z = linear + grad - (after - before) * weight
    excess = z.clip(-l1, l1) - z
    # With initial_accum=0, a weight that has had no gradient would become 0 / 0.
    weight.set_data(where(excess == 0, excess, excess / (after + 2 * l2)))
    squares.set_data(total)
    linear.set_data(z)


def moments(grad: Tensor, first: Parameter, second: Parameter, betas: tuple[Scalar, Scalar]) -> tuple[Tensor, Tensor]:
    """Update the running means of the gradient and of its square, and return them."""
    return running_mean(first, grad, betas[0]), running_mean(second, grad * grad, betas[1])


def adam(
    weight: Parameter,
    grad: Tensor,
    lr: Tensor,
    first: Parameter,
    second: Parameter,
    betas: tuple[Scalar, Scalar],
    powers: tuple[Tensor, Tensor],
    eps: Scalar,
    nesterov: bool,
    largest: Parameter | None = None,
) -> None:
    m, v = moments(grad, first, second, betas)
    if nesterov:
        m = betas[0] * m + (1 - betas[0]) * grad
    if largest is not None:
        v = where(largest > v, largest, v)
        largest.set_data(v)
    rate = lr * (1 - powers[1]) ** 0.5 / (1 - powers[0])
    weight.set_data(weight - rate * m / (v**0.5 + eps))


def adam_weight_decay(
    weight: Parameter,
    grad: Tensor,
    lr: Tensor,
    first: Parameter,
    second: Parameter,
    betas: tuple[Scalar, Scalar],
    eps: Scalar,
    decay: Tensor | None,
) -> None:
    m, v = moments(grad, first, second, betas)
    direction = m / (v**0.5 + eps)
    descent(weight, direction if decay is None else direction + decay * widened(weight), lr)
