"""Each private torch API still does what cellnet needs. A new torch that breaks one fails here first."""

import contextlib
import subprocess
import sys

import pytest
import torch

import cellnet
from cellnet import _torch_private
from cellnet.compiler._backends import ladder
from cellnet.compiler._kernels import launch
from cellnet.compiler._support.result_layouts import Layout

aten = torch.ops.aten


def trace(function, *examples, on_call=lambda *call: None):
    return _torch_private.trace_on_fake_tensors(function, examples, on_call)


def operations(module):
    return [node.target for node in module.graph.nodes if node.op == "call_function"]


def test_a_trace_records_a_write_to_a_real_tensor_and_does_not_make_it():
    total, seen = torch.zeros(()), []
    module = trace(lambda x: total.add_(x * 2), torch.ones(()), on_call=lambda *call: seen.append(call))
    assert total.item() == 0
    module(torch.tensor(3.0))
    assert total.item() == 6
    assert [(op, [node.target for node in nodes]) for op, *_, nodes in seen] == [
        (op, [op]) for op in (aten.mul.Tensor, aten.add_.Tensor)
    ]
    assert seen[1][1][0] is seen[1][3] is total


def test_real_tensors_are_computed_and_not_recorded():
    def function(x):
        with _torch_private.real_tensors():
            factor = (torch.ones(()) + 2).item()
        return x * factor

    module = trace(function, torch.ones(()))
    assert (operations(module), module(torch.tensor(2.0)).item()) == ([aten.mul.Tensor], 6)


def test_the_write_count_follows_writes_through_views_and_in_traces():
    tensor = torch.zeros(2)
    counts = [_torch_private.write_count(tensor)]
    for action in (lambda: tensor + 1, lambda: tensor[0].add_(1), lambda: trace(tensor.copy_, torch.ones(2))):
        action()
        counts.append(_torch_private.write_count(tensor))
    assert counts[0] == counts[1] < counts[2] < counts[3]


def test_written_arguments_come_from_the_operators_schema():
    functions = aten.copy_.default, aten.add.Tensor, aten.t.default, aten.add.out, len
    assert list(map(_torch_private.written_arguments, functions)) == [(0,), (), (), (3,), ()]


def test_an_assertion_on_the_device_fails_with_its_message():
    _torch_private.assert_on_device(torch.tensor(True), "unused")
    with pytest.raises(RuntimeError, match="out of range"):
        _torch_private.assert_on_device(torch.tensor(False), "out of range")


@pytest.mark.parametrize("traced", [False, True])
def test_replayed_draws_equal_the_recorded_ones(traced):
    def twice(x):
        draws = []
        with _torch_private.recording_draws(draws):
            first = torch.dropout(x, 0.5, True) + torch.rand(50)
        with _torch_private.replaying_draws(draws):
            return first, torch.dropout(x, 0.5, True) + torch.rand(50)

    function = trace(twice, torch.ones(50)) if traced else twice
    (first, second), (later, _) = function(torch.ones(50)), function(torch.ones(50))
    assert first.equal(second) and not first.equal(later)


def test_a_modules_members_are_its_own_and_leave_out_unsaved_buffers():
    module = torch.nn.BatchNorm1d(1)
    module.register_buffer("scratch", torch.ones(1), persistent=False)
    module.first = module.second = torch.nn.Linear(1, 1)
    children, tensors = _torch_private.module_members(module)
    assert list(children) == ["first", "second"]
    assert list(tensors) == ["weight", "bias", "running_mean", "running_var", "num_batches_tracked"]


def test_a_recurrent_module_uses_other_tensors_and_is_left_as_it_was():
    module, x = torch.nn.LSTM(1, 1), torch.ones(2, 1)
    before, state = module(x)[0], [vars(module)[name] for name in _torch_private.MODULE_STATE]
    with _torch_private.module_using(module, {name: torch.zeros_like(p) for name, p in module.named_parameters()}):
        assert not module(x)[0].any()
    assert module(x)[0].equal(before)
    assert all(vars(module)[name] is old for name, old in zip(_torch_private.MODULE_STATE, state, strict=True))


