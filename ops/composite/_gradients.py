"""Reverse-mode gradients of functions and Cells."""

from collections.abc import Callable, Iterable, Sequence
from types import MethodType
from typing import Any

import torch

from cellnet import _checks, context
from cellnet.common import Parameter, ParameterTuple, Tensor, _tracing
from cellnet.common.parameter import _differentiable
from cellnet.common.tensor import _unwrap, _wrap
from cellnet.compiler._arguments import arrays_to_tensors, map_leaves
from cellnet.compiler._jit import cache_for

Positions = int | Sequence[int] | None
Weights = Parameter | Iterable[Parameter] | None


def value_and_grad(
    fn: Callable[..., Any],
    grad_position: Positions = 0,
    weights: Weights = None,
    has_aux: bool = False,
    return_ids: bool = False,
    sens_param: bool = False,
) -> Callable[..., Any]:
    """A function that returns ``(fn(...), gradients)``. In graph mode both passes are one compiled graph.

    The gradient is that of the sum of all of `fn`'s outputs. What they do not depend on gets zeros.

    Args:
        fn: A function or a Cell.
        grad_position: The index or indices of the arguments to differentiate by, or None.
        weights: The Parameter or Parameters to differentiate by. With `grad_position` too, the gradients are a pair:
            those of the arguments, and those of the weights.
        has_aux: Only `fn`'s first output is differentiated.
        return_ids: Not implemented.
        sens_param: The last argument is not `fn`'s, but the gradient of its output.

    >>> value, slope = value_and_grad(lambda x: x * x)(Tensor(3.0))
    >>> value.item(), slope.item()
    (9.0, 6.0)
    """
    _checks.only("value_and_grad", "return_ids", return_ids, False)
    return _Gradient(fn, grad_position, weights, has_aux, sens_param)


def grad(
    fn: Callable[..., Any],
    grad_position: Positions = 0,
    weights: Weights = None,
    has_aux: bool = False,
    return_ids: bool = False,
    sens_param: bool = False,
) -> Callable[..., Any]:
    """Like `value_and_grad`, but gives the gradients alone, or with `has_aux` ``(gradients, other outputs)``."""
    both = value_and_grad(fn, grad_position, weights, has_aux, return_ids, sens_param)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, tuple(value[1:])) if has_aux else gradients

    return gradient


class _Gradient:
    def __init__(
        self, fn: Callable[..., Any], positions: Positions, weights: Weights, has_aux: bool, takes_sens: bool
    ) -> None:
        if not callable(fn):
            raise TypeError(f"value_and_grad takes a function or a Cell, but got {fn!r}.")
        if positions is None and weights is None:
            raise ValueError("value_and_grad has nothing to differentiate by. Give grad_position, weights or both.")
        self.fn, self.has_aux, self.takes_sens = fn, has_aux, takes_sens
        listed = () if positions is None else positions if isinstance(positions, Sequence) else (positions,)
        self.positions = tuple(_checks.integer("value_and_grad", "grad_position", n, minimum=0) for n in listed)
        self.by_weights, self.one_weight = weights is not None, isinstance(weights, Parameter)
        self.weights = ParameterTuple((weights,) if isinstance(weights, Parameter) else weights or ())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = arrays_to_tensors((args, kwargs))
        if _tracing.state.inline or context._settings.mode != context.GRAPH_MODE:
            return self._run(*args, **kwargs)
        # Programs often build the gradient function anew in each step, so its graphs are kept with `fn`.
        owner, method = (self.fn.__self__, self.fn.__func__) if isinstance(self.fn, MethodType) else (self.fn, None)
        key = (method, self.positions, self.by_weights, self.one_weight, self.has_aux, self.takes_sens)
        name = f"The gradient of {getattr(self.fn, '__qualname__', type(self.fn).__name__)}"
        source = getattr(self.fn, "construct", self.fn)
        cache = cache_for(owner if hasattr(owner, "__dict__") else self, (*key, *map(id, self.weights)), name, source)
        return cache.run(self._run, args, kwargs)

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        arguments, sens = (list(args[:-1]), args[-1]) if self.takes_sens else (list(args), None)
        if max(self.positions, default=-1) >= len(arguments):
            raise ValueError(
                f"grad_position is {self.positions}, but the call has {len(arguments)} positional argument(s)."
            )
        # An outer gradient needs the graph of this backward pass too.
        nested = _tracing.state.differentiating
        with torch.enable_grad(), _tracing.scope(differentiating=True), _differentiable(self.weights):
            for position in self.positions:
                arguments[position] = map_leaves(_track, arguments[position])
            value = self.fn(*arguments, **kwargs)
            if self.has_aux and not (isinstance(value, tuple | list) and len(value) > 1):
                raise ValueError("With has_aux=True the function must return the loss and at least one more output.")
            sources = [arguments[position] for position in self.positions], tuple(self.weights)
            by_argument, by_weight = _backward(value[0] if self.has_aux else value, sens, sources, nested)
        if not nested:
            value = map_leaves(_detach, value)
        parts = [by_argument[0] if len(by_argument) == 1 else tuple(by_argument)] if self.positions else []
        if self.by_weights:
            parts.append(by_weight[0] if self.one_weight else by_weight)
        return value, parts[0] if len(parts) == 1 else tuple(parts)


def _backward(value: Any, sens: Any, sources: Any, keep_graph: bool) -> Any:
    """The gradients of `value`, in the structure of `sources`."""
    outputs = _leaves(value)
    seeds = _leaves(sens) if isinstance(sens, tuple | list | dict) else [sens] * len(outputs)
    if len(seeds) != len(outputs):
        raise ValueError(f"sens has {len(seeds)} value(s), but the function has {len(outputs)} output(s).")
    pairs = [(output._data, seed) for output, seed in zip(outputs, seeds, strict=True) if _is_tracked(output)]
    inputs = {id(source): source._data for source in _leaves(sources) if _is_tracked(source)}
    found: dict[int, torch.Tensor | None] = {}
    if pairs and inputs:
        gradients = torch.autograd.grad(
            [output for output, _ in pairs],
            list(inputs.values()),
            [_seed(output, seed) for output, seed in pairs],
            create_graph=keep_graph,
            allow_unused=True,
        )
        found = dict(zip(inputs, gradients, strict=True))

    def gradient(source: Any) -> Tensor | None:
        if not isinstance(source, Tensor):
            return None
        result = found.get(id(source))
        return _wrap(torch.zeros_like(source._data) if result is None else result)

    return map_leaves(gradient, sources)


def _seed(output: torch.Tensor, sens: Any) -> torch.Tensor:
    if sens is None or isinstance(sens, int | float):
        return torch.full_like(output, 1 if sens is None else sens)
    seed = _unwrap(sens).to(output.dtype)
    return (seed.reshape(()) if seed.numel() == 1 else seed).expand_as(output)


def _leaves(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    return leaves


def _is_tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value._data.requires_grad


def _track(value: Any) -> Any:
    if not (isinstance(value, Tensor) and value._data.is_floating_point()):
        return value
    # A view, so that only this use counts if an outer gradient already follows the tensor.
    data = value._data
    return _wrap(data.view_as(data) if data.requires_grad else data.detach().requires_grad_())


def _detach(value: Any) -> Any:
    return _wrap(value._data.detach()) if _is_tracked(value) else value
