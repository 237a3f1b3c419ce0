"""What `map` applies: transforms, which take many samples at once, and users' functions, which take one."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from cellnet.dataset import _random, _rows
from cellnet.dataset._rows import Column


class Step:
    #: Whether it may be random, and so needs keys of its own.
    _draws = False
    _runs_user_code = False

    def _apply(self, columns: list[Column], keys: Column) -> list[Column]:
        raise NotImplementedError


class Transform(Step):
    """Changes each column by itself. Given several, such as an image and its mask, it makes the same draws for all."""

    def __call__(self, *values: Any) -> Any:
        """Transform one sample."""
        # From Python's generator, so that a call inside a mapped function follows the sample's seed too.
        keys = np.array([random.getrandbits(64) if self._draws else 0], np.uint64)
        columns = self._apply([[_own(value, type(self).__name__)] for value in values], keys)
        results = tuple(_rows.cells(column)[0] for column in columns)
        return results[0] if len(results) == 1 else results

    def _apply(self, columns: list[Column], keys: Column) -> list[Column]:
        return [self._column(column, keys) for column in columns]

    def _column(self, column: Column, keys: Column) -> Column:
        if isinstance(column, np.ndarray) and isinstance(keys, np.ndarray):
            return self._stacked(column, keys)
        rows = zip(_rows.cells(column), _rows.cells(keys), strict=True)
        return _rows.column_of([self._row(value, key) for value, key in rows])

    def _row(self, value: Any, keys: np.ndarray) -> Any:
        return self._stacked((np.array(value) if _rows.is_picture(value) else value)[None], keys[None])[0, ...]

    def _stacked(self, array: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The keys have an axis for the rows and one for each `batch` so far, so they tell where a sample begins."""
        if array.shape[: keys.ndim] != keys.shape:  # A function has reshaped the batch, which is one sample now.
            keys = keys.reshape(len(keys), -1)[:, 0]
        result = self._samples(array.reshape(keys.size, *array.shape[keys.ndim :]), keys.reshape(-1))
        return result.reshape(*keys.shape, *result.shape[1:])

    def _samples(self, samples: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Transform the samples along the first axis, in place if that is quicker."""
        raise NotImplementedError


class RowTransform(Transform):
    """Takes one row at a time, which after `batch` is a whole batch."""

    def _column(self, column: Column, keys: Column) -> Column:
        return _rows.column_of([self._value(np.asarray(value)) for value in _rows.cells(column)])

    def _value(self, value: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class TypeCast(Transform):
    """Cast to `data_type`, a dtype of cellnet's or NumPy's."""

    def __init__(self, data_type: Any) -> None:
        self._dtype = numpy_dtype("TypeCast", data_type)

    def _samples(self, samples: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return samples.astype(self._dtype, copy=False)


class UserFunction(Step):
    _draws = _runs_user_code = True

    def __init__(self, function: Callable[..., Any], owner: str = "map") -> None:
        self._function, self._calls = function, _random.SeededCalls()
        self._name = f"{owner}'s function {getattr(function, '__name__', type(function).__name__)}"

    def _apply(self, columns: list[Column], keys: Column) -> list[Column]:
        rows = list(zip(*map(_rows.cells, columns), strict=True))
        results = self._calls(self._call, rows, _rows.first_keys(keys).tolist())
        if len(counts := {len(result) for result in results}) > 1:
            raise ValueError(f"{self._name} gave {min(counts)} value(s) for one row and {max(counts)} for another.")
        return _rows.rows_of(results, keys).columns

    def _call(self, values: tuple[Any, ...]) -> list[Any]:
        # Copies, since the function may change its input and be called on it again.
        result = self._function(*(value.copy() for value in values))
        return [_own(value, self._name) for value in (result if isinstance(result, tuple) else (result,))]


class Compose:
    """Transforms and functions, one after the other."""

    def __init__(self, transforms: Any) -> None:
        self._steps = steps_of("Compose", transforms)

    def __call__(self, *values: Any) -> Any:
        """Transform one sample."""
        for step in self._steps:
            result = (step._function if isinstance(step, UserFunction) else step)(*values)  # type: ignore[operator]
            values = result if isinstance(result, tuple) else (result,)
        return result


def steps_of(owner: str, operations: Any) -> list[Step]:
    operations = operations if isinstance(operations, list | tuple) and operations else [operations]
    steps: list[Step] = []
    for operation in operations:
        if isinstance(operation, type):
            raise TypeError(f"{owner} got the class {operation.__name__}. Pass an instance: {operation.__name__}(...).")
        if not callable(operation):
            raise TypeError(f"{owner} takes a transform, a function or a list of them, but got {operation!r}.")
        call = type(operation).__call__  # A user's subclass may have its own.
        if call is Compose.__call__:
            steps += operation._steps
        else:
            steps.append(operation if call is Transform.__call__ else UserFunction(operation))
    return steps


def numpy_dtype(owner: str, dtype: Any) -> np.dtype:
    from cellnet.common.dtype import bfloat16, dtype_to_nptype, pytype_to_dtype

    if pytype_to_dtype(dtype) is bfloat16:
        raise TypeError(f"{owner}: a dataset holds NumPy arrays, which cannot be bfloat16. Cast in the network.")
    return np.dtype(dtype_to_nptype(pytype_to_dtype(dtype)))


def _own(value: Any, owner: str) -> Any:
    return value if _rows.is_picture(value) else _rows.as_array(value, owner)
