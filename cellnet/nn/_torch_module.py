"""PyTorch inside a Cell: a ``torch.nn.Module`` as a Cell, and a ``torch.autograd.Function`` on Tensors."""

import copy
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import Any, Self

import torch

from cellnet import _config, _torch_private
from cellnet.common import Parameter, Tensor, _tracing
from cellnet.common._tree import Fields, arrays_to_tensors, map_leaves
from cellnet.common._wrapping import wrap
from cellnet.compiler._shared import Opaque
from cellnet.nn.cell import Cell
from cellnet.ops import _recurrence


class _Registry(weakref.WeakValueDictionary[int, Any], Opaque):
    """By the id of a torch module or tensor: what stands for it. Shared modules and tied weights so stay one."""


_adapted = _Registry()


def adapt(value: Any) -> Any:
    """The Cell that stands for `value` if that is a torch module, and otherwise `value`."""
    return _stand_in(value, TorchModule) if isinstance(value, torch.nn.Module) else value


def _stand_in(source: Any, build: Callable[[Any], Any]) -> Any:
    found = _adapted.get(id(source))
    if found is None:
        found = _adapted[id(source)] = build(source)
    return found


class _SharedParameter(Parameter):
    """A torch parameter or buffer as a Parameter. Both have one memory and one ``requires_grad``."""

    def __init__(self, source: torch.Tensor) -> None:
        _tracing.refuse("creates a Parameter")
        device = _config.device()
        if source.device != device or not source.is_contiguous() or source.nbytes != source.untyped_storage().nbytes():
            source.data = source.data.to(device, memory_format=torch.contiguous_format, copy=True)
        self._source = source
        self._storage = self._data = source.detach()
        self.name, self.layerwise_parallel = Parameter._UNNAMED, False

    @property
    def requires_grad(self) -> bool:
        return self._source.requires_grad

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self._source.requires_grad = value

    def _replace(self, owner: str, data: torch.Tensor) -> None:
        if data is not self._storage:
            raise NotImplementedError(
                f"{owner} cannot change the shape or dtype of {self.name!r}, which is in a torch module. "
                "Do that before the module is put in a Cell."
            )

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        twin = _stand_in(copy.deepcopy(self._source, memo), _SharedParameter)
        twin.name, twin.layerwise_parallel = self.name, self.layerwise_parallel
        return twin


