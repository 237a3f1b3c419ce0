"""Train steps that scale the loss, so that small gradients survive float16, and that skip an update on overflow."""

from collections.abc import Sequence
from typing import Any

import torch

from cellnet import _checks, _config, _torch_private, ops
from cellnet.common import Parameter, Tensor, float32, int32
from cellnet.common._tree import map_leaves, with_tag_of
from cellnet.common._wrapping import unwrap, wrap
from cellnet.communication import _graph_ops, _world
from cellnet.nn import _sharded_state
from cellnet.nn._shards import Slices
from cellnet.nn._spread import chains_in
from cellnet.nn.cell import Cell
from cellnet.nn.optim import Optimizer
from cellnet.nn.wrap.cell_wrapper import TrainOneStepCell
from cellnet.nn.wrap.grad_reducer import DistributedGradReducer

__all__ = ["DynamicLossScaleUpdateCell", "FixedLossScaleUpdateCell", "TrainOneStepWithLossScaleCell"]


class FixedLossScaleUpdateCell(Cell):
    """Keeps the loss scale at `loss_scale_value`. Called with the scale and the overflow flag, it returns the flag."""

    def __init__(self, loss_scale_value: float) -> None:
        super().__init__()
        self.loss_scale_value = _scale(type(self).__name__, "loss_scale_value", loss_scale_value)

    def get_loss_scale(self) -> float:
        """The first scale."""
        return self.loss_scale_value

    def construct(self, loss_scale: Parameter, overflow: Tensor) -> Tensor:
        return overflow


class DynamicLossScaleUpdateCell(FixedLossScaleUpdateCell):
    """Divides the scale by `scale_factor` on overflow, down to 1; multiplies it after `scale_window` steps without."""

    def __init__(self, loss_scale_value: float, scale_factor: float, scale_window: int) -> None:
        super().__init__(loss_scale_value)
        self.scale_factor = _checks.number(type(self).__name__, "scale_factor", scale_factor, minimum=1)
        self.scale_window = _checks.integer(type(self).__name__, "scale_window", scale_window)
        self.cur_iter = Parameter(Tensor(1, int32), "current_iterator_step", requires_grad=False)
        self.last_overflow_iter = Parameter(Tensor(0, int32), "last_overflow_iterator_step", requires_grad=False)

    def construct(self, loss_scale: Parameter, overflow: Tensor) -> Tensor:
        failed, now, last = unwrap(overflow).reshape(()), self.cur_iter._data, self.last_overflow_iter._data
        due = now - last >= self.scale_window
        _rescale(loss_scale, self.scale_factor, failed, due)
        self.last_overflow_iter.set_data(wrap(torch.where(failed | due, now, last)))
        self.cur_iter.set_data(self.cur_iter + 1)
        return overflow


