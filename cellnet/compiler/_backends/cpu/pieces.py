"""Cuts a graph into pieces, so that what a network repeats is compiled once.

Inductor's time goes with the number of operations, and most of a train step's are the same few again and again: the
work between two kernels of each block, and each Parameter's update. Kernels and collectives need no compiling, and a
view needs no code. The other operations are put into pieces in their order, so writes keep their meaning.
"""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from cellnet import _torch_private
from cellnet.common._tracing import Untraceable
from cellnet.compiler._backends.protocol import Unsuited
from cellnet.compiler._passes import views
from cellnet.compiler._support import quick_trace
from cellnet.compiler._support.result_layouts import Layout

aten = torch.ops.aten
_PRODUCTS = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.convolution)
# What Inductor writes for fewer elements than this runs on one thread.
_SHARED_FROM = 2**14


class View(NamedTuple):
    """A tensor in the memory of `base`, which is an input or a result."""

    base: Node
    layout: Layout


@dataclass
class Piece:
    """One use of a graph. If it has a `length`, the graph works for vectors of any length."""

    graph: torch.fx.Graph
    #: Those of the inputs that the graph is compiled for.
    examples: list[Layout]
    inputs: list[View | float]
    results: list[Node]
    length: int | None = None
    #: Equal for pieces that can share their code.
    key: str = field(init=False)

    def __post_init__(self) -> None:
        numbers = {node: (number,) for number, node in enumerate(self.graph.nodes)}
        calls = [(str(n.target), torch.fx.map_arg((n.args, n.kwargs), numbers.__getitem__)) for n in numbers]
        self.key = repr((calls, self.examples, self.length is None))


