"""The gradient through a cast to integers, which MindSpore passes on, rounded towards 0.

torch's integers have no gradient. So each that comes from a tracked float gets a float *twin* that is all zeros, and
through which the gradient flows. Nothing is watched until the first such cast.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from cellnet._torch_private import beneath_function_modes, map_tensors

#: The torch functions that pass a gradient to all their integer arguments, and those that do so to the first alone.
_ARITHMETIC = {
    "add", "radd", "sub", "rsub", "mul", "rmul", "div", "truediv", "rtruediv", "rdiv", "neg", "abs", "pow", "square",
    "clamp", "maximum", "minimum", "where", "sum", "cat", "stack",
}  # fmt: skip
_OF_FIRST = {
    "to", "getitem", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "expand", "contiguous",
    "clone", "tile", "repeat", "narrow", "flip", "gather", "index_select", "split", "chunk", "unbind",
}  # fmt: skip


class Twins(TorchFunctionMode):
    """The twins of one call of a function that is differentiated."""

    def __init__(self) -> None:
        self._stack, self._watching = ExitStack(), False
        self._twins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    @contextmanager
    def following(self) -> Iterator[None]:
        """In this block casts get twins, and the twins from before are followed."""
        outer, _current.twins = _current.twins, self
        try:
            with nullcontext() if outer is self else self._stack:
                if self._twins:
                    self._watch()
                yield
        finally:
            _current.twins = outer

    def _watch(self) -> None:
        if not self._watching:
            self._watching = True
            self._stack.callback(setattr, self, "_watching", False)
            self._stack.enter_context(beneath_function_modes(self))

    def add(self, integers: torch.Tensor, source: torch.Tensor) -> None:
        """Give the gradient of `integers` to `source`."""
        self._watch()
        source = source.to(torch.promote_types(source.dtype, torch.float32))
        twin = torch.where(source.isfinite(), source - source.detach(), 0)
        twin.register_hook(torch.trunc)
        self._twins[id(integers)] = integers, twin

    def as_float(self, data: torch.Tensor, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """`data` in `dtype` and with its gradient, if it has a twin. Otherwise `data` itself."""
        if id(data) not in self._twins:
            return data
        return data.detach().to(dtype) + self._twins[id(data)][1].to(dtype)

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", "").replace("__", ""), kwargs or {}
        result = function(*args, **kwargs)
        count = len(args) if name in _ARITHMETIC else int(name in _OF_FIRST)
        found: list[bool] = []
        map_tensors(lambda data: found.append(id(data) in self._twins), tuple(args[:count]))
        if not any(found) or not torch.is_grad_enabled() or result is NotImplemented:
            return result
        results = result if isinstance(result, tuple) else (result,)
        kind = results[0].dtype
        if kind == torch.bool or kind.is_complex or id(result) in self._twins:
            return result
        dtype = kind if kind.is_floating_point else torch.float32
        floats = map_tensors(lambda data: self.as_float(data, dtype), tuple(args[:count]))
        again = floats[0] if name == "to" else function(*floats, *args[count:], **kwargs)
        if kind.is_floating_point:
            return again.to(result.device)
        for integers, source in zip(results, again if isinstance(again, tuple) else (again,), strict=True):
            if source.requires_grad:
                self.add(integers, source)
        return result


class _Current(threading.local):
    twins: Twins | None = None


_current = _Current()


def current() -> Twins:
    """Those of the function that is being differentiated, for a part of it that will run again."""
    return _current.twins or Twins()


def note_cast(source: torch.Tensor, result: torch.Tensor) -> None:
    """`result` was cast from `source`, which is tracked."""
    kept = result.requires_grad or result.dtype == torch.bool or not torch.is_grad_enabled()
    if _current.twins is not None and not kept:
        _current.twins.add(result, source)
