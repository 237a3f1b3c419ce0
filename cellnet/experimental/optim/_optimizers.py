"""The optimizers' formulas. They are PyTorch's, but for where `Adam` adds `eps`."""

import math
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from cellnet import _checks, ops
from cellnet.common import Parameter, ParameterTuple, Tensor, float32, float64, int32
from cellnet.experimental.optim.optimizer import Optimizer
from cellnet.ops import _updates
from cellnet.ops._formulas import running_mean, where, widened

__all__ = ["ASGD", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Rprop"]

Params = Iterable[Any]
Pair = tuple[float, float]

_FLAGS = ("amsgrad", "centered", "maximize", "nesterov")
_PAIRS = ("betas", "etas", "step_sizes")


class _Formula(Optimizer):
    """A subclass names its state in `_state`, and defines ``_apply(weight, grad, lr, group, *state)``."""

    _state: tuple[str, ...] = ()
    _counter: ClassVar[Any] = ("step_t", 0, int32)
    #: The decay shrinks the weight itself, in place of being added to the gradient.
    _shrinks = False
    _apply: Any

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls._elementwise = True

    def __init__(self, params: Params, **defaults: Any) -> None:
        super().__init__(params, defaults)
        for group in self.param_groups:
            for name in defaults.keys() - {"lr"}:
                _check(self.cls_name, name, group[name])
        self._add_slots()

    def _add_slots(self) -> None:
        for name in self._state:
            setattr(self, name, self.add_slot(name))

    def _add_numbers(self, prefix: str, value: float) -> ParameterTuple:
        """Like `add_slot`, with one number for each weight."""
        state = ParameterTuple(Parameter(value, f"{prefix}.{w.name}", requires_grad=False) for w in self.parameters)
        self._slots += (state,)
        return state

    def _keywords(self) -> list[dict[str, Any]]:
        """Each weight's group, with the step count from 1 and what is computed from that, once for the group."""
        step, keywords = (self.global_step - np.ravel(self._counter[1]).item()).reshape(()).to(float64), []
        for settings in self.param_groups:
            group = SimpleNamespace(**{name: settings[name] for name in ("weight_decay", *self.defaults)}, step=step)
            self._prepare(group)
            keywords += [{"group": group}] * len(settings["params"])
        return keywords

    def _prepare(self, group: Any) -> None:
        if "betas" in self.defaults:
            group.corrections = [(1 - beta**group.step).to(float32) for beta in group.betas]

    def update(self, weight: Parameter, grad: Tensor, lr: Tensor, *slots: Parameter, group: Any) -> None:
        grad = -grad if "maximize" in self.defaults and group.maximize else grad
        if group.weight_decay and not self._shrinks:
            grad = grad + group.weight_decay * widened(weight)
        self._apply(weight, grad, lr, group, *slots)


def _check(owner: str, name: str, value: Any) -> None:
    if name in _FLAGS:
        _checks.flag(owner, name, value)
    elif name not in _PAIRS:
        _checks.number(owner, name, value, maximum=1.0 if name == "rho" else math.inf)
    elif not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{owner}: {name} must be two numbers, but got {value!r}.")
    else:
        first, second = (_checks.number(owner, name, number) for number in value)
        if (name == "betas" and max(first, second) >= 1) or (name == "etas" and not 0 < first < 1 < second):
            rule = "below 1" if name == "betas" else "a factor between 0 and 1, and one above 1"
            raise ValueError(f"{owner}: {name} must be {rule}, but got {value!r}.")


class SGD(_Formula):
    """``a = momentum * a + (1 - dampening) * grad``, then ``w -= lr * a``. The first step sets ``a = grad``."""

    _counter = Optimizer._counter

    def __init__(
        self,
        params: Params,
        lr: float,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        if nesterov and (dampening or not momentum):
            raise ValueError(f"SGD: nesterov needs momentum and no dampening, but got {momentum} and {dampening}.")
        own = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(params, lr=lr, **own, weight_decay=weight_decay, maximize=maximize)

    def _add_slots(self) -> None:
        self.accum, self.stat = self.add_slot("accum"), self.add_slot("stat", "ones")

    def _apply(self, weight: Parameter, grad: Tensor, lr: Tensor, group: Any, *slots: Parameter) -> None:
        if not group.momentum:
            return _updates.descent(weight, grad, lr)
        momentum = ops.full((), float(group.momentum))
        _updates.sgd(weight, grad, lr, slots[0], slots[1], momentum, group.dampening, group.nesterov)


class Adam(_Formula):
    """``w -= lr * m / (sqrt(v) + eps)``, for the running means of the gradient and of its square, without their bias.

    As in ``nn.Adam``, `eps` is added before the bias of ``v`` is corrected. ``mint.optim.Adam`` adds it after.
    """

    _counter: ClassVar[Any] = ("state_step", 0, int32)
    _state = ("exp_avg", "exp_avg_sq")
    #: It has ``max_exp_avg_sq`` without `amsgrad` too, as MindSpore's checkpoints do.
    _always_keeps_largest = True
    _corrects_eps = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Pair = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad, maximize=maximize
        )
        if self._always_keeps_largest or any(group["amsgrad"] for group in self.param_groups):
            self.max_exp_avg_sq = self.add_slot("max_exp_avg_sq")

    def _prepare(self, group: Any) -> None:
        super()._prepare(group)
        root = group.corrections[1] ** 0.5
        group.rate, group.eps = group.lr * root / group.corrections[0], group.eps * (1 if self._corrects_eps else root)
        group.kept = 1 - group.lr * group.weight_decay if self._shrinks and group.weight_decay else None

    def _apply(self, weight: Parameter, grad: Tensor, lr: Tensor, group: Any, *slots: Parameter) -> None:
        m, v = _updates.moments(grad, slots[0], slots[1], group.betas)
        if group.amsgrad:
            v = ops.maximum(slots[2], v)
            slots[2].set_data(v)
        start = weight if group.kept is None else widened(weight) * group.kept
        weight.set_data(start - group.rate * m / (v**0.5 + group.eps))


class AdamW(Adam):
    """``w *= 1 - lr * weight_decay``, then Adam's step, with the bias correction that ``nn.AdamWeightDecay`` lacks.

    >>> w = Parameter([1.0])
    >>> _ = AdamW([w], lr=0.1, weight_decay=0.5)([Tensor([3.0])])
    >>> round(w.item(), 4)
    0.85
    """

    _shrinks = True
    _corrects_eps = False

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Pair = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)


