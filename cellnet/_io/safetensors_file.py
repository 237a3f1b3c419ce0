"""Checkpoints as safetensors files, with MindSpore's metadata."""

import io
import json
import math
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

import torch

from cellnet._io.stored_tensors import DTYPE_NAMES, Damaged, Stored, content, fill

#: The format has no strings, so they go in its metadata, under this key and their name. The 1 is a version.
_STRING = "cellnet.1.string."
_MAX_ZEROS = 2**28


def write(file: BinaryIO, values: Stored, with_crc: bool) -> None:
    from safetensors.torch import save

    metadata, tensors = {"format": "ms"}, {}
    for name, value in values.items():
        if name == "__metadata__":
            raise ValueError("The safetensors format keeps the name '__metadata__' for itself. Use another.")
        if isinstance(value, str):
            metadata[_STRING + name] = value
        else:
            tensors[name] = value
    if with_crc:
        crc = 0
        for name in sorted(tensors):
            crc = _crc(crc, name, tensors[name])
        metadata["crc_num"] = str(crc)
    # The library would build the file in memory, with the metadata in another order each time. So it gets empty
    # tensors, and gives only the order and the dtypes' names.
    header, end = _header(io.BytesIO(save({name: tensor.new_empty(0) for name, tensor in tensors.items()})))[0], 0
    for name, entry in header.items():
        entry.update(shape=tensors[name].shape, data_offsets=[end, end := end + tensors[name].nbytes])
    described = {"__metadata__": dict(sorted(metadata.items()))} | header
    text = json.dumps(described, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.writelines([len(text).to_bytes(8, "little"), text, *(content(tensors[name]) for name in header)])


def _header(file: BinaryIO) -> tuple[dict[str, Any], int]:
    """What a sound file says of its tensors, and where their bytes begin."""
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    return json.loads(file.read(length)), 8 + length


def tensors_of(held: BinaryIO, wanted: Callable[[str], bool]) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """The `wanted` tensors, each in memory of its own, and the metadata. All are read if there is a CRC."""
    from safetensors import SafetensorError, safe_open

    tensors = {}
    try:
        # The library opens its path twice, and another rank may replace the file in between.
        with safe_open(f"/dev/fd/{held.fileno()}", framework="pt") as file:
            metadata, (header, start) = file.metadata() or {}, _header(held)
            for name in sorted(file.keys()):
                if "crc_num" in metadata or wanted(name):
                    # The library's tensors map the file, whose pages would count as memory beside a copy.
                    tensors[name] = torch.empty_like(file.get_tensor(name))
                    if tensors[name].numel():
                        fill(content(tensors[name]), held, start + header[name]["data_offsets"][0])
    except (SafetensorError, RuntimeError, TypeError) as error:  # The last two are torch's, for an absurd shape.
        raise Damaged(f"its header does not describe it ({str(error).splitlines()[0]:.200})") from None
    return tensors, metadata


def read(path: str, wanted: Callable[[str], bool]) -> tuple[Stored, bool]:
    """The wanted values, and whether the file has a CRC. One that does not match is an error."""
    values: Stored = {}
    crc = 0
    with open(path, "rb") as held:
        tensors, metadata = tensors_of(held, wanted)
    for name, tensor in tensors.items():
        crc = _crc(crc, name, tensor) if "crc_num" in metadata else 0
        if wanted(name):
            if tensor.dtype not in DTYPE_NAMES:
                raise Damaged(f"{name!r} is {tensor.dtype}, which cellnet lacks (choice_func can leave it out)")
            if math.prod(filter(None, tensor.shape)) >= 2**63:
                raise Damaged(f"{name!r} claims the shape {tuple(tensor.shape)}")
            values[name] = tensor
    if metadata.get("crc_num", "0") != str(crc):
        raise Damaged("its CRC does not match its content")
    strings = {key.removeprefix(_STRING): text for key, text in sorted(metadata.items()) if key.startswith(_STRING)}
    return values | {name: text for name, text in strings.items() if wanted(name)}, "crc_num" in metadata


def _crc(crc: int, name: str, tensor: torch.Tensor) -> int:
    data: bytes | memoryview = content(tensor)
    # For an integer scalar n, MindSpore sums n zero bytes. It cannot do so for a negative or a huge one.
    is_integer = not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)
    if tensor.ndim == 0 and is_integer and 0 <= tensor.item() < _MAX_ZEROS:
        data = bytes(int(tensor.item()))
    return zlib.crc32(data, zlib.crc32(name.encode(), crc))
