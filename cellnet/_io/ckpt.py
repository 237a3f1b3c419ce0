"""MindSpore's .ckpt format: protobuf messages of one named tensor each, end to end, and an optional CRC.

    Checkpoint { repeated Value values = 1 }
    Value      { bytes name = 1; Tensor tensor = 2 }
    Tensor     { repeated int64 dims = 1; bytes type = 2; bytes content = 3 }

The protobuf library would copy each tensor three times, so the fields around the content are coded here.
"""

import itertools
import math
import os
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import torch

from cellnet._io.stored_tensors import DTYPE_NAMES, Damaged, Stored, content, fill

#: A longer tensor is split over adjacent records, since a protobuf message must stay under 2 GiB.
_PIECE_BYTES = 512 * 2**20
_RECORD_TAG = b"\n"
_CRC_TAG = b"crc_num"
_CRC_BYTES = 10
_MAX_AXES = 64
_CHUNK_BYTES = 2**20
#: The kinds of field that the format uses.
_INTEGER, _BYTES = 0, 2
_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}


class _Piece(NamedTuple):
    """A record, with the place of its content in the file."""

    name: str
    dims: list[int]
    kind: str
    span: range


def write(file: BinaryIO, values: Stored, with_crc: bool) -> None:
    crc = 0
    for name, value in values.items():
        if isinstance(value, str):
            dims, kind, data = [0], "str", memoryview((value or "\0").encode("utf-32-le"))
        else:
            dims, kind, data = list(value.shape), DTYPE_NAMES[value.dtype], content(value)
        for start in range(0, max(len(data), 1), _PIECE_BYTES):
            piece = data[start : start + _PIECE_BYTES]
            tensor = b"".join(b"\x08" + _varint(size) for size in dims) + _field(2, kind.encode())
            tensor += _field(3, b"", len(piece))
            head = _field(1, _field(1, name.encode()) + _field(2, tensor, len(piece)), len(piece))
            file.writelines([head, piece])
            crc = zlib.crc32(piece, zlib.crc32(head, crc)) if with_crc else 0
    if with_crc:
        file.write(_CRC_TAG + crc.to_bytes(_CRC_BYTES))


def _field(number: int, start: bytes, more: int = 0) -> bytes:
    """A field whose bytes are `start` and `more` others, without those."""
    return bytes([number << 3 | _BYTES]) + _varint(len(start) + more) + start


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def read(path: str, wanted: Callable[[str], bool]) -> tuple[Stored, bool]:
    """The wanted values, and whether the file has a CRC. One that does not match is an error."""
    values: Stored = {}
    with open(path, "rb") as file:
        records = _Records(file)
        for name, pieces in itertools.groupby(records, key=lambda piece: piece.name):
            if name in values:
                raise Damaged(f"it holds {name!r} twice")
            if wanted(name):
                values[name] = _value(file, list(pieces))
    return values, records.has_crc


class _Records:
    """A file's records one by one. No length is believed beyond the end of what holds it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, os.fstat(file.fileno()).st_size
        self.has_crc = False

    def __iter__(self) -> Iterator[_Piece]:
        start = 0
        while start < self._size:
            head = self._bytes(range(start, start + len(_CRC_TAG) + _CRC_BYTES))
            if head.startswith(_CRC_TAG):
                if head != _CRC_TAG + self._crc(start).to_bytes(_CRC_BYTES) or start + len(head) != self._size:
                    raise Damaged("its CRC does not match its content")
                self.has_crc = True
                return
            if not head.startswith(_RECORD_TAG):
                raise Damaged(f"no record begins at byte {start}")
            try:
                length, first = self._varint(start + 1, self._size)
                if first + length > self._size:
                    needed = first + length - start
                    raise Damaged(f"it is cut off: the record at byte {start} needs {needed} bytes of the {self._size}")
                piece = self._piece(range(first, first + length))
            except (KeyError, ValueError):
                raise Damaged(f"the record at byte {start} is not a named tensor") from None
            yield piece
            start = first + length

    def _piece(self, record: range) -> _Piece:
        value = {number: item for number, item in self._fields(record) if isinstance(item, range)}
        tensor, dims = {}, list[int]()
        for number, item in self._fields(value[2]):
            if number != 1 and isinstance(item, range):
                tensor[number] = item
            elif number == 1:
                sizes = self._packed(item) if isinstance(item, range) else [item]
                dims += itertools.islice(sizes, _MAX_AXES + 1 - len(dims))
        return _Piece(_text(self._bytes(value[1])), dims, _text(self._bytes(tensor[2])), tensor[3])

    def _fields(self, message: range) -> Iterator[tuple[int, int | range]]:
        """Each field's number, with its integer or the place of its bytes."""
        place = message.start
        while place < message.stop:
            tag, place = self._varint(place, message.stop)
            value, place = self._varint(place, message.stop)
            if tag & 7 == _INTEGER:
                yield tag >> 3, value
            elif tag & 7 == _BYTES and place + value <= message.stop:
                yield tag >> 3, range(place, place := place + value)
            else:
                raise ValueError

    def _packed(self, span: range) -> Iterator[int]:
        place = span.start
        while place < span.stop:
            value, place = self._varint(place, span.stop)
            yield value

    def _varint(self, start: int, end: int) -> tuple[int, int]:
        """The integer at `start`, and where it ends."""
        value = 0
        for index, byte in enumerate(self._bytes(range(start, min(start + 10, end)))):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return value, start + index + 1
        raise ValueError

    def _bytes(self, span: range) -> bytes:
        self._file.seek(span.start)
        return self._file.read(len(span))

    def _crc(self, end: int) -> int:
        crc = 0
        for start in range(0, end, _CHUNK_BYTES):
            crc = zlib.crc32(self._bytes(range(start, min(start + _CHUNK_BYTES, end))), crc)
        return crc


def _value(file: BinaryIO, pieces: list[_Piece]) -> torch.Tensor | str:
    (name, dims, kind, _), size = pieces[0], sum(len(piece.span) for piece in pieces)
    if any((piece.dims, piece.kind) != (dims, kind) for piece in pieces):
        raise Damaged(f"it holds {name!r} twice")
    if kind != "str" and kind not in _DTYPES:
        raise Damaged(f"{name!r} has the type {kind!r:.40}, which cellnet lacks (choice_func can leave it out)")
    dtype = _DTYPES.get(kind, torch.uint8)
    # Older versions wrote a scalar with the dims [0].
    shape = [size] if kind == "str" else [] if dims == [0] and size else dims
    possible = len(shape) <= _MAX_AXES and math.prod(filter(None, shape)) < 2**59
    if not possible or math.prod(shape) * dtype.itemsize != size:
        raise Damaged(f"{name!r} has {size} bytes, which do not fit {kind} of shape {tuple(shape[:_MAX_AXES])}")
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    rest = content(tensor)
    for piece in pieces:
        fill(rest[: len(piece.span)], file, piece.span.start)
        rest = rest[len(piece.span) :]
    # NumPy pads its strings with zeros.
    return _text(bytes(content(tensor)), "utf-32-le").rstrip("\0") if kind == "str" else tensor


def _text(data: bytes, encoding: str = "utf-8") -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        raise Damaged(f"{data[:40]!r} stands where text should") from None
