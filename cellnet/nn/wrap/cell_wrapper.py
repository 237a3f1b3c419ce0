"""Cells that join a network, a loss and an optimizer into a train step."""

import inspect
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

from cellnet import _checks, _config, context, ops
from cellnet.common import ParameterTuple, Tensor, Type, _tracing, float32
from cellnet.common._tree import Fields, map_leaves
from cellnet.communication import _progress, _world
from cellnet.context import ParallelMode
from cellnet.nn import _recipe
from cellnet.nn._spread import chains_in
from cellnet.nn.cell import Cell, _is_built_in
from cellnet.nn.layer.basic import Identity
from cellnet.nn.optim import Optimizer
from cellnet.nn.wrap.grad_reducer import DistributedGradReducer, _broadcast, _check_order, _DefaultReducer

__all__ = ["ForwardValueAndGrad", "TrainOneStepCell", "WithEvalCell", "WithLossCell"]


class WithLossCell(Cell):
    """``loss_fn(backbone(data), label)``. Of more than two arguments, the last is the label and the rest are data."""

    _cellnet_wraps = "_backbone"

    def __init__(self, backbone: Cell, loss_fn: Any) -> None:
        super().__init__(auto_prefix=False)
        self._backbone, self._loss_fn = backbone, loss_fn

    @property
    def backbone_network(self) -> Cell:
        return self._backbone

    def construct(self, data: Any, label: Any, *more: Any) -> Any:
        *inputs, label = data, label, *more
        return self._loss_fn(self._backbone(*inputs), label)


class WithEvalCell(Cell):
    """Returns the loss, the network's outputs and the labels. `add_cast_fp32` first makes floating ones float32."""

    _cellnet_wraps = "_network"

    def __init__(self, network: Cell, loss_fn: Any, add_cast_fp32: bool = False) -> None:
        super().__init__(auto_prefix=False)
        self._network, self._loss_fn = network, loss_fn
        self.add_cast_fp32 = _checks.flag("WithEvalCell", "add_cast_fp32", add_cast_fp32)

    def construct(self, data: Any, label: Any, *more: Any) -> tuple[Any, Any, Any]:
        *inputs, label = data, label, *more
        outputs = self._network(*inputs)
        if self.add_cast_fp32:
            outputs, label = _cast_floats((outputs, label), float32)
        return self._loss_fn(outputs, label), outputs, label


