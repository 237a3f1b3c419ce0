"""Transforms that choose at random, for each row, which other transforms to apply."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cellnet import _checks
from cellnet.dataset import _random, _rows
from cellnet.dataset._rows import Column, Rows
from cellnet.dataset._transform import Step, Transform, steps_of


class Chooser(Transform):
    """Applies some of its `options`, each of which is a transform, a function or a list of them."""

    _draws = True

    def __init__(self, options: Sequence[Any]) -> None:
        owner = type(self).__name__
        if not isinstance(options, list | tuple) or not options:
            raise TypeError(f"{owner} takes a list of transforms, but got {options!r:.80}.")
        self._options: list[list[Step]] = [steps_of(owner, option) for option in options]
        self._runs_user_code = any(step._runs_user_code for steps in self._options for step in steps)

    def _plan(self, draws: np.ndarray) -> np.ndarray:
        """The options to apply, in their order, from a row of uniform numbers and a second one, with one for each."""
        raise NotImplementedError

    def _apply(self, columns: list[Column], keys: Column) -> list[Column]:
        draws = _random.uniform(_rows.first_keys(_rows.salted(keys, 0)), 2 * len(self._options))
        numbers: dict[tuple[int, ...], int] = {}
        groups = [numbers.setdefault(tuple(self._plan(own.reshape(2, -1))), len(numbers)) for own in draws.T]
        plans = list(numbers)

        def planned(group: int, places: np.ndarray) -> Rows:
            rows = Rows(columns, keys).pick(places)
            for salt, step in enumerate((step for option in plans[group] for step in self._options[option]), 1):
                rows.columns = step._apply(rows.columns, _rows.salted(rows.keys, salt))
            return rows

        return _rows.by_group(np.array(groups), planned).columns


class RandomChoice(Chooser):
    """Apply one of `transforms`."""

    def __init__(self, transforms: Sequence[Any]) -> None:
        super().__init__(transforms)

    def _plan(self, draws: np.ndarray) -> np.ndarray:
        return draws[0].argsort()[:1]


class RandomOrder(Chooser):
    """Apply all `transforms`, in a random order."""

    def __init__(self, transforms: Sequence[Any]) -> None:
        super().__init__(transforms)

    def _plan(self, draws: np.ndarray) -> np.ndarray:
        return draws[0].argsort()


class RandomApply(Chooser):
    """With the probability `prob` apply all `transforms`, and otherwise none."""

    def __init__(self, transforms: Sequence[Any], prob: float = 0.5) -> None:
        super().__init__([transforms])
        self._probability = _checks.number(type(self).__name__, "prob", prob, 0, 1)

    def _plan(self, draws: np.ndarray) -> np.ndarray:
        return np.flatnonzero(draws[0] < self._probability)
