"""Scalars, images, tensors and histograms, written for TensorBoard."""

import os
import textwrap
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch

from cellnet import _checks
from cellnet.common import _summaries
from cellnet.common._wrapping import unwrap

__all__ = ["SummaryRecord"]

_PLUGINS = ("scalar", "image", "tensor", "histogram")
#: What only MindSpore's own viewer can show.
_UNSHOWN = ("graph", "dataset_graph", "train_lineage", "eval_lineage", "custom_lineage_data", "LANDSCAPE")


class SummaryRecord:
    """Writes TensorBoard's event file in `log_dir`. Use it in a ``with`` block, or `close` it.

    Each `record` writes what `add_value` was given since the last one, and the latest value of each summary op that
    has run, such as `ops.ScalarSummary`. `export_options` is not implemented. `file_prefix`, `num_process`, `network`,
    `max_file_size` and `raise_exception` have no effect.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        file_prefix: str = "events",
        file_suffix: str = "_MS",
        num_process: int = 32,
        network: Any = None,
        max_file_size: int | None = None,
        raise_exception: bool = False,
        export_options: dict[str, Any] | None = None,
    ) -> None:
        from tensorboardX import SummaryWriter

        _checks.only("SummaryRecord", "export_options", export_options or None, None)
        if not isinstance(log_dir, str | os.PathLike) or not os.fspath(log_dir):
            raise ValueError(f"SummaryRecord: log_dir must name a folder, but got {log_dir!r}.")
        #: The folder.
        self.log_dir = os.path.realpath(log_dir)
        # Otherwise two that start in the same second share a file.
        suffix = f".{os.getpid()}.{id(self):x}{file_suffix}"
        self._writer: Any = SummaryWriter(self.log_dir, flush_secs=10, filename_suffix=suffix)
        self._added: list[tuple[str, str, torch.Tensor]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    def set_mode(self, mode: str) -> None:
        """Accept ``"train"`` or ``"eval"``. Summary ops are recorded in both."""
        _checks.choice("SummaryRecord", "mode", mode, ("train", "eval"))

    def add_value(self, plugin: str, name: str, value: Any) -> None:
        """Keep a value for the next `record`. `plugin` is "scalar", "image", "tensor" or "histogram"."""
        if plugin not in _UNSHOWN:
            data = unwrap(value).detach().clone()
            _summaries.check("add_value", _checks.choice("add_value", "plugin", plugin, _PLUGINS), name, data)
            self._added.append((plugin, name, data))

    def record(self, step: int, train_network: Any = None, plugin_filter: Callable[[str], bool] | None = None) -> bool:
        """Write the values at `step`, but drop those whose plugin `plugin_filter` rejects."""
        step = _checks.integer("SummaryRecord.record", "step", step, minimum=0)
        if self._writer is None:
            raise ValueError(f"The SummaryRecord of {self.log_dir} is closed. Record inside its with block.")
        values, self._added = [*_summaries.take(), *self._added], []
        for plugin, tag, data in values:
            if data.numel() and (plugin_filter is None or plugin_filter(plugin)):
                self._write(plugin, tag, (data.float() if data.dtype == torch.bfloat16 else data).cpu().numpy(), step)
        return True

    def flush(self) -> None:
        """Write out what has been recorded."""
        if self._writer is not None:
            self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = None

    def _write(self, plugin: str, tag: str, array: np.ndarray, step: int) -> None:
        if plugin == "scalar":
            self._writer.add_scalar(tag, float(array.item()), step)
        elif plugin == "image":
            self._writer.add_images(tag, _from_0_to_1(array), step)
        elif plugin == "tensor":
            self._writer.add_text(tag, textwrap.indent(np.array2string(array), "    "), step)  # Markdown's code block.
        elif (finite := array[np.isfinite(array)]).size:
            self._writer.add_histogram(tag, finite.astype(np.float64), step, bins=30)


def _from_0_to_1(images: np.ndarray) -> np.ndarray:
    """Normalized images, and those that go up to 255, are stretched over that range."""
    images = np.nan_to_num(images.astype(np.float32), posinf=0, neginf=0)
    low, high = min(images.min(), 0), max(images.max(), 1)
    return (images - low) / (high - low)
