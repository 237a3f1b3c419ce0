"""The table of `Cell.summary`."""

import functools
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from cellnet import _config
from cellnet.common._tree import arrays_to_tensors, leaves
from cellnet.nn._as_module import as_module

_MOST_SHAPES = 3


def table(root: Any, inputs: Sequence[Any], depth: int | None) -> str:
    shapes = _shapes(root, inputs) if inputs else {}
    rows = [("Cell", "Output shape", "Parameters")]
    for path, cell in root.cells_and_names():
        level = path.count(".") + bool(path)
        if depth is None or level <= depth:
            name = f"{path.rpartition('.')[2]} ({cell.cls_name})" if path else cell.cls_name
            rows.append(("  " * level + name, shapes.get(id(cell), "-"), f"{_count(_parameters(cell)):,}"))
    first, second, third = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [f"{name:<{first}}  {shape:<{second}}  {count:>{third}}" for name, shape, count in rows]
    total, trained = _count(_parameters(root)), _count(p for p in _parameters(root) if p.requires_grad)
    size = sum(parameter.nbytes for parameter in _parameters(root)) / 2**20
    return "\n".join([*lines, f"{total:,} parameters ({size:.2f} MiB), of which {trained:,} are trainable"])


def _shapes(root: Any, inputs: Sequence[Any]) -> dict[int, str]:
    """By each Cell's id, the shapes that its first call returned."""
    shapes: dict[int, str] = {}

    def note(cell: Any, module: Any, args: Any, output: Any) -> None:
        found = leaves(dict(output) if isinstance(output, dict) else output)
        shown = [str(tuple(data.shape)) for data in found if isinstance(data, torch.Tensor)] or ["-"]
        shapes.setdefault(id(cell), ", ".join(shown[:_MOST_SHAPES]) + ", ..." * (len(shown) > _MOST_SHAPES))

    holder, device = as_module(root), _config.device()
    cells = [cell for _, cell in root.cells_and_names()]
    with ExitStack() as stack, torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        for cell, module in [(c, c._module) for c in cells] if root._cellnet_stands_in else holder._pairs:
            stack.enter_context(module.register_forward_hook(functools.partial(note, cell)))
        stack.enter_context(root._cellnet_evaluating())
        (root.construct if root._cellnet_stands_in else holder)(*arrays_to_tensors(tuple(inputs)))
    return shapes


def _parameters(cell: Any) -> list[Any]:
    return [parameter for _, parameter in cell.parameters_and_names() if not parameter._cellnet_has_keys]


def _count(parameters: Iterable[Any]) -> int:
    return sum(parameter.size for parameter in parameters)
