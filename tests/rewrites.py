"""Compares a graph after the passes with float64 PyTorch, and each kernel in it with its reference function."""

import importlib
import pkgutil

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from cellnet.compiler import _kernels
from cellnet.compiler._backends import pipeline
from cellnet.compiler._kernels import launch, rewriting

REFERENCES = {
    name: value
    for kind in pkgutil.iter_modules(_kernels.__path__)
    if kind.ispkg
    for name, value in vars(importlib.import_module(f"{_kernels.__name__}.{kind.name}.reference")).items()
}


def assert_close(actual, expected, tolerance, name):
    scale = max(1, expected.nan_to_num(0, 0, 0).abs().max().item())
    torch.testing.assert_close(
        actual.double(), expected, rtol=0, atol=tolerance * scale, equal_nan=True, msg=lambda text: f"{name}: {text}"
    )


class KernelByKernel(torch.fx.Interpreter):
    def __init__(self, module, tolerance):
        super().__init__(module)
        self.tolerance = tolerance

    def run_node(self, node):
        results = super().run_node(node)
        if node.target is launch.OPERATOR:
            kernel = rewriting.kernel_of(node)
            inputs, extras = torch.fx.map_arg((kernel.inputs, kernel.extras), lambda given: self.env[given].double())
            reference = REFERENCES[kernel.template](*kernel.sizes)
            expected = getattr(reference, kernel.function)(*inputs, **{**kernel.options, **extras})
            for actual, wanted in zip(results, [expected] if torch.is_tensor(expected) else expected, strict=False):
                if wanted is None:
                    continue
                wanted = wanted.reshape(actual.shape)
                if hasattr(reference, "clear_undefined"):
                    reference.clear_undefined(actual), reference.clear_undefined(wanted)
                assert_close(actual, wanted, self.tolerance, node.args[0])
        return results


def with_gradients(function):
    def both(*inputs):
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        output = function(*inputs)
        seed = (torch.arange(output.numel()) % 7 - 3).to(output.dtype).view(output.shape)
        return output, *torch.autograd.grad(output, inputs, seed)

    return both


def after_the_passes(function, inputs):
    module = pipeline.optimized(make_fx(function, tracing_mode="fake")(*inputs))
    launch.build(launch.kernels_in(module.graph))
    return module


def check(function, inputs, tolerance=1e-6):
    """Compare the result and the gradients, relative to each one's largest value. Returns the kernels' names."""
    function = with_gradients(function)
    rewritten = after_the_passes(function, inputs)
    KernelByKernel(rewritten, tolerance).run(*inputs)
    for actual, expected in zip(rewritten(*inputs), function(*(tensor.double() for tensor in inputs)), strict=True):
        assert_close(actual, expected, tolerance, "The whole graph")
    return " ".join(launch.kernels_in(rewritten.graph))


def whole_numbers(*shapes, seed=0):
    """Their sums are exact in float32, and their maxima often tie."""
    random = np.random.default_rng(seed)
    return [torch.tensor(random.integers(-2, 3, shape), dtype=torch.float32) for shape in shapes]
