"""The private functions of MindSpore's initializers, with which programs write their own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch.nn.init import calculate_gain as calculate_gain

from cellnet import _checks
from cellnet.common._shared import INITIALIZERS, fans, initializer_draws
from cellnet.common.initializer import Initializer


def assignment(arr: np.ndarray, num: Any) -> np.ndarray:
    arr[...] = num
    return arr


def correct_fan(shape: Sequence[int], mode: str) -> int:
    mode = _checks.choice("_calculate_correct_fan", "mode", mode.lower(), ("fan_in", "fan_out"))
    return fans(shape)[mode == "fan_out"]


def random_uniform(a: float, b: float, shape: Sequence[int]) -> np.ndarray:
    return initializer_draws().uniform(a, b, shape).astype(np.float32)


def random_normal(mean: float, sigma: float, shape: Sequence[int]) -> np.ndarray:
    return initializer_draws().normal(mean, sigma, shape).astype(np.float32)


def register(*aliases: str) -> Callable[[type[Initializer]], type[Initializer]]:
    """A decorator that lets `initializer` find a class by its name and by `aliases`. A name keeps its first class."""

    def decorate(cls: type[Initializer]) -> type[Initializer]:
        for name in (cls.__name__, *aliases):
            INITIALIZERS.setdefault(name.lower(), cls)
        return cls

    return decorate
