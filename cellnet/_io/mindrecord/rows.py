"""A row as bytes: its scalars in one MessagePack map, and its arrays and bytes in one blob."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cellnet._io.record_files import Column, column_from, is_shape

NUMBERS = ("int32", "int64", "float32", "float64")
#: Each record begins with its length in this many bytes, and so does each field of a blob that has several.
PREFIX = 8
_DAMAGED = "it is damaged, or the .db file belongs to another write. Copy or write both again."
#: For each byte of a packed array's bitmap, the widths of its four integers.
_WIDTHS = (1 << (np.arange(256)[:, None] >> [6, 4, 2, 0] & 3)).astype(np.uint8)


class Fields:
    """A schema. `blobs` is the order of the fields in a blob, and `packed` says whether its integers are packed."""

    def __init__(self, schema: Any, blobs: Sequence[str] | None = None, packed: bool = True) -> None:
        if not isinstance(schema, Mapping) or not schema:
            raise ValueError(f'a schema is a dict such as {{"label": {{"type": "int32"}}}}, but got {schema!r:.80}')
        self.schema = dict(sorted((name, _checked(name, field)) for name, field in schema.items()))
        self.scalars = [name for name, field in self.schema.items() if len(field) == 1 and field["type"] != "bytes"]
        own = [name for name in self.schema if name not in self.scalars]
        self.blobs = own if blobs is None else list(blobs)
        if sorted(self.blobs) != own:
            raise ValueError(f"its blob fields are {self.blobs}, but those of its schema are {own}")
        self.packed = [name for name in own if packed and self.schema[name]["type"].startswith("int")]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fields) and vars(self) == vars(other)

    def checked(self, name: str, value: Any) -> Any:
        """`value` as the field holds it: a number, a string, bytes or an array."""
        kind, shape = self.schema[name]["type"], self.schema[name].get("shape")
        if kind in NUMBERS:
            array = _numbers(value.asnumpy() if hasattr(value, "asnumpy") else value, kind)
            if array is not None and shape is None and array.size == 1:
                return value if type(value) is float and kind.startswith("float") else array.item()
            if array is not None and shape is not None and (shaped := _in_shape(array, shape)) is not None:
                return shaped
        elif kind == "string" and isinstance(value, str):
            return str(value)
        elif kind == "bytes" and isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        got = f"{value.dtype} of shape {value.shape}" if getattr(value, "ndim", 0) else f"{value!r:.60}"
        raise ValueError(f"{name!r} is {self.schema[name]} in the schema, which cannot hold {got}")

    def encode(self, row: Any) -> tuple[bytes, bytes]:
        """The record of the row's scalars, and that of its blob."""
        import msgpack

        if not isinstance(row, Mapping):
            raise ValueError(f"it is a {type(row).__name__}, and no dict")
        if missing := [name for name in self.schema if name not in row]:
            raise ValueError(f"it lacks the field {missing[0]!r}")
        parts = []
        for name in self.blobs:
            value = self.checked(name, row[name])
            part = _pack(value) if name in self.packed else value if isinstance(value, bytes) else value.tobytes()
            parts += [len(part).to_bytes(PREFIX, "big"), part] if len(self.blobs) > 1 else [part]
        # MindSpore leaves neither record empty.
        scalars = {name: self.checked(name, row[name]) for name in self.scalars} or {"id": 0}
        return _record([msgpack.packb(scalars)]), _record(parts or [bytes(4)])

    def scalars_of(self, records: Sequence[bytes], names: Sequence[str]) -> dict[str, list[Any]]:
        """These fields of each record, as Python's numbers and strings."""
        import msgpack

        try:
            rows = [msgpack.unpackb(content) for content in _contents(records)]
            found = {name: [row[name] for row in rows] for name in names}
        except (ValueError, TypeError, KeyError):
            raise ValueError(_DAMAGED) from None
        for name, values in found.items():
            kind = self.schema[name]["type"]
            allowed = {str} if kind == "string" else {int} if kind.startswith("int") else {int, float}
            if not set(map(type, values)) <= allowed:
                raise ValueError(_DAMAGED)
            if allowed == {int} and not np.iinfo(kind).min <= min(values) <= max(values) <= np.iinfo(kind).max:
                raise ValueError(f"{name!r} is {values[0]}, which does not fit {kind}. Write it as a wider type.")
        return found

    def blobs_of(self, records: Sequence[bytes], names: Sequence[str]) -> dict[str, Column]:
        """These fields of each record, as arrays or as views of bytes."""
        contents = _contents(records)
        split = zip(*map(self._split, contents), strict=True) if len(self.blobs) > 1 else [contents]
        return {name: self._column(name, parts) for name, parts in zip(self.blobs, split, strict=True) if name in names}

    def _split(self, blob: memoryview) -> list[memoryview]:
        parts, end = [], 0
        for _ in self.blobs:
            start = end + PREFIX
            end = start + int.from_bytes(blob[end:start], "big")
            parts.append(blob[start:end])
        if end != len(blob):
            raise ValueError(_DAMAGED)
        return parts

    def _column(self, name: str, parts: Sequence[memoryview]) -> Column:
        field = self.schema[name]
        if field["type"] == "bytes":
            return list(parts)
        dtype = np.dtype(field["type"])
        if name in self.packed:
            flat, counts = _unpack(parts)
            return column_from(flat.astype(dtype, copy=False), counts, name, field["shape"])
        if any(len(part) % dtype.itemsize for part in parts):
            raise ValueError(_DAMAGED)
        counts = [len(part) // dtype.itemsize for part in parts]
        return column_from(np.frombuffer(bytearray().join(parts), dtype), counts, name, field["shape"])


def _checked(name: Any, field: Any) -> dict[str, Any]:
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name, re.ASCII):
        raise ValueError(f"a field's name may have only letters, digits and _, but got {name!r:.80}")
    if isinstance(field, Mapping):
        if set(field) == {"type"} and field["type"] in (*NUMBERS, "string", "bytes"):
            return dict(field)
        if set(field) == {"type", "shape"} and field["type"] in NUMBERS and is_shape(field["shape"]):
            return {"shape": [int(size) for size in field["shape"]], "type": field["type"]}
    raise ValueError(
        f"the field {name!r} is {field!r:.80}. Its type must be string, bytes or one of {', '.join(NUMBERS)}. "
        "A number may also have a shape, with at most one -1"
    )


