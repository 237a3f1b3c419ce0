"""A Cell as a ``torch.nn.Module``, for `Cell.to_torch`."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import torch

from cellnet import _torch_private
from cellnet.common import Parameter, Tensor, _tracing
from cellnet.common._tree import Fields, leaves, map_leaves
from cellnet.common._wrapping import wrap

# A call changes the Cells for as long as it lasts.
_one_call = threading.RLock()


class CellModule(torch.nn.Module):
    """Has a Cell's Parameters and children under their names, so that torch's tools can list, hook and replace them."""

    def __init__(self, cell: Any) -> None:
        super().__init__()
        self._cell = cell
        #: The Cell's own Parameters, by the names that they have here.
        self._names: dict[str, Parameter] = {}
        #: The Cell and those below it, each with its module.
        self._pairs: list[tuple[Any, Any]] = []
        #: While its parent Cell calls it: what `forward` is to do.
        self._passing: Callable[..., Any] | None = None

    @property
    def training(self) -> bool:
        return self._cell.training

    @training.setter
    def training(self, mode: bool) -> None:
        if "_cell" in vars(self):
            self._cell._enter_mode(mode)

    def train(self, mode: bool = True) -> Self:
        self._cell.set_train(mode)
        return self

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with _one_call:
            if self._passing is not None:
                passing, self._passing = self._passing, None
                return passing(args, kwargs)
            differentiating = torch.is_grad_enabled() and not torch.compiler.is_exporting()
            with self._lent(), _tracing.deferred_writes(), _tracing.scope(differentiating=differentiating):
                args, kwargs = _to_cellnet((args, kwargs))
                return _to_torch(self._cell(*args, **kwargs))

    @contextmanager
    def _lent(self) -> Iterator[None]:
        """In this block the Cells compute with their modules' present tensors, and call children through those."""
        with ExitStack() as stack:
            for cell, module in self._pairs:
                if not cell._cellnet_stands_in:
                    held = [(parameter, getattr(module, name)) for name, parameter in module._names.items()]
                    stack.enter_context(_calls_through(module, is_called=module is self))
                else:
                    tensors = _torch_private.module_members(module)[1]
                    held = [(parameter, tensors[name]) for name, parameter in cell._params.items()]
                for parameter, data in held:
                    stack.callback(_hold, parameter, parameter._data, parameter._storage)
                    _hold(parameter, data, data.detach() if data.requires_grad else data)
            yield


def as_module(root: Any) -> Any:
    """The module of the Cell `root`. A Cell or Parameter that is held twice is one module or tensor."""
    modules: dict[int, Any] = {}
    tensors: dict[int, torch.Tensor] = {}
    cells = [cell for _, cell in root.cells_and_names()]
    for cell in cells:
        modules[id(cell)] = cell._module if cell._cellnet_stands_in else _class_for(type(cell))(cell)  # type: ignore[arg-type]
        tensors |= {id(p): p._source for p in cell._params.values() if cell._cellnet_stands_in}
    for cell in cells:
        if not cell._cellnet_stands_in:
            module = modules[id(cell)]
            for name, parameter in cell._cellnet_own_parameters():
                if id(parameter) not in tensors:
                    data = parameter.to_torch().detach()
                    trained = parameter.requires_grad and data.is_floating_point()
                    tensors[id(parameter)] = torch.nn.Parameter(data) if trained else data
                data, name = tensors[id(parameter)], _free_name(module, name)
                module._names[name] = parameter
                is_weight = isinstance(data, torch.nn.Parameter)
                (module.register_parameter if is_weight else module.register_buffer)(name, data)
            for name, child in cell._cells.items():
                module.add_module(_free_name(module, name), modules[id(child)])
            module._pairs = [(member, modules[id(member)]) for _, member in cell.cells_and_names()]
    return modules[id(root)]


def _free_name(module: CellModule, name: str) -> str:
    name = name.replace(".", "_")
    return _free_name(module, f"{name}_") if hasattr(module, name) or not name else name


@functools.lru_cache(256)
def _class_for(kind: Any) -> type[CellModule]:
    """A class with the name of `kind` and the arguments of its ``construct``, both of which torch's tools read."""

    def forward(self: CellModule, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(args, kwargs)

    vars(forward)["__signature__"] = inspect.signature(kind.construct)
    return type(kind.__name__, (CellModule,), {"forward": forward})


def _hold(parameter: Parameter, data: torch.Tensor, storage: torch.Tensor) -> None:
    parameter._data, parameter._storage = data, storage


@contextmanager
def _calls_through(module: CellModule, is_called: bool) -> Iterator[None]:
    """In this block a call of the module's Cell goes through the module, and so through torch's hooks."""
    cell = module._cell
    before, run = dict(vars(cell)), cell._cellnet_run

    def through(*args: Any, **kwargs: Any) -> Any:
        given, result = _to_torch((args, kwargs)), None

        # What no hook has replaced goes on as it was, since a converted list or Parameter would be another object.
        def passing(*arguments: Any) -> Any:
            nonlocal result
            own_args, own_kwargs = (args, kwargs) if _same(arguments, given) else _to_cellnet(arguments)
            result = run(*own_args, **own_kwargs)
            return _to_torch(result)

        module._passing = passing
        try:
            returned = module(*given[0], **given[1])
        finally:
            module._passing = None
        return result if _same(returned, _to_torch(result)) else _to_cellnet(returned)

    vars(cell)["_cellnet_run"] = run if is_called else through
    try:
        yield
    finally:
        if torch.compiler.is_exporting():  # What the call has cached are tensors without values.
            vars(cell).clear()
            vars(cell).update(before)
        elif "_cellnet_run" in before:
            vars(cell)["_cellnet_run"] = before["_cellnet_run"]
        else:
            del vars(cell)["_cellnet_run"]


def _same(one: Any, other: Any) -> bool:
    return list(map(id, leaves(one))) == list(map(id, leaves(other)))


def _to_cellnet(value: Any) -> Any:
    return map_leaves(lambda leaf: wrap(leaf) if isinstance(leaf, torch.Tensor) else leaf, value)


def _to_torch(value: Any) -> Any:
    """`value` with torch's tensors, in containers that torch's tools know."""
    if isinstance(value, Fields) or type(value) is dict:
        return {key: _to_torch(item) for key, item in value.items()}
    if type(value) is list or (isinstance(value, tuple) and not hasattr(value, "_fields")):
        return (list if type(value) is list else tuple)(map(_to_torch, value))
    return map_leaves(lambda leaf: leaf._data if isinstance(leaf, Tensor) else leaf, value)
