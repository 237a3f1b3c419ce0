"""`Cell.to_torch`, `Cell.summary` and export to ONNX."""

import copy

import numpy as np
import pytest
import torch

import cellnet
from cellnet import Parameter, Tensor, compiler, models, nn, ops
from tests.jobs import slow


def randn(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


class Mixed(nn.Cell):
    """Has a torch module, a Cell that it calls twice, statistics, a constant and a tensor that it caches."""

    def __init__(self):
        super().__init__()
        self.stem = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
        self.twice, self.norm, self.drop = nn.Dense(4, 4), nn.BatchNorm1d(4), nn.Dropout(p=0.5)
        self.type = Parameter(np.float32([1, 2, 3, 4]))
        self.offset, self.cached = Tensor([0.5]), None

    def construct(self, x):
        if self.cached is None:
            self.cached = ops.arange(4)
        return self.drop(self.norm(self.twice(self.twice(self.stem(x))))) * self.type + self.offset + self.cached


class Recurrent(nn.Cell):
    def __init__(self, layer):
        super().__init__()
        self.embedding, self.layer = nn.Embedding(9, 4), layer

    def construct(self, ids, lengths=None):
        return self.layer(self.embedding(ids), *(() if lengths is None else (None, lengths)))


class Translator(nn.Cell):
    def __init__(self, batch_first):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first), 2)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=batch_first)

    def construct(self, source, target, padding):
        memory = self.encoder(source, src_key_padding_mask=padding)
        return {"states": self.attention(target, memory, memory, padding)}


def test_the_module_trains_the_cells_own_weights_with_the_cells_gradients():
    net, x = Mixed(), randn(5, 3)
    module = net.to_torch()
    expected = cellnet.grad(lambda x: net(x).square().sum(), None, net.trainable_params())(x)
    module(torch.from_numpy(x)).square().sum().backward()
    by_memory = {weight.data_ptr(): weight.grad for weight in module.parameters()}
    assert len(by_memory) == len(expected)
    for weight, grad in zip(net.trainable_params(), expected, strict=True):
        np.testing.assert_allclose(by_memory[weight.to_torch().data_ptr()], grad.asnumpy(), rtol=1e-5)

    twin, before = copy.deepcopy(module), net(x).asnumpy()
    torch.optim.SGD(module.parameters(), 1e-3).step()
    module.train()(torch.from_numpy(x))
    assert net.drop.training and net.norm.moving_mean.asnumpy().any()
    assert not net.set_train(False).to_torch().training and not module.norm.training
    np.testing.assert_array_equal(module(torch.from_numpy(x)).detach(), net(x).asnumpy())
    assert not np.allclose(net(x).asnumpy(), before)
    np.testing.assert_array_equal(twin(torch.from_numpy(x)).detach(), before)


def test_torchs_hooks_can_replace_a_childs_values_and_a_list_stays_the_callers():
    class Appends(nn.Cell):
        def construct(self, x, seen):
            seen.append(x)
            return x + 1

    class Outer(nn.Cell):
        def __init__(self):
            super().__init__()
            self.inner = Appends()

        def construct(self, x):
            return self.inner(x, seen := []) * len(seen)

    module = Outer().to_torch()
    module.inner.register_forward_hook(lambda module, args, output: output * 10)
    assert module(torch.tensor(2.0)).item() == 30


def test_torch_export_and_torchinfo_take_the_module_and_leave_the_cell_sound(graph_mode):
    torchinfo = pytest.importorskip("torchinfo")
    net, x = Mixed(), torch.from_numpy(randn(5, 3))
    program = torch.export.export(net.to_torch(), (x[:2],), dynamic_shapes={"x": {0: torch.export.Dim("batch")}})
    assert {"twice.weight", "stem.0.weight", "norm.moving_mean"} <= set(program.state_dict)
    for _ in range(2):
        np.testing.assert_allclose(program.module()(x).detach(), net(x.numpy()).asnumpy(), atol=1e-5)
    assert compiler.stats(net).graphs
    info = torchinfo.summary(net.to_torch(), input_data=x, verbose=0)
    assert info.trainable_params == sum(weight.size for weight in net.trainable_params())
    assert ("Dense", [5, 4]) in [(layer.class_name, layer.output_size) for layer in info.summary_list]


def test_the_summary_has_shapes_and_counts_and_changes_nothing(capsys):
    net = Mixed().set_train()
    net.drop.set_train(False)
    before, stream = [p.asnumpy() for p in net.get_parameters()], torch.get_rng_state()
    net.summary(randn(5, 3))
    assert [line.split() for line in capsys.readouterr().out.splitlines()[1:]] == [
        line.split()
        for line in (
            "Mixed (5, 4) 73",
            "stem (Sequential) (5, 4) 33",
            "0 (Linear) (5, 4) 16",
            "1 (BatchNorm1d) (5, 4) 17",
            "twice (Dense) (5, 4) 20",
            "norm (BatchNorm1d) (5, 4) 16",
            "drop (Dropout) (5, 4) 0",
            "73 parameters (0.00 MiB), of which 56 are trainable",
        )
    ]
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params()))
    step.summary(randn(5, 3), randn(5, 4), depth=0)
    net.stem.summary(randn(2, 3), depth=0)
    assert [line.split()[:2] for line in capsys.readouterr().out.splitlines()[1::3]] == [
        ["WithLossCell", "()"],
        ["Sequential", "(2,"],
    ]
    assert all((p.asnumpy() == old).all() for p, old in zip(net.get_parameters(), before, strict=True))
    assert (net.norm.training, net.stem[1].training, net.drop.training) == (True, True, False)
    assert torch.equal(stream, torch.get_rng_state())