class ForwardValueAndGrad(Cell):
    """Returns the output of `network` and the gradients that a `GradOperation` with these arguments gives."""

    def __init__(
        self,
        network: Any,
        weights: Any = None,
        get_all: bool = False,
        get_by_list: bool = False,
        sens_param: bool = False,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.weights = network, weights
        self.grad = ops.GradOperation(get_all, get_by_list, sens_param)

    def construct(self, *inputs: Any) -> tuple[Any, Any]:
        return self.grad._with_value(self.network, self.weights)(*inputs)


class TrainOneStepCell(Cell):
    """One step of training: forward, backward, all-reduce and update. In graph mode they are one compiled graph.

    It returns this rank's loss from before the update. A loss that is not a scalar is trained on as its sum.

    The parallel context is read at the first step. With ``"data_parallel"`` that step first gives all ranks rank 0's
    Parameters and optimizer state.

    A subclass's `construct` can use `network`, `optimizer`, `weights`, `sens`, `grad` (a `GradOperation` by the weights
    that takes a sens), `grad_reducer`, `reducer_flag`, `parallel_mode`, `mean` and `degree`. A `grad_reducer` that it
    sets takes the place of the default one.

    Args:
        network: A Cell that returns the loss, such as a `WithLossCell`.
        optimizer: Its ``parameters`` are the ones that are trained.
        sens: The gradients are multiplied by it.
        return_grad: Return the loss and a dict of the gradients by name.
        accumulate_steps: Only every so many calls all-reduce and update, with the mean of those calls' gradients. Each
            counts by its samples, which is the length of its first input.
        clip_norm: Scale the reduced gradients down to this global 2-norm. The Parameter `grad_norm` then has the last
            update's norm before clipping. With ``math.inf`` it is only measured.
        ema_decay: Keep an exponential moving average of the weights, for `ema_weights`. The first update copies them,
            and each later one is ``ema = ema_decay * ema + (1 - ema_decay) * weight``.
    """

    _cellnet_recipe = _recipe.PLAIN
    _cellnet_wraps = "network"

    def __init__(
        self,
        network: Cell,
        optimizer: Optimizer,
        sens: float | None = None,
        return_grad: bool = False,
        *,
        accumulate_steps: int = 1,
        clip_norm: float | None = None,
        ema_decay: float | None = None,
    ) -> None:
        super().__init__(auto_prefix=False)
        if not isinstance(getattr(optimizer, "parameters", None), tuple):
            raise TypeError(f"{type(self).__name__} needs an optimizer such as nn.Momentum, but got {optimizer!r}.")
        self.network, self.optimizer = network, optimizer
        self.weights = ParameterTuple(optimizer.parameters)
        self.sens = 1.0 if sens is None else _checks.number(type(self).__name__, "sens", sens, minimum=-float("inf"))
        self.return_grad = return_grad
        self.grad = ops.GradOperation(get_by_list=True, sens_param=True)
        self.grad_no_sens = ops.GradOperation(get_by_list=True)
        self._is_local = getattr(optimizer, "is_local", False)
        recipe = _recipe.Recipe(type(self).__name__, self.weights, accumulate_steps, clip_norm, ema_decay)
        if recipe.state:
            self._cellnet_recipe, self._cellnet_state = recipe, ParameterTuple(recipe.state)
            _check_recipe(self)
        if clip_norm is not None:
            self.grad_norm = recipe.grad_norm
        if self._is_local:
            cast(Any, optimizer).track(network)
        self._read_context()
        self.grad_reducer: Any = _DefaultReducer(self.weights) if self.reducer_flag else _unchanged
        self._parallelism: tuple[Any, ...] | None = None

    def construct(self, *inputs: Any) -> Any:
        loss, grads = self._cellnet_loss_and_grads(inputs, self.sens)
        if (grads := self._cellnet_recipe.accumulated(grads, inputs)) is None:
            return loss
        grads = self._scatter(grads) if self._scatters(TrainOneStepCell) else self.grad_reducer(grads)
        grads = self._cellnet_clipped(grads)
        self.optimizer(grads)
        self._cellnet_recipe.average()
        if self.return_grad:
            return loss, {weight.name: grad for weight, grad in zip(self.weights, grads, strict=True)}
        return loss

    def summary(self, *inputs: Any, depth: int | None = None) -> None:
        """`Cell.summary` of `network`, so that nothing is trained."""
        Cell.summary(self.network, *inputs, depth=depth)

    def ema_weights(self) -> AbstractContextManager[None]:
        """A ``with`` block in which the network has the EMA of its weights, to evaluate, save or export it."""
        return _recipe.ema_weights("ema_weights", self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._cellnet_recipe.swapped:
            raise RuntimeError("The network has its EMA weights now. Leave the ema_weights block before training.")
        if self._parallelism is None:
            _tracing.run_untraced(self._start)
        if self._parallelism != _config.parallelism():
            raise RuntimeError(
                f"The parallel context has changed since the first step of this {type(self).__name__}. "
                "Call set_auto_parallel_context before that step, or build a new train step."
            )
        if not _tracing.state.tracing:
            _progress.count_step(self._is_local)
        return super().__call__(*args, **kwargs)

    def _cellnet_loss_and_grads(self, inputs: Sequence[Any], seed: Any) -> tuple[Any, Any]:
        loss, grads = ops.value_and_grad(self.network, None, self.weights, sens_param=True)(*inputs, seed)
        if isinstance(loss, Fields) and not all("loss" in str(name) for name in loss):
            raise TypeError(
                f"The network returns a torch module's whole output, with {', '.join(map(repr, loss))}, so the step "
                "would minimize the sum of all that. Return only the loss, as in self.model(**batch).loss."
            )
        return loss, grads

    def _cellnet_clipped(self, grads: Sequence[Tensor], skip: Tensor | None = None) -> Sequence[Tensor]:
        recipe = self._cellnet_recipe
        if recipe.clip_norm is None:
            return grads
        if getattr(self.optimizer, "_averaged_over", None) and not self._is_data_parallel():
            raise ValueError(
                "clip_norm needs the ranks' mean gradient, which a multi-node optimizer takes only afterwards. Call "
                "set_auto_parallel_context(parallel_mode='data_parallel', gradients_mean=True) before the first step."
            )
        return recipe.clipped(grads, getattr(self.optimizer, "loss_scale", 1), self._is_data_parallel(), skip)

    def _scatters(self, exact_type: type) -> bool:
        """Whether each rank needs only its slices of the gradients. The program's code always gets whole ones."""
        optimizer, reducer = self.optimizer, self.grad_reducer
        if not (isinstance(optimizer, Optimizer) and optimizer._takes_slices()):
            return False
        is_plain = type(self) is exact_type and not self.return_grad and self._cellnet_recipe.clip_norm is None
        return is_plain and isinstance(reducer, DistributedGradReducer) and reducer._is_plain()

    def _scatter(self, grads: Sequence[Tensor]) -> Sequence[Tensor]:
        self.optimizer._checked(grads)
        return self.grad_reducer._scatter(grads, self.optimizer._shards)

    def _is_data_parallel(self) -> bool:
        return _config.parallel.parallel_mode == ParallelMode.DATA_PARALLEL and not self._is_local

    def _read_context(self) -> None:
        self._parallelism_seen = _config.parallelism()
        self.parallel_mode = ParallelMode.STAND_ALONE if self._is_local else _config.parallel.parallel_mode
        self.reducer_flag = self.parallel_mode == ParallelMode.DATA_PARALLEL
        self.mean = _config.parallel.gradients_mean
        self.degree = context.get_auto_parallel_context("device_num")

    def _start(self) -> None:
        if isinstance(self.grad_reducer, _DefaultReducer):
            self.grad_reducer = _unchanged
        if self._parallelism_seen != _config.parallelism():
            # A subclass that was built for one rank has put a placeholder where its reducer would be.
            if not self._parallelism_seen and (
                self.grad_reducer in (None, ops.identity) or isinstance(self.grad_reducer, Identity)
            ):
                self.grad_reducer = _unchanged
            self._read_context()
        if self._is_data_parallel():
            communicator = _world.communicator()
            if _config.parallel.device_num not in (None, communicator.size):
                raise RuntimeError(
                    f"device_num is {_config.parallel.device_num}, but the job has {communicator.size} rank(s). "
                    f"Start it with `cellnet run -n {_config.parallel.device_num}`, or use get_group_size()."
                )
            # Names may repeat, as in two networks that were built apart. Their paths do not.
            paths = {id(parameter): path for path, parameter in self.network.parameters_and_names()}
            _check_order([paths.get(id(p), p.name) for p in self.weights if not p.layerwise_parallel], communicator)
            trained = set(map(id, self.weights))
            _broadcast([p for _, p in self.parameters_and_names() if id(p) not in trained], communicator)
            if self.grad_reducer is _unchanged:
                self.grad_reducer = DistributedGradReducer(self.weights)
            else:
                _broadcast(self.weights, communicator)
        for _, cell in self.cells_and_names():
            if isinstance(cell, Optimizer):
                cell._shard_if_asked()
        self._parallelism = _config.parallelism()


def _check_recipe(step: TrainOneStepCell) -> None:
    recipe, owner = step._cellnet_recipe, type(step).__name__
    construct = type(step).construct
    code = getattr(inspect.unwrap(construct), "__code__", None)
    if not _is_built_in(construct) and code and "construct" not in code.co_names:
        raise ValueError(
            f"{owner} has a construct of its own, which would ignore accumulate_steps, clip_norm and ema_decay. "
            "Leave them out, or call super().construct."
        )
    if step.return_grad and recipe.accumulate_steps > 1:
        raise ValueError(f"{owner} with accumulate_steps has no gradients to return between updates. Drop return_grad.")
    if step._is_local and (recipe.accumulate_steps > 1 or recipe.ema_decay is not None):
        raise NotImplementedError(
            f"{owner}: accumulate_steps and ema_decay are not implemented for local SGD, whose rounds and clients they "
            "would mix. Leave them out."
        )
    if recipe.clip_norm is not None and chains_in(step.network):
        raise NotImplementedError(
            f"{owner}: clip_norm is not implemented for a chain, whose ranks each see only a part of the gradient. "
            "To clip each part, call ops.clip_by_global_norm in a step of your own."
        )


def _cast_floats(value: Any, dtype: Type) -> Any:
    """`value` with each floating tensor in it cast to `dtype`."""
    return map_leaves(
        lambda x: ops.cast(x, dtype) if isinstance(x, Tensor) and x._data.is_floating_point() else x, value
    )


def _unchanged(grads: Any) -> Any:
    return grads


class _VirtualDatasetCell(Cell):
    """Calls `backbone`. It marks the inputs for MindSpore's automatic split, and otherwise changes nothing."""

    def __init__(self, backbone: Cell) -> None:
        super().__init__(auto_prefix=False)
        self._backbone = backbone

    def construct(self, *inputs: Any) -> Any:
        return self._backbone(*inputs)
