"""Every private or experimental torch API that cellnet uses. Each has a test.

None is looked up before a function needs it. The imports take seconds, and a name that has moved must fail only what
uses it. `compiler/_backends/inductor_fixes.py` has the patches to Inductor.
"""

import functools
import importlib
import itertools
import logging
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from cellnet import _imports


def trace_on_fake_tensors(
    function: Callable[..., Any], examples: Sequence[torch.Tensor], on_call: Callable[..., None]
) -> torch.fx.GraphModule:
    """The ATen operations of ``function(*examples)``. A real tensor that it touches becomes a ``get_attr`` node.

    `on_call` gets each operator with its arguments, its result and its nodes, while its caller is still on the stack.
    """
    with _imports.collection_paused():
        importlib.import_module("torch._dynamo")
    from torch._dispatch.python import enable_python_dispatcher
    from torch._subclasses.fake_tensor import FakeTensor
    from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

    def with_stand_ins(*fakes: torch.Tensor) -> Any:
        mode: Any = get_proxy_mode()
        symbolic = any(isinstance(size, torch.SymInt) for fake in fakes for size in fake.shape)
        with answering(_StandIns(mode.tracer.graph, on_call, FakeTensor, symbolic)):
            return function(*fakes)

    # Many of torch's C++ functions for shapes take only numbers. Their Python twins take symbols too.
    has_symbols = any(isinstance(size, torch.SymInt) for example in examples for size in example.shape)
    with _fakes_silenced(), enable_python_dispatcher() if has_symbols else nullcontext():
        return make_fx(with_stand_ins, tracing_mode="fake", _allow_non_fake_inputs=True)(*examples)


@contextmanager
def _fakes_silenced() -> Iterator[None]:
    """They log a traceback through torch's internals for each shape error, which the program gets as an exception."""
    log = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


@contextmanager
def faked(examples: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """A fake CPU tensor for each of these on the meta device. In the block, no operator makes a real one."""
    from torch._subclasses.fake_tensor import FakeTensor

    mode = fake_mode()
    fakes: list[torch.Tensor] = [FakeTensor(mode, example, torch.device("cpu")) for example in examples]
    with _fakes_silenced(), mode:
        yield fakes


@functools.cache
def fake_mode() -> Any:
    """The mode of `faked`."""
    with _imports.collection_paused():
        importlib.import_module("torch._dynamo")
    from torch._subclasses.fake_tensor import FakeTensorMode

    mode = FakeTensorMode(allow_fallback_kernels=True)
    mode.cache_enabled = False
    return mode


def uncompiled_module(root: Any, graph: torch.fx.Graph) -> torch.fx.GraphModule:
    """A module of `graph` whose Python is written only if it is run."""
    from torch.fx._lazy_graph_module import _LazyGraphModule

    return _LazyGraphModule(root, graph)


def fake_mode_with_symbols(examples: Sequence[int]) -> tuple[Any, list[torch.SymInt]]:
    """A mode that makes fake tensors, and for their sizes a symbol that stands for each of `examples`."""
    with _imports.collection_paused():
        importlib.import_module("torch._dynamo")
    from torch._dynamo.source import ConstantSource
    from torch._functorch import config
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

    known: Any = ShapeEnv()
    with config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
        mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=known, static_shapes=True)
    symbols = [
        known.create_symbol(size, ConstantSource(f"s{n}"), DimDynamic.DYNAMIC) for n, size in enumerate(examples)
    ]
    return mode, [known.create_symintnode(symbol, hint=size) for symbol, size in zip(symbols, examples, strict=True)]


