"""Builds mint's functions from MindSpore's signatures and the functions that do the work."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from cellnet import ops
from cellnet.common import Tensor, _tracing
from cellnet.common._wrapping import indices, optional_dtype, unwrap, wrap

Function = Callable[..., Any]


class Table:
    """Adds functions to the module with the name `module`, and to its ``__all__``."""

    def __init__(self, module: str) -> None:
        self._module = vars(sys.modules[module])
        self._module["__all__"] = []

    def __call__(self, source: Any, arguments: str, names: str, returns: str = "Tensor", traced: bool = True) -> None:
        """Declare functions of `source`, which is `cellnet.ops` or a module of torch's.

        Args:
            arguments: MindSpore's signature. Those with a default are passed on by keyword, and the others by position.
            names: Separated by spaces. ``ours=theirs`` gives one another name than it has in `source`.
            returns: The type of the result, for the stubs.
            traced: False if the result's shape depends on values.
        """
        for entry in names.split():
            name, _, theirs = entry.partition("=")
            target = getattr(source, theirs or name)
            call = target if source is ops else on_tensors(target, traced)
            passed = ", ".join(map(_passed_on, parse(arguments).parameters.values()))
            function = define(name, arguments, f"return call({passed})", call=call, as_int64=_as_int64)
            function.__doc__ = f"See ``{source.__name__}.{theirs or name}``."
            function.__annotations__["return"] = returns
            self.add(function)

    def add(self, function: Any, name: str | None = None) -> Any:
        """Declare a function of Tensors, or a class. With `name` it is another name for one that is declared."""
        if name is None:
            function.__module__ = self._module["__name__"]
        self._module[name or function.__name__] = function
        self._module["__all__"].append(name or function.__name__)
        return function

    def of_torch(self, function: Function) -> Function:
        """Declare a function that is written for torch tensors."""
        return self.add(functools.wraps(function)(on_tensors(function)))


def define(name: str, arguments: str, body: str, **names: Any) -> Any:
    """A function from its text, as ``dataclasses`` makes them. So Python itself binds and checks the arguments."""
    # By the file's folder the tracer knows this for cellnet's code.
    code = compile(f"def {name}({arguments}): {body}", os.path.join(os.path.dirname(__file__), f"<{name}>"), "exec")
    scope = {"__name__": __name__, **names}
    exec(code, scope)
    return scope[name]


@functools.cache
def parse(arguments: str) -> inspect.Signature:
    return inspect.signature(define("function", arguments, "pass"))


def _passed_on(argument: inspect.Parameter) -> str:
    if argument.name in ("index", "indices") and argument.default is argument.empty:
        return f"as_int64({argument.name})"  # torch takes no other dtype for most indices.
    return str(argument) if argument.default is argument.empty else f"{argument.name}={argument.name}"


def _as_int64(index: Any) -> Any:
    return wrap(indices(index)) if isinstance(index, Tensor | np.ndarray) else index


def on_tensors(function: Function, traced: bool = True) -> Function:
    """`function` of torch tensors as one of Tensors. Several results come as a plain tuple."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if not traced:
            _tracing.refuse(_tracing.SHAPE_FROM_VALUES)
        keywords = {name: optional_dtype(v) if name == "dtype" else _to_torch(v) for name, v in kwargs.items()}
        return _from_torch(function(*map(_to_torch, args), **keywords))

    return call


def _to_torch(value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        return unwrap(value)
    if isinstance(value, tuple | list):
        return tuple(map(_to_torch, value))
    return value.item() if isinstance(value, np.generic) else value


def _from_torch(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return wrap(value)
    return tuple(map(_from_torch, value)) if isinstance(value, tuple | list) else value
