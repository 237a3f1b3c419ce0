"""Runs attention on cellnet's own CPU kernel, which never stores all scores and skips those that a mask hides."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from cellnet import _torch_private
from cellnet.compiler._kernels.attention import pattern
from cellnet.compiler._kernels.launch import Result
from cellnet.compiler._kernels.rewriting import Kernel, Rewriter, is_float, outputs, shape

aten = torch.ops.aten


def own_attention(graph: torch.fx.Graph) -> None:
    attention = _Attention(graph)
    attention.apply(
        {
            aten._softmax.default: attention.written_out,
            aten._scaled_dot_product_flash_attention_for_cpu.default: attention.fused,
            aten._scaled_dot_product_flash_attention_for_cpu_backward.default: attention.fused,
        }
    )


class _Attention(Rewriter):
    def written_out(self, node: Node, x: Node, axis: int, _: bool) -> None:
        match = pattern.found(node) if axis in (-1, len(shape(x)) - 1) else None
        if match is None or len(match.shape) < 3:
            return
        factors: Any = *match.scores.args, match.result.args[1]
        q, turned_k, v = factors
        operands = [given for step in match.steps for given in step if isinstance(given, Node)]
        if not all(map(is_float, (q, turned_k, v, *match.nodes))):
            return
        if not self.written.isdisjoint([q, turned_k, v, *operands, *match.nodes]):
            return
        with self.graph.inserting_before(match.result):
            k = self.call(aten.transpose.int, turned_k, 1, 2)
            kernel = self._kernel(
                match.shape, (q, k, v), shape(q)[-1], shape(match.result)[-1], match.steps, False, False
            )
            self._give(match.result, *self.launch(kernel))
        if match.gradients:
            with self.graph.inserting_before(min(match.gradients.values())):
                of = dict(zip("qkv", self._gradients(kernel, match.given), strict=True))
                of["k"] = self.call(aten.transpose.int, of["k"], 1, 2)
                for name, gradient in match.gradients.items():
                    self._give(gradient, of[name])
        self.removable.update(match.nodes)

    def fused(self, node: Node, *args: Any, **kwargs: Any) -> None:
        """torch's own operator or its gradient. Both choose alike, since the one needs the other's statistics."""
        given = _torch_private.arguments_by_name(node.target, args, kwargs)
        q, k, v, mask = (given[name] for name in ("query", "key", "value", "attn_mask"))
        if given["dropout_p"] or not all(map(is_float, (q, k, v))) or shape(q)[:2] != shape(k)[:2]:
            return
        steps = [pattern.Step("mul", shape(q)[3] ** -0.5 if given["scale"] is None else given["scale"])]
        steps += [pattern.Step("add", mask)] * (mask is not None)
        scores = *shape(q)[:3], shape(k)[2]
        kernel = self._kernel(scores, (q, k, v), shape(q)[3], shape(v)[3], steps, given["is_causal"], True)
        results = self._gradients(kernel, given["grad_out"]) if "grad_out" in given else self.launch(kernel)
        for index, output in outputs(node):
            if index < len(results):
                self._give(output, results[index])
        self.removable.add(node)

    def _kernel(
        self, scores: Sequence[int], qkv: Any, size: int, value_size: int, steps: list[pattern.Step], *flags: bool
    ) -> Kernel:
        masks = [step for step in steps if step.kind in ("add", "fill")]
        shapes = [shape(given) for step in masks for given in step if isinstance(given, Node)]
        own = torch.broadcast_shapes([1] * len(scores), *shapes)
        kept = max(own[:-3], default=1) > 1, own[-3] > 1, own[-2] > 1
        full = (*(scores[:-3] if kept[0] else own[:-3]), *own[-3:-1], scores[-1])
        q, k, v = (self.call(_matrices, given) for given in qkv)
        terms = self.call(_terms, q, [tuple(step) for step in steps], full)
        scale, bias, replaced = (self.call(_member, terms, index) for index in range(3))
        extras = {
            "bias": bias if masks else None,
            "replaced": replaced if any(s.kind == "fill" for s in masks) else None,
        }
        options = {name: extra is not None for name, extra in extras.items()} | {"causal": flags[0], "safe": flags[1]}
        sizes = math.prod(scores[:-3]), *scores[-3:], size, value_size, *kept
        result = Result((math.prod(scores[:-2]), scores[-2], value_size))
        return Kernel("Attention", sizes, "forward", [result], (q, k, v, scale), options, extras)

    def _gradients(self, forward: Kernel, given: Any) -> list[Node]:
        groups, heads, queries, keys, size, value_size = forward.sizes[:6]
        results = [Result((groups * heads, *sides)) for sides in ((queries, size), (keys, size), (keys, value_size))]
        inputs = self.call(_matrices, given), *forward.inputs
        return self.launch(forward._replace(function="gradients", results=results, inputs=inputs))

    def _give(self, node: Node, result: Node) -> None:
        self.substitute(node, self.call(_like, result, shape(node)))


# The functions below become part of the graph.


def _matrices(x: Tensor) -> Tensor:
    return x.contiguous().flatten(0, -3)


def _like(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x.contiguous().view(shape)


def _member(terms: Sequence[Tensor], index: int) -> Tensor:
    return terms[index]


def _terms(like: Tensor, steps: list[tuple[Any, ...]], full: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """All `steps` as one: a scale, a bias, and where the bias replaces the score."""
    scale, bias, replaced = like.new_ones(()), like.new_zeros(()), like.new_zeros(())
    for kind, operand, when, fill in steps:
        if kind == "add":
            bias = bias + operand.float()
        elif kind == "fill":
            bias = torch.where(operand == when, fill, bias).float()
            replaced = torch.where(operand == when, 1, replaced)
        else:
            scale, bias = (scale * operand, bias * operand) if kind == "mul" else (scale / operand, bias / operand)
    return scale.float().reshape(1), bias.float().expand(full).contiguous(), replaced.expand(full).contiguous()
