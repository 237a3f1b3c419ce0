"""Builds the primitive classes that the functions declare. Editors read the generated stub beside this file."""

import inspect
from collections.abc import Callable
from typing import Any

from cellnet.ops._declaration import OPS, Op, parse
from cellnet.ops.primitive import Primitive, _class_of, prim_attr_register

# The module that offers a class, as in MindSpore: by the class's name, or else by the module of its function.
_HOMES = {
    "Select": "array_ops", "MaskedFill": "array_ops", "array_func": "array_ops", "creation_func": "array_ops",
    "TopK": "math_ops", "_elementwise": "math_ops", "_reductions": "math_ops", "math_func": "math_ops",
    "_activations": "nn_ops", "nn_func": "nn_ops", "_norms": "nn_ops", "_pools": "nn_ops",
    "_gathers": "array_ops", "linalg_func": "math_ops", "image_func": "image_ops",
}  # fmt: skip
_TAKE_A_NAME = ("ReLU", "ReLU6", "Sigmoid", "Tanh")


def _declared_class(op: Op) -> type[Primitive]:
    name, settings, inputs = parse(op.primitive)
    members = _with_settings(op.function, settings, inputs) if settings else {}
    if name in _TAKE_A_NAME:
        members["__init__"] = Primitive.__init__
    home = _HOMES.get(name) or _HOMES.get(op.function.__module__.rpartition(".")[2], "other_ops")
    return _class_of(name, op.function, __module__=f"cellnet.ops.operations.{home}", **members)


def _with_settings(function: Callable[..., Any], settings: list[str], inputs: list[str]) -> dict[str, Any]:
    def init(self: Primitive, *args: Any, **kwargs: Any) -> None:
        pass

    def call(self: Primitive, *args: Any, **kwargs: Any) -> Any:
        kwargs = {renamed.get(name, name): value for name, value in kwargs.items()}
        values = {}
        for name in settings:  # In a comprehension, the guards would not see which attribute is read.
            values[name] = getattr(self, name)
        return function(*args, **kwargs, **values)

    signature, this = inspect.signature(function), inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    own = signature.parameters
    renamed = dict(zip(inputs or [name for name in own if name not in settings], own, strict=False))
    parameters = [own[old].replace(name=new) for new, old in renamed.items()]
    vars(init)["__signature__"] = inspect.Signature([this, *(own[name] for name in settings)])
    vars(call)["__signature__"] = signature.replace(parameters=[this, *parameters])
    return {"__init__": prim_attr_register(init), "__call__": call}


_classes = {parse(op.primitive)[0]: _declared_class(op) for op in OPS.values() if op.primitive}
globals().update(_classes, __all__=list(_classes))
