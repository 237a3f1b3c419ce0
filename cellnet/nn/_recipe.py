"""What a train step may do around its optimizer: accumulate gradients, clip them, and average the weights."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from cellnet import _checks
from cellnet.common import Parameter, Tensor, _tracing, float32, int64
from cellnet.common._tree import tensors_in, with_tag_of
from cellnet.common._wrapping import unwrap, wrap
from cellnet.communication import _graph_ops, _world


class Recipe:
    """The three options for `weights`. With none of them it has no `state`, and adds nothing to a graph."""

    def __init__(
        self,
        owner: str,
        weights: Sequence[Parameter],
        accumulate_steps: int = 1,
        clip_norm: float | None = None,
        ema_decay: float | None = None,
    ) -> None:
        self.owner, self.weights = owner, tuple(weights)
        self.accumulate_steps = _checks.integer(owner, "accumulate_steps", accumulate_steps)
        if clip_norm not in (None, math.inf) and _checks.number(owner, "clip_norm", clip_norm) == 0:
            raise ValueError(f"{owner}: clip_norm=0 would make every gradient 0. For no clipping, pass None.")
        if ema_decay is not None and _checks.number(owner, "ema_decay", ema_decay, maximum=1) == 1:
            raise ValueError(f"{owner}: with ema_decay=1 the average would never move. Use a value such as 0.999.")
        self.clip_norm = None if clip_norm is None else float(clip_norm)
        self.ema_decay = None if ema_decay is None else float(ema_decay)
        #: The weights hold their averages now.
        self.swapped = False
        self.state: list[Parameter] = []
        if self.accumulate_steps > 1:
            self.totals = self._for_each_weight("accumulated")
            self.samples = self._new("accumulated_samples", Tensor(0, int64))
            self.batches = self._new("accumulated_batches", Tensor(0, int64))
            for parameter in (*self.totals, self.samples):
                parameter.layerwise_parallel = True  # Each rank has its own until the update.
        if clip_norm is not None:
            self.grad_norm = self._new("grad_norm", Tensor(0, float32))
        if ema_decay is not None:
            self.averages = self._for_each_weight("ema")
            self.updates = self._new("ema_updates", Tensor(0, int64))

    def _new(self, name: str, value: Tensor, layerwise_parallel: bool = False) -> Parameter:
        self.state.append(Parameter(value, name, False, layerwise_parallel))
        return self.state[-1]

    def _for_each_weight(self, prefix: str) -> list[Parameter]:
        for weight in self.weights:
            if weight._cellnet_has_keys:
                raise NotImplementedError(
                    f"{self.owner} cannot accumulate or average the MapParameter {weight.name!r}, whose size changes. "
                    "Leave accumulate_steps and ema_decay out."
                )
        return [
            self._new(f"{prefix}.{w.name}", wrap(torch.zeros_like(_wide(w._storage))), w.layerwise_parallel)
            for w in self.weights
        ]

    def accumulated(self, grads: Sequence[Tensor], inputs: Any) -> Sequence[Tensor] | None:
        """Take a batch's gradients. If an update is due, give their mean over the samples since the last one."""
        if self.accumulate_steps == 1:
            return grads
        samples = next((data.shape[0] for data in tensors_in(inputs) if data.ndim), 1)
        for total, grad in zip(self.totals, grads, strict=True):
            total._storage.add_(_wide(grad._data) * samples)
        self.samples._storage.add_(samples)
        self.batches._storage.add_(1)
        if not _tracing.truth(self.batches._storage >= self.accumulate_steps):
            return None
        pairs = zip(self.totals, grads, strict=True)
        means = tuple(wrap((total._storage / self.samples._storage).to(grad._data.dtype)) for total, grad in pairs)
        for parameter in (*self.totals, self.samples, self.batches):
            parameter.set_data(0)
        return means

    def clipped(
        self, grads: Sequence[Tensor], scale: float, over_ranks: bool, skip: Tensor | None = None
    ) -> Sequence[Tensor]:
        """The reduced `grads`, which still carry the optimizer's loss `scale`, with a norm of at most `clip_norm`."""
        if self.clip_norm is None:
            return grads
        squares = torch.stack([_wide(grad._data).square().sum() for grad in grads])
        own = [index for index, weight in enumerate(self.weights) if over_ranks and weight.layerwise_parallel]
        total = squares.sum()
        if own:  # With factors that differ, the ranks' shared weights would drift apart.
            mine = torch.stack([squares[index] for index in own]).sum().reshape(1)
            shared = sum(squares[index] for index in range(len(grads)) if index not in own)
            total = shared + _graph_ops.all_reduce(mine, _world.communicator()).reshape(())
        norm = total.sqrt() / scale
        _write_unless(skip, self.grad_norm, norm)
        if self.clip_norm == math.inf:
            return grads
        factor = (self.clip_norm / (norm + 1e-6)).clamp(max=1)
        return tuple(with_tag_of(grad, wrap((_wide(grad._data) * factor).to(grad._data.dtype))) for grad in grads)

    def average(self, skip: Tensor | None = None) -> None:
        """Move the averages towards the weights. The first update copies them, so weights may be loaded until then."""
        if self.ema_decay is None:
            return
        is_first = self.updates._storage == 0
        for average, weight in zip(self.averages, self.weights, strict=True):
            old, new = average._storage, _wide(weight._storage)
            _write_unless(skip, average, torch.where(is_first, new, old + (1 - self.ema_decay) * (new - old)))
        _write_unless(skip, self.updates, self.updates._storage + 1)

    @contextmanager
    def ema_weights(self) -> Iterator[None]:
        _tracing.refuse("swaps in the EMA weights")
        before, outer = [weight.value() for weight in self.weights], self.swapped
        self.swapped = True
        try:
            for weight, average in zip(self.weights, self.averages, strict=True) if self.updates.item() else ():
                weight.set_data(average)
            yield
        finally:
            for weight, value in zip(self.weights, before, strict=True):
                weight.set_data(value)
            self.swapped = outer


def recipe_of(step: Any) -> Recipe:
    """That of the train step in the Cell `step`, or one with no options."""
    recipes = (getattr(cell, "_cellnet_recipe", PLAIN) for _, cell in step.cells_and_names())
    return next((recipe for recipe in recipes if recipe.state), PLAIN)


def ema_weights(owner: str, step: Any) -> Any:
    """A block in which the weights that `step` trains hold their averages."""
    recipe = recipe_of(step)
    if recipe.ema_decay is None:
        raise ValueError(f"{owner} needs an EMA of the weights. Build the Model or train step with ema_decay=0.999.")
    return recipe.ema_weights()


def _wide(data: torch.Tensor) -> torch.Tensor:
    return data.to(torch.promote_types(data.dtype, torch.float32))


def _write_unless(skip: Tensor | None, parameter: Parameter, value: torch.Tensor) -> None:
    old = parameter._storage
    old.copy_(value if skip is None else torch.where(unwrap(skip).reshape(()), old, value))


PLAIN = Recipe("", ())
