"""A batch from a program's own code, as columns of Tensors."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from cellnet import _config
from cellnet.common._tree import is_sequence, leaves
from cellnet.common._wrapping import to_device, wrap
from cellnet.common.tensor import Tensor

#: A column is a Tensor, or strings, or a tuple, list or dict of those.
Step = tuple[Any, ...]

_ARRAYS = (Tensor, torch.Tensor, np.ndarray, np.generic)
_TEXT = (str, bytes, os.PathLike)


class Named(tuple[Any, ...]):
    """The values of a batch that was a dict or a named tuple."""

    names: tuple[Any, ...]


def step_of(item: Any, is_stacked: bool = False) -> Step:
    """`is_stacked` says that torch's loader has stacked the samples, so that any list holds fields."""
    values = list(item.values() if isinstance(item, Mapping) else item if isinstance(item, tuple | list) else (item,))
    samples = None if is_stacked else next((len(value) for value in values if _is_plain(value)), None)
    columns = [_column(value, samples) for value in values]
    names = tuple(item) if isinstance(item, Mapping) else getattr(item, "_fields", None)
    if names is None:
        return tuple(columns)
    named = Named(columns)
    named.names = names
    return named


def samples_in(step: Sequence[Any]) -> int:
    """The length of the first column that is an array, or else of what the containers hold."""
    for column in step:
        if getattr(column, "ndim", 0):
            return len(column)
    lengths = [len(leaf) for leaf in leaves(tuple(step)) if getattr(leaf, "ndim", 0)]
    if len(set(lengths)) != 1:
        # Lists with an item for each sample, such as images of several sizes and their boxes.
        lists = {len(column) for column in step if type(column) in (list, tuple)}
        lengths = list(lists) if len(lists) == 1 else lengths
    return lengths[0] if lengths else 1


def is_text(value: Any) -> bool:
    """Whether `value` has a string or a path for each sample."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "SU"
    return type(value) in (list, tuple) and len(value) > 0 and all(isinstance(item, _TEXT) for item in value)


def _column(value: Any, samples: int | None) -> Any:
    if isinstance(value, torch.Tensor):
        return wrap(to_device(value, _config.device()))
    if isinstance(value, Tensor):  # A loader's worker makes it on the CPU.
        return _column(value._data, samples) if value._data.is_cpu and _config.device().type == "cuda" else value
    if isinstance(value, np.ndarray) and value.dtype == object:
        return _column(value.tolist(), samples)
    if value is None or isinstance(value, _TEXT) or is_text(value):
        return value
    if isinstance(value, Mapping):
        return {key: _column(item, samples) for key, item in value.items()}
    if is_sequence(value) and (hasattr(value, "_make") or not _are_rows(value, samples)):
        return getattr(value, "_make", type(value))([_column(item, samples) for item in value])
    return Tensor(value)


def _is_plain(value: Any) -> bool:
    """Whether the length of `value` is surely the number of samples."""
    if isinstance(value, _ARRAYS):
        return value.ndim > 0
    return is_sequence(value) and (is_text(value) or all(_form(item) == () for item in value))


def _are_rows(items: Any, samples: int | None) -> bool:
    """Whether `items` are the samples of one array, and not fields with a value for each of the `samples`."""
    if len({_form(item) for item in items}) > 1 or (items and _form(items[0]) is None):
        return False
    if not (items and isinstance(items[0], _ARRAYS) and items[0].ndim):
        return True
    if samples is None:
        return isinstance(items[0], np.ndarray)
    # Where both fit, stacked fields can still be indexed and unpacked.
    return samples == len(items) or samples != items[0].shape[0]


def _form(value: Any) -> Any:
    """What must be equal for values to be stacked, or None if this one cannot be."""
    if isinstance(value, int | float | np.number | np.bool_):
        return ()
    if isinstance(value, _ARRAYS):
        return None if is_text(value) else (tuple(value.shape), str(value.dtype)) if value.ndim else ()
    if type(value) in (list, tuple) and len(forms := set(map(_form, value))) == 1 and None not in forms:
        return len(value), *forms
    return None
