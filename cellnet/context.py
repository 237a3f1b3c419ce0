"""Process-wide settings: the execution mode, the device and data parallelism."""

from dataclasses import fields
from typing import Any

import torch

from cellnet import _checks, _config, _environment, _messages
from cellnet._compat import old_spellings
from cellnet._config import GRAPH_MODE, PYNATIVE_MODE, ParallelMode
from cellnet._job import launchers

__all__ = [
    "GRAPH_MODE", "PYNATIVE_MODE", "ParallelMode", "get_auto_parallel_context", "get_context",
    "reset_auto_parallel_context", "set_auto_parallel_context", "set_context", "set_device", "set_ps_context",
]  # fmt: skip

_KEYS = ("mode", "device_target", "device_id", "compile", "compile_after", "deterministic", "gpu_config", "find_nan")
_TF32_SWITCHES = {"conv_allow_tf32": torch.backends.cudnn, "matmul_allow_tf32": torch.backends.cuda.matmul}
_ALGORITHMS = ("conv_fprop_algo", "conv_dgrad_algo", "conv_wgrad_algo")
_PARALLEL_KEYS = tuple(item.name for item in fields(_config.ParallelSettings))


def set_context(**settings: Any) -> None:
    """Change settings. A call that fails changes none.

    Args:
        mode: `GRAPH_MODE` compiles each outermost Cell call. `PYNATIVE_MODE`, the default, runs op by op.
        device_target: ``"CPU"``, the default, or ``"GPU"``. New tensors go there.
        device_id: The GPU of a job with one rank. In a job with more, each rank takes its local rank's.
        compile: With False, a traced graph runs as it is and is not compiled.
        compile_after: A Cell's first shape compiles at once, and any other runs op by op until it has come this often
            (256 by default; a call on large tensors counts up to 8 times). With 0 every shape compiles at once.
        deterministic: ``"ON"`` makes torch pick GPU kernels that give the same bits on every run.
        gpu_config: A dict. ``conv_allow_tf32`` (True by default) and ``matmul_allow_tf32`` (False) let a GPU round
            float32 operands to 10 bits of mantissa. With ``"performance"`` as ``conv_fprop_algo``, ``conv_dgrad_algo``
            or ``conv_wgrad_algo``, cuDNN times its algorithms; with any other name it chooses by rule. These are
            torch's own switches, and a key that is left out leaves its switch alone.
        find_nan: Run op by op, and once a call returns a NaN, raise an error that names the Cell and line that made it.
    """
    for key in settings.keys() - {*_KEYS, *old_spellings.IGNORED_SETTINGS}:
        raise ValueError(f"set_context has no setting {key!r}.{_messages.did_you_mean(key, _KEYS)}")
    owner = "set_context"
    mode = _checks.choice(owner, "mode", settings.get("mode", _config.settings.mode), (GRAPH_MODE, PYNATIVE_MODE))
    compiles = _checks.flag(owner, "compile", settings.get("compile", _config.settings.compile))
    price = _checks.integer(owner, "compile_after", settings.get("compile_after", _config.settings.compile_after), 0)
    _checks.choice(owner, "deterministic", settings.get("deterministic", "OFF"), ("ON", "OFF"))
    find_nan = _checks.flag(owner, "find_nan", settings.get("find_nan", _config.settings.find_nan))
    gpu_config = _checked_gpu_config(settings.get("gpu_config", {}))
    if "device_target" in settings or "device_id" in settings:
        _select_device(
            settings.get("device_target", _config.settings.device_target),
            settings.get("device_id", _config.settings.device_id),
        )
    if "deterministic" in settings:
        torch.use_deterministic_algorithms(settings["deterministic"] == "ON")
    _apply_gpu_config(gpu_config)
    _config.settings.mode, _config.settings.compile, _config.settings.compile_after = mode, compiles, price
    _config.settings.find_nan = find_nan
    _config.settings.ignored.update({key: value for key, value in settings.items() if key not in _KEYS})


