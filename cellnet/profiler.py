"""MindSpore's profilers. They write the report and the Chrome trace of `cellnet.compiler.explain`."""

import contextlib
import enum
import os
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from cellnet import _checks, _config, _messages
from cellnet._compat import hints
from cellnet._job import launchers
from cellnet.compiler._shared import Recorder, Report, recording, timing

__all__ = [
    "AicoreMetrics", "ExportType", "Profiler", "ProfilerActivity", "ProfilerLevel", "mstx", "profile", "schedule",
    "tensorboard_trace_handler",
]  # fmt: skip

# These choose what MindSpore collects, and have no effect.
ProfilerActivity = enum.Enum("ProfilerActivity", "CPU GPU NPU")
ProfilerLevel = enum.Enum("ProfilerLevel", "LevelNone Level0 Level1 Level2")
ExportType = enum.Enum("ExportType", "Db Text")
AicoreMetrics = enum.Enum(
    "AicoreMetrics",
    "AiCoreNone ArithmeticUtilization L2Cache Memory MemoryAccess MemoryL0 MemoryUB PipeUtilization "
    "ResourceConflictRatio",
)
_ExperimentalConfig = SimpleNamespace
#: Marks for Ascend's tools, which have no effect.
mstx = SimpleNamespace(mark=hints.ignore, range_start=lambda *args, **kwargs: 0, range_end=hints.ignore)

_DEFAULT_FOLDER = "./data"
_SHOWN_OPERATORS = 25


def schedule(*, wait: int, active: int, warmup: int = 0, repeat: int = 0, skip_first: int = 0) -> Callable[[int], bool]:
    """Says whether the step with a given number, from 0, is profiled.

    After `skip_first` steps, a cycle leaves out ``wait + warmup`` steps and profiles `active` ones. There are `repeat`
    cycles, or with 0 no end of them.

    >>> list(filter(schedule(wait=1, active=2, repeat=2), range(10)))
    [1, 2, 4, 5]
    """
    for name, value in {"wait": wait, "warmup": warmup, "repeat": repeat, "skip_first": skip_first}.items():
        _checks.integer("schedule", name, value, minimum=0)
    length = wait + warmup + _checks.integer("schedule", "active", active)

    def is_active(step: int) -> bool:
        cycle, place = divmod(step - skip_first, length)
        return cycle >= 0 and (not repeat or cycle < repeat) and place >= wait + warmup

    return is_active


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str] | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[["profile"], None]:
    """An ``on_trace_ready`` that writes ``<worker_name>.txt`` and ``.json`` in ``<dir_name>/profiler``.

    The name is by default ``rank_<rank>``. `analyse_flag` and `async_mode` have no effect.
    """
    folder = Path(dir_name or _DEFAULT_FOLDER, "profiler").absolute()
    return lambda profiler: profiler._write(folder, worker_name or f"rank_{launchers.discover().rank}")


class profile:
    """Times the graphs that run in a ``with`` block, or between `start` and `stop`, and each of their kernels.

    With a `schedule`, call `step` after each step. In PyNative mode the report then also lists torch's operators.
    `on_trace_ready` is called with the profiler whenever a run of profiled steps ends; by default it writes in
    ``./data/profiler``. The other arguments choose what MindSpore collects, and have no effect.
    """

    def __init__(
        self,
        activities: Any = None,
        *,
        start_profile: bool = True,
        schedule: Callable[[int], bool] | None = None,
        on_trace_ready: Callable[["profile"], None] | None = None,
        **settings: Any,
    ) -> None:
        self._schedule, self._ready = schedule, on_trace_ready or tensorboard_trace_handler()
        #: The steps that have ended.
        self.step_num = 0
        self._recorder = timing.recorder or Recorder()  # Under ``cellnet explain``, both see every call.
        self._window: contextlib.ExitStack | None = None
        self._operators: Any = None
        self._started, self._since, self._seconds = False, 0.0, 0.0
        if _checks.flag(type(self).__name__, "start_profile", start_profile):
            self.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: Any) -> None:
        self.stop()

    def start(self) -> None:
        self._started = True
        self._update()

    def stop(self) -> None:
        self._started = False
        self._update()

    def step(self) -> None:
        """Say that a step has ended. Steps count only while the profiler is started."""
        self.step_num += self._started
        self._update()

    def add_metadata(self, key: str, value: str) -> None:
        """Do nothing: the report has no place for it."""

    add_metadata_json = add_metadata

    def _update(self) -> None:
        is_on = self._started and (self._schedule is None or self._schedule(self.step_num))
        if is_on and self._window is None:
            self._window, self._since = contextlib.ExitStack(), time.perf_counter()
            self._window.enter_context(recording(self._recorder))
            # torch's profiler keeps every call of an operator, which is too much for a whole run.
            if self._schedule and _config.settings.mode == _config.PYNATIVE_MODE and not timing.is_profiling:
                self._operators = self._window.enter_context(timing.torch_profile())
        elif not is_on and self._window is not None:
            self._seconds += time.perf_counter() - self._since
            self._window.close()
            self._window = None
            self._ready(self)

    def _write(self, folder: Path, name: str) -> None:
        report, parts = Report(self._recorder), [f"Profiled for {self._seconds:.3f} s."]
        if self._recorder.calls or self._operators is None:
            parts.append(str(report))
        folder.mkdir(parents=True, exist_ok=True)
        if self._operators is None:
            report.save_trace(folder / f"{name}.json")
        else:
            order = "self_cpu_time_total" if _config.device().type == "cpu" else "self_device_time_total"
            parts.append(self._operators.key_averages().table(sort_by=order, row_limit=_SHOWN_OPERATORS))
            self._operators.export_chrome_trace(str(folder / f"{name}.json"))
            self._operators = None
        (folder / f"{name}.txt").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
        _messages.report(f"the profile is in {folder / name}.txt, and its Chrome trace in {name}.json.")


class Profiler(profile):
    """A `profile` that writes in ``<output_path>/profiler``. It starts at once unless ``start_profile=False``."""

    def __init__(self, *, output_path: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        super().__init__(**{"on_trace_ready": tensorboard_trace_handler(output_path), **settings})

    def analyse(
        self, offline_path: None = None, pretty: bool = False, step_list: Any = None, mode: str = "sync"
    ) -> None:
        """Stop, which writes the report."""
        _checks.only("Profiler.analyse", "offline_path", offline_path, None)
        self.stop()


__getattr__ = _messages.explain_lacking(__name__)