def test_a_child_may_be_called_summary():
    net = nn.SequentialCell(torch.nn.ModuleDict({"summary": torch.nn.Linear(2, 3)}))
    net[0].summary = torch.nn.Linear(2, 4)
    net.summary = nn.ReLU()
    assert net[0].summary(randn(1, 2)).shape == (1, 4) and isinstance(net.summary, nn.ReLU)


def ids(*shape):
    return np.random.default_rng(0).integers(0, 9, shape, np.int32)


def padding(batch):
    return np.arange(5) >= 2 + np.arange(batch)[:, None]


CASES = {
    "a torch module": (Mixed, lambda n: [randn(n, 3)]),
    "LeNet": (models.LeNet, lambda n: [randn(n, 1, 32, 32)]),
    "ResNet-18": (models.ResNet18, lambda n: [randn(n, 3, 32, 32)]),
    "LSTM": (lambda: Recurrent(nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)), lambda n: [ids(n, 6)]),
    "GRU, time first": (lambda: Recurrent(nn.GRU(4, 3)), lambda n: [ids(6, n)]),
    "LSTM with lengths": (lambda: Recurrent(nn.LSTM(4, 3, batch_first=True)), lambda n: [ids(n, 3), ids(n) % 3 + 1]),
    "torch's LSTM": (lambda: Recurrent(torch.nn.LSTM(4, 3, batch_first=True)), lambda n: [ids(n, 6)]),
    "Transformer": (lambda: Translator(True), lambda n: [randn(n, 5, 8), randn(n, 4, 8), padding(n)]),
    "Transformer, time first": (lambda: Translator(False), lambda n: [randn(5, n, 8), randn(4, n, 8), padding(n)]),
}


def session(path):
    return pytest.importorskip("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize("case", [name if name == "a torch module" else slow(name) for name in CASES])
def test_onnx_runtime_gives_our_outputs_at_other_batch_sizes(case, tmp_path):
    pytest.importorskip("onnxscript")
    build, inputs = CASES[case]
    net = build().set_train()
    net(*inputs(4))  # The statistics move.
    example = inputs(2 if case == "Transformer, time first" else 1)
    cellnet.export(net, *example, file_name=tmp_path / "net", file_format="ONNX")
    assert net.training and [path.name for path in tmp_path.iterdir()] == ["net.onnx"]
    runtime = session(tmp_path / "net.onnx")
    for batch in 1, 3:
        expected = cellnet.common._tree.leaves(net.set_train(False)(*inputs(batch)))
        given = dict(zip((item.name for item in runtime.get_inputs()), inputs(batch), strict=True))
        for theirs, ours in zip(runtime.run(None, given), expected, strict=True):
            np.testing.assert_allclose(theirs, ours.asnumpy(), rtol=0, atol=1e-4)


def test_export_warns_of_a_branch_on_a_size_that_is_no_range(tmp_path):
    pytest.importorskip("onnxscript")
    with pytest.warns(cellnet.CellnetWarning, match="does not hold for all sizes: not for 8,"):
        cellnet.export(
            lambda x: x * 2 if x.shape[0] % 4 else x + 1, randn(5), file_name=tmp_path / "f", file_format="ONNX"
        )


def test_a_function_exports_with_named_values_and_chosen_axes(tmp_path):
    pytest.importorskip("onnxscript")

    def scaled(tokens, factor, pair):
        factor = factor if tokens.shape[1] < 10 else 1
        return {"sum": tokens.sum(1) * factor, "pair": pair[0] - pair[1]}

    inputs = randn(2, 3), 2.0, (randn(2), randn(2))
    with pytest.warns(cellnet.CellnetWarning, match="axis 1, so .*f.onnx holds only for sizes from 2 to 9"):
        cellnet.export(scaled, *inputs, file_name=tmp_path / "f.onnx", file_format="ONNX", dynamic_axes=(0, 1))
    runtime = session(tmp_path / "f.onnx")
    assert runtime.get_inputs()[0].shape == ["axis_0", "axis_1"]
    given = {"tokens": randn(4, 7), "pair_0": randn(4), "pair_1": -randn(4)}
    total, difference = runtime.run(["sum", "pair"], given)
    np.testing.assert_allclose([total, difference], [randn(4, 7).sum(1) * 2, randn(4) * 2], atol=1e-5)


@pytest.mark.parametrize(
    ("net", "cause"),
    [
        (lambda x: x.reshape(len(x), -1), "its code fixes the size of axis 0"),
        (lambda x: x if x.sum() > 0 else -x, "torch's exporter fails"),
        (lambda x: None, "no Tensor"),
        (nn.TrainOneStepCell(nn.ReLU(), nn.SGD([Parameter(1.0)])), "train step"),
    ],
)
def test_what_onnx_cannot_hold_is_refused_and_the_old_file_stays(net, cause, tmp_path):
    pytest.importorskip("onnxscript")
    (tmp_path / "net.onnx").write_text("old")
    with pytest.raises(NotImplementedError, match=f"cannot be exported, because .*{cause}"):
        cellnet.export(net, randn(2, 3), file_name=tmp_path / "net", file_format="ONNX")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
