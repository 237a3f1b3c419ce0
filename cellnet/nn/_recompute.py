"""Runs a Cell without keeping its activations, and runs it again for the backward pass.

The second run sees the state and the random numbers of the first, and what it writes is thrown away.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from cellnet import _checks, _messages, _torch_private
from cellnet.common import Parameter, Tensor, _integer_gradients, _tracing
from cellnet.common._tree import map_leaves
from cellnet.common._wrapping import wrap

_Memory = tuple[Parameter, torch.Tensor, torch.Tensor]


def recompute(
    block: Callable[..., Any],
    *args: Any,
    use_reentrant: bool = True,
    output_recompute: bool = False,
    early_stop: bool = True,
    context_fn: None = None,
    **kwargs: Any,
) -> Any:
    """``block(*args, **kwargs)``, as if `Cell.recompute` had been called. `block` is a Cell or a method of one."""
    _checks.only("recompute", "context_fn", context_fn, None)
    cell = getattr(block, "__self__", block)
    if not hasattr(cell, "parameters_and_names"):  # Its writes to Parameters could not be kept from happening twice.
        _messages.warn_once("recompute() saves no memory for a plain function. Give it a Cell, or a method of one.")
    elif _tracing.state.differentiating and torch.is_grad_enabled():
        return call(cell, block, *args, **kwargs)
    return block(*args, **kwargs)


def call(cell: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """``forward(*args, **kwargs)``, where `forward` is the computation of `cell`."""
    from torch.utils.checkpoint import checkpoint

    if not _torch_private.can_answer():  # The draws could not be kept. Keeping the activations gives the same numbers.
        _messages.warn_once(f"recompute() saves no memory on torch {torch.__version__}. Use a newer cellnet.")
        return forward(*args, **kwargs)
    return checkpoint(_Runs(cell, forward, (args, kwargs)), use_reentrant=False, preserve_rng_state=False)


class _Runs:
    def __init__(self, cell: Any, forward: Callable[..., Any], arguments: Any) -> None:
        self._cell, self._forward, self._arguments = cell, forward, arguments
        self._parameters = [parameter for _, parameter in cell.parameters_and_names()]
        self._before: list[_Memory] | None = None
        # A graph cannot rewind torch's generator, so the numbers themselves are kept.
        self._draws: list[Any] = []
        self._twins = _integer_gradients.current()

    def __call__(self) -> Any:
        return self._first() if self._before is None else self._again(self._before)

    def _first(self) -> Any:
        arguments, self._arguments = self._arguments, map_leaves(_pinned, self._arguments)
        copies = [None if p.requires_grad else p._storage.clone() for p in self._parameters]
        counts = [_torch_private.write_count(p._storage) for p in self._parameters]
        with _torch_private.recording_draws(self._draws):
            result = self._forward(*arguments[0], **arguments[1])
        self._before = []
        for parameter, copy, count in zip(self._parameters, copies, counts, strict=True):
            written = count != _torch_private.write_count(parameter._storage)
            if written and copy is None:
                raise RuntimeError(
                    f"{self._cell._describe()} is recomputed, but it writes to the trainable Parameter "
                    f"{parameter.name!r}. Write to it outside this Cell, or give it requires_grad=False."
                )
            # torch's batch norm writes to its vectors of statistics without that being counted.
            if copy is not None and (written or parameter.ndim == 1):
                self._before.append((parameter, copy, copy))
            else:
                self._before.append((parameter, parameter._storage, parameter._data))
        return result

    def _again(self, before: list[_Memory]) -> Any:
        args, kwargs = map_leaves(_pinned, self._arguments)
        draws, twins = _torch_private.replaying_draws(self._draws), self._twins.following()
        with _tracing.scope(differentiating=True), _memory(before), draws, twins:
            return self._forward(*args, **kwargs)


def _pinned(leaf: Any) -> Any:
    """A Tensor that keeps its value if `leaf` is assigned to."""
    return wrap(leaf._data) if type(leaf) is Tensor else leaf


@contextmanager
def _memory(before: list[_Memory]) -> Iterator[None]:
    now = [(parameter, parameter._storage, parameter._data) for parameter, _, _ in before]
    try:
        for parameter, storage, data in before:
            if storage is not parameter._storage:
                storage = data = storage.clone()
            parameter._storage, parameter._data = storage, data
        yield
    finally:
        for parameter, storage, data in now:
            parameter._storage, parameter._data = storage, data
