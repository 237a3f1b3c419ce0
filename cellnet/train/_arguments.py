"""How the columns of a batch become the arguments of a network."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from cellnet import _config, _messages, nn
from cellnet.common import Tensor, _tracing
from cellnet.common._tree import DICTS, Keywords, is_sequence, map_leaves
from cellnet.compiler._shared import Opaque
from cellnet.dataset._shared import Named, Step, is_text
from cellnet.nn._shared import TorchModule

_LABELS = ("labels", "label")


class Arguments:
    """For calls of `cell`: a network, or a step around one. With a loss between the two, the labels come last."""

    def __init__(self, cell: nn.Cell, columns: Sequence[str] = ()) -> None:
        self._cell, self._network, self._labelled = cell, *_network_in(cell)
        network = self._network
        function = network.to_torch().forward if isinstance(network, TorchModule) else network.construct
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        self._kinds = {p.kind for p in parameters}
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._names = [p.name for p in named]
        self._positional = [p.name for p in named if p.kind is not p.KEYWORD_ONLY]
        self._required = {p.name for p in named if p.default is p.empty}
        self._columns, self._warned = columns, False
        self._check_order(columns)

    def of(self, batch: Step, labelled: bool | None = None) -> list[Any]:
        """The arguments for `batch`. A dict's values go by name if its keys fit, and all else by position."""
        labelled = self._labelled if labelled is None else labelled
        if isinstance(batch, Named) and batch and (named := self._by_name(batch, labelled)) is not None:
            return named
        if labelled and len(batch) != 2:
            self._check_columns(batch)
        return list(batch)

    def call(self, arguments: Sequence[Any]) -> Any:
        """The Cell's result."""
        if all(type(argument) is Tensor for argument in arguments):
            return self._cell(*arguments)
        # The Cell keeps them, since its graphs outlive this loop.
        holders, numbers = vars(self._cell).setdefault("_cellnet_strings", _Holders()), itertools.count()

        def held(values: Any) -> Any:
            holder = holders.setdefault(next(numbers), _Strings())
            holder.values = values
            return holder if _config.settings.mode == _config.GRAPH_MODE else values

        result = self._cell(*(_map_text(held, argument) for argument in arguments))
        return map_leaves(lambda leaf: leaf.values if isinstance(leaf, _Strings) else leaf, result)

    def has_labels(self, batch: Step, has_loss: bool) -> bool | None:
        """Whether `batch` has labels beside the network's inputs. None means that there is no telling."""
        if isinstance(batch, Named):
            if self._named_label(batch.names) and (has_loss or not set(batch.names) <= set(self._names)):
                return True
            if self._fit(batch.names):
                return False
        if len(batch) <= max(len(self._required), 1):
            return False
        if len(batch) > len(self._names) and Parameter.VAR_POSITIONAL not in self._kinds:
            return True
        are_inputs = bool(self._columns) and set(self._columns) == set(self._positional[: len(batch)])
        return False if are_inputs and not (has_loss and self._named_label(self._columns)) else None

    def _by_name(self, batch: Named, labelled: bool) -> list[Any] | None:
        keys, inputs = batch.names, dict(zip(batch.names, batch, strict=True))
        others = [key for key in keys if key not in self._names]
        label = self._named_label(keys) or (others[0] if len(others) == 1 else keys[-1])
        labels = [inputs.pop(label)] if labelled else []
        if self._fit(list(inputs)):
            if inputs.keys() == set(first := self._positional[: len(inputs)]):
                return [*(inputs[name] for name in first), *labels]
            # A train step passes on positional arguments alone, so the network itself unpacks these.
            if not any(hook.function is _unpack for hook in self._network._cellnet_hooks):
                self._network.register_forward_pre_hook(_unpack, prepend=True, with_kwargs=True)
            return [Keywords(inputs), *labels]
        is_stranger = inputs.keys().isdisjoint(self._names)
        takes_one = len(self._names) == 1 and Parameter.VAR_POSITIONAL not in self._kinds
        if is_stranger and takes_one and len(inputs) > 1 and not labelled:
            return [inputs]
        if labelled and set(keys) == {"data", "label"} and is_stranger:  # WithLossCell's own arguments.
            return [*inputs.values(), *labels]
        if not self._warned and (not is_stranger or (labelled and label != keys[-1])):
            self._warned = True
            _messages.warn(
                f"The batch's keys {list(keys)} do not all fit the arguments {self._names} of {self._network.cls_name}"
                f", so its values are passed in their order{', the last as the labels' * labelled}. To pass them by "
                "name, rename or remove keys. To keep this order, give a tuple."
            )
        return None

    def _named_label(self, keys: Sequence[Any]) -> str | None:
        return next((name for name in _LABELS if name in keys and name not in self._required), None)

    def _fit(self, keys: Sequence[Any]) -> bool:
        given = set(keys)
        if not given or not self._required <= given:
            return False
        # While an argument has no key, a key with no argument may be meant for it.
        takes_all = self._kinds & {Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL} == {Parameter.VAR_KEYWORD}
        return given <= set(self._names) or (takes_all and given >= set(self._positional))

    def _check_order(self, columns: Sequence[str]) -> None:
        """A pipeline's columns go by position, as in MindSpore, even if their names say otherwise."""
        for column, argument in zip(columns[:-1] if self._labelled else columns, self._positional, strict=False):
            if column != argument and column in self._positional and argument in columns:
                _messages.warn(
                    f"A dataset's columns are passed in their order, so {column!r} becomes the argument {argument!r} "
                    f"of {self._network.cls_name}. Put {list(columns)} in the order of its arguments "
                    f"{self._positional} with dataset.project([...]){', with the labels last' * self._labelled}."
                )
                return

    def _check_columns(self, batch: Step) -> None:
        if len(batch) < 2:
            raise ValueError(
                f"A Model with a loss_fn needs batches of data and labels, but got {len(batch)} column(s). "
                "Arrays become such batches with NumpySlicesDataset((x, y)).batch(32)."
            )
        try:
            self._signature.bind(*batch[:-1])
        except TypeError:
            raise ValueError(
                f"A Model with a loss_fn needs batches of data and labels, but got {len(batch)} column(s), and "
                f"{self._network.cls_name} does not take {len(batch) - 1} inputs. Keep its inputs and then the labels, "
                "or leave loss_fn out and give a network that takes all columns and returns the loss."
            ) from None


