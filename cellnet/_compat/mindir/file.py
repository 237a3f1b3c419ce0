"""MindSpore's MindIR format: one protobuf message with a graph of its primitives, and the Parameters' values."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from cellnet import _own_version
from cellnet._io.protobuf import message_class
from cellnet._io.stored_tensors import content
from cellnet.compiler._shared import NoGraph

#: A protobuf message must stay under 2 GiB.
_MAX_BYTES = 2**31 - 1
#: A tensor's ``data_type``, and the number by which a primitive's argument names the same dtype.
_DTYPES = {
    torch.float32: (1, 43), torch.uint8: (2, 37), torch.int8: (3, 32), torch.uint16: (4, 38), torch.int16: (5, 33),
    torch.int32: (6, 34), torch.int64: (7, 35), torch.bool: (9, 30), torch.float16: (10, 42), torch.float64: (11, 44),
    torch.uint32: (12, 39), torch.uint64: (13, 40), torch.bfloat16: (16, 45),
}  # fmt: skip
# The types of an attribute.
_INT, _STRING, _BOOL, _TENSOR, _TUPLE, _STATE = 7, 8, 9, 19, 20, 23
#: MindSpore 2.10 knows these by their attributes. All others are functions, which take their settings as inputs.
_OLD_STYLE = frozenset(
    {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "Conv2D", "Conv2DBackpropFilter", "Conv2DBackpropInput", "Depend"}
    | {"Load", "MakeTuple", "MaxPoolWithArgmaxV2", "Mod", "StandardNormal", "TensorScatterUpdate", "TopK"}
    | {"TupleGetItem", "UniformReal", "UpdateState"}
)


class Value(NamedTuple):
    """A tensor in the graph. Without a name it is only the description of one."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    name: str = ""


class _Other(NamedTuple):
    """A tuple in the graph, or the token that puts reads and writes of Parameters in order."""

    name: str
    kind: dict[str, Any]


@functools.cache
def model_class() -> Any:
    return message_class(
        {
            "Model": [
                "optional string ir_version = 1",
                "optional string producer_name = 2",
                "optional string producer_version = 3",
                "optional string model_version = 5",
                "optional Graph graph = 7",
                "optional bool little_endian = 10",
                "repeated Primitive primitives = 12",
                "optional int64 mind_ir_version = 13",
            ],
            "Graph": [
                "repeated Node node = 1",
                "optional string name = 2",
                "repeated Tensor parameter = 3",
                "repeated Port input = 5",
                "repeated Port output = 6",
            ],
            "Node": [
                "repeated string input = 1",
                "repeated string output = 2",
                "optional string name = 3",
                "optional string op_type = 4",
                "repeated Attribute attribute = 5",
                "optional string domain = 7",
            ],
            "Port": [
                "optional string name = 1",
                "repeated Tensor tensor = 2",
                "optional string denotation = 4",
                "optional Attribute attr_info = 5",
            ],
            "Primitive": [
                "optional string name = 1",
                "optional string op_type = 2",
                "repeated Attribute attribute = 3",
                "optional int32 prim_type = 5",
            ],
            "Attribute": [
                "optional string name = 1",
                "optional float f = 2",
                "optional int64 i = 3",
                "optional string s = 5",
                "repeated int64 ints = 10",
                "repeated Tensor tensors = 12",
                "optional int32 type = 16",
                "repeated Attribute values = 17",
            ],
            "Tensor": [
                "repeated int64 dims = 1",
                "optional int32 data_type = 2",
                "optional string name = 7",
                "optional bytes raw_data = 9",
                "optional string ref_key = 13",
            ],
        }
    )


