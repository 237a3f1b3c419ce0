"""Graphs for a call inside a gradient that is not traced as a whole: one runs now, and one in the backward pass.

Both passes are traced together and the graph is cut between them, so nothing is computed twice.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import torch

from cellnet import _config, _torch_private
from cellnet.common import Parameter, Tensor, _tracing, _tree
from cellnet.compiler._jit import GraphCache
from cellnet.compiler._program import Part, Program
from cellnet.compiler._trace import branch_splitting, call_arguments
from cellnet.compiler._trace.branch_tracing import Block
from cellnet.compiler._trace.tracer import Graph, Refusal


class TwoPassCache(GraphCache):
    """The forward and backward graphs of one function."""

    _is_whole_call = False

    def call(self, function: Callable[..., Any], weights: Sequence[Parameter], args: Any, kwargs: Any) -> Any:
        """``function(*args, **kwargs)``, which autograd can differentiate by its arguments and by `weights`."""
        followed = tuple(data.requires_grad for data in _inputs((args, kwargs)))
        tracked = tuple(weight for weight in weights if weight._data.requires_grad)
        return self.run(functools.partial(_forward, function), (args, kwargs, followed, tracked), {})

    def _program(
        self, function: Any, arguments: Any, tensors: list[torch.Tensor], symbols: Any
    ) -> Program | Refusal | None:
        *_, self._weights = arguments[0]
        with _outside_the_gradient(self._weights):
            return super()._program(functools.partial(_both_passes, *function.args), arguments, tensors, symbols)

    def _runnable(self, graph: Graph) -> Program:
        return _TwoPasses(self.name, graph, self._weights)


def _forward(function: Callable[..., Any], args: Any, kwargs: Any, *_: Any) -> Any:
    return function(*args, **kwargs)


def _both_passes(
    function: Callable[..., Any], args: Any, kwargs: Any, followed: Sequence[bool], weights: Sequence[Parameter]
) -> Any:
    """What is traced. The `seeds` stand for the gradients of the outputs, and `mark` for the place of the cut."""
    with (
        _tracing.deferred_writes(),
        torch.enable_grad(),
        _tracing.scope(differentiating=True),
        _tracing.deciding(_refuse_branch),
        _tracing.differentiable(weights),
    ):
        inputs = [x.detach().requires_grad_(flag) for x, flag in zip(_inputs((args, kwargs)), followed, strict=True)]
        sources = [*inputs, *(weight._data for weight in weights)]
        value = _forward(function, *call_arguments.replace_tensors((args, kwargs), iter(inputs)))
        flags = [data.requires_grad for data in _tensors(value)]
        ends = [data for data in _tensors(value) if data.requires_grad]
        wanted = [data for data in sources if data.requires_grad]
        mark = torch.empty(0)
        seeds = [torch.empty(end.shape, dtype=end.dtype, device=end.device) for end in ends]
        found = iter(_torch_private.gradients(ends, wanted, seeds, False, False) if ends and wanted else ())
    return [next(found, None) if data.requires_grad else None for data in sources], mark, seeds, flags, value


class _TwoPasses(Program):
    """Cuts the graph of `_both_passes` in two, and runs the halves as one operation of autograd."""

    def __init__(self, name: str, graph: Graph, weights: Sequence[Parameter]) -> None:
        super().__init__(graph, compile=True)  # Its one part is replaced below, before it is ever built.
        self._name, self._weights = name, weights
        gradients, _, _, self._flags, self._value = graph.first.result
        self._given = [gradient is not None for gradient in gradients]

        nodes = list(graph.first.module.graph.nodes)
        inputs = [node for node in nodes if node.op == "placeholder"]
        moving, state = inputs[: len(inputs) - len(self.state)], inputs[len(inputs) - len(self.state) :]
        count, outputs = sum(self._given), nodes[-1].all_input_nodes
        # Each output is a copy, made in order after all other operations.
        mark, *seeds = (
            branch_splitting._root(copy.all_input_nodes[0]) for copy in outputs[count:][: 1 + sum(self._flags)]
        )
        cut, end = nodes.index(mark), nodes.index(outputs[count - 1]) + 1 if count else 0
        later = Block([node for node in nodes[cut + 1 : end] if node not in seeds], outputs=tuple(outputs[:count]))
        kept = [node for node in branch_splitting._needs(later) if node not in state and node not in seeds]
        now = Block([n for n in nodes[:cut] if n not in inputs], outputs=(*outputs[count + 1 + len(seeds) :], *kept))

        attributes = {n.target: getattr(graph.first.module, n.target) for n in nodes if n.op == "get_attr"}
        self.first = Part(branch_splitting.stages(now, moving, state, attributes), len(state), _config.settings.compile)
        backward = branch_splitting.stages(later, kept + seeds, state, attributes)
        self.first.following = [Part(backward, len(state), _config.settings.compile)]
        # Autograd checks that these stay as they are. Batch norm's gradient takes the statistics but ignores them.
        read = branch_splitting._needs(Block([node for node in later.nodes if "batch_norm" not in str(node.target)]))
        self._read = [data for data, node in zip(self.state, state, strict=True) if node in read]

    def __call__(self, tensors: list[torch.Tensor]) -> Any:
        inputs = self._inputs(tensors)
        held = inputs[len(tensors) :]
        if any(data.requires_grad and not isinstance(data, torch.nn.Parameter) for data in (*held, *self.state)):
            raise RuntimeError(
                f"{self._name} uses a tensor that the gradient follows, but that is neither its argument nor a "
                "Parameter. Pass it as an argument."
            )
        weights = (weight._data for weight in self._weights)
        outputs = _Function.apply(self, held, *inputs[: len(tensors)], *weights)
        return call_arguments.replace_tensors(self._value, iter(outputs))


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, program: _TwoPasses, held: list[torch.Tensor], *sources: torch.Tensor) -> Any:
        inputs = [data.detach() for data in sources[: len(sources) - len(program._weights)]]
        results = program.first.run(*inputs, *held, *program.state)
        outputs, kept = results[: len(program._flags)], results[len(program._flags) :]
        ctx.program, ctx.count = program, len(kept)
        ctx.save_for_backward(*kept, *program._read)
        ctx.mark_non_differentiable(*(data for data, flag in zip(outputs, program._flags, strict=True) if not flag))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        program = ctx.program
        seeds = [seed.contiguous() for seed, flag in zip(gradients, program._flags, strict=True) if flag]
        found = iter(program.first.following[0].run(*ctx.saved_tensors[: ctx.count], *seeds, *program.state))
        return None, None, *(next(found) if given else None for given in program._given)


@contextmanager
def _outside_the_gradient(weights: Sequence[Parameter]) -> Iterator[None]:
    """A trace takes a gradient of its own, which must not meet the one that is running."""
    tracked, writes = [weight._data for weight in weights], _tracing.deferred.writes
    try:
        _tracing.state.differentiating, _tracing.deferred.writes = False, {}
        for weight in weights:
            weight._data = weight._storage
        yield
    finally:
        _tracing.state.differentiating, _tracing.deferred.writes = True, writes
        for weight, data in zip(weights, tracked, strict=True):
            weight._data = data


def _refuse_branch(flag: torch.Tensor) -> NoReturn:
    raise _tracing.Untraceable("needs a tensor's value")


def _inputs(arguments: Any) -> list[torch.Tensor]:
    """The tensors that a graph takes from `arguments`. A Parameter is state, even there."""
    return _tensors([leaf for leaf in _tree.leaves(arguments) if type(leaf) in (Tensor, torch.Tensor)])


def _tensors(value: Any) -> list[torch.Tensor]:
    leaves = (leaf._data if isinstance(leaf, Tensor) else leaf for leaf in _tree.leaves(value))
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
