"""Steps of optimizers, which update their Parameters in place and return the new values.

Rates and other factors are numbers, or Tensors with one element. One thread updates, so `use_locking` has no effect.
"""

import numbers

import torch

from cellnet import _checks
from cellnet.common import Parameter, Tensor
from cellnet.common._wrapping import wrap
from cellnet.ops import _updates
from cellnet.ops._formulas import widened
from cellnet.ops._updates import Scalar
from cellnet.ops.primitive import Primitive

__all__ = [
    "SGD", "Adam", "AdamWeightDecay", "ApplyAdagrad", "ApplyFtrl", "ApplyGradientDescent", "ApplyMomentum",
    "ApplyRMSProp", "FusedWeightScaleApplyMomentum",
]  # fmt: skip


class _Step(Primitive):
    def _gradient(self, gradient: Tensor, **state: Parameter) -> Tensor:
        """`gradient` as the formulas take it, after checking that it fits the Parameters in `state`."""
        if not isinstance(gradient, Tensor):
            raise TypeError(f"{self.name} needs a Tensor as its gradient, but got {gradient!r:.80}.")
        for name, parameter in state.items():
            if not isinstance(parameter, Parameter):
                raise TypeError(
                    f"{self.name} writes to {name}, but got a {type(parameter).__name__}. Wrap it in Parameter()."
                )
            if not parameter._storage.is_floating_point():
                raise TypeError(f"{self.name}: {name} holds {parameter.dtype}. Give it a floating dtype.")
            if parameter.shape != gradient.shape:
                raise ValueError(
                    f"{self.name}: {name} has shape {parameter.shape}, but the gradient has shape {gradient.shape}. "
                    "They must match."
                )
        weight = next(iter(state.values()))._storage
        # A copy, since the gradient may be one of the Parameters that the step writes.
        return wrap(gradient._data.to(torch.promote_types(weight.dtype, torch.float32), copy=True))

    def _factors(self, gradient: Tensor, **factors: Scalar) -> list[Tensor]:
        """Each as a Tensor with no axes and the dtype of `gradient`."""
        found = []
        for name, value in factors.items():
            if isinstance(value, numbers.Real):
                value = Tensor(float(value), gradient.dtype)
            if not isinstance(value, Tensor):
                raise TypeError(f"{self.name}: {name} must be a number or a Tensor, but got {value!r:.80}.")
            if value.size != 1:
                raise ValueError(f"{self.name}: {name} must be one number, but got a Tensor of shape {value.shape}.")
            found.append(value.astype(gradient.dtype).reshape(()))
        return found


class _Lockable(_Step):
    def __init__(self, use_locking: bool = False) -> None:
        self.use_locking = _checks.flag(self.name, "use_locking", use_locking)


class ApplyGradientDescent(_Step):
    """``var -= alpha * delta``.

    >>> ApplyGradientDescent()(Parameter(1.0), 0.5, Tensor(3.0)).item()
    -0.5
    """

    def __init__(self) -> None:
        pass

    def __call__(self, var: Parameter, alpha: Scalar, delta: Tensor) -> Tensor:
        grad = self._gradient(delta, var=var)
        (rate,) = self._factors(grad, alpha=alpha)
        _updates.descent(var, grad, rate)
        return var.value()


class ApplyMomentum(_Lockable):
    """A step of `nn.Momentum`. `gradient_scale` is not implemented."""

    def __init__(self, use_nesterov: bool = False, use_locking: bool = False, gradient_scale: float = 1.0) -> None:
        super().__init__(use_locking)
        _checks.only(self.name, "gradient_scale", gradient_scale, 1.0)
        self.use_nesterov = _checks.flag(self.name, "use_nesterov", use_nesterov)

    def __call__(
        self, variable: Parameter, accumulation: Parameter, learning_rate: Scalar, gradient: Tensor, momentum: Scalar
    ) -> Tensor:
        grad = self._gradient(gradient, variable=variable, accumulation=accumulation)
        rate, keep = self._factors(grad, learning_rate=learning_rate, momentum=momentum)
        _updates.momentum(variable, grad, rate, accumulation, keep, self.use_nesterov)
        return variable.value()


class FusedWeightScaleApplyMomentum(_Step):
    """`ApplyMomentum` of ``(gradient + weight_decay * variable) * loss_scale``. So pass the scale's inverse."""

    def __call__(
        self,
        weight_decay: Scalar,
        loss_scale: Scalar,
        variable: Parameter,
        accumulation: Parameter,
        learning_rate: Scalar,
        gradient: Tensor,
        momentum: Scalar,
    ) -> Tensor:
        grad = self._gradient(gradient, variable=variable, accumulation=accumulation)
        decay, scale = self._factors(grad, weight_decay=weight_decay, loss_scale=loss_scale)
        grad = (grad + decay * widened(variable)) * scale
        return ApplyMomentum()(variable, accumulation, learning_rate, grad, momentum)


