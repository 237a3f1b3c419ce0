"""State, control and random numbers."""

from collections.abc import Callable, Sequence
from typing import Any

from cellnet import _checks
from cellnet.common import Tensor, _hooks, _tracing, int32
from cellnet.ops import _labels
from cellnet.ops import function as F
from cellnet.ops.operations._from_functions import *  # noqa: F403
from cellnet.ops.primitive import Primitive, _export_classes


class _Scatter(Primitive):
    """Writes never overlap, so `use_locking` changes nothing."""

    _function: Any

    def __init__(self, use_locking: bool = False) -> None:
        self.use_locking = use_locking

    def __call__(self, input_x: Any, indices: Tensor, updates: Tensor) -> Tensor:
        return self._function(input_x, indices, updates)


class ScatterAdd(_Scatter):
    """`scatter_add` as a class."""

    _function = staticmethod(F.scatter_add)


class ScatterNdAdd(_Scatter):
    """`scatter_nd_add` as a class."""

    _function = staticmethod(F.scatter_nd_add)


class ScatterUpdate(_Scatter):
    """`scatter_update` as a class."""

    _function = staticmethod(F.scatter_update)

    def __init__(self, use_locking: bool = True) -> None:
        super().__init__(use_locking)


class ScatterNdUpdate(ScatterUpdate):
    """`scatter_nd_update` as a class."""

    _function = staticmethod(F.scatter_nd_update)


class Print(Primitive):
    """``print``. A step that uses it runs op by op."""

    def __call__(self, *values: Any) -> None:
        _tracing.refuse("prints")
        print(*values, sep="\n")


class HookBackward(Primitive):
    """Returns its inputs. The backward pass calls `hook_fn` with the tuple of their gradients; it may return others."""

    def __init__(self, hook_fn: Callable[..., Any], cell_id: str = "") -> None:
        _hooks.check(hook_fn)
        self.hook_fn = hook_fn

    def __call__(self, *inputs: Tensor) -> Any:
        outputs = _hooks.intercept(inputs, self.hook_fn)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


class InsertGradientOf(Primitive):
    """Returns its input, whose gradient becomes ``f(gradient)``."""

    def __init__(self, f: Callable[[Tensor], Any]) -> None:
        _hooks.check(f)
        self.f = f

    def __call__(self, input_x: Tensor) -> Tensor:
        return _hooks.intercept([input_x], lambda gradients: self.f(*gradients))[0]


class _Random(Primitive):
    def __init__(self, seed: int = 0, seed2: int = 0) -> None:
        seeds = [
            _checks.integer(self.name, name, value, minimum=0) for name, value in (("seed", seed), ("seed2", seed2))
        ]
        self._seed = seeds[0] + (seeds[1] << 32) or None


class StandardNormal(_Random):
    """`standard_normal`. Two seeds of 0 mean none."""

    def __call__(self, shape: Sequence[int]) -> Tensor:
        return F.standard_normal(shape, self._seed)


class UniformReal(_Random):
    """`rand`. Two seeds of 0 mean none."""

    def __call__(self, shape: Sequence[int]) -> Tensor:
        return F.rand(shape, seed=self._seed)


class UniformInt(_Random):
    """`uniform` in int32. Two seeds of 0 mean none."""

    def __call__(self, shape: Sequence[int], minval: Any, maxval: Any) -> Tensor:
        return F.uniform(shape, minval, maxval, self._seed, int32)


class Randperm(Primitive):
    """The numbers below `n`, a Tensor of shape (1,), in a random order. `pad` follows them up to `max_length`."""

    def __init__(self, max_length: int = 1, pad: int = -1, dtype: Any = int32) -> None:
        self.max_length, self.pad, self.dtype = _checks.integer("Randperm", "max_length", max_length), pad, dtype

    def __call__(self, n: Tensor) -> Tensor:
        advice = f" as n, which must be from 0 to max_length, {self.max_length}."
        used = F.arange(self.max_length) < _labels.in_range(n._data, self.max_length + 1, "Randperm got", advice)
        return F.where(used, F.where(used, F.rand(self.max_length), 1.0).argsort(), self.pad).to(self.dtype)


_export_classes(globals())
