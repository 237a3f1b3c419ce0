"""``find_nan``: notes where each NaN and infinity was made, and says so once a call returns a NaN.

One that is masked or dropped on the way is harmless, and so is never reported.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from cellnet import _torch_private
from cellnet.common import Tensor, _tracing
from cellnet.common._tree import leaves
from cellnet.compiler._support import error_sites

# They don't read what their first argument holds.
_OVERWRITING = ("copy_", "fill_", "zero_")


class _Origin(NamedTuple):
    is_nan: bool
    #: It continues "The NaN ...".
    story: str


#: By a tensor's memory. It outlasts a call, since a NaN in a gradient shows only in the next step's loss.
_origins: "weakref.WeakKeyDictionary[torch.UntypedStorage, _Origin]" = weakref.WeakKeyDictionary()


def find_nan(name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """``function(*args, **kwargs)`` op by op. If the result has a NaN, an error says where that began."""
    for key, value in (*enumerate(args), *kwargs.items()):
        for data in _tensors(value):
            if not data.isfinite().all() and data.untyped_storage() not in _origins:
                story = f"was already in argument {key!r} of {name}. Check the data"
                _origins[data.untyped_storage()] = _Origin(bool(data.isnan().any()), story)
    with _tracing.scope(), _torch_private.answering(_Watcher().run):
        result = function(*args, **kwargs)
    for data in _tensors(result):
        if data.isnan().any():
            origin = _origins.get(data.untyped_storage(), _Origin(True, "is in a tensor that it did not compute"))
            raise FloatingPointError(f"{name} returns NaN. The NaN {origin.story}")
    return result


class _Watcher:
    def __init__(self) -> None:
        #: By the number of an autograd node: where its forward operation was called.
        self._sites: dict[int, str] = {}

    def run(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op.__name__.partition(".")[0]
        if op.is_view or "empty" in name:
            return op(*args, **kwargs)
        inputs = _tensors((args[name in _OVERWRITING :], kwargs))
        if any(data.requires_grad for data in inputs) and _torch_private.running_autograd_node() is None:
            self._sites.setdefault(_torch_private.newest_autograd_node(), _site(op))
        written = _tensors(_torch_private.written_values(op, args, kwargs))
        spoiled = _spoiled(inputs) if written else None
        result = op(*args, **kwargs)
        for data, is_nan in _spoiled([*_tensors(result), *written]):
            spoiled = _spoiled(inputs) if spoiled is None else spoiled
            _origins[data.untyped_storage()] = self._origin(op, name, is_nan, spoiled)
        return result

    def _origin(self, op: Any, name: str, is_nan: bool, spoiled: list[tuple[torch.Tensor, bool]]) -> _Origin:
        known = [(_origins.get(data.untyped_storage()), has_nan) for data, has_nan in spoiled]
        for origin, has_nan in known:
            if origin and origin.is_nan == has_nan == is_nan:
                return origin
        node = _torch_private.running_autograd_node()
        site = _site(op) if node is None else self._sites.get(node) or _site(op)
        if any(has_nan == is_nan for _, has_nan in known):
            return _Origin(is_nan, f"was already in a Parameter or another tensor that {name} read.\n{site}")
        if op.namespace == "cellnet" and "reduce" in name:
            return _Origin(is_nan, "came from another rank. Run that rank's batch alone to see where it began")
        story = f"was made by {name}{'' if node is None else ', in the backward pass of this line'}.\n{site}"
        infinity = next((origin for origin, _ in known if origin), None)
        return _Origin(is_nan, f"{story}\nIt read an infinity, which {infinity.story}" if infinity else story)


def _site(op: Any) -> str:
    return error_sites.site_of(op, always=True) or ""


def _tensors(value: Any) -> list[torch.Tensor]:
    found = (leaf._data if isinstance(leaf, Tensor) else leaf for leaf in leaves(value))
    return [data for data in found if isinstance(data, torch.Tensor) and data.is_floating_point()]


def _spoiled(tensors: list[torch.Tensor]) -> list[tuple[torch.Tensor, bool]]:
    """Those that are not all finite, each with whether it has a NaN."""
    return [(data, bool(data.isnan().any())) for data in tensors if not data.isfinite().all()]
