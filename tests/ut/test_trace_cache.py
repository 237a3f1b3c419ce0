"""A trace from a script equals the trace on fake tensors, and a function that departs from its script gets neither."""

import numpy as np
import pytest
import torch

import cellnet
from cellnet import CellnetWarning, Parameter, Tensor, compiler, jit, nn, ops
from cellnet.compiler import _jit
from cellnet.compiler._backends import ladder
from cellnet.compiler._backends.protocol import Request
from cellnet.compiler._backends.traced import Traced
from cellnet.compiler._trace.trace_cache import Scripts
from cellnet.models import LeNet, ResNet20


@pytest.fixture(autouse=True)
def fake_traces(tmp_path, monkeypatch):
    """A list that grows with each trace that needs fake tensors. Graphs run as traced."""
    monkeypatch.setenv("CELLNET_CACHE_DIR", str(tmp_path))
    cellnet.set_context(mode=cellnet.GRAPH_MODE, compile=True)
    monkeypatch.setattr(ladder, "build", Traced.build)
    traces, trace = [], Scripts.trace
    monkeypatch.setattr(Scripts, "trace", lambda *args: (trace(*args), traces.append(1))[0])
    return traces


class Recurrent(nn.Cell):
    def __init__(self):
        super().__init__()
        self.lstm, self.dropout = nn.LSTM(32, 10, batch_first=True), nn.Dropout(p=0.5)

    def construct(self, x):
        return self.dropout(self.lstm(x[:, 0])[0][:, -1])


def scaled(network, optimizer):
    return nn.TrainOneStepWithLossScaleCell(network, optimizer, nn.DynamicLossScaleUpdateCell(2.0**10, 2, 2))


@pytest.mark.parametrize(
    ("build", "wrap"),
    [
        (lambda: LeNet(num_channel=3), scaled),
        pytest.param(ResNet20, nn.TrainOneStepCell, marks=pytest.mark.slow),
        (Recurrent, nn.TrainOneStepCell),
        (lambda: nn.SequentialCell(nn.Flatten(), torch.nn.Linear(3072, 10)), nn.TrainOneStepCell),
    ],
    ids=["loss scale", "ResNet", "LSTM and dropout", "torch module"],
)
def test_a_rehearsed_step_has_the_same_graphs_keys_and_losses(build, wrap, fake_traces):
    def train():
        cellnet.set_seed(1)
        torch.manual_seed(1)
        net = build()
        step = wrap(nn.WithLossCell(net, nn.CrossEntropyLoss()), nn.Adam(net.trainable_params())).set_train()
        x = np.random.default_rng(0).standard_normal((2, 3, 32, 32), np.float32)
        results = [repr(step(x, np.array([1, 2], np.int32))) for _ in range(2)]
        return results, [Request(module, [], 0).key for module in compiler.stats(step).graphs]

    first, count = train(), len(fake_traces)
    assert train() == first and len(fake_traces) == count > 0


def jitted(function):
    """Each function that comes through here has the same scripts."""
    _jit._used_once.clear()
    return jit(lambda *given: function(*given))


def call(function, *arguments):
    return jitted(function)(*arguments).asnumpy().tolist()


def test_each_departure_from_the_script_is_traced_anew_and_kept(fake_traces):
    a, b, wide = Parameter(2.0), Parameter(3.0), Parameter([5.0, 7.0])
    variants = [
        (lambda x: x * a + b, 23),
        (lambda x: x * a + a, 22),
        (lambda x: x * a - b, 17),
        (lambda x: x * a, 20),
        (lambda x: (x * a + b) * 2, 46),
        (lambda x: (x * a + b) * 3, 69),
        (lambda x: [y := x * a, y + b][0], 20),
        (lambda x: x * wide + b, [53, 73]),
    ]
    for _ in range(2):
        for function, expected in variants:
            assert call(function, Tensor(10.0)) == expected
        assert len(fake_traces) == len(variants)


def test_a_rehearsal_takes_todays_tensors_and_literals(fake_traces):
    def result(number):
        weight = Parameter(number)
        return call(lambda x: x * weight + Tensor([number, 1.0]), Tensor(10.0))

    results = [result(2.0), result(3.0)]
    assert (results, len(fake_traces)) == ([[22, 21], [33, 31]], 1)


def test_a_rehearsal_writes_to_no_tensor_and_makes_guards(fake_traces):
    total, settings = Parameter(0.0), {"step": 1.0}

    def add(x):
        ops.assign_add(total, x * settings["step"])
        return total.value()

    assert call(add, Tensor(1.0)) == 1
    rehearsed = jitted(add)
    assert (rehearsed(Tensor(1.0)).item(), len(fake_traces)) == (2, 1)
    settings["step"] = 10.0
    assert rehearsed(Tensor(1.0)).item() == 12


def test_a_tensor_that_an_operator_resizes_has_its_new_shape_each_time():
    def length(x):
        out = torch.empty(0)
        torch.add(x, x, out=out)
        return len(out)

    assert [jitted(length)(torch.ones(3)) for _ in range(2)] == [3, 3]


def test_a_value_that_is_read_where_the_script_read_none_is_real():
    assert call(lambda x: x * 2, Tensor(1.0)) == 2
    with pytest.warns(CellnetWarning, match="needs a tensor's value"):
        assert call(lambda x: (x * 2) if x.item() == 1 else x, Tensor(1.0)) == 2


def test_a_rehearsed_graph_names_todays_line_in_an_error(fake_traces):
    loss, logits = nn.CrossEntropyLoss(), Tensor([[1.0, 2.0]])
    call(lambda labels: loss(logits, labels), Tensor([1]))
    with pytest.raises(ValueError, match=r"(?s)label 2.*# here"):
        call(lambda labels: loss(logits, labels), Tensor([2]))  # here
    assert len(fake_traces) == 1
