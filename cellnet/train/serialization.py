"""Saving Parameters to a checkpoint and loading them, in MindSpore's .ckpt format or as safetensors."""

import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from cellnet import _checks, _messages
from cellnet._io import atomic_files, checkpoints
from cellnet._io.stored_tensors import Stored
from cellnet.common import Parameter, Tensor, _tracing
from cellnet.common._wrapping import unwrap
from cellnet.common.dtype import pytype_to_dtype
from cellnet.communication import _world
from cellnet.nn._shared import mindspore_names, whole
from cellnet.nn.cell import Cell
from cellnet.train import _parameter_loading
from cellnet.train._export import export

__all__ = ["export", "load_checkpoint", "load_param_into_net", "save_checkpoint"]


def save_checkpoint(
    save_obj: Any,
    ckpt_file_name: str | os.PathLike[str],
    integrated_save: bool = True,
    async_save: bool | str = False,
    append_dict: Mapping[str, Any] | None = None,
    enc_key: bytes | None = None,
    enc_mode: str = "AES-GCM",
    choice_func: Callable[[str], bool] | None = None,
    crc_check: bool = False,
    format: str = "ckpt",
) -> None:
    """Write a checkpoint. The file appears whole or not at all, even if all ranks write it.

    It communicates only to gather the state of a sharded optimizer, for which every rank must call it.

    Args:
        save_obj: A Cell, a list of Parameters, a list of ``{"name": ..., "data": ...}``, or a dict of values by name.
            A train step holds its optimizer's state too.
        ckpt_file_name: The format's suffix is added if it is missing.
        integrated_save: Has no effect; sharded state is always saved whole.
        async_save: Copy the values and write them in a thread. The next save or load, or the exit, waits for it.
        append_dict: Further numbers, strings and tensors by name. A Python float is saved as float32.
        enc_key: Not implemented, nor is `enc_mode`.
        choice_func: Save only the names of `save_obj` for which it is true.
        crc_check: Add a CRC, so that loading notices any damage.
        format: ``"ckpt"`` or ``"safetensors"``. A name that ends in ``.safetensors`` chooses the latter too.
    """
    owner = "save_checkpoint"
    _tracing.refuse("saves a checkpoint")
    _checks.flag(owner, "integrated_save", integrated_save)
    _checks.flag(owner, "crc_check", crc_check)
    _checks.choice(owner, "async_save", async_save, (False, True, "thread", "process"))
    _refuse_encryption(owner, enc_key)
    if not isinstance(append_dict, Mapping | None):
        raise TypeError(f"{owner}: append_dict must be a dict, but got {type(append_dict).__name__}.")
    path, format = _path_and_format(owner, ckpt_file_name, format)
    path = os.path.abspath(path if path.endswith(f".{format}") else f"{path}.{format}")
    chosen = [(name, value) for name, value in _named(save_obj) if choice_func is None or choice_func(name)]
    values = _to_store([*chosen, *(append_dict or {}).items()], copy=bool(async_save))

    def write() -> None:
        with atomic_files.replacing(path) as file:
            checkpoints.FORMATS[format].write(file, values, crc_check)

    atomic_files.wait()
    if async_save:
        atomic_files.in_background(write)
    else:
        write()


