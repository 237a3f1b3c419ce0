"""What ``cellnet train`` writes and prints at its end."""

import datetime
import statistics
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cellnet.cli import CommandError


def write_files(folder: Path, model: str, losses: list[float], seconds: float) -> None:
    """The two text files have the format of MindSpore's NCCL system test."""
    try:
        (folder / "ms_time.txt").write_text(f"time:{datetime.timedelta(seconds=seconds)}", encoding="utf-8")
        (folder / "ms_loss.txt").write_text(
            f"loss:{[np.array(loss, np.float32) for loss in losses[-5:]]}", encoding="utf-8"
        )
        _plot(model, np.array(losses)).savefig(folder / "loss.png", dpi=120)
    except OSError as error:
        raise CommandError(f"cannot write {error.filename or folder}: {error.strerror}.") from None


def print_summary(folder: Path, step_seconds: list[float], joined_batch: int, accuracy: float) -> None:
    if step_seconds:
        print(f"compile time: {step_seconds[0]:.1f} s (the first step)")
    if later := step_seconds[1:]:
        median = statistics.median(later)
        print(f"step time: {median * 1e3:.2f} ms (median of {len(later)}), {joined_batch / median:.0f} images/s")
    print(f"wrote final.ckpt, ms_time.txt, ms_loss.txt and loss.png in {folder.resolve()}")
    print(f"test accuracy: {accuracy:.4f}", flush=True)


def _plot(model: str, losses: np.ndarray) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(title=f"{model}: training loss on rank 0", xlabel="step", ylabel="cross-entropy")
    steps = np.arange(1, len(losses) + 1)
    axes.plot(steps, losses, ".", markersize=2, alpha=0.4, label="each step")
    window = max(1, len(losses) // 50)
    means = np.convolve(losses, np.full(window, 1 / window), "valid")
    axes.plot(steps[window - 1 :], means, label=f"mean of the last {window}")
    axes.set_ylim(bottom=0)
    axes.legend()
    return figure