class TrainOneStepWithLossScaleCell(TrainOneStepCell):
    """A `TrainOneStepCell` that scales the loss for the backward pass, and returns ``(loss, overflow, scale)``.

    If a gradient on any rank is infinite or NaN, every rank keeps its weights, optimizer state and step count. No value
    is read back for that. The scale that it returns is the one for the next step.

    Args:
        scale_sense: A Tensor with the scale, or a Cell such as `DynamicLossScaleUpdateCell` that updates it.
        accumulate_steps, clip_norm, ema_decay: As for `TrainOneStepCell`. An overflow in any of an update's batches is
            reported by the last one, and drops them all. The scale changes only then.
    """

    def __init__(
        self,
        network: Cell,
        optimizer: Optimizer,
        scale_sense: Any,
        *,
        accumulate_steps: int = 1,
        clip_norm: float | None = None,
        ema_decay: float | None = None,
    ) -> None:
        super().__init__(
            network, optimizer, accumulate_steps=accumulate_steps, clip_norm=clip_norm, ema_decay=ema_decay
        )
        self.hyper_map = ops.HyperMap()
        first = Tensor(scale_sense.get_loss_scale(), float32) if hasattr(scale_sense, "get_loss_scale") else scale_sense
        self.loss_scaling_manager = scale_sense if isinstance(scale_sense, Cell) else None
        self.scale_sense = Parameter(self._checked(first), "scale_sense", requires_grad=False)

    def construct(self, *inputs: Any) -> tuple[Any, Tensor, Tensor]:
        scale = self.scale_sense.value()
        loss, grads = self._cellnet_loss_and_grads(inputs, scale)
        grads = self._cellnet_recipe.accumulated(tuple(_grad_scale(scale, grad) for grad in grads), inputs)
        if grads is None:
            return loss, wrap(scale._data.new_zeros((), dtype=torch.bool)), scale
        grads = self._scatter(grads) if self._scatters(TrainOneStepWithLossScaleCell) else self.grad_reducer(grads)
        is_common = self._cellnet_is_common(grads)
        overflow = wrap(~all_finite(grads)._data) if is_common else self.get_overflow_status(None, grads)
        skip = self.process_loss_scale(overflow)
        self._update_unless(skip, self._cellnet_clipped(grads, skip))
        self._cellnet_recipe.average(skip)
        return loss, overflow, self.scale_sense.value()

    def set_sense_scale(self, sens: Tensor) -> None:
        """Change the scale, with no new compile."""
        self.scale_sense.set_data(self._checked(sens))

    def start_overflow_check(self, pre_cond: Any, compute_input: Any) -> tuple[bool, Any]:
        """A status for `get_overflow_status`, and `compute_input` as it is. CPUs and GPUs have no flag to clear."""
        return False, compute_input

    def get_overflow_status(self, status: Any, compute_output: Any) -> Tensor:
        """Whether a tensor in `compute_output` holds an infinity or NaN, in a data-parallel job on any rank."""
        overflow = ~all_finite(compute_output)._data
        if self._is_data_parallel():
            overflow = _graph_ops.all_reduce(overflow.float().reshape(1), _world.communicator()).reshape(()) > 0
        # The parts of a network that is spread over ranks pass scaled gradients to each other, so they need one scale.
        chains = chains_in(self)
        if len(chains) > 1:
            raise NotImplementedError(
                f"{self._describe()} holds {len(chains)} chains, whose ranks could not agree on one scale. "
                "Put all links in one MultiNodeChainList."
            )
        return wrap(chains[0]._on_any_rank(overflow) if chains else overflow)

    def process_loss_scale(self, overflow: Tensor) -> Tensor:
        """Let the update Cell change the scale, and return whether to skip this step's update."""
        manager = self.loss_scaling_manager
        return overflow if manager is None else manager(self.scale_sense, overflow)

    def _cellnet_is_common(self, grads: Sequence[Tensor]) -> bool:
        """Whether all ranks have these same reduced gradients, and so agree on an overflow without being asked."""
        reducer = self.grad_reducer
        is_plain = type(self) is TrainOneStepWithLossScaleCell and "get_overflow_status" not in vars(self)
        is_summed = isinstance(reducer, DistributedGradReducer) and reducer._is_plain()
        has_own = isinstance(grads, Slices) or any(weight.layerwise_parallel for weight in self.weights)
        return is_plain and is_summed and not has_own and not chains_in(self)

    def _read_context(self) -> None:
        super()._read_context()
        self.is_distributed = self.reducer_flag

    def _update_unless(self, skip: Tensor, grads: Sequence[Tensor]) -> None:
        state = [_sharded_state.held(parameter) for _, parameter in self.optimizer.parameters_and_names()]
        before = [(parameter.value(), _torch_private.write_count(parameter._storage)) for parameter in state]
        self.optimizer(grads)
        for parameter, (old, writes) in zip(state, before, strict=True):
            if _torch_private.write_count(parameter._storage) != writes:
                parameter.set_data(wrap(torch.where(unwrap(skip), old._data, parameter._data)))

    def _checked(self, scale: Any) -> Tensor:
        if not isinstance(scale, Tensor):
            raise TypeError(f"{self._describe()} got the scale {scale!r}. Pass a Tensor such as Tensor(1024.0).")
        if scale.size != 1:
            raise ValueError(f"{self._describe()} needs one number as its scale, but got shape {scale.shape}.")
        return scale.astype(float32)


def all_finite(inputs: Any) -> Tensor:
    """Whether no tensor in the nested `inputs` holds an infinity or NaN, on this rank.

    >>> all_finite((Tensor([1.0]), Tensor([float("inf")]))).item()
    False
    """
    flags = [torch.ones((), dtype=torch.bool, device=_config.device())]
    map_leaves(lambda leaf: flags.append(unwrap(leaf).isfinite().all()), inputs)
    return wrap(torch.stack(flags).all())


def _grad_scale(scale: Tensor, grad: Tensor) -> Tensor:
    """``grad / scale`` in `grad`'s dtype. The scale itself may be beyond float16."""
    wide = torch.promote_types(grad._data.dtype, torch.float32)
    return with_tag_of(grad, wrap((grad._data.to(wide) * scale._data.reshape(()).reciprocal()).to(grad._data.dtype)))


def grad_scale(scale: Tensor, grad: Tensor, accu_grad: Parameter) -> Tensor:
    """For steps that accumulate micro-batches: ``accu_grad / scale``, after which `accu_grad` is zeroed."""
    return shard_grad_scale(scale, accu_grad, accu_grad)


def shard_grad_scale(scale: Tensor, grad: Tensor, accu_grad: Parameter) -> Tensor:
    """`grad_scale`, but the result is ``grad / scale``."""
    unscaled = _grad_scale(scale, grad)
    accu_grad.set_data(0)
    return unscaled


def _rescale(scale: Parameter, factor: float, overflow: torch.Tensor, due: torch.Tensor) -> None:
    """Shrink `scale` on `overflow`, and otherwise grow it if that is `due`."""
    grown = scale._data * factor
    # An infinite scale could never shrink again.
    kept = torch.where(due & grown.isfinite(), grown, scale._data)
    scale.set_data(wrap(torch.where(overflow, (scale._data / factor).clamp(min=1), kept)))


def _scale(owner: str, name: str, value: Any) -> float:
    return _checks.number(owner, name, value, minimum=1, maximum=torch.finfo(torch.float32).max)
