"""The Cell: a piece of a network, with its Parameters and its child Cells."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import torch

from cellnet import _checks, _config, _messages, context
from cellnet.common import Parameter, ParameterTuple, Tensor, Type, _hooks, _tracing, bfloat16, float16, float32
from cellnet.common._hooks import Hook, HookHandle
from cellnet.common._tree import leaves, tensor_arguments
from cellnet.compiler._shared import CACHES, Caches, cache_for, find_nan, locate, runs_a_cell
from cellnet.nn import _as_module, _bprop, _hooked, _precision, _recompute, _summary
from cellnet.nn._members import Members
from cellnet.nn._state_dict import StateDict

__all__ = ["Cell"]

_PRECISION_FLAGS = {"fp16": float16, "bf16": bfloat16, "fp32": float32}


class _Lacking:
    """Stands for a method of MindSpore's Cell. A ``__getattr__`` would hide the errors of a program's properties."""

    def __init__(self, advice: str) -> None:
        self._advice = advice

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, cell: Any, owner: Any = None) -> Any:
        if cell is None:
            return self
        raise AttributeError(f"cellnet lacks Cell.{self._name}. {self._advice}")


class Cell(StateDict):
    """The base of all networks. A subclass assigns its Parameters and Cells in ``__init__`` and defines `construct`.

    In graph mode the outermost call runs as one compiled graph. A ``torch.nn.Module`` that is assigned to an attribute
    becomes a child Cell.

    A method ``bprop(self, *inputs, out, dout)`` replaces the gradient of `construct`. It returns one gradient for each
    input, or those and a dict of gradients for the Parameters in ``self.internal_params``. Others get none from it.

    Args:
        auto_prefix: Name the Parameters of child Cells by their path from this one, such as ``fc1.weight``.
        flags: Passed to `add_flags`.
    """

    # The prefix keeps these apart from the private names of a subclass, such as a ``_forward`` of its own.
    #: Set by `to_float`.
    _cellnet_dtype: Type | None = None
    _cellnet_recomputed = False
    _cellnet_hooks: tuple[Hook, ...] = ()
    _cellnet_inputs: tuple[Any, ...] | None = None
    #: It stands for the torch module ``_module``.
    _cellnet_stands_in = False
    #: The attribute that holds the Cell to which this one passes its first arguments.
    _cellnet_wraps = ""
    #: What to hold in place of an assigned value. `_torch_module` sets it, as its stand-ins are Cells themselves.
    _cellnet_adapt: ClassVar[Callable[[Any], Any]]

    #: Programs set and read it. MindSpore keeps its compiled graphs apart by it.
    phase = "train"
    shard = _Lacking("It trains with data parallelism.")

    def __init__(self, auto_prefix: bool = True, flags: dict[str, Any] | None = None) -> None:
        vars(self).update({"_params": Members(self, {}), "_cells": Members(self, {}), CACHES: Caches()})
        self._params: dict[str, Parameter | ParameterTuple]
        self._cells: dict[str, Cell]
        self._auto_prefix = auto_prefix
        # The attribute at which its parent holds it, for error messages.
        self._attribute = ""
        # The names that the members of each ParameterTuple had when it was assigned.
        self._member_names: dict[str, tuple[str, ...]] = {}
        self._cellnet_flags: dict[str, Any] = {}
        self.training = False
        self.add_flags(**flags or {})

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        """The computation. Call the Cell, not this method."""
        raise NotImplementedError(f"{type(self).__name__} has no construct method. Define construct(self, ...).")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tensor_arguments(args, kwargs)
        if not _tracing.state.inline and _config.settings.find_nan:
            return find_nan(self.cls_name, self._cellnet_run, args, kwargs)
        if _tracing.state.inline or _config.settings.mode != context.GRAPH_MODE:
            return self._cellnet_run(*args, **kwargs)
        return cache_for(self, None, self.cls_name, type(self).construct).run(self._cellnet_run, args, kwargs)

    @runs_a_cell
    def _cellnet_run(self, *args: Any, **kwargs: Any) -> Any:
        try:
            forward = self._cellnet_forward
            if _tracing.state.differentiating and torch.is_grad_enabled():
                if hasattr(self, "bprop"):
                    forward = functools.partial(_bprop.call, self, forward)
                elif self._cellnet_recomputed:
                    forward = functools.partial(_recompute.call, self, forward)
            return _hooked.call(self, forward, args, kwargs) if self._cellnet_hooks else forward(*args, **kwargs)
        except Exception as error:
            locate(error)
            raise

    def _cellnet_forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._cellnet_dtype is None:
            return self.construct(*args, **kwargs)
        return _precision.call_in(self._cellnet_dtype, self._cast_on_use(), self.construct, *args, **kwargs)

    def _cast_on_use(self) -> Iterator[Tensor]:
        """The held tensors that `to_float` casts for this Cell. cellnet's layers cast their own, but no statistics."""
        if not _is_built_in(self.construct):
            for _, cell in self.cells_and_names():
                is_layer = any(_is_built_in(base) for base in type(cell).__mro__ if base is not Cell)
                yield from (p for _, p in cell.parameters_and_names(expand=False) if p.requires_grad or not is_layer)
                if not is_layer:
                    yield from (value for value in vars(cell).values() if type(value) is Tensor)

    @property
    def cls_name(self) -> str:
        return type(self).__name__

    def _describe(self) -> str:
        """``Dense 'fc1'``, to begin an error message."""
        return f"{self.cls_name} {self._attribute!r}" if self._attribute else self.cls_name

    # Attributes

    def __setattr__(self, name: str, value: Any) -> None:
        value = Cell._cellnet_adapt(value)
        if isinstance(value, Parameter | ParameterTuple | Cell) and "_cells" not in vars(self):
            raise AttributeError(
                f"{type(self).__name__}.__init__ must call super().__init__() before it sets {name!r}."
            )
        if hasattr(getattr(type(self), name, None), "__set__") or "_cells" not in vars(self):
            object.__setattr__(self, name, value)
            return
        held = self._params.get(name)
        if isinstance(held, Parameter) and value is not None and not isinstance(value, Parameter | Cell):
            # As in ``self.count += 1``: the Parameter stays, and takes the value.
            held.set_data(value)
            return
        if not isinstance(value, Parameter | ParameterTuple):
            self._params.pop(name, None)
        if not isinstance(value, Cell):
            self._cells.pop(name, None)
        self._cellnet_adopt(name, value)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._params.pop(name, None)
        self._cells.pop(name, None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _params=Members(self, state["_params"]), _cells=Members(self, state["_cells"]))

    def _cellnet_adopt(self, name: str, value: Any) -> None:
        """Enter `value` in its table, but leave the attribute to the caller."""
        if isinstance(value, Parameter):
            if value.name == Parameter._UNNAMED:
                value.name = name
            self._params.update({name: value})
        elif isinstance(value, ParameterTuple):
            for index, member in enumerate(value):
                if member.name == Parameter._UNNAMED:
                    member.name = f"{name}.{index}"
            self._params.update({name: value})
            self._member_names[name] = tuple(member.name for member in value)
        elif isinstance(value, Cell):
            self._cells.update({name: value})
            if self._auto_prefix:
                value._attribute = name
                value.update_parameters_name(f"{name}.")

    def insert_child_to_cell(self, child_name: str, child_cell: "Cell") -> None:
        """Add a child under a computed name."""
        setattr(self, child_name, child_cell)

    def insert_param_to_cell(self, param_name: str, param: Parameter, check_name_contain_dot: bool = True) -> None:
        """Add a Parameter under a computed name."""
        if check_name_contain_dot and "." in param_name:
            raise KeyError(f"A Parameter's attribute must have no dot in its name, but got {param_name!r}.")
        setattr(self, param_name, param)

    # Children

    def cells(self) -> list["Cell"]:
        """The direct children, each once."""
        return list(self.name_cells().values())

    def name_cells(self) -> dict[str, "Cell"]:
        """The direct children by name, each once."""
        first_names = {id(cell): name for name, cell in reversed(self._cells.items())}
        return OrderedDict((name, cell) for name, cell in self._cells.items() if first_names[id(cell)] == name)

    def cells_and_names(self, cells: set["Cell"] | None = None, name_prefix: str = "") -> Iterator[tuple[str, "Cell"]]:
        """This Cell and all below it with their paths, each once, and without those in `cells`."""
        seen = set() if cells is None else cells
        if self not in seen:
            seen.add(self)
            yield name_prefix, self
            for name, cell in self._cells.items():
                yield from cell.cells_and_names(seen, _join(name_prefix, name))

    def get_sub_cell(self, target: str) -> "Cell":
        """The Cell at a path such as ``"block.0.fc"``."""
        cell = self
        for name in filter(None, target.split(".")):
            if name not in cell._cells:
                raise AttributeError(
                    f"{cell._describe()} has no Cell {name!r}.{_messages.did_you_mean(name, cell._cells)}"
                )
            cell = cell._cells[name]
        return cell

    def apply(self, fn: Callable[["Cell"], Any]) -> Self:
        """Call `fn` on every Cell below this one, and then on this one."""
        for cell in self.cells():
            cell.apply(fn)
        fn(self)
        return self

    def set_train(self, mode: bool = True) -> Self:
        """Set `training` here and in all Cells below. A new Cell has it False."""
        # Children first, so that a torch module's own ``train`` has the last word on its submodules.
        for _, cell in reversed(list(self.cells_and_names())):
            cell._enter_mode(bool(mode))
        return self

    def _enter_mode(self, training: bool) -> None:
        self.training = training

    @contextmanager
    def _cellnet_evaluating(self) -> Iterator[None]:
        """A block out of training mode, after which each Cell has its own mode again."""
        modes = [(cell, cell.training) for _, cell in self.cells_and_names()]
        self.set_train(False)
        try:
            yield
        finally:
            for cell, training in modes:
                cell._enter_mode(training)

    def set_grad(self, requires_grad: bool = True) -> Self:
        """Do nothing: gradients are recorded whenever one is being taken."""
        return self

    def to_float(self, dst_type: Type) -> Self:
        """Compute in `dst_type` here and in all Cells below. The Parameters keep their dtype and are cast on use."""
        _checks.choice("to_float", "dst_type", dst_type, (float16, bfloat16, float32))
        return self.add_flags_recursive(**{name: dtype is dst_type for name, dtype in _PRECISION_FLAGS.items()})

    def recompute(
        self,
        *,
        use_reentrant: bool = True,
        output_recompute: bool = False,
        early_stop: bool = True,
        context_fn: Any = None,
        mp_comm_recompute: bool = True,
        parallel_optimizer_comm_recompute: bool = False,
        recompute_slice_activation: bool = False,
    ) -> None:
        """Save memory: drop this Cell's activations, and compute them again in the backward pass.

        The gradients stay the same, and state such as BatchNorm's statistics is updated once. `context_fn` is not
        implemented. The other arguments tune MindSpore's scheduling and have no effect.
        """
        _checks.only("recompute", "context_fn", context_fn, None)
        self._cellnet_recomputed = True

    def add_flags(self, **flags: Any) -> Self:
        """Set each flag as an attribute. ``fp16``, ``bf16`` and ``fp32`` are `to_float` for this Cell alone."""
        self._cellnet_flags = self._cellnet_flags | flags
        for name, value in flags.items():
            if name in _PRECISION_FLAGS:
                vars(self)[name] = value
                if value or self._cellnet_dtype is _PRECISION_FLAGS[name]:
                    self._cellnet_dtype = _PRECISION_FLAGS[name] if value else None
            else:
                setattr(self, name, value)
        return self

    def add_flags_recursive(self, **flags: Any) -> Self:
        """`add_flags` here and in all Cells below."""
        for _, cell in self.cells_and_names():
            cell.add_flags(**flags)
        return self

    def get_flags(self) -> dict[str, Any]:
        """The flags that have been added."""
        return dict(self._cellnet_flags)

    # Hooks. One that returns something other than None replaces the values that it is about.

    def register_forward_pre_hook(
        self, hook_fn: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call ``hook_fn(cell, args)`` before each call. `with_kwargs` adds ``kwargs``, to the result too."""
        return _hooks.register(self, Hook("forward_pre", hook_fn, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook_fn: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> HookHandle:
        """Call ``hook_fn(cell, args, output)`` after each call. `with_kwargs` adds ``kwargs`` before the output."""
        _checks.only("register_forward_hook", "always_call", always_call, False)
        return _hooks.register(self, Hook("forward", hook_fn, with_kwargs), prepend)

    def register_backward_pre_hook(self, hook_fn: Callable[..., Any]) -> HookHandle:
        """Call ``hook_fn(cell, output_gradients)`` when the backward pass reaches this Cell."""
        return _hooks.register(self, Hook("backward_pre", hook_fn))

    def register_backward_hook(self, hook_fn: Callable[..., Any]) -> HookHandle:
        """Call ``hook_fn(cell, input_gradients, output_gradients)``. An input that needs no gradient has None."""
        return _hooks.register(self, Hook("backward", hook_fn))

    # Hints for MindSpore's compiler, which change no result

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing: in graph mode the first call compiles."""

    def compile_and_run(self, *args: Any, **kwargs: Any) -> Any:
        """Call this Cell as in graph mode, whatever the mode is."""
        outer, _config.settings.mode = _config.settings.mode, context.GRAPH_MODE
        try:
            return self(*args, **kwargs)
        finally:
            _config.settings.mode = outer

    def set_inputs(self, *inputs: Any, **kwargs: Any) -> None:
        """Say which sizes of the arguments will change, as in ``Tensor(shape=[32, None], dtype=int32)``.

        In graph mode the first graph then serves all of those sizes, also that of a train step around this Cell.
        """
        self._cellnet_inputs = (*inputs, *kwargs.values())

    def _cellnet_declared_inputs(self) -> tuple[Any, ...] | None:
        if self._cellnet_inputs is None and self._cellnet_wraps:
            inner = getattr(self, self._cellnet_wraps, None)
            return inner._cellnet_declared_inputs() if isinstance(inner, Cell) else None
        return self._cellnet_inputs or None

    def get_inputs(self) -> tuple[Any, ...] | None:
        """What `set_inputs` was given, or None."""
        return self._cellnet_inputs

    def set_jit_config(self, jit_config: Any) -> None:
        """Do nothing: there is one level of optimization."""

    def set_comm_fusion(self, fusion_type: int, recurse: bool = True) -> Self:
        """Do nothing: the gradient reducer chooses the buckets."""
        return self

    def flatten_weights(self, fusion_size: int = 0) -> None:
        """Do nothing: where the weights lie in memory is the compiler's business."""

    def set_broadcast_flag(self, mode: bool = True) -> Self:
        """Do nothing: data parallelism always starts from rank 0's Parameters."""
        return self

    # Parameters

    def parameters_and_names(self, name_prefix: str = "", expand: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Each Parameter once, with its attribute path. Without `expand`, only this Cell's own."""
        seen: set[int] = set()
        for path, cell in self.cells_and_names(name_prefix=name_prefix) if expand else [(name_prefix, self)]:
            for name, parameter in cell._cellnet_own_parameters():
                if id(parameter) not in seen:
                    seen.add(id(parameter))
                    yield _join(path, name), parameter

    def _cellnet_own_parameters(self) -> Iterator[tuple[str, Parameter]]:
        for attribute, held in self._params.items():
            if isinstance(held, Parameter):
                yield attribute, held
            else:
                yield from zip(self._member_names[attribute], held, strict=True)

    def get_parameters(self, expand: bool = True) -> Iterator[Parameter]:
        """Each Parameter once, in the order of assignment, a Cell's own before its children's."""
        parameters = [parameter for _, parameter in self.parameters_and_names(expand=expand)]
        if expand and not _tracing.state.tracing:
            self._warn_of_plain_lists(parameters)
        return iter(parameters)

    def trainable_params(self, recurse: bool = True) -> list[Parameter]:
        """The Parameters with ``requires_grad``."""
        return [parameter for parameter in self.get_parameters(recurse) if parameter.requires_grad]

    def untrainable_params(self, recurse: bool = True) -> list[Parameter]:
        """The Parameters without ``requires_grad``."""
        return [parameter for parameter in self.get_parameters(recurse) if not parameter.requires_grad]

    def parameters_dict(self, recurse: bool = True) -> dict[str, Parameter]:
        """The Parameters by their names."""
        return OrderedDict((parameter.name, parameter) for parameter in self.get_parameters(recurse))

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        """Name each Parameter `prefix` followed by its attribute path."""
        for path, parameter in self.parameters_and_names(expand=recurse):
            parameter.name = prefix + path

    def init_parameters_data(self, auto_parallel_mode: bool = False) -> None:
        """Do nothing: Parameters have their values from the start."""

    def _warn_of_plain_lists(self, owned: list[Parameter]) -> None:
        known = set(map(id, owned))
        for _, cell in self.cells_and_names():
            for name, value in vars(cell).items():
                members = leaves(value) if type(value) in (list, tuple, dict) else []
                inside = (p for member in members if isinstance(member, Cell) for _, p in member.parameters_and_names())
                if any(id(parameter) not in known for parameter in inside):
                    _messages.warn(
                        f"{type(cell).__name__}.{name} is a plain {type(value).__name__}, so the Parameters of its "
                        "Cells are not trained or saved. Use nn.CellList or nn.SequentialCell."
                    )

    def to_torch(self) -> torch.nn.Module:
        """A torch module that runs this Cell op by op on torch's tensors. The two share their weights and their mode.

        Child Cells are its submodules, and Parameters without ``requires_grad`` its buffers.
        """
        return _as_module.as_module(self)

    def summary(self, *inputs: Any, depth: int | None = None) -> None:
        """Print the Cells down to `depth`, with their parameter counts and their outputs' shapes for `inputs`.

        To find the shapes it calls this Cell once, op by op and out of training mode.
        """
        print(_summary.table(self, inputs, None if depth is None else _checks.integer("summary", "depth", depth, 0)))

    def extend_repr(self) -> str:
        """The settings that ``repr`` shows."""
        return ""

    def __repr__(self) -> str:
        children = "".join(f"\n({name}): {cell!r}" for name, cell in self._cells.items()).replace("\n", "\n  ")
        return f"{type(self).__name__}({self.extend_repr()}{children}{children[:1]})"


_layer_modules: set[str] = set()


def _note_built_in(cls: type[Cell]) -> None:
    """Called once `cellnet.nn` is imported, when the Cell classes that exist are its own, wherever their files are."""
    _layer_modules.add(cls.__module__)
    for subclass in cls.__subclasses__():
        _note_built_in(subclass)


def _is_built_in(member: Any) -> bool:
    return getattr(member, "__module__", None) in _layer_modules


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
