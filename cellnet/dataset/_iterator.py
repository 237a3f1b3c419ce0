"""The iterator of a hand-written loop over a dataset."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

from cellnet import _checks
from cellnet.dataset import _loading, _random
from cellnet.dataset._pipeline_stages import Stage


class _Iterator:
    """Ends after each epoch, and then goes on with the next."""

    #: The passes that loops have begun over random data, which a `Snapshot` must know of.
    random_passes = 0

    def __init__(self, stage: Stage, epochs: int, numpy: bool, named: bool) -> None:
        self._stage, self._named = stage, named
        self._epochs = math.inf if epochs == -1 else _checks.integer("An iterator", "num_epochs", epochs)
        self._load = _loading.arrays if _checks.flag("An iterator", "output_numpy", numpy) else _loading.tensors
        self._rows: Iterator[tuple[Any, ...]] | None = None
        self._begun = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        facts = self._stage.facts
        if self._rows is None:
            if self._begun == self._epochs:
                raise RuntimeError(
                    f"This iterator has given its {self._epochs} epoch(s). Make a new one, or pass num_epochs=-1."
                )
            shared = _random.Shared.by_seeding() if facts.origin.shares_draws else None
            self._rows = self._load(self._stage, replace(self._stage.epoch(facts.origin.passes), shared=shared))
            self._begun += 1
            facts.origin.passes += 1
            _Iterator.random_passes += bool(facts.shuffled or facts.draws or facts.shuffles > 1)
        try:
            row = next(self._rows)
        except StopIteration:
            self._rows = None
            raise
        return dict(zip(facts.names, row, strict=True)) if self._named else list(row)
