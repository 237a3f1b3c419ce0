"""Reverse-mode gradients of functions and Cells."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from types import MethodType
from typing import Any

import torch

from cellnet import _checks, _config, _torch_private, context
from cellnet._compat import old_spellings, row_lookups
from cellnet.common import Parameter, ParameterTuple, Tensor, _integer_gradients, _tracing
from cellnet.common._hooks import is_tracked, replaced
from cellnet.common._tree import arrays_to_tensors, leaves, map_leaves, tensors_in, with_tensors
from cellnet.common._wrapping import unwrap, wrap
from cellnet.compiler._shared import Fixed, cache_for, find_nan

__all__ = ["GradOperation", "grad", "value_and_grad", "vjp"]

Positions = int | Sequence[int] | None
Weights = Parameter | Iterable[Parameter] | None


class _Transforms(threading.local):
    #: `vmap` or `jvp` is running. In those, torch takes gradients through ``torch.func`` alone.
    active = False


_transforms = _Transforms()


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
        return_ids: Pair each gradient with its position, or with its Parameter's name.
        sens_param: The last argument is not `fn`'s, but the gradient of its output.

    >>> value, slope = value_and_grad(lambda x: x * x)(Tensor(3.0))
    >>> value.item(), slope.item()
    (9.0, 6.0)
    """
    return _Gradient(fn, grad_position, weights, has_aux, sens_param, return_ids)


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


class GradOperation:
    """MindSpore 1.x's way to a gradient function: ``GradOperation(...)(fn, weights)(*inputs)``.

    By default the gradient is by the first input.

    Args:
        get_all: By all the inputs that are tensors, as a tuple.
        get_by_list: By `weights`, or without them by a Cell's trainable Parameters. With `get_all` too, the result is
            the pair of both.
        sens_param: The last argument, or the one called ``sens``, is the gradient of `fn`'s output.
    """

    @old_spellings.leading_name
    def __init__(self, get_all: bool = False, get_by_list: bool = False, sens_param: bool = False) -> None:
        self.get_all = _checks.flag("GradOperation", "get_all", get_all)
        self.get_by_list = _checks.flag("GradOperation", "get_by_list", get_by_list)
        self.sens_param = _checks.flag("GradOperation", "sens_param", sens_param)

    def __call__(self, fn: Any, weights: Weights = None) -> Callable[..., Any]:
        both = self._with_value(fn, weights)
        return lambda *args, **kwargs: both(*args, **kwargs)[1]

    def _with_value(self, fn: Any, weights: Weights) -> Callable[..., Any]:
        if not self.get_by_list:
            weights = None
        elif weights is None:
            if not hasattr(fn, "trainable_params"):
                raise ValueError("GradOperation(get_by_list=True) needs weights for a function. Pass (fn, weights).")
            weights = fn.trainable_params()

        def gradient(*args: Any, **kwargs: Any) -> Any:
            args = arrays_to_tensors((*args, kwargs.pop("sens")) if self.sens_param and "sens" in kwargs else args)
            inputs = args[:-1] if self.sens_param else args
            tensors = [n for n, value in enumerate(inputs) if any(isinstance(x, Tensor) for x in leaves(value))]
            positions = tensors if self.get_all else [] if self.get_by_list else tensors[:1]
            value, result = _Gradient(fn, positions, weights, False, self.sens_param)(*args, **kwargs)
            if not self.get_all or len(positions) > 1:
                return value, result
            if not positions:
                return value, (((), result) if self.get_by_list else ())
            return value, (((result[0],), result[1]) if self.get_by_list else (result,))

        return gradient


def vjp(fn: Callable[..., Any], *inputs: Any, weights: Weights = None, has_aux: bool = False) -> tuple[Any, ...]:
    """``fn(*inputs)``, a function from the gradients of its outputs to those of `inputs`, and with `has_aux` the rest.

    With `weights` that function gives a pair: the gradients of the inputs, and those of the weights.
    """
    gradient = _Gradient(fn, range(len(inputs)), weights, has_aux, False)
    with _tracing.deferred_writes():
        value, pull_back = gradient.forward(list(arrays_to_tensors(inputs)), {}, reusable=True)

    def backward(*sens: Any) -> Any:
        by_input, by_weight = pull_back(sens)
        if weights is None:
            return by_input
        return by_input, by_weight[0] if gradient.one_weight else by_weight

    return (value[0], backward, value[1] if len(value) == 2 else value[1:]) if has_aux else (value, backward)


