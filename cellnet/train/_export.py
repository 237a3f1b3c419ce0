"""`export`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch

from cellnet import _checks
from cellnet._compat.mindir.export import mindir
from cellnet._io import atomic_files
from cellnet.common import _tracing
from cellnet.compiler._shared import NoGraph
from cellnet.train import _onnx


def export(
    net: Callable[..., Any],
    *inputs: Any,
    file_name: str | os.PathLike[str],
    file_format: str,
    dynamic_axes: Sequence[int] | None = None,
    **kwargs: Any,
) -> None:
    """Write the graph of ``net(*inputs)``, with its weights, to an ONNX file or to a MindIR file for MindSpore.

    Nothing is computed or changed here, and the file appears whole or not at all.

    Args:
        net: A Cell or a function.
        inputs: Tensors and arrays are the graph's inputs, in their order. All else is fixed in it.
        file_name: ``.onnx`` or ``.mindir`` is added if it is missing.
        file_format: ``"ONNX"`` exports `net` out of training mode, for any batch size. ``"MINDIR"`` exports the mode
            that it is in and the shapes of `inputs`, and a train step's graph updates its Parameters.
        dynamic_axes: For ONNX, the axes of the inputs whose sizes may change, such as ``(0, 1)``, or ``()`` for none.
            By default axis 0, and axis 1 too if a layer has ``batch_first=False``.
        kwargs: MindSpore's options, such as ``enc_key``, are not implemented.
    """
    _tracing.refuse("exports a network")
    if file_format not in ("ONNX", "MINDIR"):
        raise NotImplementedError(f"export: file_format={file_format!r} is not implemented. Use 'ONNX' or 'MINDIR'.")
    if kwargs:  # The message must not show a key.
        raise NotImplementedError(f"export: {', '.join(kwargs)} is not implemented. Leave it out.")
    if not callable(net) or isinstance(net, torch.nn.Module):
        raise TypeError(f"export takes a Cell or a function, but got {net!r:.80}. A Cell can hold a torch module.")
    if not isinstance(file_name, str | os.PathLike) or not os.path.basename(file_name):
        raise ValueError(f"export: file_name must name a file, but got {file_name!r:.80}.")
    name, suffix = getattr(net, "__name__", type(net).__name__), f".{file_format.lower()}"
    path = os.path.expanduser(file_name).removesuffix(suffix) + suffix
    try:
        if file_format == "ONNX":
            _onnx.write(path, net, inputs, dynamic_axes)
        else:
            _checks.only("export to MindIR", "dynamic_axes", dynamic_axes or None, None)
            data = mindir(name, net, inputs)
            with atomic_files.replacing(path) as file:
                file.write(data)
    except NoGraph as cause:
        raise NotImplementedError(f"{name} cannot be exported, because {cause}.") from cause.__cause__
