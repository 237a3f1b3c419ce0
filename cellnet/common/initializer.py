"""Rules for the first values of a Parameter. They draw on the CPU, so every device starts alike."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.init import calculate_gain

from cellnet import _checks, _config, _messages
from cellnet.common import _tracing
from cellnet.common.dtype import float32
from cellnet.common.tensor import Tensor

__all__ = [
    "Constant", "Dirac", "HeNormal", "HeUniform", "Identity", "Initializer", "Normal", "One", "Orthogonal",
    "TruncatedNormal", "Uniform", "VarianceScaling", "XavierNormal", "XavierUniform", "Zero", "initializer",
]  # fmt: skip


class Initializer:
    """The base class. A subclass fills the NumPy array that its ``_initialize`` is given."""

    def __init__(self, **kwargs: Any) -> None:
        pass

    def _initialize(self, arr: np.ndarray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _initialize(self, arr), which fills arr.")

    def __call__(self, arr: np.ndarray) -> None:
        self._initialize(arr)

    def _array(self, shape: int | Sequence[int]) -> np.ndarray:
        array = np.zeros(shape)
        self._initialize(array)
        return array


class Constant(Initializer):
    """Every element is `value`."""

    def __init__(self, value: float) -> None:
        self.value = value

    def _initialize(self, arr: np.ndarray) -> None:
        arr[...] = self.value


class Zero(Constant):
    """All zeros."""

    def __init__(self) -> None:
        super().__init__(0)


class One(Constant):
    """All ones."""

    def __init__(self) -> None:
        super().__init__(1)


class Uniform(Initializer):
    """Uniform from ``-scale`` to `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        self.scale = scale

    def _initialize(self, arr: np.ndarray) -> None:
        arr[...] = _random().uniform(-self.scale, self.scale, arr.shape)


class Normal(Initializer):
    """Normal. The standard deviation comes first."""

    def __init__(self, sigma: float = 0.01, mean: float = 0.0) -> None:
        self.sigma, self.mean = sigma, mean

    def _initialize(self, arr: np.ndarray) -> None:
        arr[...] = _random().normal(self.mean, self.sigma, arr.shape)


class TruncatedNormal(Initializer):
    """Normal, without the values below `a` and above `b`. These are absolute, not multiples of `sigma`."""

    def __init__(self, sigma: float = 0.01, mean: float = 0.0, a: float = -2.0, b: float = 2.0) -> None:
        if not a < b:
            raise ValueError(f"TruncatedNormal: a must be below b, but got a={a} and b={b}.")
        self.sigma, self.mean, self.a, self.b = sigma, mean, a, b

    def _initialize(self, arr: np.ndarray) -> None:
        from scipy.special import ndtr, ndtri

        low, high = (self.a - self.mean) / self.sigma, (self.b - self.mean) / self.sigma
        if low <= 0 <= high:  # The same draws as truncnorm's, which pays many times over for precision in a far tail.
            shares = _random().uniform(ndtr(low), ndtr(high), arr.shape)
            arr[...] = self.mean + self.sigma * ndtri(shares).clip(low, high)
        else:
            from scipy.stats import truncnorm

            arr[...] = truncnorm.rvs(low, high, self.mean, self.sigma, arr.shape, random_state=_random())


class _Xavier(Initializer):
    def __init__(self, gain: float = 1) -> None:
        self.gain = gain

    def _sigma(self, arr: np.ndarray) -> float:
        return self.gain * math.sqrt(2 / sum(_fans(arr.shape)))


class XavierUniform(_Xavier):
    """Uniform with variance ``gain**2 * 2 / (fan_in + fan_out)``."""

    def _initialize(self, arr: np.ndarray) -> None:
        Uniform(math.sqrt(3) * self._sigma(arr))(arr)


class XavierNormal(_Xavier):
    """Normal with variance ``gain**2 * 2 / (fan_in + fan_out)``."""

    def _initialize(self, arr: np.ndarray) -> None:
        Normal(self._sigma(arr))(arr)


class _He(Initializer):
    def __init__(self, negative_slope: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> None:
        self.negative_slope, self.nonlinearity = negative_slope, nonlinearity
        self.mode = _checks.choice(type(self).__name__, "mode", mode.lower(), ("fan_in", "fan_out"))

    def _sigma(self, arr: np.ndarray) -> float:
        gain = calculate_gain(self.nonlinearity, self.negative_slope)  # type: ignore[arg-type]
        return gain / math.sqrt(_fans(arr.shape)[self.mode == "fan_out"])


class HeUniform(_He):
    """Uniform with variance ``gain**2 / fan``, where the gain suits `nonlinearity`."""

    def _initialize(self, arr: np.ndarray) -> None:
        Uniform(math.sqrt(3) * self._sigma(arr))(arr)


class HeNormal(_He):
    """Normal with variance ``gain**2 / fan``, where the gain suits `nonlinearity`."""

    def _initialize(self, arr: np.ndarray) -> None:
        Normal(self._sigma(arr))(arr)


class VarianceScaling(Initializer):
    """Variance ``scale / fan``. A ``'truncated_normal'`` is cut off at two standard deviations."""

    def __init__(self, scale: float = 1.0, mode: str = "fan_in", distribution: str = "truncated_normal") -> None:
        owner, distributions = "VarianceScaling", ("uniform", "truncated_normal", "untruncated_normal")
        self.scale = _checks.number(owner, "scale", scale)
        self.mode = _checks.choice(owner, "mode", mode, ("fan_in", "fan_out", "fan_avg"))
        self.distribution = _checks.choice(owner, "distribution", distribution, distributions)

    def _initialize(self, arr: np.ndarray) -> None:
        fans = _fans(arr.shape)
        sigma = math.sqrt(self.scale / (sum(fans) / 2 if self.mode == "fan_avg" else fans[self.mode == "fan_out"]))
        if self.distribution == "truncated_normal":
            sigma /= 0.8796256610342398  # What the cut leaves of a deviation of 1.
            TruncatedNormal(sigma, 0, -2 * sigma, 2 * sigma)(arr)
        else:
            (Uniform(math.sqrt(3) * sigma) if self.distribution == "uniform" else Normal(sigma))(arr)


class Orthogonal(Initializer):
    """`gain` times a random matrix with orthonormal rows or columns. The axes after the first count as one."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain

    def _initialize(self, arr: np.ndarray) -> None:
        columns, rows = _fans(arr.shape)[0], len(arr)
        q, r = np.linalg.qr(_random().normal(size=(max(rows, columns), min(rows, columns))))
        q *= np.sign(r.diagonal())
        arr[...] = self.gain * (q.T if rows < columns else q).reshape(arr.shape)


class Identity(Initializer):
    """Ones on a matrix's diagonal."""

    def _initialize(self, arr: np.ndarray) -> None:
        if arr.ndim != 2:
            raise ValueError(f"Identity fills a matrix, but got shape {arr.shape}. For a convolution, use Dirac.")
        arr[...] = np.eye(*arr.shape)


class Dirac(Initializer):
    """The weight of a convolution that passes its channels on unchanged."""

    def __init__(self, groups: int = 1) -> None:
        self.groups = _checks.integer("Dirac", "groups", groups)

    def _initialize(self, arr: np.ndarray) -> None:
        arr[...] = torch.nn.init.dirac_(torch.empty(arr.shape), self.groups).numpy()


_BY_NAME: dict[str, type[Initializer]] = {
    "zeros": Zero, "zero": Zero, "ones": One, "one": One, "uniform": Uniform, "normal": Normal,
    "truncatednormal": TruncatedNormal, "xavieruniform": XavierUniform, "xavier_uniform": XavierUniform,
    "xaviernormal": XavierNormal, "xavier_normal": XavierNormal, "heuniform": HeUniform, "he_uniform": HeUniform,
    "henormal": HeNormal, "he_normal": HeNormal, "variancescaling": VarianceScaling, "orthogonal": Orthogonal,
    "identity": Identity, "dirac": Dirac,
}  # fmt: skip


def initializer(init: Any, shape: int | Sequence[int] | None = None, dtype: Any = float32) -> Tensor:
    """A Tensor filled by `init`: an `Initializer`, its name, a number, or an array, which keeps its own dtype.

    >>> initializer("ones", (2,)).asnumpy()
    array([1., 1.], dtype=float32)
    """
    size = None if shape is None else tuple(np.atleast_1d(shape).astype(int).tolist())
    if isinstance(init, Tensor | np.ndarray):
        if size is not None and init.shape != size:
            raise ValueError(f"The initial value has shape {init.shape}, but shape {size} is needed.")
        return Tensor(init)
    if isinstance(init, str):
        name = init.lower() if init.lower() in _BY_NAME else init.lower().replace("_", "")
        if name not in _BY_NAME:
            raise ValueError(f"There is no initializer {init!r}.{_messages.did_you_mean(name, _BY_NAME)}")
        init = _BY_NAME[name]()
    elif isinstance(init, numbers.Real):
        init = Constant(float(init))
    if not isinstance(init, Initializer):
        raise TypeError(f"init must be an Initializer, its name, a number or an array, but got {init!r}.")
    return Tensor(dtype=dtype, shape=size or (), init=init)


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    if len(shape) < 2:
        raise ValueError(f"This initializer needs two or more axes, but got shape {shape}. Use Uniform or Normal.")
    window = math.prod(shape[2:])
    return shape[1] * window, shape[0] * window


def _random() -> np.random.Generator:
    _tracing.refuse("draws random numbers from an initializer")
    # Many programs seed NumPy alone, and so get the same weights in every run of MindSpore.
    return _config.weight_stream or np.random.default_rng(np.random.randint(2**32, size=2))
