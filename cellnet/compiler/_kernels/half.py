"""On a CPU with no half-precision arithmetic, holds half-precision values in float32 and rounds each result.

The float32 kernels then apply. Each such value has a *twin* in its own dtype, for the operators that are not listed.
"""

import math
import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from cellnet import _torch_private
from cellnet.compiler._kernels.rewriting import Rewriter, is_element_wise, is_float, outputs
from cellnet.compiler._support import cpu_info

aten = torch.ops.aten
# Operators go by name, with all their overloads. These are slow in half precision.
_HEAVY = {
    "mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward", "recurrence", "recurrence_backward",
    "_scaled_dot_product_flash_attention_for_cpu", "_scaled_dot_product_flash_attention_for_cpu_backward",
}  # fmt: skip
# These, and the element-wise ones, pass float32 values on from one of those to the next.
_LIGHT = {
    "avg_pool2d", "avg_pool2d_backward", "mean", "sum", "_softmax", "_softmax_backward_data", "native_batch_norm",
    "native_batch_norm_backward",
}  # fmt: skip
# Their results need no rounding.
_EXACT = {
    "view", "_unsafe_view", "t", "transpose", "permute", "expand", "select", "slice", "squeeze", "unsqueeze", "clone",
    "cat", "relu", "threshold_backward", "where", "max_pool2d_with_indices", "max_pool2d_with_indices_backward",
}  # fmt: skip
# Their results depend on the dtype's size or limits.
_BY_DTYPE = (aten.view.dtype, aten.nan_to_num.default, aten.nextafter.default)
# The bits that float32 has more, the smallest normal number, and the least number that overflows.
_FORMATS = {torch.float16: (13, 2.0**-14, 65520.0), torch.bfloat16: (16, 0.0, math.inf)}


def half_in_float(graph: torch.fx.Graph) -> None:
    values = _Values(graph)
    if any(map(values.is_half, graph.nodes)):
        listed = _HEAVY | _LIGHT | _EXACT
        targets = [node.target for node in graph.nodes if _name(node) in listed or is_element_wise(node.target)]
        targets = [target for target in targets if target not in _BY_DTYPE]
        values.apply(dict.fromkeys(targets, values.operation) | {aten._to_copy.default: values.cast})


class _Values(Rewriter):
    def __init__(self, graph: torch.fx.Graph) -> None:
        super().__init__(graph)
        self._dtypes = cpu_info.emulated_dtypes()
        self._floats: dict[Node, Node] = {}

    def is_half(self, node: Any) -> bool:
        example = node.meta.get("val")
        return isinstance(example, Tensor) and example.is_cpu and example.dtype in self._dtypes

    def cast(self, node: Node, x: Node, **_: Any) -> None:
        if self.is_half(node) and (is_float(x) or x in self._floats):
            self._replace(node, self._floats.get(x, x), exact=False)
        elif x in self._floats and is_float(node) and node not in self.written:
            # A result of the graph must not share its memory with another.
            is_private = all(_torch_private.gives_new_memory(user.target) for user in node.users)
            value = self._floats[x] if is_private else self._float_like(node, aten.clone.default, self._floats[x])
            node.replace_all_uses_with(value)
            self.removable.add(node)

    def operation(self, node: Node, *args: Any, **kwargs: Any) -> None:
        halves = list(filter(self.is_half, node.all_input_nodes))
        if not (halves and (_name(node) in _HEAVY or not self._floats.keys().isdisjoint(halves))):
            return
        is_view = not _torch_private.gives_new_memory(node.target)
        writes_half = any(map(self.is_half, _torch_private.written_values(node.target, args, kwargs)))
        if writes_half or (is_view and node in self.written):
            return
        args, kwargs = torch.fx.node.map_aggregate((args, kwargs), self._widened)
        new, exact = self.call(node.target, *args, **kwargs), _name(node) in _EXACT
        if is_view:  # It is its own twin. No copy could have the strides of an ``expand``.
            self._floats[node] = self._described(new, node)
            return self.removable.add(node)
        if isinstance(node.meta["val"], Tensor):
            return self._replace(node, self._described(new, node), exact)
        new.meta = dict(node.meta)
        for index, output in outputs(node):
            self._replace(output, self._described(self.call(operator.getitem, new, index), output), exact)
        self.removable.add(node)
        if _torch_private.written_values(node.target, args, kwargs):
            self.removable.discard(new)

    def _widened(self, value: Any) -> Any:
        if not isinstance(value, Node):
            return torch.float32 if isinstance(value, torch.dtype) and value in self._dtypes else value
        if value in self._floats or not self.is_half(value):
            return self._floats.get(value, value)
        if value.target is aten.scalar_tensor.default:  # Other passes look for these.
            number = torch.tensor(value.args[0], dtype=torch.float64).to(value.meta["val"].dtype).item()
            widened = self._described(self.call(value.target, number, dtype=torch.float32, device="cpu"), value)
            self.removable.add(value)
        else:
            widened = self._float_like(value, aten.to.dtype, value, torch.float32)
        if value not in self.written:
            self._floats[value] = widened
        return widened

    def _replace(self, node: Node, value: Node, exact: bool) -> None:
        if not self.is_half(node):
            node.replace_all_uses_with(value)
            self.removable.add(node)
            self.written.update([value] * (node in self.written))
            return
        dtype = node.meta["val"].dtype
        value = value if exact else self._float_like(node, rounded, value, *_FORMATS[dtype])
        twin = self.substitute(node, self.call(aten.to.dtype, value, dtype), contiguous=False)
        if twin not in self.written:
            self._floats[twin] = value

    def _float_like(self, like: Node, *call: Any) -> Node:
        return self._described(self.call(*call), like)

    def _described(self, node: Node, like: Node) -> Node:
        if (example := like.meta.get("val")) is not None:
            dtype = torch.float32 if self.is_half(like) else example.dtype
            node.meta["val"] = (
                _torch_private.Hollow(example.shape, dtype, example.stride()) if example.is_cpu else example
            )
        return node


def _name(node: Node) -> str:
    return getattr(getattr(node.target, "overloadpacket", None), "__name__", "")


def rounded(x: Tensor, bits: int, normal: float, overflow: float) -> Tensor:
    """`x` in one of the `_FORMATS`. Inductor would drop a cast there and back."""
    scaled, size = x * (2.0**bits + 1), x.abs()
    result = torch.where(size < 1e33, scaled - (scaled - x), x)
    if normal:
        shift = normal * 1.5 * 2**bits
        result = torch.where(size < normal, x + shift - shift, torch.where(size >= overflow, x * math.inf, result))
    return result


rounded.tags = (torch.Tag.pointwise,)  # type: ignore[attr-defined]