class Adamax(_Formula):
    """`Adam` with ``u = max(beta2 * u, |grad| + eps)`` in place of ``sqrt(v)``."""

    _state = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: Pair = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, maximize=maximize)

    def _apply(self, weight: Parameter, grad: Tensor, lr: Tensor, group: Any, first: Parameter, top: Parameter) -> None:
        largest = ops.maximum(group.betas[1] * top, grad.abs() + group.eps)
        top.set_data(largest)
        _updates.descent(weight, running_mean(first, grad, group.betas[0]) / largest, lr / group.corrections[0])


class NAdam(_Formula):
    """Adam with Nesterov's momentum. See ``torch.optim.NAdam``."""

    _state = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: Pair = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum_decay: float = 4e-3,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, momentum_decay=momentum_decay)
        self.mu_product = self._add_numbers("mu_product", 1.0)

    def _prepare(self, group: Any) -> None:
        super()._prepare(group)
        decays = (0.96 ** ((group.step + ahead) * group.momentum_decay) for ahead in (0, 1))
        group.mu, group.next_mu = ((group.betas[0] * (1 - 0.5 * decay)).to(float32) for decay in decays)

    def _apply(self, weight: Parameter, grad: Tensor, lr: Tensor, group: Any, *slots: Parameter) -> None:
        m, v = _updates.moments(grad, slots[0], slots[1], group.betas)
        product = slots[2].set_data(slots[2] * group.mu)
        ahead = (1 - group.mu) / (1 - product) * grad + group.next_mu / (1 - product * group.next_mu) * m
        _updates.descent(weight, ahead / ((v / group.corrections[1]) ** 0.5 + group.eps), lr)


class RAdam(_Formula):
    """Adam that is SGD with momentum until the variance can be estimated. See ``torch.optim.RAdam``."""

    _state = ("exp_avg", "exp_avg_sq")

    def __init__(
        self, params: Params, lr: float = 1e-3, betas: Pair = (0.9, 0.999), eps: float = 1e-8, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _prepare(self, group: Any) -> None:
        super()._prepare(group)
        power, limit = group.betas[1] ** group.step, 2 / (1 - group.betas[1]) - 1
        length = limit - 2 * group.step * power / (1 - power)
        square = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length) * (1 - power)
        group.is_rectified, group.rectifier = length > 5, (square**0.5).to(float32)

    def _apply(self, weight: Parameter, grad: Tensor, lr: Tensor, group: Any, *slots: Parameter) -> None:
        m, v = _updates.moments(grad, slots[0], slots[1], group.betas)
        direction = where(group.is_rectified, m * group.rectifier / (v**0.5 + group.eps), m)
        _updates.descent(weight, direction, lr / group.corrections[0])


