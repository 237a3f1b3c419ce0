"""Which shapes get a graph, and when."""

import copy
import gc
import json
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cellnet
from cellnet import CellnetWarning, Tensor, jit, nn, ops
from cellnet.compiler import _counts, _jit, explain, stats
from cellnet.train import Model, Snapshot

pytestmark = pytest.mark.usefixtures("graph_mode")


def ones(*shape):
    return Tensor(np.ones(shape, np.float32))


def ways(function, sizes, of=None):
    """A letter for each call: g for a graph of its own, d for a dynamic one, and a dot for op by op."""
    letters = ""
    for size in sizes:
        function(ones(size, 1))
        (cache,) = vars(of or function)[_jit.CACHES].values()
        letters += "." if cache.last_program is None else "d" if cache.last_program.fits else "g"
    return letters


def test_by_default_only_the_first_shape_compiles_at_once(monkeypatch):
    monkeypatch.delenv("CELLNET_COMPILE_AFTER", raising=False)
    cellnet.set_context(compile_after=cellnet._config.Settings().compile_after)
    total = jit(lambda x: x.sum())
    assert ways(total, [32, 32, 8] * 20) == "gg." * 20
    assert ways(total, [*range(40, 104), *[104] * 36]) == "." * 100
    assert (stats(total).traces, stats(total).deferred_calls, stats(total).op_by_op_calls) == (1, 120, 0)


def test_a_shape_that_keeps_coming_gets_its_graph():
    cellnet.set_context(compile_after=3)
    with explain() as report:
        assert ways(jit(lambda x: x.sum()), [4, 5, 6, 5, 4, 5, 5, 6]) == "g...ggg."
    assert "these shapes have come often: (shape (5, 1)" in str(report)


def test_calls_with_much_work_count_for_more():
    cellnet.set_context(compile_after=16)
    assert ways(jit(lambda x: x * 2), [2**22, 2**22 - 1, 2**22 - 1, 4, 4, 4]) == "g.g..."


def test_another_mode_of_a_compiled_shape_does_not_wait():
    cellnet.set_context(compile_after=100)
    net = nn.Dropout(p=0.5)
    assert ways(net, [4]) + ways(net.set_train(), [4, 5]) == "gg."


def test_a_first_call_that_fails_is_not_the_first_shape():
    cellnet.set_context(compile_after=100)
    net = nn.Dense(1, 1)
    with pytest.raises(ValueError, match="expects 1 input"):
        net(ones(2, 3))
    assert ways(net, [4]) == "g"


@pytest.mark.parametrize("value", [-1, 0.5, "8"])
def test_the_setting_is_a_count(value):
    with pytest.raises((TypeError, ValueError), match="compile_after"):
        cellnet.set_context(compile_after=value)


def test_a_graph_that_fell_out_of_use_gives_up_its_place_and_is_freed(monkeypatch):
    monkeypatch.setenv("CELLNET_MAX_TRACES", "2")
    monkeypatch.setattr(_counts, "_IDLE_CALLS", 5)
    cellnet.set_context(compile_after=2)
    total = jit(lambda x: x.sum())
    assert ways(total, [1, 2, 2]) == "g.g"
    first = weakref.ref(stats(total).graphs[0])
    assert ways(total, [3, 3, 3, 2, 1]) == "..gg."
    gc.collect()
    assert (first(), len(stats(total).graphs)) == (None, 2)


def test_a_value_that_changes_in_each_call_takes_no_place_from_another(monkeypatch):
    monkeypatch.setenv("CELLNET_MAX_TRACES", "1")
    monkeypatch.setattr(_counts, "_IDLE_CALLS", 2)
    monkeypatch.setattr(_counts, "_REPAYING_CALLS", 3)
    scaled = jit(lambda x, scale: x * scale)
    with pytest.warns(CellnetWarning, match="traced 1 times"):
        assert [scaled(ones(), scale).item() for scale in (0, 0, 0, *range(1, 9))] == [0, 0, 0, *range(1, 9)]
    assert (stats(scaled).traces, stats(scaled).op_by_op_calls) == (2, 7)


