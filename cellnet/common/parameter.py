"""Parameters: named tensors that training updates in place."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from cellnet import _checks
from cellnet.common import _hooks, _indexing, _tracing
from cellnet.common._hooks import Hook, HookHandle
from cellnet.common._wrapping import unwrap, wrap
from cellnet.common.initializer import initializer
from cellnet.common.tensor import Tensor

__all__ = ["Parameter", "ParameterTuple"]


class Parameter(Tensor):
    """A tensor whose value is state: a weight, a statistic or an optimizer's moment.

    Its memory moves only if it is sharded or gets another shape or dtype, so a compiled step sees every `set_data`
    with no new compile.

    Args:
        default_input: The first value, which is copied.
        name: By default, the attribute path at which a Cell holds it.
        requires_grad: With False it is not trained.
        layerwise_parallel: With True each rank keeps its own: it is neither broadcast nor reduced.
        parallel_optimizer: With False every rank keeps its whole optimizer state, under ``enable_parallel_optimizer``.
    """

    # `_data` is `_storage` itself, except while a gradient with respect to this Parameter is being taken.
    __slots__ = ("__dict__", "_storage")
    #: The name until a Cell gives it one.
    _UNNAMED = "Parameter"
    #: Under `vmap`: the Parameter that it is a slice of.
    _cellnet_whole: "Parameter | None" = None
    _cellnet_hooks: tuple[Hook, ...] = ()
    #: It is a table, whose gradients record the rows that were looked up. The first such lookup sets this.
    _cellnet_looked_up = False
    #: It is a `MapParameter`.
    _cellnet_has_keys = False
    #: It is optimizer state of which this rank has only a part.
    _cellnet_sharded = False
    #: How often it got another shape or dtype, and so other memory, which a graph must notice.
    _cellnet_moves = 0
    parallel_optimizer = True
    #: Programs ask whether it is in a parameter server's cache.
    cache_enable = False

    def __init__(
        self,
        default_input: Any,
        name: str | None = None,
        requires_grad: bool = True,
        layerwise_parallel: bool = False,
        parallel_optimizer: bool = True,
    ) -> None:
        _tracing.refuse("creates a Parameter")
        dtype = torch.int32 if type(default_input) is int else None
        value = default_input if type(default_input) is Tensor else Tensor(default_input, dtype)
        if value._data.is_complex():
            raise NotImplementedError("A complex Parameter is not implemented. Hold its two parts as real ones.")
        self._storage = self._data = value._data.detach().clone(memory_format=torch.contiguous_format)
        self.name = self._UNNAMED if name is None else name
        self.requires_grad = _checks.flag("Parameter", "requires_grad", requires_grad)
        self.layerwise_parallel = _checks.flag("Parameter", "layerwise_parallel", layerwise_parallel)
        self.parallel_optimizer = _checks.flag("Parameter", "parallel_optimizer", parallel_optimizer)

    def set_data(self, data: Any, slice_shape: bool = False) -> "Parameter":
        """Overwrite the value with `data`, cast to this Parameter's dtype. A Python number fills it.

        With `slice_shape` the shape may change. An optimizer that was built before then no longer fits.
        """
        if isinstance(data, (int, float, *_tracing.SYMBOLS)):
            self._storage.fill_(data)  # type: ignore[arg-type]
            return self
        value = unwrap(data)
        if value.is_floating_point() and not self._storage.is_floating_point():
            raise TypeError(
                f"Parameter {self.name!r} holds {self.dtype}, but the new value is floating. Cast it first."
            )
        if slice_shape and value.shape != self._storage.shape:
            self._replace("set_data", self._storage.new_empty(value.shape))
        if value.shape != self._storage.shape and not value.numel() == self._storage.numel() == 1:
            raise ValueError(
                f"Parameter {self.name!r} has shape {self.shape}, but the new value has shape {tuple(value.shape)}. "
                "Reshape the value, build the layer with the size that it needs, or pass slice_shape=True."
            )
        self._storage.copy_(value.detach().reshape(self._storage.shape))
        return self

    def requires_grad_(self, requires_grad: bool = True) -> "Parameter":
        self.requires_grad = _checks.flag("requires_grad_", "requires_grad", requires_grad)
        return self

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
        """Call `hook` with this Parameter's gradient whenever one is taken. It may return another, of any shape."""
        return _hooks.register(self, Hook("gradient", hook))

    def __setitem__(self, index: Any, value: Any) -> None:
        constant = value._data.detach() if isinstance(value, Tensor) else value
        _indexing.put(self._storage, index, constant)

    def _constant(self) -> Tensor:
        data = wrap(self._storage)
        data._parameter = self
        return data

    def _replace(self, owner: str, data: torch.Tensor) -> None:
        _tracing.refuse(f"gives a Parameter new memory with {owner}")
        if self._data is not self._storage or self._cellnet_whole is not None or self._cellnet_sharded:
            raise ValueError(
                f"{owner} cannot change the shape or dtype of {self.name!r} while it is differentiated, mapped or "
                "sharded. Do that before training."
            )
        if data is not self._storage:
            self._storage = self._data = data
            self._cellnet_moves += 1

    def copy(self) -> Tensor:
        """The present value, as a constant for gradients."""
        return wrap(self._data.detach().clone())

    @property
    def default_input(self) -> "Parameter":
        return self

    @default_input.setter
    def default_input(self, value: Any) -> None:
        self.set_data(value)

    def value(self) -> Tensor:
        """The present value, which later updates leave alone."""
        return wrap(self._data.clone())

    def clone(self, init: Any = "same") -> "Parameter":
        """A new Parameter like this one, with the same values or those of the initializer `init`."""
        if isinstance(init, str) and init == "zeros":  # A whole array would pass through float64.
            value = Tensor.from_torch(initializer(init, (), self.dtype)._data.expand(self.shape))
        else:
            value = self if isinstance(init, str) and init == "same" else initializer(init, self.shape, self.dtype)
        return Parameter(value, self.name, self.requires_grad, self.layerwise_parallel, self.parallel_optimizer)

    def _slice(self, data: torch.Tensor, storage: torch.Tensor) -> "Parameter":
        return _Slice(self, data, storage)

    def __repr__(self) -> str:
        return (
            f"Parameter (name={self.name}, shape={self.shape}, dtype={self.dtype}, requires_grad={self.requires_grad})"
        )

    __str__ = __repr__


class _Slice(Parameter):
    """Under `vmap`: one slice of the Parameter `whole`, in that one's memory."""

    def __init__(self, whole: Parameter, data: torch.Tensor, storage: torch.Tensor) -> None:
        self._cellnet_whole, self._data, self._storage = whole, data, storage
        self.name, self.requires_grad = whole.name, whole.requires_grad
        self.layerwise_parallel = whole.layerwise_parallel


class ParameterTuple(tuple[Parameter, ...]):
    """A tuple of Parameters. A Cell that holds one owns its members under their own names."""

    def __new__(cls, iterable: Iterable[Parameter] = ()) -> "ParameterTuple":
        members = tuple(iterable)
        for member in members:
            if not isinstance(member, Parameter):
                raise TypeError(f"A ParameterTuple holds Parameters, but got {type(member).__name__}.")
        return super().__new__(cls, members)

    def clone(self, prefix: str, init: Any = "same") -> "ParameterTuple":
        """Clones of the members, each named ``<prefix>.<name>``."""
        clones = ParameterTuple(member.clone(init) for member in self)
        for clone in clones:
            clone.name = f"{prefix}.{clone.name}"
        return clones