def _network_in(cell: Any) -> tuple[Any, bool]:
    """The Cell whose arguments the columns become, and whether the last one goes to a loss instead."""
    construct, inner = type(cell).construct, None
    if construct is nn.WithLossCell.construct:
        inner = cell._backbone
    elif construct is nn.WithEvalCell.construct:
        inner = cell._network
    elif isinstance(cell, nn.TrainOneStepCell) and isinstance(cell.network, nn.Cell):
        first = next(iter(inspect.signature(cell.construct).parameters.values()), None)
        if first and first.kind is Parameter.VAR_POSITIONAL:
            return _network_in(cell.network)
    return (inner, True) if isinstance(inner, nn.Cell) else (cell, False)


def _unpack(cell: nn.Cell, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return ((), dict(args[0])) if args and type(args[0]) is Keywords else None


class _Strings(Sequence[Any], Opaque):
    """Holds a column of strings, batch after batch. So new strings cost no recompile, as long as none is read."""

    values: Any

    def __len__(self) -> int:
        return len(self._read())

    def __getitem__(self, index: Any) -> Any:
        return self._read()[index]

    def __repr__(self) -> str:
        return repr(self._read())

    def __eq__(self, other: object) -> Any:
        return self._read() == other

    __hash__ = object.__hash__

    def _read(self) -> Any:
        _tracing.refuse("reads a batch's strings")
        return self.values


class _Holders(dict[int, _Strings], Opaque):
    """One for each column of strings, by its number."""


def _map_text(function: Callable[[Any], Any], value: Any) -> Any:
    if is_text(value):
        return function(value.tolist() if isinstance(value, np.ndarray) else value)
    if type(value) in DICTS:
        return type(value)((key, _map_text(function, item)) for key, item in value.items())
    if is_sequence(value):
        return getattr(value, "_make", type(value))([_map_text(function, item) for item in value])
    return value
