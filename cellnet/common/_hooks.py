"""Functions of the program that are called with a gradient, or with a Cell's inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import torch

from cellnet.common import _tracing
from cellnet.common._wrapping import Wrapper, wrap

if TYPE_CHECKING:
    from cellnet.common.tensor import Tensor


class Hook(NamedTuple):
    kind: str
    function: Callable[..., Any]
    with_kwargs: bool = False


class HookHandle:
    """What registering a hook returns. `remove`, or the end of a ``with`` block, takes the hook away."""

    def __init__(self, remove: Callable[[], None]) -> None:
        self.remove = remove

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def register(owner: Any, hook: Hook, prepend: bool = False) -> HookHandle:
    """Add to the tuple ``owner._cellnet_hooks``. It is replaced and never changed, so that graph mode traces again."""
    check(hook.function)
    owner._cellnet_hooks = (hook, *owner._cellnet_hooks) if prepend else (*owner._cellnet_hooks, hook)

    def remove() -> None:
        owner._cellnet_hooks = tuple(other for other in owner._cellnet_hooks if other is not hook)

    return HookHandle(remove)


def check(function: Any) -> None:
    if not callable(function):
        raise TypeError(f"A hook must be a function, but got {function!r}.")


def replaced(gradients: tuple[Any, ...], result: Any) -> tuple[Any, ...]:
    """`gradients` after a hook has returned `result`: None, a Tensor, or one for each."""
    if result is None:
        return gradients
    new = tuple(result) if isinstance(result, tuple | list) else (result,)
    if len(new) != len(gradients) or not all(item is None or isinstance(item, Wrapper) for item in new):
        found = ", ".join(type(item).__name__ for item in new)
        raise TypeError(f"A hook must return None or {len(gradients)} gradient(s) as Tensors, but gave ({found}).")
    return new


def is_tracked(value: Any) -> bool:
    """Whether a gradient that is being taken follows `value`."""
    return isinstance(value, Wrapper) and value._data.requires_grad


def intercept(tensors: Sequence[Tensor], hook: Callable[[tuple[Any, ...]], Any]) -> list[Tensor]:
    """`tensors` again. The backward pass gives `hook` their gradients, with None for those that it does not follow."""
    tracked = [index for index, tensor in enumerate(tensors) if is_tracked(tensor)]
    count, results = len(tensors), list(tensors)

    def backward(*data: torch.Tensor) -> list[torch.Tensor | None]:
        found = dict(zip(tracked, data, strict=True))
        gradients = tuple(wrap(found[index]) if index in found else None for index in range(count))
        # On a GPU the backward pass has a thread of its own, which does not know that it is inside a call.
        with _tracing.scope():
            gradients = replaced(gradients, hook(gradients))
        return [_like(found[index], gradients[index]) for index in tracked]

    if tracked:
        outputs = _Identity.apply(backward, *(tensors[index]._data for index in tracked))
        for index, data in zip(tracked, outputs, strict=True):
            results[index] = wrap(data)
    return results


def watch(tensor: Tensor, hook: Callable[[Tensor], Any]) -> HookHandle:
    """Give `hook` the whole gradient of a tracked `tensor`, that of its earlier uses too."""

    def backward(data: torch.Tensor) -> torch.Tensor | None:
        with _tracing.scope():
            return _like(data, *replaced((wrap(data),), hook(wrap(data))))

    return HookHandle(tensor._data.register_hook(backward).remove)


def _like(old: torch.Tensor, new: Tensor | None) -> torch.Tensor | None:
    if new is not None and new.shape != old.shape:
        raise ValueError(f"A hook gave shape {new.shape} for a gradient of shape {tuple(old.shape)}. They must match.")
    return None if new is None else new._data.to(old.dtype)


class _Identity(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backward: Callable[..., Any], *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.rule = backward
        return tuple(data.detach() for data in inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return None, *ctx.rule(*gradients)
