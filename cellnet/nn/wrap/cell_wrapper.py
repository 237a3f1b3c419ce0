"""Cells that join a network, a loss and an optimizer into a train step."""

from typing import Any

from cellnet import _checks, context, ops
from cellnet.common import ParameterTuple, _tracing
from cellnet.communication import _world
from cellnet.context import ParallelMode
from cellnet.nn.cell import Cell
from cellnet.nn.optim import Optimizer
from cellnet.nn.wrap.grad_reducer import DistributedGradReducer, _broadcast

__all__ = ["TrainOneStepCell", "WithLossCell"]


class WithLossCell(Cell):
    """``loss_fn(backbone(data), label)``."""

    def __init__(self, backbone: Cell, loss_fn: Any) -> None:
        super().__init__(auto_prefix=False)
        self._backbone, self._loss_fn = backbone, loss_fn

    @property
    def backbone_network(self) -> Cell:
        return self._backbone

    def construct(self, data: Any, label: Any) -> Any:
        return self._loss_fn(self._backbone(data), label)


class TrainOneStepCell(Cell):
    """One step of training: forward, backward, all-reduce and update. In graph mode they are one compiled graph.

    It returns this rank's loss from before the update. A loss that is not a scalar is trained on as its sum.

    The parallel context is read at the first step. With ``"data_parallel"`` that step first gives all ranks rank 0's
    Parameters and optimizer state.

    Args:
        network: A Cell that returns the loss, such as a `WithLossCell`.
        optimizer: Its ``parameters`` are the ones that are trained.
        sens: The gradients are multiplied by it.
        return_grad: Return the loss and a dict of the gradients by name.
    """

    def __init__(
        self, network: Cell, optimizer: Optimizer, sens: float | None = None, return_grad: bool = False
    ) -> None:
        super().__init__(auto_prefix=False)
        if not isinstance(getattr(optimizer, "parameters", None), tuple):
            raise TypeError(f"{type(self).__name__} needs an optimizer such as nn.Momentum, but got {optimizer!r}.")
        self.network, self.optimizer = network, optimizer
        self.weights = ParameterTuple(optimizer.parameters)
        self.sens = 1.0 if sens is None else _checks.number(type(self).__name__, "sens", sens, minimum=-float("inf"))
        self.return_grad = return_grad
        self.grad_reducer: Any = _unchanged
        self._parallelism: tuple[Any, ...] | None = None

    def construct(self, *inputs: Any) -> Any:
        loss, grads = ops.value_and_grad(self.network, None, self.weights, sens_param=True)(*inputs, self.sens)
        grads = self.grad_reducer(grads)
        self.optimizer(grads)
        if self.return_grad:
            return loss, {weight.name: grad for weight, grad in zip(self.weights, grads, strict=True)}
        return loss

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._parallelism is None:
            _tracing.run_untraced(self._start)
        if self._parallelism != context._parallelism():
            raise RuntimeError(
                f"The parallel context has changed since the first step of this {type(self).__name__}. "
                "Call set_auto_parallel_context before that step, or build a new train step."
            )
        return super().__call__(*args, **kwargs)

    def _start(self) -> None:
        if context._parallel.parallel_mode == ParallelMode.DATA_PARALLEL:
            communicator = _world.communicator()
            if context._parallel.device_num not in (None, communicator.size):
                raise RuntimeError(
                    f"device_num is {context._parallel.device_num}, but the job has {communicator.size} rank(s). "
                    f"Start it with `cellnet run -n {context._parallel.device_num}`, or use get_group_size()."
                )
            trained = set(map(id, self.weights))
            _broadcast([p for _, p in self.parameters_and_names() if id(p) not in trained], communicator)
            if self.grad_reducer is _unchanged:
                self.grad_reducer = DistributedGradReducer(self.weights)
            else:
                _broadcast(self.weights, communicator)
        self._parallelism = context._parallelism()


def _unchanged(grads: Any) -> Any:
    return grads