def load_checkpoint(
    ckpt_file_name: str | os.PathLike[str],
    net: Cell | None = None,
    strict_load: bool = False,
    filter_prefix: str | Sequence[str] | None = None,
    dec_key: bytes | None = None,
    dec_mode: str = "AES-GCM",
    specify_prefix: str | Sequence[str] | None = None,
    choice_func: Callable[[str], bool] | None = None,
    crc_check: bool = False,
    remove_redundancy: bool = False,
    format: str = "ckpt",
) -> dict[str, Any]:
    """A checkpoint's values by name: Parameters, and strings. A file that cannot be read is a ValueError.

    Args:
        ckpt_file_name: A file. Or a snapshot, or a folder of them, which gives rank 0's Parameters in the newest.
        net: Also load them into this Cell, as `load_param_into_net` does with `strict_load`.
        filter_prefix: Leave out the names that begin with this, or with one of these.
        dec_key: Not implemented, nor are `dec_mode` and `remove_redundancy`.
        specify_prefix: Keep only the names that begin with this, or with one of these.
        choice_func: Keep only the names for which it is true.
        crc_check: Refuse a file that has no CRC. One that is there is always checked.
        format: As for `save_checkpoint`.
    """
    owner = "load_checkpoint"
    _tracing.refuse("loads a checkpoint")
    _checks.flag(owner, "crc_check", crc_check)
    _checks.only(owner, "remove_redundancy", remove_redundancy, False)
    _refuse_encryption(owner, dec_key)
    path, format = _path_and_format(owner, ckpt_file_name, format)
    dropped, kept = _prefixes("filter_prefix", filter_prefix), _prefixes("specify_prefix", specify_prefix) or ("",)

    def wanted(name: str) -> bool:
        return name.startswith(kept) and not name.startswith(dropped) and (choice_func is None or choice_func(name))

    atomic_files.wait()
    if not os.path.isfile(path) and os.path.isfile(f"{path}.{format}"):
        path = f"{path}.{format}"
    stored = checkpoints.read(path, format, wanted, crc_check)
    values = {name: v if isinstance(v, str) else _parameter_loading.loaded(v, name) for name, v in stored.items()}
    if net is not None:
        _load_into(net, values, strict_load, path, must_match=True)
    return values


def load_param_into_net(
    net: Cell, parameter_dict: Mapping[str, Any], strict_load: bool = False, remove_redundancy: bool = False
) -> tuple[list[str], list[str]]:
    """Copy values into the Parameters of `net` that have their names. After an error `net` is as it was.

    Compiled steps see the new values with no new compile.

    Args:
        strict_load: Without it a value is cast to its Parameter's precision, and if no trainable Parameter's name is
            there, the names are looked for under a prefix such as ``backbone.``.
        remove_redundancy: Not implemented.

    Returns:
        The names in `net` that got no value, which a warning lists too, and those in `parameter_dict` that are unused.
    """
    _tracing.refuse("loads a checkpoint")
    _checks.only("load_param_into_net", "remove_redundancy", remove_redundancy, False)
    if not isinstance(parameter_dict, Mapping) or not all(isinstance(name, str) for name in parameter_dict):
        raise TypeError(
            f"load_param_into_net takes a dict by name, as load_checkpoint returns, but got {parameter_dict!r:.80}."
        )
    return _load_into(net, parameter_dict, strict_load, "the checkpoint")


def _load_into(
    net: Cell, values: Mapping[str, Any], strict: bool, source: str, must_match: bool = False
) -> tuple[list[str], list[str]]:
    if not isinstance(net, Cell):
        raise TypeError(f"A checkpoint is loaded into a Cell, but net is a {type(net).__name__}.")
    _checks.flag("Loading a checkpoint", "strict_load", strict)
    parameters = list(net.get_parameters())
    keys = _parameter_loading.match(parameters, values, strict, source, mindspore_names(net))
    used = set(keys.values())
    missing, unused = [p.name for p in parameters if p.name not in keys], [key for key in values if key not in used]
    if missing and not keys and must_match:
        raise ValueError(
            f"{source} is of another network: it has {_some(unused)}, and {net.cls_name} {_some(missing)}."
        )
    if missing:
        # Before the copy, since a warning can be made an error.
        _messages.warn(
            f"{source} has no value for {len(missing)} of the {len(parameters)} Parameters of {net.cls_name}, which "
            f"stay as they are: {_some(missing)}. If it should, it is cut off or of another network."
        )
    _parameter_loading.assign(parameters, {name: values[key] for name, key in keys.items()}, strict, source)
    return missing, unused