class Cut:
    """`module` as `steps`, each a piece or a call of one of our operators, and the graph's `results`."""

    def __init__(self, module: torch.fx.GraphModule, examples: Sequence[torch.Tensor]) -> None:
        graph = _with_exact_layouts(module, examples)
        self.inputs = graph.find_nodes(op="placeholder")
        self._bases: dict[Node, Node] = {}
        for node in graph.nodes:
            self._bases[node] = self._bases[parent] if (parent := _parent(node)) else node
        order = list(self._lazily(graph))
        # By base: the places of the operations that use it.
        self._uses: defaultdict[Node, list[int]] = defaultdict(list)
        for place, node in enumerate(order):
            for base in self._read(node):
                self._uses[base].append(place)
        self._order, self.size = order, len(graph.nodes)
        self.steps: list[Piece | Node] = [
            order[first] if _is_ours(order[first]) else self._piece(first, end)
            for first, end in self._spans()
            if self._has_effect(first, end)
        ]
        self.results: list[Node] = graph.output_node().args[0]  # type: ignore[assignment]

    def view(self, node: Node) -> View:
        view = View(self._bases[node], layout(node))
        if view.layout.dtype != layout(view.base).dtype:
            raise Unsuited("a piece would have to pass on a view of another dtype")
        return view

    def _read(self, node: Node) -> list[Node]:
        return [self._bases[given] for given in node.all_input_nodes]

    def _written(self, node: Node) -> list[Node]:
        targets: list[Node] = []
        torch.fx.map_arg(_torch_private.written_values(node.target, node.args, node.kwargs), targets.append)
        return [self._bases[target] for target in targets]

    def _lazily(self, graph: torch.fx.Graph) -> Iterator[Node]:
        """The operations and the output. One that a loop could absorb waits for its first use, or for a write."""
        waiting: set[Node] = set()
        readers: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            if node.op == "placeholder" or node.target is operator.getitem or _is_view(node):
                continue
            if _is_absorbed(node):
                waiting.add(node)
                for base in self._read(node):
                    readers[base].append(node)
                continue
            due, found = [*self._read(node), *(r for base in self._written(node) for r in readers.pop(base, []))], []
            while due:
                if (earlier := due.pop()) in waiting:
                    waiting.remove(earlier)
                    found.append(earlier)
                    due += self._read(earlier)
            yield from [*sorted(found), node]

    def _spans(self) -> Iterator[tuple[int, int]]:
        """A piece ends before an operation that does not use it, if that forces no value out into memory."""
        first = busy_until = 0
        own: set[Node] = set()
        written: set[Node] = set()
        seen: defaultdict[Node, set[Layout]] = defaultdict(set)
        for place, node in enumerate(self._order):
            given = [(self._bases[n], layout(n)) for n in node.all_input_nodes if self._bases[n] not in own]
            writes = written | set(self._written(node)) if self._written(node) else written
            # Compiled code assumes that its inputs share no memory.
            clashes = any(base in writes and seen[base] - {how} for base, how in given)
            # A number, such as a learning rate, does not tie the tensors that use it to its piece.
            ties = [base for base in self._read(node) if base in own or base in written]
            is_apart = place > busy_until and not any(_size(base) > 1 or _size(node) == 1 for base in ties)
            if place > first and (clashes or is_apart or _is_ours(node) or _is_ours(self._order[first])):
                yield first, place
                first, busy_until, own, written, seen = place, place, set(), set(), defaultdict(set)
            for source in node.all_input_nodes:
                if self._bases[source] not in own:
                    seen[self._bases[source]].add(layout(source))
            for base in () if _is_ours(node) else self._written(node):
                if len(seen[base]) > 1 or any(how.dtype != layout(base).dtype for how in seen[base]):
                    raise Unsuited("an operation writes to memory that it also sees in another way")
            own.update(_members(node))
            written.update(self._written(node))
            if (
                _is_absorbed(node)
                and _size(node) > 1
                and not any(_is_ours(self._order[use]) for use in self._uses[node])
            ):
                busy_until = max([busy_until, *self._uses[node]])

    def _has_effect(self, first: int, end: int) -> bool:
        nodes = self._order[first:end]
        own = {member for node in nodes for member in _members(node)}
        is_seen = any(use >= end for member in own for use in self._uses[member])
        checks = any(_is_ours(node) or node.meta.get("val") is None for node in nodes)
        return is_seen or checks or not all(own.issuperset(self._written(node)) for node in nodes)

    def _piece(self, first: int, end: int) -> Piece:
        nodes = self._order[first:end]
        own = dict.fromkeys(member for node in nodes for member in _members(node))
        results = [member for member in own if self._uses[member] and self._uses[member][-1] >= end]
        shape = self._only_shape(nodes, own)
        graph, copies, inputs = torch.fx.Graph(), dict[Node, Node](), dict[Any, Node]()

        def given(source: View | float, key: Any) -> Node:
            if (source, key) not in inputs:
                with graph.inserting_after(next(reversed(inputs.values()))) if inputs else graph.inserting_before():
                    inputs[source, key] = graph.placeholder(f"given{len(inputs)}")
            return inputs[source, key]

        def value(node: Node) -> Node:
            if node not in copies:
                base = self._bases[node]
                if base not in own and _has_dtype_of(node, base):
                    view = self.view(node)
                    copies[node] = given(view._replace(layout=_flat(view.layout)) if shape else view, None)
                elif _parent(node) and not _is_view(node):
                    copies[node] = value(node.all_input_nodes[0])
                else:
                    copies[node] = graph.node_copy(node, value)
            return copies[node]

        for node in nodes:
            arguments, options = torch.fx.map_arg((node.args, node.kwargs), value)
            # As an input, a factor such as a batch norm's correction leaves the code the same.
            if shape and node.target is aten.mul.Tensor and type(arguments[1]) is float and _is_float32(node.args[0]):
                arguments = arguments[0], given(arguments[1], node)
            copies[node] = graph.call_function(node.target, arguments, options)  # type: ignore[arg-type]
        outputs = [value(node) for node in results]
        graph.output(outputs if shape else [_laid_out(graph, *pair) for pair in zip(outputs, results, strict=True)])
        sources = [source for source, _ in inputs]
        length = math.prod(shape) if shape else None
        examples = [_example(source, length) for source in sources]
        return Piece(graph, examples, sources, results, length)

    def _only_shape(self, nodes: list[Node], own: dict[Node, None]) -> tuple[int, ...] | None:
        """The shape, if `nodes` treat all elements alike, of tensors with no axis, or with it in one order."""
        values = [given for node in nodes for given in node.all_input_nodes]
        if not values or any(_is_view(given) and self._bases[given] in own for given in values):
            return None
        shape = max((layout(given).shape for given in values), key=len)
        for node in nodes:
            is_of_vectors = len(shape) == 1 and node.target is aten.stack.default and len(node.args) == 1
            is_alike = torch.Tag.pointwise in node.target.tags or node.target in (aten.copy_.default, aten.all.default)  # type: ignore[union-attr]
            if not (is_alike or is_of_vectors) or _members(node) not in ([node], []):
                return None
        if not all(_has_dtype_of(given, self._bases[given]) for given in values):
            return None
        if math.prod(shape) < 2 or any(layout(given).shape not in ((), shape) for given in values):
            return None
        orders = {_order(layout(value)) for value in [*values, *own] if layout(value).shape == shape}
        return shape if len(orders) == 1 and None not in orders else None