def test_a_size_that_keeps_changing_gets_one_graph():
    cellnet.set_context(compile_after=10)
    mean = jit(lambda x: x.sum() / x.shape[0] + x.shape[0])
    assert ways(mean, [*range(2, 16), 2, 1, 99]) == "g" + "." * 10 + "dddg.d"
    assert [mean(ones(size, 1)).item() for size in (1, 7, 500)] == [2, 8, 501]
    assert (stats(mean).traces, stats(mean).dynamic) == (2, 1)


def test_a_few_sizes_each_get_their_own_graph():
    cellnet.set_context(compile_after=4)
    assert ways(jit(lambda x: x.sum()), [2, 3, 4, 5] * 5) == "g..." * 3 + "gggg" * 2


def test_a_second_size_that_starts_to_change_joins_the_first():
    cellnet.set_context(compile_after=9)
    total = jit(lambda x: x.sum())
    for shape in [*((4, n) for n in range(2, 14)), *((n, 6) for n in range(5, 16))]:
        assert total(ones(*shape)).item() == np.prod(shape)
    deferred = stats(total).deferred_calls
    assert (total(ones(50, 60)).item(), stats(total).deferred_calls, stats(total).dynamic) == (3000, deferred, 2)


def by_type(size):
    return size if isinstance(size, int) else -1


NEEDS_A_NUMBER = {
    "len": lambda x: x.sum() * len(x),
    "loop": lambda x: sum(x[row] * row for row in range(x.shape[0])),
    "numpy": lambda x: Tensor(np.tril(np.ones((x.shape[0],) * 2, np.float32))).sum(),
    "key": lambda x: x.sum() * {5: 2}.get(x.shape[0], 1),
    "text": lambda x: x.sum() * len(f"{x.shape[0]}"),
    "isinstance": lambda x: x.sum() * by_type(x.shape[0]),
    "isinstance in a comprehension": lambda x: x.sum() * all(isinstance(size, int) for size in x.shape),
    "result": lambda x: (x.sum(), x.shape[0]),
}


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("case", NEEDS_A_NUMBER)
def test_code_that_needs_the_size_as_a_number_keeps_working(case, declared):
    cellnet.set_context(compile_after=9)
    function = jit(NEEDS_A_NUMBER[case], dynamic=declared)
    for size in [*range(2, 16), 2]:
        assert str(function(ones(size, 1))) == str(NEEDS_A_NUMBER[case](ones(size, 1)))
    assert (stats(function).traces, stats(function).dynamic, stats(function).op_by_op_calls) == (2, 0, 0)


def test_a_size_that_the_trace_did_not_allow_for_runs_op_by_op():
    cellnet.set_context(compile_after=100)
    function = jit(dynamic=1)(lambda x, y: (x + y).sum() * (2 if x.shape[0] > 4 else 1))
    sizes = [(3, 3), (2, 2), (5, 5), (4, 1), (4, 4)]
    with explain() as report:
        assert [function(ones(a), ones(b)).item() for a, b in sizes] == [6, 4, 20, 8, 8]
    assert "the graph for many sizes does not cover (shape (5,)" in str(report)
    assert (stats(function).traces, stats(function).deferred_calls) == (1, 2)
    with pytest.raises(RuntimeError, match="size of tensor"):
        function(ones(3), ones(2))


class Tagger(nn.Cell):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(20, 8), nn.Embedding(16, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        self.head = nn.Dense(8, 20)

    def construct(self, ids):
        length = ids.shape[1]
        future = ops.ones((length, length), cellnet.bool_).triu(1)
        x = self.layer(self.words(ids) + self.positions(ops.arange(length)), future, ids == 0)
        return self.head(x).swapaxes(1, 2)


def trained(mode, lengths):
    cellnet.set_context(mode=mode)
    cellnet.set_seed(0)
    net, draw = Tagger(), np.random.default_rng(0)
    net.set_inputs(Tensor(shape=[3, None], dtype=cellnet.int32))
    optimizer = nn.Momentum(net.trainable_params(), 0.1, 0.9)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), optimizer).set_train()
    return [step(*draw.integers(1, 20, (2, 3, length), np.int32)).item() for length in lengths], stats(step)