def is_symbol(size: Any) -> bool:
    """Whether `size` is a symbol that can still have more than one value."""
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def example_of(size: Any) -> int:
    """The value that `size` has in the traced example. Unlike ``int`` this assumes nothing."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def assumptions_about(symbols: Sequence[torch.SymInt]) -> Callable[[Sequence[int]], bool]:
    """Tells whether values for `symbols` meet all that has been assumed about them so far."""
    from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

    text = symbols[0].node.shape_env.produce_guards_expression(symbols, ignore_static=False) if symbols else None
    code, names = compile(text or "True", "<sizes>", "eval"), [f"t{n}" for n in range(len(symbols))]
    return lambda values: eval(code, SYMPY_INTERP, {"L": dict(zip(names, values, strict=True))})


def mark_as_changing(example: torch.Tensor, axes: Sequence[int]) -> None:
    """Have ``torch.compile`` take the sizes of these axes as symbols."""
    import torch._dynamo

    torch._dynamo.maybe_mark_dynamic(example, list(axes))


def dynamos_examples(module: torch.fx.GraphModule) -> list[Any]:
    """The fake tensor or the symbol for each input of a graph from Dynamo."""
    return [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]


class _StandIns:
    """Gives each real tensor a fake alias. Fake mode alone would really run ``real += 1``, and fold ``real + 1``."""

    def __init__(self, graph: torch.fx.Graph, on_call: Callable[..., None], fake: type, symbolic: bool) -> None:
        from torch._dispatch.python import enable_python_dispatcher

        self._graph, self._on_call, self._fake = graph, on_call, fake
        # Many of the C++ rules for a result's shape, such as padding's, take each size as a number. Python's don't.
        self._dispatching: Callable[[], Any] = enable_python_dispatcher if symbolic else nullcontext
        self._aliases: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._originals: dict[int, torch.Tensor] = {}

    def __call__(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        given = aliased = args, kwargs
        if func is not torch.ops.aten.lift_fresh.default:  # It brings in a literal, such as ``torch.tensor(2)``.
            aliased = map_tensors(self._alias, given)
        count = len(self._graph.nodes)
        with self._dispatching():
            result = func(*aliased[0], **aliased[1])
        if func is not torch.ops.prim.device.default:
            nodes = list(itertools.islice(reversed(self._graph.nodes), len(self._graph.nodes) - count))
            self._on_call(func, *given, self._originals.get(id(result), result), nodes)
        return result

    def _alias(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, self._fake):
            return tensor
        if id(tensor) not in self._aliases:
            self._aliases[id(tensor)] = tensor, torch.ops.aten.alias.default(tensor)
            self._originals[id(self._aliases[id(tensor)][1])] = tensor
        return self._aliases[id(tensor)][1]


class Hollow(torch.Tensor):
    """A CPU tensor with a layout and no memory. Unlike a fake tensor it needs neither Dynamo nor SymPy."""

    @staticmethod
    def __new__(cls, shape: Sequence[int], dtype: torch.dtype, strides: Any = None, offset: int | None = None) -> Any:
        return torch.Tensor._make_wrapper_subclass(cls, shape, strides, offset, dtype=dtype, device=torch.device("cpu"))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise RuntimeError("This tensor comes from a trace, so it has no values. Return it from the traced function.")


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """An operator's arguments or results, with `function` applied to each tensor."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if type(value) is dict:
        return {key: map_tensors(function, item) for key, item in value.items()}
    return type(value)(map_tensors(function, item) for item in value) if type(value) in (list, tuple) else value


def answering(answer: Callable[[Any, Any, Any], Any]) -> AbstractContextManager[Any]:
    """In this block the result of each operator is ``answer(operator, args, kwargs)``, which may run it."""
    return _answering_mode()(answer)


def can_answer() -> bool:
    """Whether this torch has what `answering` needs."""
    try:
        return bool(_answering_mode())
    except ImportError:
        return False


@functools.cache
def _answering_mode() -> type:
    from torch.utils._python_dispatch import TorchDispatchMode

    class Answers(TorchDispatchMode):
        def __init__(self, answer: Callable[[Any, Any, Any], Any]) -> None:
            super().__init__()
            self._answer = answer

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # To be skipped by Dynamo, it would import it.

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            # Python 3.11 runs all code slowly under a trace function. In later ones it is the switch that is slow.
            following = sys.gettrace() if sys.version_info < (3, 12) else None
            if following is None:
                return self._answer(func, args, kwargs or {})
            sys.settrace(None)
            try:
                return self._answer(func, args, kwargs or {})
            finally:
                sys.settrace(following)

    return Answers


