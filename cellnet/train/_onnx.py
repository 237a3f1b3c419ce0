"""Export to ONNX, through `Cell.to_torch` and torch's exporter."""

import importlib.util
import inspect
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from cellnet import _checks, _messages, _torch_private, nn
from cellnet.common import Tensor
from cellnet.common._tree import arrays_to_tensors, leaves, tensors_in, with_tensors
from cellnet.compiler._shared import NoGraph, first_line

_SIZES_TRIED = 256


class _Flat(nn.Cell):
    """`net` as a function from the tensors in `inputs` to those in its result."""

    def __init__(self, net: Callable[..., Any], inputs: tuple[Any, ...]) -> None:
        super().__init__(auto_prefix=False)
        self.net, self._inputs = net, inputs
        #: Filled by a call.
        self.output_names: list[str] = []

    def construct(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        result = self.net(*with_tensors(self._inputs, tensors_in(tensors)))
        outputs = _named(result.items() if isinstance(result, dict) else [("output", result)])
        if not outputs:
            raise TypeError(f"It returns a {type(result).__name__}, and no Tensor alone or in a tuple, list or dict")
        self.output_names[:] = outputs
        return tuple(outputs.values())


def write(path: str, net: Callable[..., Any], inputs: Sequence[Any], dynamic_axes: Sequence[int] | None) -> None:
    """A call that cannot be exported raises `NoGraph`."""
    if not importlib.util.find_spec("onnxscript"):
        raise ModuleNotFoundError("Export to ONNX needs two more packages. Run: pip install onnx onnxscript")
    flat = _Flat(net, inputs := arrays_to_tensors(tuple(inputs)))
    cells = [cell for _, cell in flat.cells_and_names()]
    if any(isinstance(cell, nn.Optimizer) for cell in cells):
        raise NoGraph("it is a train step. Export the network inside it")
    named = _named(zip(_argument_names(net, len(inputs)), inputs, strict=True))
    if not named:
        raise TypeError("export needs an example of the network's inputs, as Tensors or NumPy arrays.")
    tensors = tensors_in(inputs)
    axes = _axes(dynamic_axes, cells, tensors[0])
    with flat._cellnet_evaluating(), _quietly():
        program, exported = _converted(flat, list(named), tensors, axes)
    graph = program.model.graph
    symbols = {
        axis: [str(v.shape[axis]) for v in graph.inputs if axis < len(v.shape) and not str(v.shape[axis]).isdigit()]
        for axis in axes
    }
    fixed = [axis for axis in axes if not symbols[axis]]
    if fixed and (dynamic_axes is not None or fixed == axes):
        raise NoGraph(
            f"its code fixes the size of axis {fixed[0]}. Use x.shape[0] in place of len(x), and -1 in place of a "
            "number in reshape. If the batch is on another axis, name that in dynamic_axes; to export these sizes "
            "alone, pass dynamic_axes=()"
        )
    is_bounded = False
    for symbol, bounds in exported.range_constraints.items():
        axis = next((axis for axis in axes if str(symbol) in symbols[axis]), None)
        if axis is not None and (bounds.lower > 2 or bounds.upper < sys.maxsize):
            is_bounded = True
            highest = f"to {bounds.upper}" if bounds.upper < sys.maxsize else "up"
            _messages.warn(
                f"The network's code depends on the size of axis {axis}, so {path} holds only for sizes from "
                f"{bounds.lower} {highest}. An ONNX runtime does not check that."
            )
    if not is_bounded and (sizes := _sizes_left_out(exported)):
        _messages.warn(
            f"The network's code depends on a changing size, as in `if length % 8`, so {path} does not hold for all "
            f"sizes: not for {sizes}, for example. An ONNX runtime does not check that."
        )
    _rename(graph, symbols)
    _save(program, path)


def _named(pairs: Any) -> dict[str, Tensor]:
    """The Tensors in each value, by its name and, if it has several, their numbers."""
    found = {str(name): [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)] for name, value in pairs}
    return {name if len(own) == 1 else f"{name}_{n}": x for name, own in found.items() for n, x in enumerate(own)}


