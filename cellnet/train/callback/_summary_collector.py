"""MindSpore's callback for summaries."""

import contextlib
import os
import re
from collections.abc import Hashable
from typing import Any

from cellnet import _checks
from cellnet.common import Tensor, _summaries
from cellnet.train._callback_protocol import Callback, RunContext
from cellnet.train._losses import last_loss
from cellnet.train.callback._run_info import scalars
from cellnet.train.summary import SummaryRecord

_SWITCHES = ("collect_metric", "collect_input_data")
#: For what only MindSpore's own viewer can show.
_UNUSED = (
    "collect_graph",
    "collect_train_lineage",
    "collect_eval_lineage",
    "collect_dataset_graph",
    "collect_landscape",
)
_DEFAULT_HISTOGRAMS = 5


class SummaryCollector(Callback):
    """Writes for TensorBoard the loss, histograms of weights, the first images, summary ops and evaluation metrics.

    Of the ranks that name the same folder, the lowest writes. `num_process`, `custom_lineage_data` and `max_file_size`
    have no effect, and `export_options` is not implemented.

    Args:
        collect_freq: Record the first step, and each whose number is a multiple of this.
        collect_specified_data: ``collect_metric`` switches the loss and the metrics, and ``collect_input_data`` the
            images. ``histogram_regular`` is a pattern for Parameters' names; by default the first five are taken.
        keep_default_action: With False, only what `collect_specified_data` asks for is on.
        collect_tensor_freq: Record `ops.TensorSummary` only at the first step and at multiples of this.
    """

    def __init__(
        self,
        summary_dir: str | os.PathLike[str],
        collect_freq: int = 10,
        num_process: int = 32,
        collect_specified_data: dict[str, Any] | None = None,
        keep_default_action: bool = True,
        custom_lineage_data: dict[str, Any] | None = None,
        collect_tensor_freq: int | None = None,
        max_file_size: int | None = None,
        export_options: dict[str, Any] | None = None,
    ) -> None:
        owner, specified = "SummaryCollector", collect_specified_data or {}
        _checks.only(owner, "export_options", export_options or None, None)
        for key in specified:
            _checks.choice(
                owner, "each key of collect_specified_data", key, (*_SWITCHES, "histogram_regular", *_UNUSED)
            )
        self._directory = os.path.realpath(summary_dir)
        self._every = _checks.integer(owner, "collect_freq", collect_freq)
        self._tensors_every = _checks.integer(owner, "collect_tensor_freq", collect_tensor_freq or collect_freq)
        self._defaults = _checks.flag(owner, "keep_default_action", keep_default_action)
        self._metrics, self._images = (
            _checks.flag(owner, key, specified.get(key, self._defaults)) for key in _SWITCHES
        )
        self._pattern = re.compile(pattern) if (pattern := specified.get("histogram_regular")) else None
        self._record: SummaryRecord | None = None
        self._step = 0

    def __exit__(self, *error: Any) -> None:
        if self._record is not None:
            self._record.close()
        self._record = None

    def _claim(self) -> Hashable:
        return "summaries", self._directory

    def step_end(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        if params.get("mode", "train") != "train":
            return
        self._step = step = params.cur_step_num
        is_due, tensors_are_due = (step == 1 or step % every == 0 for every in (self._every, self._tensors_every))
        if (is_due or tensors_are_due) and (record := self._open(params)):
            if is_due:
                self._add_defaults(record, params)
            record.record(step, plugin_filter=lambda plugin: tensors_are_due if plugin == "tensor" else is_due)

    def on_eval_end(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        list(_summaries.take())  # What the ops saw in an evaluation is no part of the training's curves.
        if self._metrics and (record := self._open(params)):
            for name, value in scalars(params.get("metrics") or {}).items():
                record.add_value("scalar", f"validation/{name}", value)
            record.record(self._step)

    def _open(self, params: Any) -> SummaryRecord | None:
        if self._record is None and self._claim() not in params.get("_claimed_elsewhere", ()):
            self._record = SummaryRecord(self._directory)
        return self._record

    def _add_defaults(self, record: SummaryRecord, params: Any) -> None:
        if self._metrics:
            with contextlib.suppress(TypeError):  # A step need not return a loss.
                record.add_value("scalar", "loss/auto", last_loss(params))
        first = next(iter(params.get("train_dataset_element") or ()), None)
        is_images = isinstance(first, Tensor) and first.ndim == 4 and first.shape[1] in (1, 3)
        if self._images and self._step == 1 and is_images:
            record.add_value("image", "input_data/auto", first)
        weights = params.train_network.trainable_params() if params.get("train_network") is not None else []
        if self._pattern:
            weights = [weight for weight in weights if self._pattern.match(weight.name)]
        for weight in weights if self._pattern else weights[: _DEFAULT_HISTOGRAMS * self._defaults]:
            record.add_value("histogram", f"{weight.name}/auto", weight)
