"""The base of the operation classes."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Self

__all__ = ["Primitive", "PrimitiveWithCheck", "PrimitiveWithInfer", "add_flags", "constexpr", "prim_attr_register"]


class Primitive:
    """An operation whose settings are given first and whose tensors are given in the call.

    A subclass defines ``__call__`` in terms of other operations, which also gives it its gradient.
    """

    _cellnet_name: str | None = None

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            self.name = name

    @property
    def name(self) -> str:
        # Not cached: a write on first use is a side effect, for which the step would be traced twice.
        return self._cellnet_name or type(self).__name__

    @name.setter
    def name(self, name: str) -> None:
        self._cellnet_name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(
            f"The primitive {self.name} has no computation: cellnet runs none of MindSpore's kernels. "
            "Define __call__ in terms of other operations."
        )

    def add_prim_attr(self, name: str, value: Any) -> Self:
        """Set an attribute. Most are hints for MindSpore's compiler, which have no meaning here."""
        setattr(self, name, value)
        return self

    def init_prim_io_names(self, inputs: list[str], outputs: list[str]) -> None:
        """Note the names of the inputs and outputs."""
        self.input_names, self.output_names = inputs, outputs

    def set_device(self, device_target: str) -> Self:
        """Accept a placement, which changes no result: every operation runs on the context's device."""
        return self

    def shard(self, in_strategy: Any = None, out_strategy: Any = None) -> Self:
        """Accept a split over ranks, which as in MindSpore means nothing under data parallelism."""
        return self

    def recompute(self, mode: bool = True) -> Self:
        """Accept a hint that changes no result. To save memory, use `Cell.recompute`."""
        return self

    def set_prim_instance_name(self, instance_name: str) -> Self:
        return self.add_prim_attr("instance_name", instance_name)

    def __repr__(self) -> str:
        return f"Prim[{self.name}]"


class PrimitiveWithInfer(Primitive):
    """A `Primitive`. Shapes and dtypes come from running ``__call__``, so its ``infer_`` methods are not needed."""


class PrimitiveWithCheck(Primitive):
    """A `Primitive`, under the name that MindSpore has for one that checks its inputs."""


def prim_attr_register(fn: Callable[..., None]) -> Callable[..., None]:
    """A decorator for a primitive's ``__init__`` that keeps each argument as an attribute."""
    signature = inspect.signature(fn)

    @functools.wraps(fn)
    def init(self: Primitive, *args: Any, **kwargs: Any) -> None:
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        for name, value in list(bound.arguments.items())[1:]:
            self.add_prim_attr(name, value)
        fn(self, *args, **kwargs)

    return init


def constexpr(
    fn: Callable[..., Any] | None = None,
    get_instance: bool = True,
    name: str | None = None,
    reuse_result: bool = True,
    check: bool = True,
) -> Any:
    """A decorator for a function of constants. A trace runs all Python code once, so the function stays as it is.

    With ``get_instance=False`` the result is a primitive class that calls it.
    """
    if fn is None:
        return functools.partial(constexpr, get_instance=get_instance, name=name)
    return fn if get_instance else _class_of(name or fn.__name__, fn)


def add_flags(fn: Callable[..., Any] | None = None, **flags: Any) -> Any:
    """A decorator that leaves a function as it is. Its flags, such as ``has_effect``, are for MindSpore's compiler."""
    for name in ("fp16", "fp32", "bf16"):
        if flags.get(name):
            raise NotImplementedError(f"add_flags: {name} is not implemented for a function. Use Cell.to_float.")
    return add_flags if fn is None else fn


def _class_of(name: str, function: Callable[..., Any], **members: Any) -> type[Primitive]:
    """A primitive with no settings that calls `function`, unless `members` say otherwise."""

    def init(self: Primitive) -> None:
        pass

    defaults = {"__module__": "cellnet.ops.operations", "__doc__": function.__doc__, "__init__": init}
    return type(name, (Primitive,), {**defaults, "__call__": staticmethod(function), **members})


def _export_classes(module: dict[str, Any]) -> None:
    """Set a module's ``__all__`` to its own public classes, those that `op` declares for it included."""
    own = (name for name, value in module.items() if isinstance(value, type) and value.__module__ == module["__name__"])
    module["__all__"] = sorted(name for name in own if name[0] != "_")
