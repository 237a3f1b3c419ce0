"""Facts about the program's objects: what they hold, and whether that is the program's state."""

import functools
import inspect
import threading
import weakref
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import torch

from cellnet.common import Parameter, Tensor
from cellnet.compiler._support import origins
from cellnet.compiler._support.origins import Origin


def attributes_of(value: Any) -> dict[str, Any] | None:
    """The ``__dict__`` of an instance, a function or a module."""
    if not type(value).__dictoffset__ and not isinstance(value, (threading.local, *weakref.ProxyTypes)):
        return None
    names = getattr(value, "__dict__", None)
    return names if isinstance(names, dict) else None


def holds_state(value: Any) -> bool:
    """Whether the attributes of `value` are the program's to change."""
    if isinstance(value, type):
        return origins.origin_of_class(value) is not Origin.MACHINERY
    if isinstance(value, ModuleType):
        return origins.origin_of_module(value) is Origin.USER
    if isinstance(value, FunctionType):
        return bool(vars(value)) or origins.origin(value.__code__.co_filename) is Origin.USER
    return isinstance(value, Parameter) or not isinstance(value, Tensor | torch.Tensor)


def is_programs(function: Any) -> bool:
    """Whether `function`, under any decorators, is the program's own."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is None or origins.origin(code.co_filename) is Origin.USER


def attribute_names(value: Any) -> list[str]:
    """The names that `value` itself has, without those of its class or its bases."""
    if isinstance(value, type):
        return list(vars(value))
    own = [
        cls for cls in type(value).__mro__ if "__slots__" in vars(cls) and origins.origin_of_class(cls) is Origin.USER
    ]
    slots = (name for cls in own for name, member in vars(cls).items() if type(member) is MemberDescriptorType)
    return [*(name for name in attributes_of(value) or () if type(name) is str), *slots]


def functions_in(member: Any) -> list[FunctionType]:
    """The functions that a member of a class runs."""
    if isinstance(member, property):
        parts = [member.fget, member.fset]
    elif isinstance(member, staticmethod | classmethod):
        parts = [member.__func__]
    else:
        parts = [member.func if isinstance(member, functools.cached_property) else member]
    return [part for part in parts if type(part) is FunctionType]


def bound_to(function: Any) -> Any:
    """The object of a method, in Python, C or Cython. Anything else has None."""
    is_method = isinstance(function, MethodType | BuiltinMethodType) or "method" in type(function).__name__
    return getattr(function, "__self__", None) if is_method else None


def data_in(value: Any) -> torch.Tensor | None:
    """The torch tensor that `value` is or wraps. A Tensor that only describes an argument of `set_inputs` has none."""
    if isinstance(value, Tensor):
        return None if hasattr(value, "_described") else value._data
    return value if isinstance(value, torch.Tensor) else None
