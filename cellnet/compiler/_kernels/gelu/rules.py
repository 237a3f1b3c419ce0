"""Runs GELU on cellnet's own CPU kernel."""

import math

import torch
from torch.fx import Node

from cellnet.compiler._kernels.launch import Result
from cellnet.compiler._kernels.rewriting import Kernel, Rewriter, is_float, shape

aten = torch.ops.aten
# On fewer values, it pays more that Inductor joins the loop to others.
_MIN_SIZE = 2**12


def own_gelu(graph: torch.fx.Graph) -> None:
    rewriter = Rewriter(graph)

    def gelu(node: Node, *inputs: Node, approximate: str = "none") -> None:
        count = math.prod(shape(node)) if is_float(node) else 0  # One that a layout pass made has no known shape.
        if count >= _MIN_SIZE and all(is_float(x) and x.meta["val"].is_contiguous() for x in inputs):
            function = "forward" if len(inputs) == 1 else "gradient"
            kernel = Kernel("Gelu", (count, approximate == "tanh"), function, [Result(shape(node))], inputs)
            rewriter.substitute(node, *rewriter.launch(kernel))

    rewriter.apply({aten.gelu.default: gelu, aten.gelu_backward.default: gelu})