def _named(save_obj: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(save_obj, Mapping):
        yield from save_obj.items()
        return
    members = list(save_obj.get_parameters()) if isinstance(save_obj, Cell) else save_obj
    if not isinstance(members, list | tuple):
        raise TypeError(f"save_checkpoint saves a Cell, a list or a dict, but got {type(save_obj).__name__}.")
    for member in members:
        if isinstance(member, Parameter):
            yield member.name, member
        elif isinstance(member, Mapping) and {"name", "data"} <= member.keys():
            yield member["name"], member["data"]
        else:
            raise TypeError(
                f"save_checkpoint: a list holds Parameters, or dicts with 'name' and 'data', but has {member!r:.80}."
            )


def _to_store(named: list[tuple[Any, Any]], copy: bool) -> Stored:
    values: Stored = {}
    sources: dict[str, Any] = {}
    sharded = _agree_on_sharded(named)
    for name, value in named:
        if not isinstance(name, str):
            raise TypeError(f"save_checkpoint: a name must be a string, but got {name!r}.")
        if sources.setdefault(name, value) is not value:
            raise ValueError(
                f"save_checkpoint got two values named {name!r}, and one would be lost. "
                "Rename one, or a Cell's Parameters with update_parameters_name."
            )
        if isinstance(value, str):
            values[name] = value
        elif name in sharded:
            values[name] = whole(value).cpu()
        elif isinstance(value, Tensor | torch.Tensor | np.ndarray | np.generic | int | float):
            data = value if isinstance(value, torch.Tensor) else unwrap(_parameter_loading.unmoved(value))
            if pytype_to_dtype(data.dtype)._torch.is_complex:
                raise TypeError(f"save_checkpoint cannot save {name!r}, which is complex. Save its two parts.")
            values[name] = data.detach().to("cpu", copy=copy).contiguous()
        else:
            raise TypeError(
                f"save_checkpoint saves tensors, arrays, numbers and strings, but {name!r} is a {type(value).__name__}."
            )
    if not values:
        raise ValueError("save_checkpoint has nothing to save. Check the object, and choice_func.")
    return values


def _help_to_save(save_obj: Any) -> None:
    """Send this rank's part of the sharded state to the ranks that save `save_obj`."""
    for parameter in _agree_on_sharded(list(_named(save_obj))).values():
        whole(parameter)


def _agree_on_sharded(named: list[tuple[Any, Any]]) -> dict[str, Parameter]:
    """The sharded ones of `named`. If there are any, it is an error unless every rank is about to gather the same."""
    sharded = {name: value for name, value in named if isinstance(value, Parameter) and value._cellnet_sharded}
    if sharded:
        what = f"save_checkpoint of sharded state {zlib.crc32(repr(list(sharded)).encode()):08x}"
        _world.communicator().vote(0, f"{what} (save it on every rank, or save only the network)")
    return sharded


def _path_and_format(owner: str, name: Any, format: str) -> tuple[str, str]:
    if not isinstance(name, str | os.PathLike):
        raise TypeError(f"{owner}: ckpt_file_name must be a path, but got {name!r:.80}.")
    path = os.path.expanduser(name)
    if not os.path.basename(path):
        raise ValueError(f"{owner}: ckpt_file_name must name a file, but got {path!r}.")
    _checks.choice(owner, "format", format, checkpoints.FORMATS)
    return path, "safetensors" if path.endswith(".safetensors") else format


def _prefixes(name: str, value: Any) -> tuple[str, ...]:
    prefixes = () if value is None else tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(prefix, str) and prefix for prefix in prefixes):
        raise TypeError(f"load_checkpoint: {name} must be one or more strings that are not empty, but got {value!r}.")
    return prefixes


def _refuse_encryption(owner: str, key: bytes | None) -> None:
    if key is not None:  # The message must not show it.
        raise NotImplementedError(f"{owner}: encryption is not implemented. Leave the key out.")


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