def _numbers(value: Any, kind: str) -> np.ndarray | None:
    """`value` as an array of `kind`, unless that would do more than round a float."""
    array = np.asarray(value)
    if array.dtype == kind:
        return array
    if array.dtype.kind not in "biuf":
        return None
    with np.errstate(all="ignore"):
        cast = array.astype(kind)
    return cast if (cast == array if cast.dtype.kind == "i" else np.isinf(cast) == np.isinf(array)).all() else None


def _in_shape(array: np.ndarray, shape: Sequence[int]) -> np.ndarray | None:
    try:
        shaped = array.reshape(shape)
    except ValueError:
        return None
    # An array with other axes, such as a transposed one, would come back scrambled.
    return shaped if array.ndim <= 1 or len(shape) == 1 or shaped.squeeze().shape == array.squeeze().shape else None


def _record(parts: Sequence[bytes]) -> bytes:
    return b"".join([sum(map(len, parts)).to_bytes(PREFIX, "little"), *parts])


def _contents(records: Sequence[bytes]) -> list[memoryview]:
    if any(int.from_bytes(record[:PREFIX], "little") != len(record) - PREFIX for record in records):
        raise ValueError(_DAMAGED)
    return [memoryview(record)[PREFIX:] for record in records]


def _pack(array: np.ndarray) -> bytes:
    """The count, two bits for each integer that say whether it takes 1, 2, 4 or 8 bytes, and then those bytes."""
    values = array.astype("<i8").ravel()
    codes = np.searchsorted([1 << 7, 1 << 15, 1 << 31], values ^ (values >> 63), "right").astype(np.uint8)
    bitmap = np.packbits(codes[:, None] & np.array([2, 1], np.uint8))
    kept = values.view(np.uint8).reshape(-1, 8)[np.arange(8, dtype=np.uint8) < (1 << codes)[:, None]]
    return len(values).to_bytes(4, "big") + bitmap.tobytes() + kept.tobytes()


def _unpack(parts: Sequence[memoryview]) -> tuple[np.ndarray, list[int]]:
    """The integers of all `parts`, and how many each has. Taking them together is what makes short rows quick."""
    counts = [int.from_bytes(part[:4], "big") for part in parts]
    starts = [4 + (count + 3) // 4 for count in counts]
    sizes = [len(part) - start for part, start in zip(parts, starts, strict=True)]
    if any(size < count for size, count in zip(sizes, counts, strict=True)):
        raise ValueError(_DAMAGED)
    data = b"".join([*(part[start:] for part, start in zip(parts, starts, strict=True)), bytes(8)])
    if sizes == counts:
        return np.frombuffer(data, np.int8, sum(counts)), counts
    bitmaps = b"".join([part[4:start] for part, start in zip(parts, starts, strict=True)])
    widths = _WIDTHS.take(np.frombuffer(bitmaps, np.uint8), 0).ravel()
    # Each bitmap is filled up to whole bytes.
    runs = np.array([(count, -count % 4) for count in counts])
    widths = widths[np.repeat(np.tile([True, False], len(counts)), runs.ravel())]
    offsets = np.zeros(len(widths) + 1, np.int64)
    np.cumsum(widths, dtype=np.int64, out=offsets[1:])
    if not np.array_equal(offsets[np.cumsum(counts)], np.cumsum(sizes)):
        raise ValueError(_DAMAGED)
    # Eight bytes from each offset, of which the shifts drop the surplus and keep the sign.
    values, surplus = np.ndarray(len(data) - 7, "<i8", data, strides=(1,))[offsets[:-1]], 64 - 8 * widths
    values <<= surplus
    values >>= surplus
    return values, counts