class Adadelta(_Formula):
    """Scales the gradient by the running sizes of past steps over past gradients. See ``torch.optim.Adadelta``."""

    _counter = Optimizer._counter
    _state = ("accum", "accum_update")

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize)

    def _apply(self, weight: Parameter, grad: Tensor, lr: Tensor, group: Any, *slots: Parameter) -> None:
        squares = running_mean(slots[0], grad * grad, group.rho)
        step = ((widened(slots[1]) + group.eps) / (squares + group.eps)) ** 0.5 * grad
        running_mean(slots[1], step * step, group.rho)
        _updates.descent(weight, step, lr)


class Adagrad(_Formula):
    """``a += grad ** 2``, then ``w -= lr / (1 + (step - 1) * lr_decay) * grad / (sqrt(a) + eps)``."""

    _state = ("accum",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        own = {"lr_decay": lr_decay, "initial_accumulator_value": initial_accumulator_value}
        super().__init__(params, lr=lr, **own, eps=eps, weight_decay=weight_decay, maximize=maximize)
        for accum in self._slots[0]:
            accum.set_data(initial_accumulator_value)

    def _prepare(self, group: Any) -> None:
        group.rate = (group.lr / (1 + (group.step - 1) * group.lr_decay)).to(float32)

    def _apply(self, weight: Parameter, grad: Tensor, lr: Tensor, group: Any, accum: Parameter) -> None:
        total = accum + grad * grad
        accum.set_data(total)
        _updates.descent(weight, grad / (total**0.5 + group.eps), group.rate)


class RMSprop(_Formula):
    """Divides the gradient by the root of its running square. See ``torch.optim.RMSprop``."""

    _counter = Optimizer._counter
    _state = ("mean_grad", "mean_square", "moment")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        maximize: bool = False,
    ) -> None:
        own = {"alpha": alpha, "momentum": momentum, "centered": centered}
        super().__init__(params, lr=lr, **own, eps=eps, weight_decay=weight_decay, maximize=maximize)

    def _apply(self, weight: Parameter, grad: Tensor, lr: Tensor, group: Any, *slots: Parameter) -> None:
        mean, squares, moment = slots
        variance = running_mean(squares, grad * grad, group.alpha)
        if group.centered:
            variance = variance - running_mean(mean, grad, group.alpha) ** 2
        direction = grad / (variance**0.5 + group.eps)
        if group.momentum:
            direction = moment.set_data(group.momentum * moment + direction)
        _updates.descent(weight, direction, lr)


class Rprop(_Formula):
    """Each element steps by the sign of its gradient, further while that sign stays. See ``torch.optim.Rprop``."""

    _state = ("prev", "step_size")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        etas: Pair = (0.5, 1.2),
        step_sizes: Pair = (1e-6, 50),
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, etas=etas, step_sizes=step_sizes, maximize=maximize)

    def _apply(self, weight: Parameter, grad: Tensor, lr: Tensor, group: Any, last: Parameter, size: Parameter) -> None:
        agreement = grad.sign() * last.sign()
        factor = ops.where(agreement > 0, group.etas[1], ops.where(agreement < 0, group.etas[0], 1.0))
        size.set_data((where(size == 0, lr, widened(size)) * factor).clip(*group.step_sizes))
        last.set_data(ops.where(agreement < 0, 0.0, grad))
        weight.set_data(weight - last.sign() * size)


class ASGD(_Formula):
    """SGD with a falling rate, which keeps in `ax` the mean of the weights from step `t0` on."""

    _state = ("ax",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0.0,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, lambd=lambd, alpha=alpha, t0=t0, weight_decay=weight_decay, maximize=maximize)
        self.eta = self._add_numbers("eta", -1.0)  # Until the first step, which uses lr itself.

    def _prepare(self, group: Any) -> None:
        group.next_eta = group.lr / (1 + group.lambd * group.lr * group.step) ** group.alpha
        group.share = (1 / (group.step - 1 - group.t0).clip(1, None)).to(float32)

    def _apply(self, weight: Parameter, grad: Tensor, lr: Tensor, group: Any, mean: Parameter, eta: Parameter) -> None:
        rate = where(eta < 0, lr, eta)
        weight.set_data(widened(weight) * (1 - group.lambd * rate) - rate * grad)
        running_mean(mean, widened(weight), 1 - group.share)
        eta.set_data(group.next_eta)
