"""Writes a dataset's rows as MindRecord files."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cellnet.mindrecord import FileWriter


def save(names: Sequence[str], rows: Iterator[Sequence[np.ndarray]], file: str | os.PathLike[str], files: int) -> None:
    writer = FileWriter(file, files)
    if (first := next(rows, None)) is None:
        raise ValueError("save: this dataset has no rows.")
    # Only these letters are allowed, and TFRecord's names often have a slash.
    fields = [re.sub(r"\W", "_", name, flags=re.ASCII) for name in names]
    if len(set(fields)) < len(fields):
        raise ValueError(f"save: the columns {list(names)} would be the fields {fields}. Rename them first.")
    writer.add_schema(dict(zip(fields, map(_field_for, fields, first), strict=True)))
    for row in itertools.chain([first], rows):
        writer.write_raw_data([dict(zip(fields, map(_value_of, row), strict=True))])
    writer.commit()


def _field_for(name: str, array: np.ndarray) -> dict[str, Any]:
    if array.dtype.kind in "SU":
        if array.size != 1:
            raise ValueError(f"save: a field holds one string, but {name!r} has the shape {array.shape}.")
        return {"type": "bytes" if array.dtype.kind == "S" else "string"}
    narrow, wide = ("float32", "float64") if array.dtype.kind == "f" else ("int32", "int64")
    field: dict[str, Any] = {"type": narrow if np.can_cast(array.dtype, narrow) else wide}
    return field | {"shape": [-1, *array.shape[1:]]} if array.ndim else field


def _value_of(array: np.ndarray) -> Any:
    if array.dtype.kind not in "SU" or array.size != 1:
        return array
    # `item` would drop the zeros that a file's bytes may end with.
    return array.tobytes() if array.dtype.kind == "S" and array.ndim else array.item()
