"""Transforms for any kind of column."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from cellnet import _checks
from cellnet.dataset import _rows
from cellnet.dataset._choices import RandomApply, RandomChoice, RandomOrder
from cellnet.dataset._rows import Column
from cellnet.dataset._transform import Compose, RowTransform, Transform, TypeCast, numpy_dtype

__all__ = [
    "Compose", "Concatenate", "Duplicate", "Fill", "Mask", "OneHot", "PadEnd", "PyTensorOperation", "RandomApply",
    "RandomChoice", "RandomOrder", "Relational", "Slice", "TypeCast",
]  # fmt: skip


class OneHot(Transform):
    """A label as `num_classes` values of its dtype, or with smoothing as float64.

    >>> OneHot(4, smoothing_rate=0.2)(1)
    array([0.05, 0.85, 0.05, 0.05])
    """

    def __init__(self, num_classes: int, smoothing_rate: float = 0.0) -> None:
        self._classes = _checks.integer("OneHot", "num_classes", num_classes)
        self._smoothing = _checks.number("OneHot", "smoothing_rate", smoothing_rate, 0, 1)

    def _samples(self, samples: np.ndarray, keys: np.ndarray) -> np.ndarray:
        if samples.dtype.kind not in "iu":
            raise TypeError(f"OneHot takes integer labels, but got {samples.dtype}. Put TypeCast(int32) before it.")
        if (wrong := samples[(samples < 0) | (samples >= self._classes)]).size:
            raise ValueError(f"OneHot: labels must be from 0 to {self._classes - 1}, but got {wrong[0]}.")
        labels = samples.reshape(len(samples), *(length for length in samples.shape[1:] if length != 1))
        hot = labels[..., None] == np.arange(self._classes)
        if self._smoothing:
            return hot * (1 - self._smoothing) + self._smoothing / self._classes
        return hot.astype(samples.dtype)


class PadEnd(RowTransform):
    """Cut or fill the end of each axis to `pad_shape`, where None keeps one. By default with 0, or an empty string."""

    def __init__(self, pad_shape: Sequence[int | None], pad_value: Any = None) -> None:
        self._shape, self._fill = _rows.checked_shape("PadEnd", pad_shape) or [], pad_value

    def _value(self, value: np.ndarray) -> np.ndarray:
        return _rows.padded("PadEnd", value, self._shape, self._fill)


class Fill(RowTransform):
    """Replace every item with `fill_value`."""

    def __init__(self, fill_value: Any) -> None:
        self._fill = fill_value

    def _value(self, value: np.ndarray) -> np.ndarray:
        return _rows.filled("Fill", value, value.shape, self._fill)


class Slice(RowTransform):
    """Index each axis with an integer, a list, a slice, or None for all of it. No axis is dropped."""

    def __init__(self, *slices: Any) -> None:
        self._slices = [slice(None) if part is None or part is ... else part for part in slices]

    def _value(self, value: np.ndarray) -> np.ndarray:
        if len(self._slices) > value.ndim:
            raise ValueError(f"Slice has {len(self._slices)} indices for a row of shape {value.shape}.")
        return value[np.ix_(*(np.arange(n)[part].ravel() for n, part in zip(value.shape, self._slices, strict=False)))]


class Relational(IntEnum):
    """The comparisons of `Mask`."""

    EQ, NE, GT, GE, LT, LE = range(6)


class Mask(RowTransform):
    """Compare each item with `constant`, and give the results as `dtype`."""

    def __init__(self, operator: Relational, constant: Any, dtype: Any = np.bool_) -> None:
        name = Relational(_checks.choice("Mask", "operator", operator, tuple(Relational))).name
        self._method, self._constant, self._dtype = f"__{name.lower()}__", constant, numpy_dtype("Mask", dtype)

    def _value(self, value: np.ndarray) -> np.ndarray:
        return np.asarray(getattr(value, self._method)(_rows.filled("Mask", value, (), self._constant)), self._dtype)


class Duplicate(Transform):
    """Give a column twice. Name both in `output_columns`."""

    def _apply(self, columns: list[Column], keys: Column) -> list[Column]:
        return [*columns, *([cell.copy() for cell in c] if isinstance(c, list) else c.copy() for c in columns)]


class Concatenate(Transform):
    """Join `prepend`, the input columns and `append`, which have one axis each, into one column."""

    def __init__(self, axis: int = 0, prepend: np.ndarray | None = None, append: np.ndarray | None = None) -> None:
        _checks.choice("Concatenate", "axis", axis, (0, -1))
        self._prepend, self._append = prepend, append

    def _apply(self, columns: list[Column], keys: Column) -> list[Column]:
        joined = []
        for row in zip(*map(_rows.cells, columns), strict=True):
            parts = [np.asarray(part) for part in (self._prepend, *row, self._append) if part is not None]
            if len({part.dtype.kind in "SU" for part in parts}) > 1 or any(part.ndim != 1 for part in parts):
                found = ", ".join(f"{part.dtype} {part.shape}" for part in parts)
                raise ValueError(
                    f"Concatenate takes arrays of one axis, all of numbers or all of strings, not {found}."
                )
            joined.append(np.concatenate(parts))
        return [_rows.column_of(joined)]


class PyTensorOperation:
    """A base for your own transform, which defines ``__call__`` or ``_execute_py``. Any callable works as well."""

    def __call__(self, *values: Any) -> Any:
        return self._execute_py(*values)

    def _execute_py(self, *values: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a __call__ method that transforms one sample.")
