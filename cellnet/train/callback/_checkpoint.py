"""Checkpoints at intervals of a run."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

from cellnet import _checks, _messages, nn
from cellnet.communication import _world
from cellnet.nn._shared import chains_in, ema_weights
from cellnet.train._callback_protocol import Callback, RunContext
from cellnet.train._losses import check_losses
from cellnet.train.callback._run_info import step_in_epoch
from cellnet.train.serialization import _help_to_save, save_checkpoint


class CheckpointConfig:
    """When `ModelCheckpoint` saves, what, and how many files it keeps.

    Args:
        save_checkpoint_steps: The steps between two files.
        save_checkpoint_seconds: The time between them, if the steps are 0 or None.
        keep_checkpoint_max: How many of the newest files stay.
        keep_checkpoint_per_n_minutes: If the maximum is 0 or None, files this far apart stay, and the newest.
        integrated_save: Has no effect: sharded state is always saved whole.
        async_save: Has no effect: a file is complete when its step ends.
        saved_network: By default the train step, which holds the optimizer's state too.
        append_info: What else to save: ``"epoch_num"``, ``"step_num"``, and a dict of values. Where the dict has those
            two names, the counts are added to its values.
        exception_save: Save ``<prefix>-<epoch>_<step>_breakpoint.ckpt`` when an exception ends the run. It lacks
            the state of a sharded optimizer, since the other ranks may not be there.
        crc_check, format: As for `save_checkpoint`.
        use_ema: Save the EMA weights in place of the trained ones, and by default only the network.
    """

    def __init__(
        self,
        save_checkpoint_steps: int | None = 1,
        save_checkpoint_seconds: int | None = 0,
        keep_checkpoint_max: int | None = 5,
        keep_checkpoint_per_n_minutes: int | None = 0,
        integrated_save: bool = True,
        async_save: bool | str = False,
        saved_network: nn.Cell | None = None,
        append_info: Sequence[Any] | None = None,
        enc_key: None = None,
        enc_mode: str = "AES-GCM",
        exception_save: bool = False,
        crc_check: bool = False,
        remove_redundancy: bool = False,
        format: str = "ckpt",
        *,
        use_ema: bool = False,
    ) -> None:
        owner = "CheckpointConfig"

        def count(name: str, value: int | None) -> int:
            return 0 if value is None else _checks.integer(owner, name, value, minimum=0)

        _checks.only(owner, "enc_key", "..." if enc_key else None, None)
        _checks.only(owner, "remove_redundancy", remove_redundancy, False)
        if not isinstance(saved_network, nn.Cell | None):
            raise TypeError(f"{owner}: saved_network must be a Cell, but got {saved_network!r}.")
        self.save_checkpoint_steps = count("save_checkpoint_steps", save_checkpoint_steps)
        self.save_checkpoint_seconds = count("save_checkpoint_seconds", save_checkpoint_seconds)
        self.keep_checkpoint_per_n_minutes = count("keep_checkpoint_per_n_minutes", keep_checkpoint_per_n_minutes)
        self.keep_checkpoint_max = count("keep_checkpoint_max", keep_checkpoint_max)
        self.integrated_save = _checks.flag(owner, "integrated_save", integrated_save)
        self.async_save = _checks.choice(owner, "async_save", async_save, (False, True, "process", "thread"))
        self.saved_network = saved_network
        self.append_dict = _appended(append_info or [])
        self.exception_save = _checks.flag(owner, "exception_save", exception_save)
        self.crc_check = _checks.flag(owner, "crc_check", crc_check)
        self.format = _checks.choice(owner, "format", format, ("ckpt", "safetensors"))
        self.use_ema = _checks.flag(owner, "use_ema", use_ema)


class ModelCheckpoint(Callback):
    """Saves ``<directory>/<prefix>-<epoch>_<step>.ckpt`` as `config` says, and after the last step.

    Files of an earlier run are never replaced or removed: the prefix becomes ``<prefix>_1``, and so on. Of the ranks
    that name the same directory and prefix only the lowest writes, and all can read it once `Model.train` returns.
    Each rank of a `MultiNodeChainList` writes its own part, under ``<prefix>_rank<number>``. To save a sharded
    optimizer, every rank needs this callback.
    """

    def __init__(
        self,
        prefix: str = "CKP",
        directory: str | os.PathLike[str] | None = None,
        config: CheckpointConfig | None = None,
    ) -> None:
        if not isinstance(prefix, str) or os.sep in prefix:
            raise ValueError(f"ModelCheckpoint: prefix must be the start of a file's name, but got {prefix!r}.")
        if not isinstance(config, CheckpointConfig | None):
            raise TypeError(f"ModelCheckpoint: config must be a CheckpointConfig, but got {config!r}.")
        self._given_prefix = self._prefix = prefix
        self._directory = Path(directory or "").resolve()
        self._config = config or CheckpointConfig()
        self._latest = ""
        #: The files that stay for now, oldest first, with the times of their saves.
        self._files: list[tuple[Path, float]] = []
        self._params: Any = None
        #: Those in the saved network, from a run's first step on.
        self._optimizers: list[nn.Optimizer] | None = None
        self._place = (0, 0)
        self._saved_step, self._saved_time = 0, time.monotonic()

    @property
    def latest_ckpt_file_name(self) -> str:
        """The path of the newest file, also on a rank that left the writing to another."""
        return self._latest

    def state_dict(self) -> dict[str, Any]:
        now = time.monotonic()
        files = [(path.name, now - saved) for path, saved in self._files]
        return {"prefix": self._prefix, "files": files, "step": self._saved_step, "place": self._place}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._prefix, self._saved_step, self._place = state["prefix"], state["step"], state["place"]
        self._files = [(self._directory / name, time.monotonic() - age) for name, age in state["files"]]
        self._latest = str(self._files[-1][0]) if self._files else ""

    def _claim(self) -> Hashable:
        # All ranks look before any writes, so they find the same prefix.
        self._prefix = self._free_prefix()
        return self._directory, self._given_prefix

    def begin(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        if params.get("mode") == "eval":
            return
        self._weights(params)  # Without an EMA it raises, and before any training.
        network = params.get("train_network")
        if isinstance(network, nn.Cell) and chains_in(network):
            suffix = f"_rank{_world.communicator().rank}"
            if not self._given_prefix.endswith(suffix):
                self._given_prefix = self._prefix = self._given_prefix + suffix
            self._claim()
        elif "_claimed_elsewhere" not in params:  # A user's own loop.
            self._claim()
        self._saved_step, self._saved_time = params.get("cur_step_num", 0), time.monotonic()
        self._place, self._optimizers = (0, 0), None
        if self._writes(params):
            self._directory.mkdir(parents=True, exist_ok=True)

    def step_end(self, run_context: RunContext) -> None:
        params, config = run_context.original_args(), self._config
        if params.get("mode") == "eval":
            return
        self._params, self._place = params, (params.cur_epoch_num, step_in_epoch(params))
        if config.save_checkpoint_steps:
            due = params.cur_step_num - self._saved_step >= config.save_checkpoint_steps
        else:
            due = 0 < config.save_checkpoint_seconds <= time.monotonic() - self._saved_time
        if self._on_any_rank(due):
            self._save()

    def end(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        # A resumed run may have had no step left.
        if params.get("mode") != "eval" and any(self._place):
            self._params = params
        if self._params is None:
            return
        if self._on_any_rank(self._params.cur_step_num != self._saved_step or run_context._restored):
            self._save()

    def __exit__(self, *error: Any) -> None:
        if error and error[0] is not None and self._config.exception_save and self._params is not None:
            self._save("_breakpoint", alone=True)
        self._params = None

    def _network(self) -> Any:
        if self._config.saved_network is not None:
            return self._config.saved_network
        step = self._params.get("train_network")
        return getattr(step, "network", step) if self._config.use_ema else step

    def _weights(self, params: Any) -> contextlib.AbstractContextManager[None]:
        if self._config.use_ema:
            return ema_weights("CheckpointConfig(use_ema=True)", params.train_network)
        return contextlib.nullcontext()

    def _on_any_rank(self, due: bool) -> bool:
        """Sharded state takes every rank, whatever their clocks say. A rank that is alone fails at its first step."""
        if self._optimizers is None:
            cells = network.cells_and_names() if isinstance(network := self._network(), nn.Cell) else ()
            self._optimizers = [cell for _, cell in cells if isinstance(cell, nn.Optimizer)]
        if not any(optimizer._shards for optimizer in self._optimizers):
            return due
        what = (
            "ModelCheckpoint of a sharded optimizer (give it to every rank, or use CheckpointConfig(saved_network=net))"
        )
        return bool(_world.communicator().vote(due, what))

    def _writes(self, params: Any) -> bool:
        return (self._directory, self._given_prefix) not in params.get("_claimed_elsewhere", ())

    def _save(self, suffix: str = "", alone: bool = False) -> None:
        params, config, (epoch, step) = self._params, self._config, self._place
        if not alone:
            check_losses(params)  # A file of weights that are NaN would push out a good one.
        path = self._directory / f"{self._prefix}-{epoch}_{step}{suffix}.{config.format}"
        self._saved_step, self._saved_time = params.cur_step_num, time.monotonic()
        writes, network = self._writes(params), self._network()
        if alone and any(optimizer._shards for optimizer in self._optimizers or ()):
            network = [parameter for parameter in network.get_parameters() if not parameter._cellnet_sharded]
            if writes:
                _messages.report(f"{path} lacks the sharded optimizer state, which one rank cannot save alone.")
        if writes:
            counts = {"epoch_num": epoch, "step_num": params.cur_step_num}
            appended = {name: v + counts[name] if name in counts else v for name, v in config.append_dict.items()}
            self._directory.mkdir(parents=True, exist_ok=True)
            with self._weights(params):
                save_checkpoint(network, path, append_dict=appended, crc_check=config.crc_check, format=config.format)
        else:
            _help_to_save(network)
        self._latest = params.latest_ckpt_file = str(path)
        self._files = [*(entry for entry in self._files if entry[0] != path), (path, self._saved_time)]
        for old in self._drop_old():
            if writes:
                old.unlink(missing_ok=True)

    def _drop_old(self) -> list[Path]:
        """Forget the files that need not stay now that a newer one is safe, and return them."""
        files, config = self._files, self._config
        if config.keep_checkpoint_max or not config.keep_checkpoint_per_n_minutes:
            old = slice(-max(config.keep_checkpoint_max, 1))
        elif len(files) > 2 and files[-2][1] - files[-3][1] < 60 * config.keep_checkpoint_per_n_minutes:
            old = slice(-2, -1)
        else:
            return []
        dropped = [path for path, _ in files[old]]
        del files[old]
        return dropped

    def _free_prefix(self) -> str:
        """A prefix under which there are no files but this object's own."""
        ours = {path.name for path, _ in self._files}
        names = set(os.listdir(self._directory) if self._directory.is_dir() else ()) - ours
        taken = {match[1] for name in names if (match := re.fullmatch(r"(.*)-\d+_\d+\w*\.(ckpt|safetensors)", name))}
        numbered = (f"{self._given_prefix}_{number}" for number in itertools.count(1))
        return next(prefix for prefix in itertools.chain([self._prefix], numbered) if prefix not in taken)


def _appended(info: Sequence[Any]) -> dict[str, Any]:
    if not isinstance(info, list | tuple):
        raise TypeError(f"CheckpointConfig: append_info must be a list, such as ['epoch_num'], but got {info!r}.")
    values: dict[str, Any] = {}
    for item in info:
        if isinstance(item, dict):
            values.update(item)
        else:
            values.setdefault(
                _checks.choice("CheckpointConfig", "a name in append_info", item, ("epoch_num", "step_num")), 0
            )
    return values
