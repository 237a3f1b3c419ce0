"""Element-wise work on the output of a batch normalization, as a C++ type that ``normalization.h`` evaluates."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from cellnet.compiler._kernels import half

aten = torch.ops.aten
#: Those that the header has.
OPERATORS = (
    aten.add.Tensor, aten.mul.Tensor, aten.div.Tensor, aten.div.Scalar, aten.eq.Tensor, aten.gt.Tensor, aten.gt.Scalar,
    aten.lt.Tensor, aten.lt.Scalar, aten.where.self, aten.masked_fill.Scalar, aten.maximum.default, aten.relu.default,
    aten.threshold_backward.default, aten.hardtanh.default, aten.hardtanh_backward.default, aten.silu.default,
    aten.silu_backward.default, aten.hardswish.default, aten.hardswish_backward.default, aten.leaky_relu.default,
    aten.leaky_relu_backward.default, half.rounded,
)  # fmt: skip
#: The place of the argument that is a comparison's result. All others are floats.
CONDITIONS: dict[Any, int] = {aten.where.self: 0, aten.masked_fill.Scalar: 1}
MOST_INPUTS, MOST_STEPS = 3, 64


@dataclass(frozen=True)
class Normalized:
    """The output of the normalization of `x`, which is computed again wherever it is needed."""

    x: Node
    terms: Node


@dataclass(frozen=True)
class Call:
    operator: Any
    #: Trees, tensors' nodes and numbers.
    arguments: Sequence[Any]


def leaves(tree: Any) -> list[Any]:
    return [leaf for part in tree.arguments for leaf in leaves(part)] if isinstance(tree, Call) else [tree]


def inputs(tree: Any) -> list[Node]:
    return list(dict.fromkeys(leaf for leaf in leaves(tree) if isinstance(leaf, Node)))


def source(tree: Any) -> Normalized | None:
    return next((leaf for leaf in leaves(tree) if isinstance(leaf, Normalized)), None)


class Formula:
    """`tree` as a kernel's option. As text it is the C++ type, and a call computes it in torch."""

    def __init__(self, tree: Any) -> None:
        self._tree, self._inputs = tree, inputs(tree)

    def __str__(self) -> str:
        def leaf(value: Any) -> str:
            if isinstance(value, Node):
                return f"Input<{self._inputs.index(value)}>"
            return "Normalized" if isinstance(value, Normalized) else f"Number<{_bits(value)}>"

        return _fold(self._tree, leaf, lambda op, *parts: f"Of<formulas::{_name(op)}, {', '.join(parts)}>")

    def __call__(self, normalized: Tensor, *tensors: Tensor) -> Tensor:
        def leaf(value: Any) -> Any:
            if isinstance(value, Node):
                return tensors[self._inputs.index(value)].reshape(normalized.shape)
            return normalized if isinstance(value, Normalized) else value

        return _fold(self._tree, leaf, lambda op, *parts: (torch.where if op is aten.where.self else op)(*parts))


def _fold(tree: Any, leaf: Callable[[Any], Any], call: Callable[..., Any]) -> Any:
    if isinstance(tree, Call):
        return call(tree.operator, *(_fold(part, leaf, call) for part in tree.arguments))
    return leaf(tree)


def _name(op: Any) -> str:
    return op.__name__.partition(".")[0]


def _bits(number: float) -> int:
    return struct.unpack("i", struct.pack("f", torch.tensor(number, dtype=torch.float32).item()))[0]