class Writer:
    """Builds a file with one graph. Every Parameter is read before any is written."""

    def __init__(self, name: str) -> None:
        self._model = model_class()(
            ir_version="1.1",
            producer_name="cellnet",
            producer_version=_own_version,
            model_version="2.10.0",
            graph={"name": name},
            little_endian=True,
            mind_ir_version=3,
        )
        self._graph, self._bytes = self._model.graph, 0
        self._primitives: dict[str, str] = {}
        #: By the name of what was read from a Parameter: that Parameter.
        self._parameters: dict[str, Value] = {}
        self._state = _Other(self._constant({"type": _STATE}), {"type": _STATE})

    def input(self, like: torch.Tensor) -> Value:
        value = Value(tuple(like.shape), like.dtype, f"{self._graph.name}:input:{len(self._graph.input)}")
        self._graph.input.add(name=value.name, tensor=[_described(value)])
        return value

    def parameter(self, name: str, data: torch.Tensor) -> Value:
        """What the Parameter holds when the graph begins."""
        parameter = Value(tuple(data.shape), data.dtype, f"{self._graph.name}:{name}")
        self._graph.parameter.add(name=parameter.name, ref_key=name, **self._stored(data))
        read = self.call("Load", parameter, parameter, self._state)
        self._parameters[read.name] = parameter
        return read

    def call(self, primitive: str, result: Value, *inputs: Any, **attributes: Any) -> Value:
        """Apply a primitive. An input is a Value or a list of them, or a constant: a tensor, dtype, int or tuple."""
        return result._replace(name=self._node(primitive, _kind(result), inputs, attributes).name)

    def call_for_several(
        self, primitive: str, results: Sequence[Value], *inputs: Any, **attributes: Any
    ) -> list[Value]:
        whole = self._node(primitive, _kind(list(results)), inputs, attributes)
        return [self.call("TupleGetItem", result, whole, place) for place, result in enumerate(results)]

    def finish(self, result: Any, writes: list[tuple[Value, Value]]) -> bytes:
        """The file. `result` is a Value or nested lists of them. A write pairs what was read with its new value."""
        if self._parameters:
            # All is computed before the first write, since what was read may share the Parameter's memory.
            reads = [parameter._replace(name=name) for name, parameter in self._parameters.items()]
            state = self._after(self._state, [*reads, result, *(new for _, new in writes)])
            for read, new in writes:
                written = self.call("Assign", read, self._parameters[read.name], new, state, side_effect_mem=True)
                state = self._after(state, written)
            last = self._node("Depend", _kind(result), (result, state), {"side_effect_propagate": 1}).name
        else:
            last = self._name(result)
        if isinstance(result, Value):
            self._graph.output.add(name=last, tensor=[_described(result)])
        else:
            self._graph.output.add(name=last, denotation="Tuple", attr_info=_kind(result))
        return self._model.SerializeToString()

    def _after(self, state: _Other, awaited: Any) -> _Other:
        return self._node("UpdateState", state.kind, (state, awaited), {})

    def _node(self, primitive: str, kind: dict[str, Any], inputs: Sequence[Any], attributes: dict[str, Any]) -> _Other:
        key = f"{primitive} {attributes}"
        if key not in self._primitives:
            self._primitives[key] = f"{primitive}:{len(self._primitives)}"
            self._model.primitives.add(
                name=self._primitives[key],
                op_type=primitive,
                attribute=[{"name": name, **_plain(value)} for name, value in attributes.items()],
                prim_type=1 if primitive in _OLD_STYLE else 2,
            )
        names = list(map(self._name, inputs))
        number = len(self._graph.node)
        name = f"{self._graph.name}:node:{number}"
        self._graph.node.add(
            input=names,
            output=[name],
            name=name,
            op_type=f"REF::{self._primitives[key]}",
            attribute=[{"name": "shape", **kind}],
            domain=f"Default/{primitive}-op{number}",
        )
        return _Other(name, kind)

    def _name(self, item: Any) -> str:
        if isinstance(item, Value | _Other):
            return item.name
        if isinstance(item, list):
            return self._node("MakeTuple", _kind(item), item, {}).name
        if isinstance(item, torch.Tensor):
            return self._constant({"type": _TENSOR, "tensors": [{"name": "value0", **self._stored(item)}]})
        return self._constant(_plain(_codes(item)[1] if isinstance(item, torch.dtype) else item))

    def _constant(self, value: dict[str, Any]) -> str:
        name = f"constant{len(self._graph.node)}"
        self._graph.node.add(output=[name], name=name, op_type="Constant", attribute=[{"name": "value", **value}])
        return name

    def _stored(self, data: torch.Tensor) -> dict[str, Any]:
        self._bytes += data.nbytes
        if self._bytes > _MAX_BYTES:
            raise NoGraph("it has more than the 2 GiB of weights that one file holds. Use save_checkpoint")
        return _described(data) | {"raw_data": bytes(content(data.detach().cpu().contiguous()))}


def _codes(dtype: torch.dtype) -> tuple[int, int]:
    if dtype not in _DTYPES:
        raise NoGraph(f"it computes in {dtype}, which cellnet cannot write. Use float32")
    return _DTYPES[dtype]


def _described(tensor: Value | torch.Tensor) -> dict[str, Any]:
    return {"dims": tensor.shape, "data_type": _codes(tensor.dtype)[0]}


def _kind(item: Any) -> dict[str, Any]:
    if isinstance(item, list):
        return {"type": _TUPLE, "values": list(map(_kind, item))}
    return {"type": _TENSOR, "tensors": [_described(item)]}


def _plain(value: bool | int | str | tuple[int, ...]) -> dict[str, Any]:
    if isinstance(value, tuple):
        return {"type": _TUPLE, "values": [{"type": _INT, "ints": [item]} for item in value]}
    if isinstance(value, str):
        return {"type": _STRING, "s": value}
    return {"type": _BOOL if isinstance(value, bool) else _INT, "i": int(value)}
