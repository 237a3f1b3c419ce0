"""Corrections to ``torch.compile`` that hold while it builds a graph of ours. Importing this loads Inductor."""

import operator
import random
import re
import shlex
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import sympy
import torch
from torch._inductor import cpp_builder, dependencies, scheduler
from torch._inductor.codegen import cpp
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Node

aten = torch.ops.aten


@contextmanager
def correct_code() -> Iterator[dict[str, Any]]:
    """Run Inductor in this block, with the options that it gives."""
    loop = scheduler.SchedulerNode
    with (
        quoted_paths(),
        mock.patch.object(loop, "recompute_size_and_body", _keeping_order(loop.recompute_size_and_body)),
        mock.patch.object(sympy, "simplify", _sparing_sums(sympy.simplify)),
    ):
        yield {"post_grad_custom_post_pass": _RestoreCopies()}


class _RestoreCopies(CustomGraphPass):
    """Puts back the copies that Inductor has dropped, with clones, ``x * 1`` and the like, but that matter.

    It writes to the inputs last, so ``previous.copy_(current)`` could come after the update of ``current``. A result
    could become a view of an input or of another result, and ``x[1:] = x[:-1].clone()`` could read what it has written.
    """

    def __call__(self, graph: torch.fx.Graph) -> None:
        writes: Any = graph.find_nodes(op="call_function", target=aten.copy_.default)
        output = graph.output_node()
        first_write, written = min([*writes, output]), {_base(write.args[0]) for write in writes}
        for node in filter(_may_run_in_place, list(graph.nodes)):
            for source in node.all_input_nodes[1:] if node.args.count(node.args[0]) == 1 else node.all_input_nodes:
                if _base(source) is _base(node):
                    first = node.args[0]
                    node.replace_input_with(source, _copy(source, node))
                    node.update_arg(0, first)
        for write in writes:
            target, value = write.args[:2]
            is_own_update = _may_run_in_place(value) and _base(value) is target
            if isinstance(value, Node) and _base(value) in written and not is_own_update:
                write.update_arg(1, _copy(value, first_write))
        taken = set(graph.find_nodes(op="placeholder"))

        def apart(result: Node) -> Node:
            if _base(result) in taken and isinstance(result.meta.get("val"), torch.Tensor):
                return _copy(result, first_write)
            taken.add(_base(result))
            return result

        output.args = torch.fx.map_arg(output.args, apart)

    def uuid(self) -> bytes:
        return Path(__file__).read_bytes()


def _base(node: Any) -> Node:
    """The node in whose memory the value of `node` may come to lie."""
    while True:
        source = node.args[0] if node.target is operator.getitem else node
        if source is not node and str(source.target).startswith("aten._foreach"):
            node = source.args[0][node.args[1]]
        elif _is_view(source) or _may_run_in_place(source):
            node = node.args[0]
        else:
            return node


def _may_run_in_place(node: Any) -> bool:
    """Whether a later pass may have `node` write into its first argument."""
    return re.match(r"aten\.\w*(scatter|index_put)", str(getattr(node, "target", ""))) is not None


def _is_view(node: Any) -> bool:
    return node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False)


def _copy(value: Any, before: Node) -> Node:
    with before.graph.inserting_before(before):
        copy = before.graph.call_function(aten.clone.default, (value,))
    with value.meta["val"].fake_mode:
        copy.meta["val"] = value.meta["val"].clone()
    user = copy
    while value > user:
        user.prepend(value)
        user, value = value, value.args[0]
    return copy


def _sparing_sums(simplify: Callable[..., Any]) -> Callable[..., Any]:
    """Inductor spends a fifth of its time on simplifying indices that are plain sums of multiples."""

    def quicker(value: Any, *args: Any, **kwargs: Any) -> Any:
        is_plain = isinstance(value, sympy.Add) and all(term.as_coeff_Mul()[1].is_Atom for term in value.args)
        return value if is_plain else simplify(value, *args, **kwargs)

    return quicker


def _keeping_order(recompute: Callable[..., None]) -> Callable[..., None]:
    """To fuse loops of different ranks, Inductor works out anew what one of them reads.

    Before torch 2.16 it then forgets that the loop must follow an in-place operation, such as the draw of a dropout
    mask or an ``index_put_``.
    """

    def corrected(node: Any, *args: Any, **kwargs: Any) -> None:
        ordering = {dep: None for dep in node.read_writes.reads if not isinstance(dep, dependencies.MemoryDep)}
        recompute(node, *args, **kwargs)
        uses = node.read_writes
        for dep in ordering:
            uses = uses.with_read(dep)
        node.set_read_writes(uses.rename(node.mutation_renames))

    return corrected


@contextmanager
def sums_of_any_length() -> Iterator[None]:
    """Inductor has one C++ loop for short sums and one for long ones. Here any that changes is long."""

    def needs_helper(kernel: Any, kind: str, dtype: torch.dtype, *rest: Any) -> bool:
        changes = any(getattr(size, "free_symbols", ()) for size in kernel.call_ranges[kernel.reduction_depth :])
        return (kind == "sum" and dtype == torch.float32 and changes) or by_length(kernel, kind, dtype, *rest)

    by_length: Any = cpp.CppKernel.need_use_acc_helper
    with mock.patch.object(cpp.CppKernel, "need_use_acc_helper", needs_helper):
        yield


@contextmanager
def quoted_paths() -> Iterator[None]:
    """Inductor joins the C++ compiler's command with spaces and splits it again, but quotes only some of the paths."""
    build = cpp_builder.CppBuilder

    def noting_paths(self: Any, name: str, sources: Any, *args: Any, **kwargs: Any) -> None:
        create(self, name, sources, *args, **kwargs)
        options = self._build_option
        sources = [sources] if isinstance(sources, str) else sources
        self.paths = {*sources, *options.get_libraries_dirs(), self.get_target_file_path(), options.get_compiler()}
        self.paths.add(options.precompiled_header or "")

    def quoted(self: Any) -> str:
        odd = sorted((path for path in self.paths if path and shlex.quote(path) != path), key=len, reverse=True)
        bare = rf"(?:^|(?<= )|(?<= -L))(?:{'|'.join(map(re.escape, odd))})(?= |$)"
        return re.sub(bare, lambda path: shlex.quote(path[0]), command(self)) if odd else command(self)

    create, command = build.__init__, build.get_command_line
    with mock.patch.multiple(build, __init__=noting_paths, get_command_line=quoted):
        yield


@contextmanager
def random_streams_untouched() -> Iterator[None]:
    """Dynamo ends by putting the global random streams back, so a loader's thread would repeat its draws."""
    builder = threading.current_thread()

    def for_others(restore: Callable[[Any], None]) -> Callable[[Any], None]:
        return lambda state: None if threading.current_thread() is builder else restore(state)

    with ExitStack() as stack:
        for module, name in ((random, "setstate"), (torch.random, "set_rng_state")):
            stack.enter_context(mock.patch.object(module, name, for_others(getattr(module, name))))
        yield
