"""The DataFrames of pandas and Polars as arrays. Neither library is imported."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and len(getattr(data, "shape", ())) == 2


def is_series(data: Any) -> bool:
    return hasattr(data, "to_frame") and len(getattr(data, "shape", ())) == 1


def columns_of(frame: Any, names: Sequence[str] | None) -> list[Any]:
    """The labels of the columns that `names` choose. Names that are not the frame's own rename all its columns."""
    own = {str(label): label for label in frame.columns}
    if names is not None and set(names) <= own.keys():
        return [own[name] for name in names]
    moved = any(name in own and name != old for name, old in zip(names or (), own, strict=False))
    if names is not None and (moved or len(names) != frame.shape[1]):
        raise ValueError(
            f"NumpySlicesDataset: column_names is {list(names)}, but the DataFrame has {list(own)}. "
            "Name some of those, or give a new name for each in their order."
        )
    return list(frame.columns)


def column(series: Any) -> np.ndarray:
    """Numbers, strings, or objects that are lists of those. A missing number is NaN."""
    array = np.array(series)
    if array.dtype.kind in "biufSU":
        return array
    cells = array.tolist()
    if array.dtype == object:
        for kinds in (str, bytes, (int, float, np.number, np.bool_)):
            if all(isinstance(cell, kinds) for cell in cells):
                return np.array(cells)
        if all(isinstance(cell, list | tuple | np.ndarray) for cell in cells):
            return array
    found = sorted({type(cell).__name__ for cell in cells}) if array.dtype == object else [str(array.dtype)]
    raise TypeError(
        f"NumpySlicesDataset: the column {series.name!r} must hold only numbers, only strings or only lists, but it "
        f"has {' and '.join(found)}. Fill or drop its missing values, convert it, or leave it out."
    )


def matrix(frame: Any) -> np.ndarray:
    """The columns side by side, in a dtype that fits them all."""
    if (array := np.array(frame)).dtype.kind in "biuf":
        return array
    columns = [column(frame[label]) for label in frame.columns]
    others = [label for label, values in zip(frame.columns, columns, strict=True) if values.dtype.kind not in "biuf"]
    if others:
        raise TypeError(
            f"NumpySlicesDataset makes one matrix of this DataFrame, but its columns {others} are not numbers. Encode "
            "them or leave them out. For a column each, pass the DataFrame alone, without column_names."
        )
    return np.stack(columns, 1)