class _Gradient(Fixed):
    def __init__(
        self,
        fn: Callable[..., Any],
        positions: Positions,
        weights: Weights,
        has_aux: bool,
        takes_sens: bool,
        with_ids: bool = False,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"value_and_grad takes a function or a Cell, but got {fn!r}.")
        if positions is None and weights is None:
            raise ValueError("value_and_grad has nothing to differentiate by. Give grad_position, weights or both.")
        self.fn, self.has_aux, self.takes_sens, self.with_ids = fn, has_aux, takes_sens, with_ids
        listed = () if positions is None else positions if isinstance(positions, Sequence) else (positions,)
        self.positions = tuple(_checks.integer("value_and_grad", "grad_position", n, minimum=0) for n in listed)
        self.by_weights, self.one_weight = weights is not None, isinstance(weights, Parameter)
        self.weights = ParameterTuple((weights,) if isinstance(weights, Parameter) else weights or ())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = arrays_to_tensors((args, kwargs))
        if not _tracing.state.inline and _config.settings.find_nan:
            return find_nan("The gradient function", self._run, args, kwargs)
        if _tracing.state.inline or _config.settings.mode != context.GRAPH_MODE:
            return self._run(*args, **kwargs)
        # Programs often build the gradient function anew in each step, so its graphs are kept with `fn`.
        owner, method = (self.fn.__self__, self.fn.__func__) if isinstance(self.fn, MethodType) else (self.fn, None)
        key = (method, self.positions, self.by_weights, self.one_weight, self.has_aux, self.takes_sens, self.with_ids)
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
        with _tracing.deferred_writes():
            value, pull_back = self.forward(arguments, kwargs)
            by_argument, by_weight = pull_back(sens)
        if self.with_ids:
            by_argument = tuple(zip(self.positions, by_argument, strict=True))
            by_weight = tuple(zip((weight.name for weight in self.weights), by_weight, strict=True))
        parts = [by_argument[0] if len(by_argument) == 1 else by_argument] if self.positions else []
        if self.by_weights:
            parts.append(by_weight[0] if self.one_weight else by_weight)
        return value, parts[0] if len(parts) == 1 else tuple(parts)

    def forward(self, arguments: list[Any], kwargs: dict[str, Any], reusable: bool = False) -> tuple[Any, Any]:
        """`fn`'s value, and a function from the gradient of that to those of the arguments and of the weights."""
        # An outer gradient needs the graph of this backward pass too.
        nested = _tracing.state.differentiating
        for weight in self.weights:
            if weight._cellnet_has_keys and (nested or _transforms.active):
                row_lookups.refuse_transform(weight)
        with torch.enable_grad(), _tracing.scope(differentiating=True):
            run = self._under_transform if _transforms.active else self._under_autograd
            value, sources, backward = run(arguments, kwargs, nested, reusable)
        outputs = leaves(value[0] if self.has_aux else value)
        if not (nested or _transforms.active):
            value = map_leaves(_detach, value)

        def pull_back(sens: Any) -> Any:
            seeds = leaves(sens) if isinstance(sens, tuple | list | dict) else [sens] * len(outputs)
            if len(seeds) != len(outputs):
                raise ValueError(f"sens has {len(seeds)} value(s), but the function has {len(outputs)} output(s).")
            seeds = [seed for output, seed in zip(outputs, seeds, strict=True) if isinstance(output, Tensor)]
            with torch.enable_grad(), _tracing.scope(differentiating=True):
                found = backward(seeds)
                return map_leaves(lambda source: _gradient_of(source, found.get(id(source))), sources)

        return value, pull_back

    def _call(self, arguments: list[Any], kwargs: dict[str, Any]) -> tuple[Any, list[torch.Tensor]]:
        """`fn`'s value, and the tensors in it that are differentiated."""
        twins = _integer_gradients.Twins()
        with twins.following():
            value = self.fn(*arguments, **kwargs)
        if self.has_aux and not (isinstance(value, tuple | list) and len(value) > 1):
            raise ValueError("With has_aux=True the function must return the loss and at least one more output.")
        outputs = leaves(value[0] if self.has_aux else value)
        for leaf in (*outputs, *leaves([arguments[position] for position in self.positions])):
            if isinstance(leaf, Tensor) and leaf._data.is_complex():
                raise NotImplementedError("A gradient of or by a complex Tensor is not implemented. Use its two parts.")
        return value, [twins.as_float(leaf._data) for leaf in outputs if isinstance(leaf, Tensor)]

    def _under_autograd(self, arguments: list[Any], kwargs: dict[str, Any], nested: bool, reusable: bool) -> Any:
        tape = _tracing.Tape(self.weights)
        recorder = None if nested else row_lookups.Recorder(self.weights)
        dense = [weight for weight in self.weights if not weight._cellnet_has_keys]
        with _tracing.differentiable(dense), _tracing.taping(None if nested else tape), row_lookups.recording(recorder):
            for position in self.positions:
                arguments[position] = map_leaves(_track, arguments[position])
            sources = tuple(arguments[position] for position in self.positions), tuple(self.weights)
            inputs = {id(source): source._data for source in leaves((sources[0], dense)) if is_tracked(source)}
            value, outputs = self._call(arguments, kwargs)
        inputs |= recorder.leaves() if recorder else {}

        def backward(seeds: list[Any]) -> dict[int, Any]:
            pairs = [(end, _seed(end, seed)) for end, seed in zip(outputs, seeds, strict=True) if end.requires_grad]
            if tape.tokens:
                first, last = tape.tokens
                inputs[id(first)] = first
                pairs.append((last, torch.zeros_like(last)))
            found: dict[int, Any] = {}
            if pairs and inputs:
                ends, starts = zip(*pairs, strict=True)
                gradients = _torch_private.gradients(ends, list(inputs.values()), starts, nested or reusable, nested)
                found = dict(zip(inputs, gradients, strict=True))
            return found | recorder.gradients(found) if recorder else found

        return value, sources, backward

    def _under_transform(self, arguments: list[Any], kwargs: dict[str, Any], nested: bool, reusable: bool) -> Any:
        for position in self.positions:
            arguments[position] = map_leaves(lambda x: wrap(x._data) if _is_floating(x) else x, arguments[position])
        sources = tuple(arguments[position] for position in self.positions), tuple(self.weights)
        inputs = {id(x): x for x in leaves(sources) if _is_floating(x) and getattr(x, "requires_grad", True)}
        values = []
        floating: list[bool] = []

        def flat(*primals: torch.Tensor) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
            with _holding(inputs.values(), primals), _tracing.taping(None):
                value, outputs = self._call(arguments, kwargs)
                values.append(value)
                floating.extend(output.is_floating_point() for output in outputs)
                return list(compress(outputs, floating)), tensors_in(value)

        ends, pull_back, tensors = torch.func.vjp(flat, *(x._data for x in inputs.values()), has_aux=True)  # type: ignore[misc]

        def backward(seeds: list[Any]) -> dict[int, Any]:
            return dict(zip(inputs, pull_back(list(map(_seed, ends, compress(seeds, floating)))), strict=True))

        return with_tensors(values[0], tensors), sources, backward