@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=[pytest.mark.slow, pytest.mark.compiles])])
def test_set_inputs_gives_the_train_step_of_a_transformer_one_graph(compiles):
    cellnet.set_context(compile=compiles, compile_after=100)
    lengths = [7, *range(2, 17)]
    losses, counts = trained(cellnet.GRAPH_MODE, lengths)
    assert losses == pytest.approx(trained(cellnet.PYNATIVE_MODE, lengths)[0], rel=1e-4)
    assert (counts.traces, counts.compiled, counts.dynamic, counts.deferred_calls) == (1, compiles, 1, 0)


@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=[pytest.mark.slow, pytest.mark.compiles])])
def test_images_share_a_graph_if_they_get_the_same_padding(compiles):
    down, pool = nn.Conv2d(1, 2, 3, stride=2), nn.MaxPool2d(3, 2, "same")

    def loss(x):
        up = ops.interpolate(pool(down(x)), x.shape[2:], mode="bilinear")
        return ops.pad(up * x, (0, x.shape[2])).square().mean()

    gradient, net = cellnet.value_and_grad(loss, None, down.weight), nn.Cell()
    net.construct = gradient
    net.set_inputs(Tensor(shape=[2, 1, None, None], dtype=cellnet.float32))
    for size in (12, 16), (20, 24), (16, 16), (13, 16):
        x = ops.randn(2, 1, *size)
        cellnet.set_context(mode=cellnet.PYNATIVE_MODE)
        expected = gradient(x)
        cellnet.set_context(mode=cellnet.GRAPH_MODE, compile=compiles, compile_after=100)
        for found, wanted in zip(net(x), expected, strict=True):
            np.testing.assert_allclose(found.asnumpy(), wanted.asnumpy(), rtol=1e-4, atol=1e-6)
    assert (stats(net).traces, stats(net).compiled, stats(net).deferred_calls) == (1, compiles, 1)


def test_a_models_train_step_keeps_the_batch_and_the_length_as_symbols():
    def weights(mode):
        cellnet.set_context(mode=mode, compile_after=100)
        cellnet.set_seed(0)
        net = nn.Dense(1, 1)
        net.set_inputs(Tensor(shape=[None, None, 1], dtype=cellnet.float32))
        model = Model(net, nn.MSELoss(), nn.SGD(net.trainable_params()), accumulate_steps=2, clip_norm=1.0)
        model.train(1, [(ones(size, 9 - size, 1) * size, ones(size, 9 - size, 1)) for size in range(2, 6)])
        return [weight.item() for weight in net.trainable_params()], stats(model.train_network)

    found, counts = weights(cellnet.GRAPH_MODE)
    assert found == pytest.approx(weights(cellnet.PYNATIVE_MODE)[0])
    assert (counts.traces, counts.dynamic, counts.deferred_calls) == (1, 1, 0)


def test_a_short_last_batch_costs_no_compile_when_only_the_length_is_declared():
    cellnet.set_context(compile_after=100)
    net = nn.ReLU()
    net.set_inputs(Tensor(shape=[8, None], dtype=cellnet.float32))
    for shape in (8, 5), (8, 7), (3, 6), (8, 4), (3, 9):
        assert net(ones(*shape)).shape == shape
    assert (stats(net).traces, stats(net).dynamic, stats(net).deferred_calls) == (1, 1, 2)


def test_a_tensor_without_values_only_describes_an_argument():
    described = Tensor(shape=[None, 3], dtype=cellnet.float32)
    assert (described.shape, described.dtype, described.ndim) == ((-1, 3), cellnet.float32, 2)
    with pytest.raises(ValueError, match="for set_inputs"):
        nn.ReLU()(described)
    cellnet.set_context(compile_after=100)
    net = nn.ReLU()
    net.set_inputs(Tensor(shape=[None, 1], dtype=cellnet.float32))
    assert ways(net, [1, 2, 3]) == ".dd"