def get_context(attr_key: str) -> Any:
    """The value of a setting of `set_context`."""
    if attr_key == "device_target":
        return _config.settings.device_target or "CPU"
    if attr_key == "deterministic":
        return "ON" if torch.are_deterministic_algorithms_enabled() else "OFF"
    if attr_key in old_spellings.IGNORED_SETTINGS:
        return _config.settings.ignored.get(attr_key)
    values = {
        "mode": _config.settings.mode,
        "device_id": _config.settings.device_id,
        "compile": _config.settings.compile,
        "compile_after": _config.settings.compile_after,
        "gpu_config": dict(_config.settings.gpu_config),
        "find_nan": _config.settings.find_nan,
    }
    if attr_key not in values:
        raise ValueError(f"get_context has no setting {attr_key!r}.{_messages.did_you_mean(attr_key, _KEYS)}")
    return values[attr_key]


def set_device(device_target: str, device_id: int | None = None) -> None:
    """Choose ``"CPU"`` or ``"GPU"``, as `set_context` does."""
    _select_device(device_target, _config.settings.device_id if device_id is None else device_id)


def set_auto_parallel_context(**settings: Any) -> None:
    """Change the parallel settings. They count for every train step that has not run yet.

    Args:
        parallel_mode: With ``"data_parallel"`` a train step reduces its gradients over all ranks.
        gradients_mean: Take the mean over ranks. The default is the sum.
        device_num: The number of ranks that the program expects. A job of another size is an error.
        global_rank: This rank's number, which `init` finds by itself.
        all_reduce_fusion_config: Indices into the trained Parameters. A bucket of gradients ends after each. By
            default buckets go by size.
        parameter_broadcast: Accepted; rank 0's parameters are always broadcast before the first step.
        enable_parallel_optimizer: With ``"data_parallel"``, each rank keeps a share of an optimizer's state and makes
            that share of the update. An optimizer is sharded at its first step, and stays so.
    """
    owner = "set_auto_parallel_context"
    checked: dict[str, Any] = {}
    for spelling, value in settings.items():
        key = old_spellings.RENAMED_SETTINGS.get(spelling, spelling)
        if key in old_spellings.DEFAULT_ONLY_PARALLEL_SETTINGS:
            _checks.only(owner, key, value, old_spellings.DEFAULT_ONLY_PARALLEL_SETTINGS[key])
        elif key == "parallel_mode":
            checked[key] = _checks.choice(owner, key, value, (ParallelMode.STAND_ALONE, ParallelMode.DATA_PARALLEL))
        elif key in ("device_num", "global_rank"):
            checked[key] = _checks.integer(owner, key, value, minimum=int(key == "device_num"))
        elif key == "all_reduce_fusion_config":
            if not isinstance(value, list | tuple):
                raise TypeError(f"{owner}: {key} must be a list of Parameter indices, but got {value!r}.")
            checked[key] = tuple(_checks.integer(owner, key, index, minimum=0) for index in value)
        elif key in _PARALLEL_KEYS:
            checked[key] = _checks.flag(owner, spelling, value)
        elif key not in old_spellings.IGNORED_PARALLEL_SETTINGS:
            raise ValueError(f"{owner} has no setting {key!r}.{_messages.did_you_mean(key, _PARALLEL_KEYS)}")
    vars(_config.parallel).update(checked)


def get_auto_parallel_context(attr_key: str) -> Any:
    """The value of a setting of `set_auto_parallel_context`."""
    placement = _config.settings.placement or launchers.Placement()
    values = {
        "parallel_mode": _config.parallel.parallel_mode,
        "device_num": _config.parallel.device_num or placement.size,
        "global_rank": placement.rank if _config.parallel.global_rank is None else _config.parallel.global_rank,
        "gradients_mean": _config.parallel.gradients_mean,
        "all_reduce_fusion_config": list(_config.parallel.all_reduce_fusion_config),
        "parameter_broadcast": _config.parallel.parameter_broadcast,
        "enable_parallel_optimizer": _config.parallel.enable_parallel_optimizer,
        **old_spellings.IGNORED_PARALLEL_SETTINGS,
        **old_spellings.DEFAULT_ONLY_PARALLEL_SETTINGS,
    }
    key = old_spellings.RENAMED_SETTINGS.get(attr_key, attr_key)
    if key not in values:
        raise ValueError(f"get_auto_parallel_context has no setting {key!r}.{_messages.did_you_mean(key, values)}")
    return values[key]