def newest_autograd_node() -> int:
    """The number of the node that autograd has made last: inside `answering`, that of the present operator."""
    return torch.autograd._get_sequence_nr() - 1


def running_autograd_node() -> int | None:
    """In a backward pass, the number of the node whose gradient is being computed."""
    node = torch._C._current_autograd_node()
    return None if node is None else node._sequence_nr()


def gradients(
    ends: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor], seeds: Sequence[Any], keep: bool, nested: bool
) -> tuple[torch.Tensor | None, ...]:
    """``torch.autograd.grad``, with None for an unused input."""
    fit = all((end.shape, end.dtype) == (seed.shape, seed.dtype) for end, seed in zip(ends, seeds, strict=True))
    if not (isinstance(ends[0], Hollow) and fit):
        # A GPU's backward pass would get a thread of its own, where the thread-local state of this call is missing.
        with torch.autograd.set_multithreading_enabled(False):
            return torch.autograd.grad(ends, inputs, seeds, keep, nested, allow_unused=True)
    # That function imports SymPy to check the seeds.
    with torch._C.DisableTorchFunction():
        arguments = tuple(seeds), keep, nested, tuple(inputs), True
        return torch.autograd.graph._engine_run_backward(tuple(ends), *arguments, accumulate_grad=False)


def retraced(
    function: Callable[..., Any], examples: Sequence[torch.Tensor], rules: dict[Any, Callable[..., Any]]
) -> torch.fx.GraphModule:
    """The ATen operations of a function that has no state. An operator in `rules` gives way to what its rule runs."""
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, rules, tracing_mode="fake", _allow_non_fake_inputs=True)(*examples)


def decompositions() -> dict[Any, Callable[..., Any]]:
    """For each ATen operator that torch can express by others, the function that does."""
    from torch._decomp import decomposition_table

    return decomposition_table


def arguments_by_name(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All arguments of a call of the operator `op`, in their order and with the defaults filled in."""
    defaults = {item.name: item.default_value for item in op._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def real_tensors() -> AbstractContextManager[Any]:
    """Inside this block of a trace, operations really run and are not recorded."""
    from torch.utils._python_dispatch import _disable_current_modes

    return _disable_current_modes()


def write_count(tensor: torch.Tensor) -> int:
    """A number that grows whenever `tensor` or a view of it is written in place, in a trace too."""
    return tensor._version


def written_arguments(op: Any) -> tuple[int, ...]:
    """The positions of the arguments that the operator `op` writes to. Other functions have none."""
    arguments = op._schema.arguments if isinstance(op, torch._ops.OpOverload) else ()
    return tuple(place for place, item in enumerate(arguments) if item.alias_info and item.alias_info.is_write)


def written_values(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that this call of `op` writes to. Batch norm's statistics count, though its schema omits that."""
    if not isinstance(op, torch._ops.OpOverload) or not (op._schema.is_mutable or "batch_norm" in op.__name__):
        return []
    values = arguments_by_name(op, args, kwargs)
    names = [item.name for item in op._schema.arguments if item.alias_info and item.alias_info.is_write]
    if values.get("training") and "backward" not in op.__name__:
        names += ["running_mean", "running_var"]
    return [values[name] for name in names if values.get(name) is not None]


def assert_on_device(condition: torch.Tensor, message: str) -> None:
    """Fail if `condition` is false, without making the host wait for the device."""
    torch._assert_async(condition, message)


def first_to_break_a_capture(module: torch.fx.GraphModule) -> torch.fx.Node | None:
    """An operation of `module` that Inductor knows cannot be in a CUDA graph, such as one that reads a mask back."""
    from torch._inductor.utils import get_first_incompatible_cudagraph_node

    return get_first_incompatible_cudagraph_node(module)


def forget_cublas_workspaces() -> None:
    """Make cuBLAS allocate its scratch memory anew. A build without CUDA has none."""
    getattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None)()


