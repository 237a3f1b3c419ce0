"""The normal and the uniform distribution."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from cellnet import _checks, _messages, ops
from cellnet.common import Tensor, _tracing, float32
from cellnet.common._wrapping import unwrap, wrap
from cellnet.nn.cell import Cell

__all__ = ["Normal", "Uniform"]

_LOG_SQRT_2_PI = math.log(2 * math.pi) / 2


class _Distribution(Cell):
    """A standard distribution, shifted and scaled: ``location + scale * z``.

    Each method takes the distribution's two arguments after its own, in place of those that it was built with.
    """

    _kind: str
    _arguments: tuple[str, str]
    #: Of the standard distribution.
    _mean: float
    _variance: float
    _entropy: float

    def __init__(self, first: Any, second: Any, seed: int | None, dtype: Any, name: str) -> None:
        super().__init__()
        # To MindSpore 0 means no seed too.
        self.seed, self.dtype, self.name = seed or None, dtype, name
        self._first, self._second = (
            value if value is None or isinstance(value, Tensor) else Tensor(value, dtype) for value in (first, second)
        )
        # A Tensor may be computed in a graph, where its values are unknown.
        plain = not any(value is None or isinstance(value, Tensor) for value in (first, second))
        if plain and not _tracing.state.tracing and not (self._location_and_scale()[1] > 0).all():
            raise ValueError(
                f"{self._kind}: {self._arguments[0]}={first!r} and {self._arguments[1]}={second!r} leave no spread. "
                f"Use a larger {self._arguments[1]}."
            )

    def construct(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """Call the method `name`."""
        return getattr(self, name)(*args, **kwargs)

    def get_dist_type(self) -> str:
        """The name that `kl_loss` takes for this kind of distribution."""
        return self._kind

    def get_dist_args(self, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        """The two arguments, in one shape."""
        if len(args) > 2 or not kwargs.keys() <= set(self._arguments[len(args) :]):
            raise TypeError(f"{self._kind} takes {' and '.join(self._arguments)}, but got {(*args, *kwargs)}.")
        given, values = dict(zip(self._arguments, args, strict=False)) | kwargs, []
        for name, own in zip(self._arguments, (self._first, self._second), strict=True):
            value = own if given.get(name) is None else given[name]
            if value is None:
                raise ValueError(f"{self._describe()} was built without {name}, so the call must give it.")
            values.append(self._cast(value))
        return tuple(map(wrap, torch.broadcast_tensors(*values)))

    def mean(self, *args: Any, **kwargs: Any) -> Tensor:
        """The expected value."""
        location, scale = self._location_and_scale(*args, **kwargs)
        return wrap(location + scale * self._mean)

    def var(self, *args: Any, **kwargs: Any) -> Tensor:
        """The variance."""
        return self.sd(*args, **kwargs).square()

    def sd(self, *args: Any, **kwargs: Any) -> Tensor:
        """The standard deviation."""
        return wrap(self._location_and_scale(*args, **kwargs)[1] * self._variance**0.5)

    def entropy(self, *args: Any, **kwargs: Any) -> Tensor:
        """The entropy in nats."""
        return wrap(self._location_and_scale(*args, **kwargs)[1].log() + self._entropy)

    def log_prob(self, value: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The logarithm of the density at `value`."""
        location, scale = self._location_and_scale(*args, **kwargs)
        return wrap(self._log_density((self._cast(value) - location) / scale) - scale.log())

    def prob(self, value: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The density at `value`."""
        return self.log_prob(value, *args, **kwargs).exp()

    def cdf(self, value: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The probability of `value` or less."""
        location, scale = self._location_and_scale(*args, **kwargs)
        return wrap(self._cdf((self._cast(value) - location) / scale))

    def log_cdf(self, value: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The logarithm of `cdf`."""
        return self.cdf(value, *args, **kwargs).log()

    def survival_function(self, value: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The probability of more than `value`."""
        return 1 - self.cdf(value, *args, **kwargs)

    def log_survival(self, value: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The logarithm of `survival_function`."""
        return self.survival_function(value, *args, **kwargs).log()

    def kl_loss(self, dist: str, *args: Any, **kwargs: Any) -> Tensor:
        """``KL(this || other)``. `dist` is this one's kind, and the other's two arguments come next, in order."""
        _checks.choice(f"{self._kind}.kl_loss", "dist", dist, (self._kind,))
        rest, other = list(args), []
        for name in self._arguments:
            other.append(rest.pop(0) if rest else kwargs.pop(f"{name}_b", None))
            if other[-1] is None:
                raise TypeError(f"{self._kind}.kl_loss needs the other distribution's {name}, as {name}_b.")
        return wrap(self._divergence(*self._location_and_scale(*rest, **kwargs), *self._location_and_scale(*other)))

    def cross_entropy(self, dist: str, *args: Any, **kwargs: Any) -> Tensor:
        """`entropy` plus `kl_loss`."""
        own = {name: value for name, value in kwargs.items() if not name.endswith("_b")}
        return self.kl_loss(dist, *args, **kwargs) + self.entropy(*args[2:], **own)

    def sample(self, shape: Sequence[int] = (), *args: Any, **kwargs: Any) -> Tensor:
        """Draws of `shape` followed by the arguments' shape. They have a gradient by the arguments."""
        location, scale = self._location_and_scale(*args, **kwargs)
        return wrap(location + scale * self._draw((*shape, *location.shape))._data)

    def _cast(self, value: Any) -> torch.Tensor:
        return unwrap(value).to(self.dtype._torch)

    def _location_and_scale(self, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, torch.Tensor]:
        first, second = self.get_dist_args(*args, **kwargs)
        return first._data, second._data

    _draw: Any
    _log_density: Any
    _cdf: Any
    _divergence: Any


class Normal(_Distribution):
    """The normal distribution. A method also takes `mean` and `sd` after its own arguments, in place of these.

    >>> Normal(0.0, 1.0).cdf(Tensor(3.0), 3.0).item()
    0.5

    Args:
        seed: Draw from this seed's own stream. A step that does so runs op by op.
    """

    _kind, _arguments = "Normal", ("mean", "sd")
    _mean, _variance, _entropy = 0.0, 1.0, _LOG_SQRT_2_PI + 0.5

    def __init__(
        self, mean: Any = None, sd: Any = None, seed: int | None = None, dtype: Any = float32, name: str = "Normal"
    ) -> None:
        super().__init__(mean, sd, seed, dtype, name)

    def mode(self, *args: Any, **kwargs: Any) -> Tensor:
        """The most likely value."""
        return self.mean(*args, **kwargs)

    def _draw(self, shape: tuple[int, ...]) -> Tensor:
        return ops.randn(shape, dtype=self.dtype, seed=self.seed)

    def _log_density(self, z: torch.Tensor) -> torch.Tensor:
        return -z.square() / 2 - _LOG_SQRT_2_PI

    def _cdf(self, z: torch.Tensor) -> torch.Tensor:
        return torch.erfc(-z / math.sqrt(2)) / 2

    def _divergence(self, mean: Any, sd: Any, mean_b: Any, sd_b: Any) -> torch.Tensor:
        return (((mean - mean_b) / sd_b).square() + (sd / sd_b).square() - 1) / 2 - (sd / sd_b).log()


class Uniform(_Distribution):
    """The uniform distribution from `low` to `high`. Its methods and `seed` are as for `Normal`."""

    _kind, _arguments = "Uniform", ("low", "high")
    _mean, _variance, _entropy = 0.5, 1 / 12, 0.0

    def __init__(
        self, low: Any = None, high: Any = None, seed: int | None = None, dtype: Any = float32, name: str = "Uniform"
    ) -> None:
        super().__init__(low, high, seed, dtype, name)

    def _location_and_scale(self, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, torch.Tensor]:
        low, high = super()._location_and_scale(*args, **kwargs)
        return low, high - low

    def _draw(self, shape: tuple[int, ...]) -> Tensor:
        return ops.rand(shape, dtype=self.dtype, seed=self.seed)

    def _log_density(self, z: torch.Tensor) -> torch.Tensor:
        return ((z >= 0) & (z <= 1)).to(z.dtype).log()

    def _cdf(self, z: torch.Tensor) -> torch.Tensor:
        return z.clamp(0, 1)

    def _divergence(self, low: Any, width: Any, low_b: Any, width_b: Any) -> torch.Tensor:
        return torch.where((low >= low_b) & (low - low_b + width <= width_b), (width_b / width).log(), math.inf)


if not TYPE_CHECKING:
    __getattr__ = _messages.explain_lacking(__name__)