def _argument_names(net: Any, count: int) -> list[str]:
    arguments = inspect.signature(net.construct if isinstance(net, nn.Cell) else net).parameters.values()
    names = [item.name for item in arguments if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"input_{n}" if count > 1 else "input" for n in range(len(names), count))][:count]


def _axes(given: Sequence[int] | None, cells: list[nn.Cell], first: torch.Tensor) -> list[int]:
    if given is None:
        is_time_major = first.ndim in (2, 3) and any(getattr(cell, "batch_first", True) is False for cell in cells)
        return [0, 1] if is_time_major else [0][: first.ndim]
    if not isinstance(given, tuple | list):
        raise TypeError(f"export: dynamic_axes must be a list of axes such as (0, 1), but got {given!r}.")
    return sorted({_checks.integer("export", "each of dynamic_axes", axis, minimum=0) for axis in given})


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of torch's own code, and that torchvision is not installed."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)


def _converted(flat: _Flat, names: list[str], tensors: list[torch.Tensor], axes: list[int]) -> Any:
    # torch takes a size of 1 for a constant.
    ones = [axis for axis in axes if tensors[0].shape[axis : axis + 1] == (1,)]
    sizes = [[2 if axis in ones and size == 1 else size for axis, size in enumerate(data.shape)] for data in tensors]
    examples = tuple(data.detach().expand(shape).clone() for data, shape in zip(tensors, sizes, strict=True))
    dynamic = tuple({axis: torch.export.Dim.AUTO for axis in axes if axis < data.ndim} for data in examples)
    try:
        exported = torch.export.export(flat.to_torch(), examples, dynamic_shapes=(dynamic,), strict=False)
        outputs = [f"{name}_out" if name in names else name for name in flat.output_names]
        program = torch.onnx.export(exported, input_names=names, output_names=outputs, dynamo=True, verbose=False)
        return program, exported
    except Exception as error:
        reason = error
        while reason.__cause__ and isinstance(reason.__cause__, Exception):
            reason = reason.__cause__
        advice = " If a size of 1 is no batch's, give an example with two samples" if ones else ""
        raise NoGraph(f"torch's exporter fails ({first_line(reason)}).{advice}".removesuffix(".")) from error


def _sizes_left_out(exported: Any) -> str:
    """Values of the changing sizes, near the example's, for which the traced code would have gone another way."""
    values = (node.meta.get("val") for node in exported.graph.find_nodes(op="placeholder"))
    symbols = [size for value in values for size in getattr(value, "shape", ()) if _torch_private.is_symbol(size)]
    holds = _torch_private.assumptions_about(symbols)
    tried = ([_torch_private.example_of(size) + more for size in symbols] for more in range(1, _SIZES_TRIED))
    return next((" and ".join(map(str, dict.fromkeys(sizes))) for sizes in tried if not holds(sizes)), "")


def _rename(graph: Any, symbols: dict[int, list[str]]) -> None:
    """Give the changing sizes of the inputs and outputs better names than ``s77``."""
    changing = [axis for axis, found in symbols.items() if found]
    names = {symbols[axis][0]: "batch" if len(changing) == 1 else f"axis_{axis}" for axis in changing}
    for value in (*graph.inputs, *graph.outputs):
        if value.shape is not None:
            value.shape = type(value.shape)([names.get(str(size), size) for size in value.shape])


def _save(program: Any, path: str) -> None:
    """Weights that are too large for the format go in ``<path>.data``, which is moved into place first."""
    folder, name = os.path.split(os.path.realpath(path))
    os.makedirs(folder, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as drafts:
        program.save(os.path.join(drafts, name))
        for written in sorted(os.listdir(drafts), reverse=True):
            os.replace(os.path.join(drafts, written), os.path.join(folder, written))
