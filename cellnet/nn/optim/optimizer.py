"""The base of optimizers. It owns groups, weight decay, schedules and the loss scale; a subclass is its formula."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from cellnet import _checks, _config, _messages, context, ops
from cellnet._compat import row_updates
from cellnet._compat.hints import opt_init_args_register as opt_init_args_register
from cellnet.common import Parameter, ParameterTuple, Tensor, Type, _tracing, float32, int32
from cellnet.common._tree import with_tag_of
from cellnet.nn._shards import Shards, Slices, entanglement
from cellnet.nn.cell import Cell
from cellnet.nn.layer.container import CellList
from cellnet.nn.optim import _settings
from cellnet.nn.optim._settings import ListedRate
from cellnet.ops._formulas import widened

__all__ = ["Optimizer"]


class Optimizer(Cell):
    """Updates Parameters when called with their gradients. One without ``requires_grad`` is left alone.

    A subclass makes its state with `add_slot` and defines `update`. One written for MindSpore defines `construct`.

    Args:
        learning_rate: A number; a list with a rate for each step, whose last rate holds from then on; or a Cell that
            maps the step count to a rate. A number becomes the Parameter `learning_rate`, which ``set_data`` changes.
        parameters: Parameters, or groups: dicts with ``params``, and their own ``lr`` or ``weight_decay``.
        weight_decay: A number, or a Cell of the step count. ``weight_decay * weight`` is added to the gradient.
            Without groups, Parameters with "beta" or "gamma" in their names are left out.
        loss_scale: The gradients are divided by it.
    """

    #: `update` gets the gradient without the decay, and the decay's factor as the keyword `decay`.
    decoupled_decay: ClassVar[bool] = False
    #: Its train step never reduces gradients, whatever the parallel context, and shows it the network with ``track``.
    is_local: ClassVar[bool] = False
    #: Of the rates and the decays.
    _settings_dtype: ClassVar[Type] = float32
    #: Of a table it updates only the rows that were looked up. A subclass sets it before it adds slots.
    _by_rows = False
    #: The group over which it averages its gradients itself, if any.
    _averaged_over: str | None = None
    #: `update` treats each element alone, so it works on slices. It counts only for the class that sets it.
    _elementwise = False
    #: Set at the first step with ``enable_parallel_optimizer``, if it has anything to shard.
    _shards: Shards | None = None
    _may_shard = True

    def __init__(
        self, learning_rate: Any, parameters: Iterable[Any], weight_decay: Any = 0.0, loss_scale: float = 1.0
    ) -> None:
        super().__init__(auto_prefix=False)
        owner, members = type(self).__name__, list(parameters)
        self.loss_scale = _checks.number(owner, "loss_scale", loss_scale, minimum=float(np.finfo(np.float32).tiny))
        weights, rates, decays, flags = zip(
            *_settings.read(owner, members, learning_rate, weight_decay, self.loss_scale, self._settings_dtype),
            strict=True,
        )
        self.is_group = isinstance(members[0], dict)
        self.is_group_lr = self.is_group and any("lr" in group for group in members)
        self.dynamic_lr = any(isinstance(rate, Cell) for rate in rates)
        self.dynamic_weight_decay = any(isinstance(decay, Cell) for decay in decays)
        self.global_step = Parameter(Tensor([0], int32), "global_step", requires_grad=False)
        self.learning_rate: Any = self._group_rates(rates) if self.is_group_lr else rates[0]
        self.parameters = ParameterTuple(weights)
        self.weight_decay: Any = decays if self.is_group else decays[0]
        self.decay_flags: tuple[bool, ...] = flags
        self._slots: tuple[ParameterTuple, ...] = ()
        # Subclasses written for MindSpore use these.
        self._parameters, self.param_length = self.parameters, len(weights)
        self.optim_filter, self.use_parallel = (True,) * len(weights), False
        self.exec_weight_decay, self.reciprocal_scale = any(flags), 1 / self.loss_scale
        self.need_scale = self.loss_scale != 1
        self.assignadd, self.global_step_increase_tensor = ops.AssignAdd(), Tensor([1], int32)
        self.map_, self.map_reverse = ops.Map(), ops.Map(reverse=True)
        self.hyper_map, self.hyper_map_reverse = ops.HyperMap(), ops.HyperMap(reverse=True)

    @property
    def target(self) -> str:
        """Where MindSpore would update looked-up rows, ``"CPU"`` or ``"GPU"``. Here they stay with the weights."""
        return vars(self).get("_target", context.get_context("device_target"))

    @target.setter
    def target(self, value: Any) -> None:
        # It takes any value, since subclasses use this name for their own ends.
        self._set_base_target(value)

    def _set_base_target(self, value: Any) -> None:
        self._target = value

    def add_slot(self, prefix: str, init: Any = "zeros") -> ParameterTuple:
        """State named ``<prefix>.<name>`` for each weight. `update` gets the slots in the order they were added."""
        self._refuse_maps()
        state = self.parameters.clone(prefix, init)
        for parameter in state:
            parameter.requires_grad = False
        self._slots += (state,)
        return state

    #: ``update(weight, grad, lr, *slots)`` applies one step to `weight` and to its state.
    update: Callable[..., None]

    def _cellnet_forward(self, *args: Any, **kwargs: Any) -> Any:
        self._shard_if_asked()
        if not self._shards or hasattr(self, "update"):
            return super()._cellnet_forward(*args, **kwargs)
        with self._shards.as_if_whole():
            return super()._cellnet_forward(*args, **kwargs)

    def construct(self, gradients: Sequence[Tensor]) -> bool:
        if not hasattr(self, "update"):
            raise NotImplementedError(f"{type(self).__name__} must define update or construct.")
        shards = self._shards
        weights: Sequence[Parameter] = self.parameters
        if shards and shards.sliced:
            weights = shards.weight_slices()
            slices = gradients if isinstance(gradients, Slices) else shards.cut(self._checked(gradients))
            gradients = _widened(slices) if self.decoupled_decay else self._with_decay(_widened(slices), weights)
        else:
            gradients = self._checked(gradients)
            gradients = gradients if self.decoupled_decay else self.decay_weight(gradients)
        state = shards.slots if shards else self._slots
        rows = zip(weights, self.scale_grad(gradients), self._rates(), self._decays(), *state, strict=True)
        self._advance()
        extras = self._keywords()
        writes = shards.common_writes() if shards else set()
        for index, (weight, grad, lr, decay, *slots) in enumerate(rows):
            if not weight.requires_grad or (shards and index in shards.elsewhere):
                continue
            keywords = {"decay": decay} if self.decoupled_decay else extras[index]
            if self._by_rows and weight._cellnet_looked_up:
                with row_updates.looked_up(grad, (weight, *slots)) as (part, *slot_parts):
                    self.update(part, grad, lr, *slot_parts, **keywords)
            else:
                self.update(weight, grad, lr, *slots, **keywords)
        if shards:
            for name, _ in shards.common_writes() - writes:
                raise RuntimeError(
                    f"{self._describe()} writes {name!r} in its update, which each rank of a sharded optimizer calls "
                    "for other weights. Make that state with add_slot, or write it in construct."
                )
            shards.share(weights)
        return True

    def get_lr(self) -> Any:
        """The rate of the coming step: one tensor, or one for each weight if groups have their own."""
        rates = self._rates()
        return rates if self.is_group_lr else rates[0]

    def get_lr_parameter(self, param: Parameter | Sequence[Parameter]) -> Any:
        """The Parameter or schedule that holds the rate of `param`, or a list of them for a list."""
        if not isinstance(param, Parameter):
            return [self.get_lr_parameter(member) for member in param]
        for weight, rate in zip(self.parameters, self._each(self.learning_rate, self.is_group_lr), strict=True):
            if weight is param:
                return rate.learning_rate if isinstance(rate, ListedRate) else rate
        raise ValueError(f"{self._describe()} does not train the Parameter {param.name!r}.")

    def get_weight_decay(self) -> Any:
        """The decay of the coming step, times the loss scale: one tensor, or with groups one for each weight."""
        decays = self._now(self._each(self.weight_decay, self.is_group), self.loss_scale)
        return decays if self.is_group else decays[0]

    def scale_grad(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The gradients divided by the loss scale."""
        return tuple(gradients if self.loss_scale == 1 else (grad * self.reciprocal_scale for grad in gradients))

    def decay_weight(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The gradients plus the weight decay. Both carry the loss scale, so `scale_grad` comes after."""
        return self._with_decay(gradients, self.parameters)

    def _with_decay(self, gradients: Sequence[Tensor], weights: Sequence[Parameter]) -> tuple[Tensor, ...]:
        return tuple(
            grad if decay is None else _decayed(grad, weight, decay)
            for grad, weight, decay in zip(gradients, weights, self._decays(), strict=True)
        )

    def _shard_if_asked(self) -> None:
        if not _config.shards_optimizers() or self.is_local:
            if self._shards:
                raise RuntimeError(
                    f"{self._describe()} is sharded, but enable_parallel_optimizer is now off or the job is over. "
                    "Build a new optimizer. To keep the state, save it on every rank first and load it into that."
                )
        elif _config.parallel.parallel_mode != context.ParallelMode.DATA_PARALLEL:
            raise RuntimeError("enable_parallel_optimizer needs parallel_mode='data_parallel'. Set both or neither.")
        elif self._may_shard:
            _tracing.run_untraced(self._shard)

    def _shard(self) -> None:
        weights = self.parameters
        for weight in weights:
            if weight._cellnet_has_keys:
                self._refuse_sharded_rows(weight)
        indices = [n for n, w in enumerate(weights) if w.parallel_optimizer and not w.layerwise_parallel and w.size]
        # One that only wraps another, as LARS does, leaves the sharding to that.
        wraps = any(isinstance(cell, Optimizer) for cell in self.cells())
        if indices and hasattr(self, "update"):
            sliced = self._elementwise and "_elementwise" in vars(type(self))
            self._shards = Shards(weights, indices, self._slots, sliced, self.get_parameters())
        elif indices and not wraps:
            clones: list[Any] = [member for member in self._params.values() if _are_clones(member, weights)]
            if cause := entanglement(self.construct, weights, clones):
                _messages.warn(
                    f"{self._describe()} is not sharded, so every rank keeps all of its state, because {cause}. "
                    "To have it sharded, make its state with add_slot and define update."
                )
            else:
                self._shards = Shards(weights, indices, clones, False, ())
        self._may_shard = False

    def _takes_slices(self) -> bool:
        """Whether it may be called with `Slices`: it needs no more of any gradient, and no other code sees them."""
        shards = self._shards
        is_plain = "construct" not in vars(self) and not self._cellnet_hooks
        return shards is not None and shards.sliced and len(shards.own) == len(self.parameters) and is_plain

    def _refuse_sharded_rows(self, table: Parameter) -> None:
        advice = "Turn that off" if table._cellnet_has_keys else "Set parallel_optimizer = False on it before any step"
        raise NotImplementedError(
            f"{self._describe()} updates only the rows of {table.name!r} that were looked up, which "
            f"enable_parallel_optimizer cannot shard. {advice}."
        )

    def _advance(self) -> None:
        """Count the step, after its rates have been read and before the updates."""
        self.global_step.set_data(self.global_step + 1)

    def _keywords(self) -> list[dict[str, Any]]:
        """For each weight, further keywords of `update`."""
        return [{}] * len(self.parameters)

    def _checked(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The gradients in float32 at least, so that a small epsilon or square does not become 0."""
        advice = "Take the gradients with weights=optimizer.parameters."
        if len(gradients) != len(self.parameters):
            raise ValueError(
                f"{self._describe()} has {len(self.parameters)} Parameters but got {len(gradients)} gradients. {advice}"
            )
        self._refuse_maps()
        for index, (weight, grad) in enumerate(zip(self.parameters, gradients, strict=True)):
            if self._by_rows and weight._cellnet_looked_up and self._shards and index in self._shards.own:
                self._refuse_sharded_rows(weight)
            if self._by_rows and weight._cellnet_looked_up and (weight.requires_grad or weight._cellnet_has_keys):
                row_updates.check_record(self._describe(), weight, grad)
            if weight._cellnet_has_keys:
                fits = grad.shape[1:] == weight.shape
            else:
                fits = grad.shape == weight.shape or grad.size == weight.size == 1
            if not fits:
                raise ValueError(
                    f"{self._describe()} got a gradient of shape {grad.shape} for {weight.name!r}, which has shape "
                    f"{weight.shape}. {advice}"
                )
        return _widened(gradients)

    def _refuse_maps(self) -> None:
        for weight in () if self._by_rows else self.parameters:
            if weight._cellnet_has_keys:
                raise NotImplementedError(
                    f"{self._describe()} cannot train the MapParameter {weight.name!r}. Use nn.LazyAdam or nn.FTRL."
                )

    def _rates(self) -> tuple[Tensor, ...]:
        return self._now(self._each(self.learning_rate, self.is_group_lr))

    def _decays(self) -> tuple[Tensor | None, ...]:
        decays = self._each(self.get_weight_decay(), self.is_group)
        return tuple(decay if flag else None for decay, flag in zip(decays, self.decay_flags, strict=True))

    def _each(self, held: Any, by_group: bool) -> list[Any]:
        return list(held) if by_group else [held] * len(self.parameters)

    def _now(self, sources: list[Any], cell_factor: float = 1.0) -> tuple[Tensor, ...]:
        """The present value of each tensor or schedule, computed once for all the weights that share it."""
        values = {}
        for key, source in {id(source): source for source in sources}.items():
            if isinstance(source, Cell):
                values[key] = ops.cast(source(self.global_step.value()) * cell_factor, self._settings_dtype).reshape(())
            else:
                values[key] = source.value() if isinstance(source, Parameter) else source
        return tuple(values[id(source)] for source in sources)

    def _group_rates(self, rates: Sequence[Any]) -> ParameterTuple | CellList:
        if not self.dynamic_lr:
            return ParameterTuple(rates)
        cells = {id(rate): rate if isinstance(rate, Cell) else ListedRate(rate) for rate in rates}
        return CellList([cells[id(rate)] for rate in rates], auto_prefix=False)

    def flatten_gradients(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """The gradients as they are, since the weights are never fused."""
        return gradients

    def gradients_centralization(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """The gradients as they are, since no group may ask for centralization."""
        return gradients

    def _grad_sparse_indices_deduplicate(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        return gradients

    def _is_dynamic_lr_or_weight_decay(self) -> bool:
        return self.dynamic_lr or self.dynamic_weight_decay


def _widened(gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(with_tag_of(grad, widened(grad)) for grad in gradients)


def _are_clones(member: Any, weights: Sequence[Parameter]) -> bool:
    """Whether `member` is floating state for each weight, as ``weights.clone("moments")`` makes it."""
    if not isinstance(member, ParameterTuple) or len(member) != len(weights):
        return False
    pairs = zip(member, weights, strict=True)
    return all(p.shape == w.shape and p.name.endswith(f".{w.name}") and p.is_floating_point() for p, w in pairs)


def _decayed(grad: Tensor, weight: Parameter, decay: Tensor) -> Tensor:
    return with_tag_of(grad, grad + ops.cast(row_updates.under(weight, grad), grad.dtype) * ops.cast(decay, grad.dtype))