def layout(node: Node) -> Layout:
    return Layout.of(node.meta["val"])


def _with_exact_layouts(module: torch.fx.GraphModule, examples: Sequence[torch.Tensor]) -> torch.fx.Graph:
    """The ATen operations of `module`, whose passes have left Python functions and no strides."""
    views.as_reshapes(module.graph)
    try:
        graph = quick_trace.trace(torch.fx.Interpreter(module).run, examples).graph
    except Untraceable as error:
        raise Unsuited(f"it {error}") from None
    if graph.find_nodes(op="get_attr"):
        raise Unsuited("it holds a constant")
    return graph


def _is_ours(node: Node) -> bool:
    return node.op == "output" or getattr(node.target, "namespace", None) == "cellnet"


def _is_view(node: Any) -> bool:
    op = node.args[0].target if node.target is operator.getitem else node.target
    return op is aten._unsafe_view.default or getattr(op, "is_view", False)


def _parent(node: Node) -> Node | None:
    """The value in whose memory that of `node` lies."""
    is_in_place = isinstance(node.meta.get("val"), torch.Tensor) and 0 in _torch_private.written_arguments(node.target)
    returns_it = is_in_place and not _torch_private.gives_new_memory(node.target)
    return node.all_input_nodes[0] if returns_it or _is_view(node) else None


def _members(node: Node) -> list[Node]:
    """The nodes for the new tensors that `node` gives."""
    parts = list(node.users) if isinstance(node.meta.get("val"), list | tuple) else [node]
    return [part for part in parts if isinstance(part.meta.get("val"), torch.Tensor) and not _parent(part)]


def _is_absorbed(node: Node) -> bool:
    """Whether Inductor would compute it inside its user's loop."""
    op: Any = node.target
    if _is_ours(node) or _members(node) != [node] or op.overloadpacket in _PRODUCTS:
        return False
    if torch.Tag.nondeterministic_seeded in op.tags or _torch_private.written_values(op, node.args, node.kwargs):
        return False
    return all(_size(given) <= _size(node) for given in node.all_input_nodes)


def _size(node: Node) -> int:
    return node.meta["val"].numel() if isinstance(node.meta.get("val"), torch.Tensor) else 0


def _has_dtype_of(node: Node, base: Node) -> bool:
    return isinstance(node.meta["val"], torch.Tensor) and node.meta["val"].dtype == base.meta["val"].dtype


def _is_float32(node: Any) -> bool:
    return isinstance(node, Node) and node.meta["val"].dtype == torch.float32


def _order(how: Layout) -> tuple[int, ...] | None:
    """The long axes from the innermost on, or None if the elements leave gaps or overlap."""
    axes = sorted((axis for axis, size in enumerate(how.shape) if size > 1), key=how.strides.__getitem__)
    steps = itertools.accumulate((how.shape[axis] for axis in axes), operator.mul, initial=1)
    return tuple(axes) if all(how.strides[axis] == step for axis, step in zip(axes, steps, strict=False)) else None


def _flat(how: Layout) -> Layout:
    return how._replace(shape=(math.prod(how.shape),), strides=(1,)) if how.shape else how


def _example(source: View | float, length: int | None) -> Layout:
    if not isinstance(source, View):
        return Layout((), torch.float32, ())
    if length is None or not source.layout.shape:
        return source.layout._replace(offset=0)
    # Inductor decides by the example whether to use threads.
    is_shared = length >= _SHARED_FROM and torch.get_num_threads() > 1
    return Layout((1_000_003 if is_shared else 251,), source.layout.dtype, (1,))


def _laid_out(graph: torch.fx.Graph, value: Node, like: Node) -> Node:
    """`value` with the strides on which later views rely. Decompositions may have given it others."""
    shape, _, strides, _ = layout(like)
    empty = graph.call_function(aten.new_empty_strided.default, (value, shape, strides))
    return graph.call_function(aten.copy_.default, (empty, value))
