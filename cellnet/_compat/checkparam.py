"""MindSpore's private argument checks, which programs use in layers and optimizers of their own.

Each returns the value that it checked. A wrong type is a TypeError, and a wrong value a ValueError.
"""

import functools
import inspect
import math
import numbers
import operator
from collections.abc import Callable, Iterable
from typing import Any

from cellnet import _checks

EQ, NE, LT, LE, GT, GE, INC_NEITHER, INC_LEFT, INC_RIGHT, INC_BOTH, IN, NOT_IN = range(1, 13)

_RELATIONS: dict[int, tuple[str, Callable[[Any, Any], Any]]] = {
    EQ: ("equal to", operator.eq),
    NE: ("other than", operator.ne),
    LT: ("below", operator.lt),
    LE: ("at most", operator.le),
    GT: ("above", operator.gt),
    GE: ("at least", operator.ge),
    IN: ("in", lambda value, allowed: value in allowed),
    NOT_IN: ("outside", lambda value, banned: value not in banned),
}
_ENDS = {INC_NEITHER: (GT, LT), INC_LEFT: (GE, LT), INC_RIGHT: (GT, LE), INC_BOTH: (GE, LE)}


def check(
    arg_name: str | None,
    arg_value: Any,
    value_name: str,
    value: Any,
    rel: int = EQ,
    prim_name: str | None = None,
    excp_cls: type[Exception] = ValueError,
) -> Any:
    words, holds = _RELATIONS[rel]
    if not holds(arg_value, value):
        bound = f"{value_name} {value!r}".lstrip()
        raise excp_cls(f"{_subject(arg_name, prim_name)} must be {words} {bound}, but got {arg_value!r}.")
    return arg_value


def check_number(arg_name: str, arg_value: Any, value: Any, rel: int, prim_name: str) -> Any:
    return check(arg_name, arg_value, "", value, rel, prim_name)


def check_value_type(arg_name: str | None, arg_value: Any, valid_types: Any, prim_name: str | None = None) -> Any:
    kinds = tuple(valid_types) if isinstance(valid_types, Iterable) else (valid_types,)
    if not isinstance(arg_value, kinds) or (isinstance(arg_value, bool) and bool not in kinds):
        names = " or ".join(getattr(kind, "__name__", str(kind)) for kind in kinds)
        raise TypeError(f"{_subject(arg_name, prim_name)} must be of type {names}, but got {arg_value!r}.")
    return arg_value


def check_isinstance(arg_name: str, arg_value: Any, classes: Any) -> Any:
    if not isinstance(arg_value, classes):
        raise ValueError(f"{arg_name} must be an instance of {classes}, but got {arg_value!r}.")
    return arg_value


def check_subclass(
    arg_name: str, type_: Any, template_types: Any, prim_name: str, addition_error_info: str | None = None
) -> None:
    """`type_` is a dtype, and each of `template_types` a dtype or a class of them."""
    kinds = list(template_types) if isinstance(template_types, Iterable) else [template_types]
    if not any(type_ is kind or (isinstance(kind, type) and isinstance(type_, kind)) for kind in kinds):
        more = f" {addition_error_info}" if addition_error_info else ""
        raise TypeError(f"{_subject(arg_name, prim_name)} must be one of {kinds}, but got {type_!r}.{more}")


def check_type_name(arg_name: str, arg_type: Any, valid_types: Any, prim_name: str) -> Any:
    check_subclass(arg_name, arg_type, valid_types, prim_name)
    return arg_type


def check_bool(arg_value: Any, arg_name: str | None = None, prim_name: str | None = None) -> Any:
    return check_value_type(arg_name, arg_value, bool, prim_name)


def check_string(arg_value: Any, valid_values: Any, arg_name: str | None = None, prim_name: str | None = None) -> Any:
    return check(arg_name, arg_value, "", list(valid_values), IN, prim_name)


def check_is_number(arg_value: Any, arg_type: type, arg_name: str | None = None, prim_name: str | None = None) -> Any:
    if not math.isfinite(check_value_type(arg_name, arg_value, arg_type, prim_name)):
        raise ValueError(f"{_subject(arg_name, prim_name)} must be finite, but got {arg_value}.")
    return arg_value


def check_number_range(
    arg_value: Any,
    lower_limit: float,
    upper_limit: float,
    rel: int,
    value_type: type,
    arg_name: str | None = None,
    prim_name: str | None = None,
) -> Any:
    plain = arg_value.item() if isinstance(arg_value, numbers.Number) and hasattr(arg_value, "item") else arg_value
    check_value_type(arg_name, plain, value_type, prim_name)  # Only this check takes NumPy's numbers.
    for limit, side in zip((lower_limit, upper_limit), _ENDS[rel], strict=True):
        check(arg_name, arg_value, "", limit, side, prim_name)
    return arg_value


def _checks_of(kind: type) -> dict[str, Callable[..., Any]]:
    def plain(arg_value: Any, arg_name: str | None = None, prim_name: str | None = None) -> Any:
        return check_is_number(arg_value, kind, arg_name, prim_name)

    def against(arg_value: Any, value: Any, rel: int, arg_name: str | None = None, prim_name: str | None = None) -> Any:
        return check(arg_name, plain(arg_value, arg_name, prim_name), "", value, rel, prim_name)

    def within(arg_value: Any, lower_limit: Any, upper_limit: Any, rel: int, *names: Any, **named: Any) -> Any:
        return check_number_range(arg_value, lower_limit, upper_limit, rel, kind, *names, **named)

    def signed(rel: int) -> Callable[..., Any]:
        return lambda arg_value, arg_name=None, prim_name=None: against(arg_value, 0, rel, arg_name, prim_name)

    name = kind.__name__
    signs = {"positive": GT, "negative": LT, "non_positive": LE, "non_negative": GE}
    found = {f"check_{sign}_{name}": signed(rel) for sign, rel in signs.items()}
    return found | {f"check_is_{name}": plain, f"check_{name}": against, f"check_{name}_range": within}


globals().update(_checks_of(int) | _checks_of(float))


def check_equal_int(arg_value: Any, value: int, arg_name: str | None = None, prim_name: str | None = None) -> Any:
    return check(arg_name, check_is_number(arg_value, int, arg_name, prim_name), "", value, EQ, prim_name)


def twice(m: Any) -> tuple[int, ...]:
    return _checks.integers("twice", "the argument", m, 2)


def triple(m: Any) -> tuple[int, ...]:
    return _checks.integers("triple", "the argument", m, 3)


def args_type_check(*type_args: Any, **type_kwargs: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that checks the types of a function's arguments. None is always accepted."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(function)
        kinds = dict(zip(signature.parameters, type_args, strict=False)) | type_kwargs

        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            for name, value in (signature.bind(*args, **kwargs).arguments | kwargs).items():
                if name in kinds and value is not None and not isinstance(value, kinds[name]):
                    raise TypeError(f"{function.__name__}: {name} must be of type {kinds[name]}, but got {value!r}.")
            return function(*args, **kwargs)

        return checked

    return decorate


def _subject(arg_name: str | None, prim_name: str | None) -> str:
    return f"{prim_name}: {arg_name or 'the value'}" if prim_name else arg_name or "The value"


__all__ = [name for name in globals() if name.startswith("check") or (name.isupper() and name[0] != "_")]
__all__ += ["args_type_check", "triple", "twice"]
