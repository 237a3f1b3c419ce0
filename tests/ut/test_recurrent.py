import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cellnet
from cellnet import Tensor, nn
from cellnet.compiler._trace.trace_cache import Scripts

KINDS = ["LSTM", "GRU", "RNN"]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def twin_in_torch(layer):
    sizes = layer.input_size, layer.hidden_size, layer.num_layers
    twin = getattr(torch.nn, type(layer).__name__)(*sizes, bidirectional=layer.bidirectional)
    twin.load_state_dict({p.name: torch.tensor(p.asnumpy()) for p in layer.get_parameters()})
    return twin


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.sampled_from(KINDS), st.lists(st.integers(1, 5), min_size=1, max_size=3))
def test_with_lengths_each_sequence_gives_what_it_gives_alone_whatever_the_padding_holds(kind, lengths):
    layer, x = getattr(nn, kind)(2, 3, 2, bidirectional=True), normal(5, len(lengths), 2)
    x[np.arange(5)[:, None] >= lengths] = np.nan
    output, state = layer(x, None, Tensor(lengths))
    for sample, length in enumerate(lengths):
        alone, final = twin_in_torch(layer)(torch.tensor(x[:length, sample]))
        np.testing.assert_allclose(output.asnumpy()[:length, sample], alone.detach(), atol=1e-5)
        np.testing.assert_allclose(state[-1].asnumpy()[..., sample, :], final[-1].detach(), atol=1e-5)
        assert not output.asnumpy()[length:, sample].any()


@pytest.mark.parametrize("kind", KINDS)
def test_the_graph_does_not_grow_with_the_sequence(graph_mode, kind, monkeypatch):
    graphs, trace = [], Scripts.trace
    monkeypatch.setattr(Scripts, "trace", lambda *args: graphs.append(trace(*args)) or graphs[-1])
    layer = getattr(nn, kind)(2, 3)
    for length in 3, 300:
        cellnet.grad(layer, 0, layer.trainable_params())(normal(length, 2, 2))
    short, long = (len(module.graph.nodes) for module in graphs)
    assert short == long


def test_a_second_derivative_runs_op_by_op_and_is_right(graph_mode):
    layer, x = nn.GRU(2, 3), normal(4, 1, 2)
    with pytest.warns(cellnet.CellnetWarning, match="second derivative"):
        actual = cellnet.grad(cellnet.grad(lambda x: layer(x)[0]))(x)
    data = torch.tensor(x, requires_grad=True)
    (slope,) = torch.autograd.grad(twin_in_torch(layer)(data)[0].sum(), data, create_graph=True)
    np.testing.assert_allclose(actual.asnumpy(), torch.autograd.grad(slope.sum(), data)[0], atol=1e-5)


@pytest.mark.compiles
@pytest.mark.slow
def test_a_compiled_embedding_lstm_and_gru_have_torchs_gradients_and_refuse_a_bad_id(graph_mode):
    cellnet.set_context(compile=True)
    table, lstm, gru = nn.Embedding(7, 4, embedding_table=normal(7, 4)), nn.LSTM(4, 3, bidirectional=True), nn.GRU(6, 2)

    def loss(ids):
        output, (_, cell) = lstm(table(ids))
        return (gru(output)[0] ** 2).sum() + cell.sum()

    step = cellnet.value_and_grad(loss, None, [*lstm.trainable_params(), *gru.trainable_params()])
    ids = np.random.default_rng(0).integers(0, 7, (40, 2))
    value, gradients = step(ids)

    first, second = twin_in_torch(lstm), twin_in_torch(gru)
    output, (_, cell) = first(torch.tensor(normal(7, 4)[ids]))
    expected = (second(output)[0] ** 2).sum() + cell.sum()
    weights = [getattr(twin, p.name) for layer, twin in ((lstm, first), (gru, second)) for p in layer.get_parameters()]
    assert value.item() == pytest.approx(expected.item(), rel=1e-5)
    for actual, exact in zip(gradients, torch.autograd.grad(expected, weights), strict=True):
        np.testing.assert_allclose(actual.asnumpy(), exact, rtol=1e-4, atol=1e-5)
    with pytest.raises(ValueError, match="got the id -1"):
        step(ids - 1)