def test_a_buffer_that_a_module_replaces_is_handed_back():
    module = torch.nn.BatchNorm1d(1)
    with _torch_private.module_using(module, {"running_mean": torch.ones(1)}) as replaced:
        module.running_mean = module.running_mean + 1
    assert (replaced["running_mean"].item(), module.running_mean.item()) == (2, 0)


def test_recurrent_layers_trace_to_plain_operators():
    module, x = torch.nn.LSTM(2, 2).requires_grad_(False), torch.randn(3, 1, 2)
    with _torch_private.plain_operators():
        traced = trace(lambda x: module(x)[0], x)
    assert not any("rnn" in str(op) for op in operations(traced))
    torch.testing.assert_close(traced(x), module(x)[0])
    assert torch.backends.mkldnn.enabled


def test_a_hollow_tensor_has_a_layout_and_no_values():
    hollow = _torch_private.Hollow((2, 3), torch.int32, (1, 2), 4)
    assert (hollow.shape, hollow.stride(), hollow.storage_offset(), hollow.is_cpu) == ((2, 3), (1, 2), 4, True)
    with pytest.raises(RuntimeError, match="no values"):
        hollow + 1


def test_answered_operators_do_not_run_and_have_gradients():
    total, seen = torch.zeros(2), []

    def answer(op, args, kwargs):
        seen.append(op)
        return args[0] if op is aten.add_.Tensor else _torch_private.Hollow((2,), torch.float32)

    x = _torch_private.Hollow((2,), torch.float32).requires_grad_()
    with _torch_private.answering(answer):
        (gradient,) = _torch_private.gradients([x.sin()], [x], [total], False, False)
        total.add_(gradient)
    assert total.tolist() == [0, 0]
    assert [op for op in seen if op is not aten.detach.default] == [
        aten.sin.default, aten.cos.default, aten.mul.Tensor, aten.add_.Tensor
    ]  # fmt: skip


def test_only_operators_that_never_return_a_view_give_new_memory():
    operators = aten.add.Tensor, aten.t.default, aten._unsafe_view.default, aten.add_.Tensor, len
    assert list(map(_torch_private.gives_new_memory, operators)) == [True, False, False, False, False]


def test_batch_norm_counts_as_writing_its_statistics_in_training():
    op, settings = aten.native_batch_norm.default, ("x", "gamma", "beta", "mean", "variance")
    assert _torch_private.written_values(op, (*settings, True, 0.1, 0.1), {}) == ["mean", "variance"]
    assert _torch_private.written_values(op, (*settings, False, 0.1, 0.1), {}) == []
    assert _torch_private.written_values(aten.add.out, ("a", "b"), {"out": "c"}) == ["c"]


