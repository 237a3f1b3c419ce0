"""Reads TFRecord files of ``tf.train.Example`` messages. Each record lies between its length and two checksums."""

import array
import functools
import gzip
import itertools
import os
import struct
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from cellnet._io.data_error import DataError
from cellnet._io.protobuf import message_class
from cellnet._io.record_files import SPAN, Column, Spans, column_from, reading

_HEAD, _CRC = struct.Struct("<QI"), 4
_LARGEST, _BLOCK = 1 << 31, 1 << 20
_KINDS = {"bytes_list": "uint8", "float_list": "float32", "int64_list": "int64"}
_SIGNS = {b"\x1f\x8b": "GZIP", b"\x78\x01": "ZLIB", b"\x78\x5e": "ZLIB", b"\x78\x9c": "ZLIB", b"\x78\xda": "ZLIB"}


class Feature(NamedTuple):
    #: A NumPy dtype's name, or ``string``.
    type: str
    shape: Sequence[int]


def index(paths: Sequence[Path], compression: str) -> Spans:
    """Compressed files can only be read from their start, so they are unpacked into a temporary file."""
    spans, unpacked = [], tempfile.TemporaryFile() if compression else None  # noqa: SIM115
    for path in paths:
        with reading(path), path.open("rb") as file:
            if unpacked:
                start = unpacked.seek(0, os.SEEK_END)
                _unpack(path, file, compression, unpacked)
            spans.append(_scan(path, unpacked, start) if unpacked else _scan(path, file, 0))
    return Spans(paths, spans, unpacked)


def features_in(record: bytes) -> dict[str, Feature]:
    """What a dataset with no schema has."""
    found = {name.decode(): feature.WhichOneof("kind") for name, feature in _parsed(record).items()}
    return {name: Feature(_KINDS.get(kind, "uint8"), [-1]) for name, kind in sorted(found.items())}


def columns(records: Sequence[bytes], features: Mapping[str, Feature]) -> list[Column]:
    examples = list(map(_parsed, records))
    return [_column(name, feature, examples) for name, feature in features.items()]


def _column(name: str, wanted: Feature, examples: Sequence[dict[bytes, Any]]) -> Column:
    key = name.encode()
    try:
        features = [example[key] for example in examples]
    except KeyError:
        known = sorted(other.decode(errors="replace") for other in examples[0])
        raise ValueError(f"it has no feature {name!r}, but {known}. Correct the schema or columns_list.") from None
    parts, counts = list[np.ndarray](), list[int]()
    for kind, run in itertools.groupby(features, lambda feature: feature.WhichOneof("kind")):
        if kind in ("float_list", "int64_list") and wanted.type != "string":
            # To make an array of each record's numbers would take longer than all the rest.
            merged = type(features[0])()
            values = getattr(merged, kind).value
            for feature in run:
                before = len(values)
                merged.MergeFrom(feature)
                counts.append(len(values) - before)
            parts.append(np.asarray(values, _KINDS[kind]))
        elif kind is None or (kind == "bytes_list" and wanted.type in ("uint8", "string")):
            for feature in run:
                parts.append(_from_bytes(name, feature.bytes_list.value[:], wanted.type))
                counts.append(len(parts[-1]))
        else:
            raise ValueError(f"{name!r} is a {kind}, and cannot be {wanted.type}. Give it the type {_KINDS[kind]}.")
    if wanted.type == "string":  # Each keeps its own width.
        return [np.asarray(column_from(part, [part.size], name, wanted.shape)[0]) for part in parts]
    with np.errstate(all="ignore"):
        return column_from(np.concatenate(parts, dtype=wanted.type, casting="unsafe"), counts, name, wanted.shape)


def _from_bytes(name: str, values: Sequence[bytes], kind: str) -> np.ndarray:
    if kind != "string":
        width = max(map(len, values), default=0)  # MindSpore pads with spaces.
        return np.frombuffer(b"".join(value.ljust(width) for value in values), np.uint8)
    try:
        return np.array([value.decode() for value in values], str)
    except UnicodeDecodeError:
        raise ValueError(f"{name!r} is not UTF-8 text. Give it the type uint8 in the schema.") from None


def _parsed(record: bytes) -> dict[bytes, Any]:
    example, error = _example_class()
    content = record[:-_CRC]
    if _checksum(content) != int.from_bytes(record[-_CRC:], "little"):
        raise ValueError("it is damaged: its checksum is wrong. Copy or write the file again.")
    try:
        return {entry.key: entry.value for entry in example.FromString(content).features.feature}
    except error:
        raise ValueError("it is no tf.train.Example, and only those can be read.") from None


@functools.cache
def _example_class() -> tuple[Any, type[Exception]]:
    from google.protobuf.message import DecodeError

    schema = {
        "Example": ["optional Features features = 1"],
        "Features": ["repeated Entry feature = 1"],
        "Entry": ["optional bytes key = 1", "optional Feature value = 2"],
        "Feature": ["oneof Bytes bytes_list = 1", "oneof Floats float_list = 2", "oneof Integers int64_list = 3"],
        "Bytes": ["repeated bytes value = 1"],
        "Floats": ["repeated float value = 1"],
        "Integers": ["repeated int64 value = 1"],
    }
    return message_class(schema), DecodeError


def _checksum(content: bytes) -> int:
    import google_crc32c

    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@functools.lru_cache(4096)
def _size_in(head: bytes) -> int | None:
    """The bytes that follow this head, if it is a sound one."""
    if len(head) < _HEAD.size:
        return None
    length, checksum = _HEAD.unpack(head)
    return length + _CRC if length < _LARGEST and checksum == _checksum(head[:-_CRC]) else None


def _scan(path: Path, file: IO[bytes], start: int) -> np.ndarray:
    end, sizes = file.seek(0, os.SEEK_END), array.array("I")
    place = file.seek(start)
    while place < end:
        size = _size_in(head := file.read(_HEAD.size))
        if size is None and place == start:
            fix = f' Pass compression_type="{_SIGNS[head[:2]]}".' if head[:2] in _SIGNS else ""
            raise DataError(f"{path} does not begin as a TFRecord file does.{fix}")
        if size is None or place + _HEAD.size + size > end:
            raise DataError(f"{path} is cut off or damaged at record {len(sizes) + 1}. Copy or write it again.")
        sizes.append(size)
        place = file.seek(size, os.SEEK_CUR)
    spans = np.empty(len(sizes), SPAN)
    spans["size"] = sizes
    spans["start"] = start + np.cumsum(spans["size"] + _HEAD.size, dtype=np.int64) - spans["size"]
    return spans


def _unpack(path: Path, file: IO[bytes], compression: str, target: IO[bytes]) -> None:
    try:
        blocks = iter(functools.partial(gzip.open(file).read, _BLOCK), b"")  # noqa: SIM115
        for number, block in enumerate(blocks if compression == "GZIP" else _inflated(file)):
            target.write(block)
            if number == 0 and _size_in(block[: _HEAD.size]) is None:
                return  # `_scan` will refuse it, so the rest need not fill the disk.
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise DataError(
            f"{path} is cut off, damaged or not compressed with {compression} ({error}). Check compression_type."
        ) from None
    except OSError as error:
        raise DataError(
            f"{path} cannot be unpacked into {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to another folder."
        ) from None


def _inflated(file: IO[bytes]) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    while not stream.eof:
        packed = stream.unconsumed_tail or file.read(_BLOCK)
        if not (block := stream.decompress(packed, _BLOCK)) and not packed:
            raise EOFError("the stream has no end")
        yield block
    if stream.unused_data or file.read(1):
        raise zlib.error("there is more after the stream's end")