def reset_auto_parallel_context() -> None:
    """Put the parallel settings back to their defaults."""
    vars(_config.parallel).update(vars(_config.ParallelSettings()))


def set_ps_context(**settings: Any) -> None:
    """Accept MindSpore's parameter-server settings as long as they switch nothing on."""
    for key in ("enable_ps", "enable_ssl"):
        _checks.only("set_ps_context", key, settings.get(key, False), False)


def _checked_gpu_config(config: Any) -> dict[str, Any]:
    if not isinstance(config, dict):
        raise TypeError(f"set_context: gpu_config must be a dict, but got {config!r}.")
    for key, value in config.items():
        _checks.choice("set_context", "each key of gpu_config", key, (*_TF32_SWITCHES, *_ALGORITHMS))
        if key in _TF32_SWITCHES:
            _checks.flag("gpu_config", key, value)
        elif not isinstance(value, str):
            raise TypeError(f"gpu_config: {key} must be a name such as 'normal' or 'performance', but got {value!r}.")
    return config


def _apply_gpu_config(config: dict[str, Any]) -> None:
    _config.settings.gpu_config = merged = _config.settings.gpu_config | config
    for key in config.keys() & _TF32_SWITCHES:
        setattr(_TF32_SWITCHES[key], "allow_tf32", config[key])  # noqa: B010
    if config.keys() & _ALGORITHMS:
        torch.backends.cudnn.benchmark = "performance" in map(merged.get, _ALGORITHMS)


def _select_device(target: str | None, device_id: int) -> None:
    if target is not None:
        _checks.choice("set_context", "device_target", target, ("CPU", "GPU"))
    device_id = _checks.integer("set_context", "device_id", device_id, minimum=0)
    device = torch.device("cpu")
    on_gpu = target == "GPU" and not _cpu_stands_in()
    _refuse_move(on_gpu, device_id)
    if on_gpu:
        device = _gpu(device_id)
        device_id = device.index
        torch.cuda.set_device(device)
    _config.settings.device_target, _config.settings.device_id, _config.settings.device = target, device_id, device


def _refuse_move(to_gpu: bool, device_id: int) -> None:
    """A job's groups are tied to the device that it was joined on."""
    now = _config.settings.device
    if _config.settings.placement and (to_gpu != (now.type == "cuda") or (to_gpu and _gpu(device_id) != now)):
        raise RuntimeError(
            f"init() has joined the job on {now}, so the device cannot change now. "
            "Choose the device before the first init(), with set_context(device_target=...) or init('nccl')."
        )


def _cpu_stands_in() -> bool:
    if _environment.device() == "gpu":
        return False
    if not _config.settings.said_cpu_stands_in and launchers.discover().rank == 0:
        _messages.report("CELLNET_DEVICE=cpu is set, so this GPU program runs on the CPU.")
    _config.settings.said_cpu_stands_in = True
    return True


def _gpu(device_id: int) -> torch.device:
    count = torch.cuda.device_count()
    if count == 0:
        cause = "torch sees none" if torch.version.cuda else f"torch {torch.__version__} is built without CUDA"
        raise RuntimeError(
            f"The program asks for a GPU, but {cause}. Set CELLNET_DEVICE=cpu to run it on the CPU, "
            "or run `cellnet doctor`."
        )
    placement = launchers.discover()
    if placement.size > 1:
        # A scheduler may show each rank its own GPU alone. `init` reports ranks that really share one.
        return torch.device("cuda", placement.local_rank % count)
    if device_id >= count:
        raise ValueError(f"device_id is {device_id}, but torch sees {count} GPU(s). Use an id below {count}.")
    return torch.device("cuda", device_id)