class SGD(_Step):
    """A step of `nn.SGD`. Where `stat` is above 0 the step is the first, which sets it to 0."""

    def __init__(self, dampening: float = 0.0, weight_decay: float = 0.0, nesterov: bool = False) -> None:
        self.dampening = _checks.number(self.name, "dampening", dampening)
        self.weight_decay = _checks.number(self.name, "weight_decay", weight_decay)
        self.nesterov = _checks.flag(self.name, "nesterov", nesterov)
        if nesterov and dampening:
            raise ValueError(f"SGD: nesterov needs a dampening of 0, but got {dampening}.")

    def __call__(
        self,
        parameters: Parameter,
        gradient: Tensor,
        learning_rate: Scalar,
        accum: Parameter,
        momentum: Scalar,
        stat: Parameter,
    ) -> Tensor:
        grad = self._gradient(gradient, parameters=parameters, accum=accum, stat=stat)
        rate, keep = self._factors(grad, learning_rate=learning_rate, momentum=momentum)
        if self.weight_decay:
            grad = grad + widened(parameters) * self.weight_decay
        _updates.sgd(parameters, grad, rate, accum, stat, keep, self.dampening, self.nesterov)
        return parameters.value()


class ApplyAdagrad(_Step):
    """A step of `nn.Adagrad`. It returns `var` and `accum`."""

    def __init__(self, update_slots: bool = True) -> None:
        self.update_slots = _checks.flag(self.name, "update_slots", update_slots)

    def __call__(self, var: Parameter, accum: Parameter, lr: Scalar, grad: Tensor) -> tuple[Tensor, Tensor]:
        grad = self._gradient(grad, var=var, accum=accum)
        (rate,) = self._factors(grad, lr=lr)
        _updates.adagrad(var, grad, rate, accum, self.update_slots)
        return var.value(), accum.value()


class ApplyRMSProp(_Lockable):
    """A step of `nn.RMSProp` that is not centered."""

    def __call__(
        self,
        var: Parameter,
        mean_square: Parameter,
        moment: Parameter,
        learning_rate: Scalar,
        grad: Tensor,
        decay: Scalar,
        momentum: Scalar,
        epsilon: Scalar,
    ) -> Tensor:
        grad = self._gradient(grad, var=var, mean_square=mean_square, moment=moment)
        rate, decay, keep, epsilon = self._factors(
            grad, learning_rate=learning_rate, decay=decay, momentum=momentum, epsilon=epsilon
        )
        _updates.rmsprop(var, grad, rate, mean_square, moment, decay, keep, epsilon)
        return var.value()


class ApplyFtrl(_Lockable):
    """A step of `nn.FTRL`, where `accum` is the sum of the squared gradients."""

    def __call__(
        self,
        var: Parameter,
        accum: Parameter,
        linear: Parameter,
        grad: Tensor,
        lr: Scalar,
        l1: Scalar,
        l2: Scalar,
        lr_power: Scalar,
    ) -> Tensor:
        grad = self._gradient(grad, var=var, accum=accum, linear=linear)
        rate, l1, l2, lr_power = self._factors(grad, lr=lr, l1=l1, l2=l2, lr_power=lr_power)
        _updates.ftrl(var, grad, rate, accum, linear, l1, l2, lr_power)
        return var.value()


class Adam(_Lockable):
    """A step of `nn.Adam`, where the powers are ``beta ** t``. It returns `var`, `m` and `v`."""

    def __init__(self, use_locking: bool = False, use_nesterov: bool = False) -> None:
        super().__init__(use_locking)
        self.use_nesterov = _checks.flag(self.name, "use_nesterov", use_nesterov)

    def __call__(
        self,
        var: Parameter,
        m: Parameter,
        v: Parameter,
        beta1_power: Scalar,
        beta2_power: Scalar,
        lr: Scalar,
        beta1: Scalar,
        beta2: Scalar,
        epsilon: Scalar,
        gradient: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        grad = self._gradient(gradient, var=var, m=m, v=v)
        power1, power2, rate, beta1, beta2, epsilon = self._factors(
            grad, beta1_power=beta1_power, beta2_power=beta2_power, lr=lr, beta1=beta1, beta2=beta2, epsilon=epsilon
        )
        _updates.adam(var, grad, rate, m, v, (beta1, beta2), (power1, power2), epsilon, self.use_nesterov)
        return var.value(), m.value(), v.value()


class AdamWeightDecay(_Lockable):
    """A step of `nn.AdamWeightDecay`. It returns `var`, `m` and `v`."""

    def __call__(
        self,
        var: Parameter,
        m: Parameter,
        v: Parameter,
        lr: Scalar,
        beta1: Scalar,
        beta2: Scalar,
        epsilon: Scalar,
        decay: Scalar,
        gradient: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        grad = self._gradient(gradient, var=var, m=m, v=v)
        rate, beta1, beta2, epsilon, factor = self._factors(
            grad, lr=lr, beta1=beta1, beta2=beta2, epsilon=epsilon, decay=decay
        )
        _updates.adam_weight_decay(var, grad, rate, m, v, (beta1, beta2), epsilon, factor)
        return var.value(), m.value(), v.value()