@contextmanager
def _holding(holders: Iterable[Tensor], data: Sequence[torch.Tensor]) -> Iterator[None]:
    before = [(holder, holder._data) for holder in holders]
    try:
        for (holder, _), item in zip(before, data, strict=True):
            holder._data = item
        yield
    finally:
        for holder, item in before:
            holder._data = item


def _is_floating(value: Any) -> bool:
    return isinstance(value, Tensor) and value._data.is_floating_point()


def _gradient_of(source: Any, found: torch.Tensor | Tensor | None) -> Tensor | None:
    if found is None:
        return wrap(torch.zeros_like(source._data)) if isinstance(source, Tensor) else None
    gradient = found if isinstance(found, Tensor) else wrap(found)
    for hook in source._cellnet_hooks if isinstance(source, Parameter) else ():
        (gradient,) = replaced((gradient,), hook.function(gradient))
    return gradient


def _seed(output: torch.Tensor, sens: Any) -> torch.Tensor:
    if sens is None or isinstance(sens, int | float):
        return torch.full_like(output, 1 if sens is None else sens)
    seed = unwrap(sens).to(output.dtype)
    return (seed.reshape(()) if seed.numel() == 1 else seed).expand_as(output)


def _track(value: Any) -> Any:
    if not _is_floating(value):
        return value
    # A view, so that only this use counts if an outer gradient already follows the tensor.
    data = value._data
    return wrap(data.view_as(data) if data.requires_grad else data.detach().requires_grad_())


def _detach(value: Any) -> Any:
    return wrap(value._data.detach()) if is_tracked(value) else value