def fused_cell(inputs: torch.Tensor, hidden: torch.Tensor, state: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """An LSTM's or a GRU's next state from the two terms of its gates, in one GPU kernel."""
    cell = torch.ops.aten._thnn_fused_lstm_cell if len(state) == 2 else torch.ops.aten._thnn_fused_gru_cell
    return list(cell(inputs, hidden, state[-1].to(hidden.dtype))[:-1])


def ctc_with_gradient(
    scores: torch.Tensor, labels: torch.Tensor, times: list[int], counts: list[int], blank: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The CTC losses, their gradient and the forward variables, without autograd. An infinite loss has gradient 0."""
    given = scores, labels, times, counts
    loss, alphas = torch.ops.aten._ctc_loss(*given, blank, True)
    return loss, torch.ops.aten._ctc_loss_backward(torch.ones_like(loss), *given, loss, alphas, blank, True), alphas


@contextmanager
def beneath_function_modes(mode: torch.overrides.TorchFunctionMode) -> Iterator[None]:
    """Like ``with mode:``, but this block may begin inside another mode's block and outlast it."""

    def restack(first: list[Any]) -> None:
        others = [torch.overrides._pop_mode() for _ in torch.overrides._get_current_function_mode_stack()]
        for other in (*first, *(other for other in reversed(others) if other is not mode)):
            torch.overrides._push_mode(other)

    restack([mode])
    try:
        yield
    finally:
        restack([])


def is_transforming() -> bool:
    """Whether this runs under ``torch.func``'s vmap or jvp."""
    return torch._C._are_functorch_transforms_active()


def gives_new_memory(op: Any) -> bool:
    """Whether the results of the operator `op` are sure to be no views of its arguments."""
    if not isinstance(op, torch._ops.OpOverload) or "unsafe_" in op.name():
        return False
    return not any(result.alias_info for result in op._schema.returns)


def inductor_assertions(names: Iterable[str]) -> dict[str, Callable[..., Any]]:
    """Those of `names` with which Inductor's code checks a tensor's layout."""
    homes = ("torch._C._dynamo.guards", "torch._inductor.runtime.runtime_utils")
    wanted = [name for name in names if name.startswith("assert_")]
    members = [vars(importlib.import_module(home)) for home in homes if wanted]
    return {name: known[name] for name in wanted for known in members if name in known}


def inductor_function(graph: torch.fx.GraphModule, examples: list[Any], options: dict[str, Any]) -> Callable[..., Any]:
    """What ``torch.compile``'s default backend builds for a graph from Dynamo."""
    from torch._inductor.compile_fx import compile_fx

    return compile_fx(graph, examples, config_patches=options)  # type: ignore[return-value]


def inductor_code(graph: torch.fx.GraphModule, examples: list[Any], options: dict[str, Any]) -> str:
    """The Python module that Inductor writes for a CPU graph from Dynamo, with its C++ as text. None of it is built."""
    from unittest import mock

    import torch._functorch.config
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.graph import GraphLowering

    written: list[str] = []
    with (
        mock.patch.object(AsyncCompile, "cpp_pybinding"),
        mock.patch.object(GraphLowering, "save_output_code", staticmethod(written.append)),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        inductor_function(graph, examples, options)
    return "".join(written)


def is_restricted(size: torch.SymInt) -> bool:
    """Whether a compiler has assumed more about `size` than that it is at least 2."""
    return size.node.expr.is_number or bool(size.node.shape_env.get_nontrivial_guards())


@contextmanager
def keeping_float64_scalars() -> Iterator[None]:
    """Compile in this block, or Dynamo takes a float64 input without axes for a float, and drops writes to it."""
    from torch._dynamo import utils

    # From torch 2.13 the variable is read once, which the program's own torch.compile may have done.
    forget = getattr(getattr(utils, "_is_tensorify_enabled", None), "cache_clear", lambda: None)
    forget()
    name = "TENSORIFY_PYTHON_SCALARS"
    before, os.environ[name] = os.environ.get(name), "0"
    try:
        yield
    finally:
        forget()
        if before is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before


_libraries = itertools.count()


def built_with_inductors_flags(source: str) -> bytes:
    """A shared library of C++ that Inductor wrote."""
    from torch._inductor import config
    from torch._inductor.codecache import _HEADER_DIR, CppPythonBindingsCodeCache

    # To precompile the headers takes as long as to read them twice, so it waits for a third library.
    pays = next(_libraries) >= 2 or any(Path(_HEADER_DIR).glob("*.?ch"))
    with config.patch({"cpp.vec_isa_ok": True, **({} if pays else {"cpp_cache_precompile_headers": False})}):
        entry = CppPythonBindingsCodeCache.load_pybinding(["int64_t"], source + '\nextern "C" void kernel(int64_t) {}')
    with open(entry.__self__.__file__, "rb") as library:
        return library.read()


def recording_draws(draws: list[Any]) -> AbstractContextManager[Any]:
    """In this block a copy of the result of each random operation is appended to `draws`, in a trace too."""

    def record(func: Any, args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        draws.append(map_tensors(torch.clone, result))
        return result

    return _drawing(record)


def replaying_draws(draws: list[Any]) -> AbstractContextManager[Any]:
    """In this block random operations give the results in `draws`, in order."""
    remaining = iter(draws)

    def replay(func: Any, args: Any, kwargs: Any) -> Any:
        result = next(remaining)
        return args[0].copy_(result) if written_arguments(func) == (0,) else map_tensors(torch.clone, result)

    return _drawing(replay)


def _drawing(draw: Callable[[Any, Any, Any], Any]) -> AbstractContextManager[Any]:
    """`answering`, for the random operators alone."""
    return answering(
        lambda op, args, kwargs: draw(op, args, kwargs) if draws(op, args, kwargs) else op(*args, **kwargs)
    )


def draws(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether this call of the operator `op` draws from a generator. Attention has the tag even with no dropout."""
    if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ()):
        return False
    values = arguments_by_name(op, args, kwargs)
    return values.get("dropout_p") != 0 and values.get("train") is not False and values.get("training") is not False


#: The attributes of a torch module that `module_members` reads and `module_using` changes for a time.
MODULE_STATE = ("_modules", "_parameters", "_buffers", "_flat_weights", "_flat_weight_refs")


def module_members(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """A module's own submodules, and its own parameters and the buffers that it saves, under all their names."""
    saved = {name: data for name, data in module._buffers.items() if name not in module._non_persistent_buffers_set}
    children = {name: child for name, child in module._modules.items() if child is not None}
    return children, {name: data for name, data in (module._parameters | saved).items() if data is not None}


def module_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor | None]:
    """A module's own buffers, saved or not."""
    return module._buffers


@contextmanager
def module_using(module: torch.nn.Module, tensors: dict[str, torch.Tensor]) -> Iterator[dict[str, torch.Tensor]]:
    """In this block `module` has `tensors` in place of its own. Afterwards the dict holds those that it replaced."""
    homes: dict[str, Any] = {
        name: module._parameters if name in module._parameters else module._buffers for name in tensors
    }
    own = {name: home[name] for name, home in homes.items()}
    # A recurrent module keeps a second list of its weights, and would move them in memory on finding others.
    lists = {name: vars(module)[name] for name in MODULE_STATE[-2:] if isinstance(module, torch.nn.RNNBase)}
    replaced: dict[str, torch.Tensor] = {}
    try:
        for name, home in homes.items():
            home[name] = tensors[name]
        if isinstance(module, torch.nn.RNNBase):
            weights = [getattr(module, name, None) for name in module._flat_weights_names]
            references = [None if weight is None else weakref.ref(weight) for weight in weights]
            vars(module).update(_flat_weights=weights, _flat_weight_refs=references)
        yield replaced
    finally:
        replaced.update({name: home[name] for name, home in homes.items() if home[name] is not tensors[name]})
        for name, home in homes.items():
            home[name] = own[name]
        vars(module).update(lists)


@contextmanager
def plain_operators() -> Iterator[None]:
    """In this block no layer uses oneDNN's or cuDNN's own operators, of which the recurrent ones do not trace."""
    before = torch._C._get_mkldnn_enabled(), torch._C._get_cudnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    torch._C._set_cudnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(before[0])
        torch._C._set_cudnn_enabled(before[1])
