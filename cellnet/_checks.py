"""Argument checks whose errors name the owner, the value and what is allowed."""

import math
import numbers
import os
from collections.abc import Collection
from typing import Any, TypeVar

T = TypeVar("T")


def integer(owner: str, name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{owner}: {name} must be an integer, but got {value!r}.")
    if int(value) < minimum:
        raise ValueError(f"{owner}: {name} must be at least {minimum}, but got {value}.")
    return int(value)


def integers(owner: str, name: str, value: Any, count: int, minimum: int = 1) -> tuple[int, ...]:
    """`count` integers, where a single one stands for all."""
    values = value if isinstance(value, tuple | list) else (value,) * count
    if len(values) != count:
        raise ValueError(f"{owner}: {name} must be an integer or {count} integers, but got {value!r}.")
    return tuple(integer(owner, name, item, minimum) for item in values)


def number(owner: str, name: str, value: Any, minimum: float = 0.0, maximum: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{owner}: {name} must be a number, but got {value!r}.")
    if not (minimum <= float(value) <= maximum and math.isfinite(value)):
        raise ValueError(f"{owner}: {name} must be a finite number from {minimum} to {maximum}, but got {value}.")
    return float(value)


def flag(owner: str, name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{owner}: {name} must be True or False, but got {value!r}.")
    return value


def choice(owner: str, name: str, value: T, allowed: Collection[Any]) -> T:
    if value not in allowed:
        raise ValueError(f"{owner}: {name} must be one of {', '.join(map(repr, allowed))}, but got {value!r}.")
    return value


def only(owner: str, name: str, value: Any, supported: Any) -> None:
    """Refuse a MindSpore argument that cellnet has at one value alone."""
    if value != supported:
        raise NotImplementedError(f"{owner}: {name}={value!r} is not implemented. Use {name}={supported!r}.")


def environment_switch(name: str, default: str = "1") -> bool:
    """An environment variable that is 0 or 1."""
    return choice("The environment", name, os.environ.get(name) or default, ("0", "1")) == "1"


def environment_integer(name: str, default: int, minimum: int = 1) -> int:
    """An environment variable that holds a whole number."""
    text = os.environ.get(name) or str(default)
    return integer("The environment", name, int(text) if text.isdecimal() else text, minimum)
