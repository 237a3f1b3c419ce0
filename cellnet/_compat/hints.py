"""What programs tell MindSpore's compiler and loader. None of it changes a result, and a trace needs none of it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

T = TypeVar("T")

#: Values of ``jit_syntax_level``.
STRICT, COMPATIBLE, LAX = range(3)


class JitConfig:
    """Settings for `Cell.set_jit_config`."""

    def __init__(self, jit_level: str = "", **settings: Any) -> None:
        self.jit_config_dict = {"jit_level": jit_level, **settings}


def ignore(*args: Any, **kwargs: Any) -> None:
    """Accept a setting that only tunes a part of MindSpore which cellnet does not have."""


def jit_class(cls: T) -> T:
    """The class itself: a graph may use objects of any class."""
    return cls


def lazy_inline(fn: Callable[..., Any] | None = None, attrs: Any = None, policy: Any = None) -> Any:
    """A decorator that leaves a Cell's ``__init__`` as it is: the graph is always flat."""
    return lazy_inline if fn is None else fn


def mutable(input_data: T, dynamic_len: bool = False) -> T:
    """`input_data` itself. Tensors in containers are always inputs of a graph, while each number gets its own."""
    return input_data


def no_init_parameters() -> AbstractContextManager[None]:
    """A block that changes nothing: Parameters get their values when they are built."""
    return nullcontext()


def opt_init_args_register(fn: T) -> T:
    """A decorator that leaves an optimizer's ``__init__`` as it is. MindSpore's boost mode needs it."""
    return fn