def test_a_cell_that_holds_a_tensor_without_values_can_be_copied_and_kept_in_a_snapshot(tmp_path):
    net = nn.ReLU()
    net.described = Tensor(shape=[None, 1], dtype=cellnet.float32)
    net.set_inputs(net.described)
    assert ways(copy.deepcopy(net), [2, 3]) == "dd"
    for has_saved in False, True:
        with Snapshot(tmp_path) as snapshot:
            assert snapshot.resume(net=net) == has_saved
            snapshot.save()


def test_a_cell_may_read_a_tensor_without_values_and_pad_a_changing_size():
    class Padded(nn.Cell):
        def construct(self, x):
            shifted = Tensor.from_torch(torch.nn.functional.pad(x.to_torch(), (0, 0, 0, 1), value=5))[1:]
            return shifted.sum() * self.described.ndim * len([*self.get_inputs()])

    cellnet.set_context(compile_after=100)
    net = Padded()
    net.described = Tensor(shape=[None, 1], dtype=cellnet.float32)
    net.set_inputs(net.described)
    assert (ways(net, [2, 3]), net(ones(7, 1)).item()) == ("dd", 22)


def resumed_ways(folder, sizes):
    """Of a Cell in the snapshot, and of a function that is not in it."""
    net, total = nn.ReLU(), jit(lambda x: x.sum())
    with Snapshot(folder) as snapshot:
        snapshot.resume(net=net)
        letters = ways(net, sizes), ways(total, [size + 1 for size in sizes])
        snapshot.save()
    return letters


def test_a_resumed_run_compiles_the_calls_that_an_unbroken_one_does(tmp_path, monkeypatch):
    monkeypatch.setenv("CELLNET_MAX_TRACES", "3")
    monkeypatch.setattr(_counts, "_IDLE_CALLS", 6)
    cellnet.set_context(compile_after=8)
    sizes = [4, 4, *[2] * 9, *[3] * 9, *[5] * 9, *range(6, 20), 4, 2, 1, 5, 30]
    unbroken = resumed_ways(tmp_path / "unbroken", sizes)
    assert set(unbroken[0]) == set("gd.")
    parts = [resumed_ways(tmp_path / "broken", sizes[start : start + 7]) for start in range(0, len(sizes), 7)]
    assert tuple(map("".join, zip(*parts, strict=True))) == unbroken


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 40)), min_size=1, max_size=60))
def test_counts_come_back_from_json_as_they_were(shapes):
    counts, calls = _counts.Counts(), [_counts.Signature("x", (shape,)) for shape in shapes]
    for call in calls:
        counts.wait(call)
    if changing := counts.changing(calls[0], 5):
        assert all(map(changing.covers, calls))
        counts.places.append(_counts.Place(changing, 3))
    back = _counts.Counts.from_state(json.loads(json.dumps(counts.state())))
    assert (back.state(), back.changing(calls[0], 5)) == (counts.state(), changing)


@pytest.mark.parametrize(("version", "expected"), [(1, "g.g"), (2, ".ggd")])
def test_the_shapes_in_a_stored_snapshot_go_on_as_they_did(tmp_path, version, expected):
    """Version 1 traced the sizes 2 and 3. Version 2 has 2, a dynamic graph, and 8 calls of 1."""
    shutil.copytree(Path(__file__).parent.parent / f"snapshot_shapes_v{version}", tmp_path, dirs_exist_ok=True)
    cellnet.set_context(compile_after=10)
    net = nn.Dense(1, 1)
    with Snapshot(tmp_path) as snapshot:
        assert snapshot.resume(net=net)
        assert ways(net, [3, 4, 2] if version == 1 else [1, 1, 2, 50]) == expected