@pytest.mark.parametrize(
    "moved",
    [
        "torch._C._dynamo.guards._reinterpret_tensor",
        "torch._subclasses.fake_tensor.FakeTensor",
        pytest.param("torch.utils._python_dispatch.TorchDispatchMode", marks=pytest.mark.slow),
    ],
)
def test_a_name_that_has_moved_breaks_neither_the_import_nor_a_step(moved):
    program = f"""
import torch, torch.utils.checkpoint, torch._dynamo
del {moved}
import cellnet
from cellnet import nn
for mode in (cellnet.PYNATIVE_MODE, cellnet.GRAPH_MODE):
    cellnet.set_context(mode=mode, compile=False)
    net = nn.Dense(1, 1, "ones", has_bias=False)
    net.recompute()
    nn.TrainOneStepCell(net, nn.SGD(net.trainable_params(), 0.25))(cellnet.Tensor([[2.0]]))
    assert net.weight.item() == 0.5
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert ("runs op by op" in run.stderr) == ("reinterpret" not in moved)


@pytest.mark.compiles
def test_inductors_code_comes_as_text_and_a_source_builds_with_its_flags():
    written = []

    def backend(module, examples):
        written.append(_torch_private.inductor_code(module, examples, {"fx_graph_cache": False}))
        return module

    torch.compile(lambda x: x.sin() + 1, backend=backend, fullgraph=True)(torch.ones(3))
    assert "cpp_pybinding" in written[0] and "def call(" in written[0]
    source = 'extern "C" __attribute__((visibility("default"))) int answer() { return 42; }'
    assert launch.load_library(_torch_private.built_with_inductors_flags(source)).answer() == 42


def test_a_backward_pass_stays_on_the_callers_thread():
    x, threaded = torch.ones((), requires_grad=True), []
    x.register_hook(lambda _: threaded.append(torch.autograd.is_multithreading_enabled()))
    _torch_private.gradients([x * 2], [x], [torch.ones(())], False, False)
    assert threaded == [False]


@pytest.mark.compiles
@pytest.mark.parametrize("whole", [False, True])
def test_a_compiled_graph_writes_to_a_float64_scalar(whole, monkeypatch):
    torch.compile(lambda x: x + 1, backend="aot_eager")(torch.ones(1))  # The program's own, with Dynamo's defaults.
    cellnet.set_context(compile=True)
    if whole:
        monkeypatch.setattr(ladder, "BACKENDS", ladder.BACKENDS[-1:])
    total = cellnet.Parameter(cellnet.Tensor(1.0, cellnet.float64))

    @cellnet.jit
    def add(x):
        total.set_data(total + x)
        return x * 2

    for _ in range(3):
        add(cellnet.Tensor(0.1, cellnet.float64))
    assert (total.item(), cellnet.compiler.stats(add).compiled) == (1.0 + 0.1 + 0.1 + 0.1, 1)


def test_a_retrace_applies_rules_and_torchs_decompositions():
    aten = torch.ops.aten
    rules = {aten.silu.default: _torch_private.decompositions()[aten.silu.default], aten.cos.default: torch.sin}
    module = _torch_private.retraced(lambda x: torch.nn.functional.silu(x).cos(), [torch.ones(2)], rules)
    assert [node.target for node in module.graph.nodes][1:-1] == [
        aten.sigmoid.default,
        aten.mul.Tensor,
        aten.sin.default,
    ]


def test_an_operators_arguments_get_their_names_and_defaults():
    arguments = _torch_private.arguments_by_name(torch.ops.aten.topk.default, ["x", 2], {"largest": False})
    assert list(arguments.items()) == [("self", "x"), ("k", 2), ("dim", -1), ("largest", False), ("sorted", True)]


def test_a_mode_beneath_the_others_outlasts_the_block_that_it_began_in():
    class Noting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(self)
            return function(*args, **kwargs or {})

    seen, inner, lasting, x = [], Noting(), Noting(), torch.ones(())
    with contextlib.ExitStack() as stack:
        with inner:
            stack.enter_context(_torch_private.beneath_function_modes(lasting))
            x.neg()
        x.neg()
    x.neg()
    assert seen == [inner, lasting, lasting]


def test_the_ctc_kernels_give_the_public_loss_and_its_gradient():
    scores = torch.linspace(0, 3, 24).reshape(4, 2, 3).sin().log_softmax(2).requires_grad_()
    given = torch.tensor([1, 2, 1]), [4, 3], [2, 1]
    expected = torch.nn.functional.ctc_loss(scores, *given, reduction="none")
    loss, gradient, _ = _torch_private.ctc_with_gradient(scores.detach(), *given, 0)
    torch.testing.assert_close((loss, gradient), (expected, *torch.autograd.grad(expected.sum(), scores)))


def test_fake_tensors_give_layouts_and_a_module_needs_no_code_until_it_runs():
    with _torch_private.faked([torch.empty(2, 3, device="meta").T]) as [fake]:
        assert (Layout.of(result := fake + 1), result.is_cpu) == (Layout((3, 2), torch.float32, (1, 3)), True)
    graph = torch.fx.Graph()
    graph.output(graph.call_function(torch.neg, (graph.placeholder("x"),)))
    assert _torch_private.uncompiled_module({}, graph)(torch.ones(())) == -1
