"""Runs the time loop of an LSTM or a GRU on cellnet's own CPU kernel, which keeps the gates for the backward pass."""

from typing import Any

import torch
from torch.fx import Node

from cellnet.compiler._kernels import half
from cellnet.compiler._kernels.launch import Result
from cellnet.compiler._kernels.rewriting import Kernel, Rewriter, is_float, outputs, shape


def own_recurrence(graph: torch.fx.Graph) -> None:
    loops = _Loops(graph)
    # A package above this one declares the operators, and a graph may be built before it is imported.
    rules: dict[str, Any] = {"cellnet.recurrence.default": loops.forward}
    rules["cellnet.recurrence_backward.default"] = loops.backward
    loops.apply({node.target: rules[str(node.target)] for node in graph.nodes if str(node.target) in rules})


class _Loops(Rewriter):
    def __init__(self, graph: torch.fx.Graph) -> None:
        super().__init__(graph)
        # By the history of h: the forward kernel and its results.
        self._loops: dict[Node, tuple[Kernel, list[Node]]] = {}

    def forward(self, node: Node, inputs: Node, weight: Node, bias: Any, activation: str, state: list[Node]) -> None:
        if activation or not all(map(is_float, node.all_input_nodes)):
            return
        steps, (batch, units), is_lstm = shape(inputs)[0], shape(state[0]), len(state) == 2
        history = steps + 1, batch, units
        results = [Result(history), Result(history if is_lstm else [1]), Result((steps, batch, 4, units))]
        bias = bias or self.call(torch.ops.aten.new_zeros.default, weight, shape(weight)[:1])
        given = inputs, weight, bias, state[0], state[-1]
        kernel = Kernel("Recurrence", (steps, batch, units, 3 + is_lstm), "forward", results, given)
        values = self.launch(kernel)
        for index, output in outputs(node):
            self._loops[self.substitute(output, values[index])] = kernel, values

    def backward(self, node: Node, gradients: list[Node], *rest: Any) -> None:
        histories = rest[-1]
        history = histories[0].args[0] if histories[0].target is half.rounded else histories[0]
        if history not in self._loops or not self.written.isdisjoint(histories):
            return
        forward, (hs, cs, saved) = self._loops[history]
        steps, batch, units, gates = forward.sizes
        terms, state, unused = Result((steps, batch, gates * units)), Result((batch, units)), Result([1])
        results = [terms, unused, state, state] if gates == 4 else [terms, terms, state, unused]
        given = saved, forward.inputs[1], gradients[0], gradients[-1], hs, cs
        values = self.launch(forward._replace(function="gradients", results=results, inputs=given))
        used = [value for value, result in zip(values, results, strict=True) if result is not unused]
        for index, output in outputs(node):
            self.substitute(output, used[index])