class TorchModule(Cell):
    """A torch module as a Cell. Its submodules are child Cells, and its parameters and saved buffers are Parameters.

    Its other attributes and its own methods are reached through it, with tensors converted on the way in and out.
    """

    #: Set by mixed precision's level O1. Inputs are not cast, and results come back as float32.
    _cellnet_autocast: torch.dtype | None = None
    _cellnet_stands_in = True

    def __init__(self, module: torch.nn.Module) -> None:
        vars(self)["_module"] = module
        super().__init__()
        if any(tensor.device != _config.device() for tensor in (*module.parameters(), *module.buffers())):
            module.to(_config.device())
        self._mirror()

    def _mirror(self) -> None:
        self._params.clear()
        self._cells.clear()
        children, tensors = _torch_private.module_members(self._module)
        for name, tensor in tensors.items():
            self._cellnet_adopt(name, _stand_in(tensor, _SharedParameter))
        for name, child in children.items():
            self._cellnet_adopt(name, adapt(child))

    def to_torch(self) -> torch.nn.Module:
        """The module itself."""
        return self._module

    @property
    def cls_name(self) -> str:
        return type(self._module).__name__

    @property
    def training(self) -> bool:
        return self._module.training

    @training.setter
    def training(self, mode: bool) -> None:
        self._module.training = mode

    @property
    def summary(self) -> Any:
        """The module's own attribute of this name, as Hugging Face's heads have one, or else `Cell.summary`."""
        return self.__getattr__("summary") if hasattr(self._module, "summary") else super().summary

    def train(self, mode: bool = True) -> Self:
        return self.set_train(mode)

    def eval(self) -> Self:
        return self.set_train(False)

    def _enter_mode(self, training: bool) -> None:
        if type(self._module).train is torch.nn.Module.train:
            self.training = training
        else:
            self._module.train(training)

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._module, *args, **kwargs)

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_leaves(_to_torch, arrays_to_tensors((args, kwargs)))
        with ExitStack() as stack:
            held = [
                (cell, stack.enter_context(_torch_private.module_using(cell._module, cell._tensors())))
                for _, cell in self.cells_and_names()
                if isinstance(cell, TorchModule)
            ]
            dtype = self._cellnet_autocast if self._cellnet_dtype is None else self._cellnet_dtype._torch
            if dtype not in (None, torch.float32):
                stack.enter_context(torch.autocast(_config.device().type, dtype, cache_enabled=False))
            if _tracing.state.tracing and any(isinstance(cell._module, torch.nn.RNNBase) for cell, _ in held):
                stack.enter_context(_torch_private.plain_operators())
                stack.enter_context(_recurrence.InPlaceOfTorchs())
            if _tracing.state.differentiating:
                stack.enter_context(_finite_buffers([cell._module for cell, _ in held]))
            result = function(*args, **kwargs)
        for cell, replaced in held:
            for name, value in replaced.items():  # As in ``self.buffer = self.buffer + 1``.
                old = getattr(cell, name)
                old.set_data(wrap(_unless_spoiled(value, old._storage) if _tracing.state.differentiating else value))
        result = _from_torch(result)
        return result if self._cellnet_autocast is None else map_leaves(self._widened, result)

    def _widened(self, leaf: Any) -> Any:
        return wrap(leaf._data.float()) if type(leaf) is Tensor and leaf._data.dtype is self._cellnet_autocast else leaf

    def _tensors(self) -> dict[str, torch.Tensor]:
        """What the module computes with now. While a gradient is taken, these are the tensors that it follows."""
        children, tensors = _torch_private.module_members(self._module)
        parameters: dict[str, Any] = self._params
        cells: dict[str, Any] = self._cells
        known = {name: p._source for name, p in parameters.items()} | {n: c._module for n, c in cells.items()}
        for name, member in (children | tensors).items():
            if member is not known.get(name) and not (name in parameters and member is parameters[name]._data):
                raise RuntimeError(
                    f"{name!r} of the torch module {self._describe()} was set after the module was put in a Cell, so "
                    "it would not be trained. Set it before that, or through the Cell."
                )
        return {name: parameter._data for name, parameter in parameters.items()}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        for members in (self._params, self._cells):
            if name in members:
                return members[name]
        value = getattr(self._module, name)
        if not isinstance(value, MethodType):
            return _to_cellnet(value)
        if name != "forward" and hasattr(torch.nn.Module, name):
            raise AttributeError(f"{self._describe()} is a Cell now, which has no {name}. Its module is to_torch().")
        return functools.partial(self._call, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or (hasattr(type(self), name) and name != "summary") or name.startswith("_"):
            object.__setattr__(self, name, value)
        elif isinstance(value, Cell | Parameter) and not isinstance(value, TorchModule | _SharedParameter):
            raise TypeError(f"The torch module {self._describe()} cannot hold a {type(value).__name__} as {name!r}.")
        elif name in self._params and type(value) is Tensor:
            getattr(self, name).set_data(value)
        else:
            source = getattr(value, "_module" if isinstance(value, TorchModule) else "_source", _to_torch(value))
            names = {parameter: parameter.name for _, parameter in self.parameters_and_names()}
            prefix = next((p.name.removesuffix(path) for path, p in self.parameters_and_names()), "")
            setattr(self._module, name, source)
            self._mirror()
            for path, parameter in self.parameters_and_names():
                parameter.name = names.get(parameter, prefix + path)

    def __getitem__(self, key: Any) -> Any:
        module: Any = self._module
        member = module[key]
        if isinstance(key, slice) and isinstance(member, torch.nn.ModuleList):
            return list(map(_to_cellnet, member))
        return _to_cellnet(member)

    def __iter__(self) -> Iterator[Any]:
        module: Any = self._module
        return map(_to_cellnet, module)

    def __len__(self) -> int:
        module: Any = self._module
        return len(module)

    def __bool__(self) -> bool:
        return bool(self._module)

    def __repr__(self) -> str:
        return repr(self._module)


@contextmanager
def _finite_buffers(modules: list[torch.nn.Module]) -> Iterator[None]:
    """Takes back each update of a buffer in this block that makes it infinite or NaN, as cellnet's BatchNorm does.

    In mixed precision such a step is skipped, and must leave nothing behind.
    """
    watched = [
        (data, data.detach().clone(), _torch_private.write_count(data), name.startswith("running_"))
        for module in modules
        for name, data in _torch_private.module_buffers(module).items()
        if module.training and data is not None and data.is_floating_point()
    ]
    yield
    # Batch norm's writes to its statistics are not counted, and its backward pass would refuse one that is.
    for data, before, count, is_statistic in watched:
        if is_statistic or _torch_private.write_count(data) != count:
            data.data.copy_(_unless_spoiled(data.detach(), before))


def _unless_spoiled(new: torch.Tensor, old: torch.Tensor) -> torch.Tensor:
    if not new.is_floating_point() or new.shape != old.shape:
        return new
    return torch.where((old.isfinite() & ~new.isfinite()).any(), old, new)


def _to_torch(leaf: Any) -> Any:
    return leaf._data if isinstance(leaf, Tensor) else leaf


def _to_cellnet(leaf: Any) -> Any:
    if isinstance(leaf, torch.nn.Parameter):
        return _stand_in(leaf, _SharedParameter)
    return wrap(leaf) if isinstance(leaf, torch.Tensor) else adapt(leaf)


def _from_torch(result: Any) -> Any:
    def convert(leaf: Any) -> Any:
        if isinstance(leaf, Mapping):
            return Fields((key, _from_torch(value)) for key, value in leaf.items())
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            return Fields((item.name, _from_torch(getattr(leaf, item.name))) for item in dataclasses.fields(leaf))
        if isinstance(leaf, tuple) and hasattr(leaf, "n_fields"):  # Such as the result of ``torch.max(x, 0)``.
            return _from_torch(tuple(leaf))
        return _to_cellnet(leaf)

    return map_leaves(convert, result)


def _accept_tensors_in_autograd_functions() -> None:
    """Make ``Function.apply`` take Tensors. torch would treat one as a constant, and silently give no gradient."""
    # A classmethod in Python or, from torch 2.16 at the latest, in C.
    descriptor = vars(torch.autograd.Function)["apply"]

    @functools.wraps(descriptor)
    def apply(cls: type, *args: Any, **kwargs: Any) -> Any:
        original = descriptor.__get__(None, cls)
        if not any(isinstance(value, Tensor) for value in (*args, *kwargs.values())):
            return original(*args, **kwargs)
        args, kwargs = map_leaves(_to_torch, (args, kwargs))
        return _from_torch(original(*args, **kwargs))

    setattr(torch.autograd.Function, "apply", classmethod(apply))  # noqa: B010


_accept_tensors_in_autograd_functions()
Cell._cellnet_adapt = staticmethod(adapt)
