"""MindSpore's way to end a run on a signal."""

import contextlib
import json
import os
import signal
from pathlib import Path
from typing import Any, Self

from cellnet import _checks, _messages, context
from cellnet._job import signals
from cellnet.communication import _progress
from cellnet.nn._shared import chains_in
from cellnet.train._callback_protocol import Callback, RunContext
from cellnet.train._export import export
from cellnet.train._rank_group import RankGroup, is_local
from cellnet.train.callback._run_info import placement, rank
from cellnet.train.callback._snapshot import Snapshot
from cellnet.train.serialization import _load_into, load_checkpoint, save_checkpoint


class OnRequestExit(Callback):
    """On a signal, stops all ranks at one step and saves the train step or the network that is being evaluated.

    The files are ``<directory>/rank_<number>/<file_name>_train.ckpt`` and ``.mindir``, or ``_eval`` for `Model.eval`.
    A network that no `Model` has trained in this process first gets the values of the checkpoint that is there. That
    restores Parameters, but not the epoch or the place in the data, as a `Snapshot` would. Every rank needs one.

    Args:
        config_file: A JSON file that is read after each step. ``{"GracefulExit": 1}`` in it acts as the signal does.
        sig: The signal. SIGUSR1, by which ``cellnet run`` passes a stop on, always counts too.
    """

    def __init__(
        self,
        save_ckpt: bool = True,
        save_mindir: bool = True,
        file_name: str = "Net",
        directory: str | os.PathLike[str] | None = "./",
        config_file: str | os.PathLike[str] | None = None,
        sig: int = signal.SIGTERM,
    ) -> None:
        owner = "OnRequestExit"
        self._save_ckpt = _checks.flag(owner, "save_ckpt", save_ckpt)
        self._save_mindir = _checks.flag(owner, "save_mindir", save_mindir)
        if not isinstance(file_name, str) or os.sep in file_name:
            raise ValueError(f"{owner}: file_name must be the start of a file's name, but got {file_name!r}.")
        if _checks.integer(owner, "sig", sig) not in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            raise ValueError(f"{owner}: sig must be a signal that can be caught, such as SIGTERM, but got {sig!r}.")
        self._name, self._signal = file_name, sig
        self._directory = Path(directory or "").expanduser().resolve()
        self._config = None if config_file is None else Path(config_file).expanduser().resolve()
        #: A request has come. A later `Model.train` with this object trains nothing.
        self.exit = False
        self._begun: set[str] = set()
        self._entered: list[contextlib.AbstractContextManager[None]] = []

    def __enter__(self) -> Self:
        self._entered.append(signals.noting({self._signal, signal.SIGUSR1}))
        self._entered[-1].__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._entered.pop().__exit__(None, None, None)

    def on_train_begin(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        step = params.train_network
        if any(isinstance(callback, Snapshot) for callback in params.get("list_callback", ())):
            raise ValueError(
                "OnRequestExit and Snapshot would both answer a signal and both resume. Keep the Snapshot."
            )
        if chains_in(step) or is_local(step):
            raise ValueError("OnRequestExit cannot stop the ranks of local SGD or of a chain together. Use a Snapshot.")
        self._begin(params, RankGroup.of_step(step))
        if self.exit and "_position" in params:
            params._position.stopped = True

    def on_train_step_end(self, run_context: RunContext) -> None:
        if self._is_asked():
            run_context._exiting = True
            run_context.request_stop()

    on_train_epoch_end = on_train_step_end

    def on_train_end(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        self.exit = RankGroup.of_step(params.train_network).any(self._is_asked())
        if self.exit and params.cur_step_num:
            counts = {"epoch_num": params.cur_epoch_num, "step_num": params.cur_step_num, "batch_num": params.batch_num}
            self._save(params, counts)
            self._say(f"training stops on request, after step {params.cur_step_num}.")

    def on_eval_begin(self, run_context: RunContext) -> None:
        if not run_context.original_args().get("_in_fit"):
            self._begin(run_context.original_args(), RankGroup(None))

    def on_eval_step_end(self, run_context: RunContext) -> None:
        if not run_context.original_args().get("_in_fit") and self._is_asked():
            run_context._exiting = True

    def on_eval_end(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        if not params.get("_in_fit") and self._is_asked() and params.cur_step_num:
            self._save(params, {})
            if params.get("_cut_short"):
                self._say(f"the evaluation stops on request. Its metrics are those of {params.cur_step_num} batch(es).")

    def _path(self, mode: str, suffix: str) -> Path:
        number = context.get_context("device_id") if placement().size == 1 else rank()
        return self._directory / f"rank_{number}" / f"{self._name}_{mode}.{suffix}"

    def _begin(self, params: Any, team: RankGroup) -> None:
        if self._save_ckpt or self._save_mindir:  # So that a wrong folder shows now, and not when it is needed.
            self._path(params.mode, "ckpt").parent.mkdir(parents=True, exist_ok=True)
        # An evaluation's file lacks the optimizer's state.
        modes = {"train", params.mode}
        loads = self._save_ckpt and not params.get("_has_trained") and not modes & self._begun
        self._begun.add(params.mode)
        found = [path for mode in sorted(modes) if loads and (path := self._path(mode, "ckpt")).is_file()]
        newest = max(found, key=lambda path: path.stat().st_mtime_ns, default=None)
        values = load_checkpoint(newest) if newest else {}
        step = values["step_num"].item() if "step_num" in values else None
        saves, steps, exits = zip(*team.gather((self._save_ckpt, step, self.exit)), strict=True)
        if len(set(saves)) > 1:
            raise ValueError("OnRequestExit needs the same save_ckpt on all ranks, since each loads its own file.")
        if len(set(steps)) > 1:
            raise ValueError(
                f"The ranks' checkpoints in {self._directory} are not of one run: their steps are {list(steps)}. "
                "Copy rank 0's to the other ranks' folders, or remove them all."
            )
        self.exit = any(exits)
        if newest:
            _load_into(params[f"{params.mode}_network"], values, False, str(newest), must_match=True)
            self._say(f"OnRequestExit has loaded {newest}.")

    def _is_asked(self) -> bool:
        self.exit = self.exit or bool(signals.received) or self._file_asks()
        return self.exit

    def _file_asks(self) -> bool:
        if self._config is None or not self._config.exists():
            return False
        try:
            wish = json.loads(self._config.read_bytes() or b"{}").get("GracefulExit", 0)
            return bool(_checks.choice("OnRequestExit", "GracefulExit", wish, (0, 1)))
        except (OSError, ValueError, AttributeError, RecursionError) as error:
            _messages.warn_once(
                f'{self._config} does not stop the run ({error}). To stop it, write {{"GracefulExit": 1}}.'
            )
            return False

    def _save(self, params: Any, counts: dict[str, int]) -> None:
        mode = params.mode
        network, batch = params[f"{mode}_network"], params[f"{mode}_dataset_element"]
        # The other ranks wait, and this may take longer than CELLNET_TIMEOUT.
        with _progress.compiling():
            if self._save_ckpt:
                save_checkpoint(network, self._path(mode, "ckpt"), append_dict=counts)
            if self._save_mindir:
                try:
                    export(network, *batch, file_name=self._path(mode, "mindir"), file_format="MINDIR")
                except (NotImplementedError, OSError) as error:
                    self._say(f"OnRequestExit writes no MindIR file. {error}")

    def _say(self, message: str) -> None:
        if rank() == 0:
            _messages.report(message)
