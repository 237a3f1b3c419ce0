"""The ops that MindSpore cannot run on a CPU, or that draw random numbers, against torch or their formula."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import cellnet
from cellnet import Parameter, Tensor, ops


def randn(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def check(ours, theirs, *shapes):
    """The result and the gradients of a traced `ours` are those of the torch function `theirs`."""
    inputs = [x.requires_grad_() for x in randn(*shapes)]
    expected = theirs(*inputs)
    (seed,) = randn(expected.shape)
    function = cellnet.value_and_grad(ours, tuple(range(len(inputs))), sens_param=True)
    value, gradients = function(*(Tensor(x.detach()) for x in inputs), Tensor(seed))
    actual = [x.to_torch().cpu() for x in (value, *(gradients if len(inputs) > 1 else [gradients]))]
    torch.testing.assert_close(actual, [expected, *torch.autograd.grad(expected, inputs, seed)], rtol=1e-4, atol=1e-5)


IDS, SIGNS = [[2, 0], [1, 1]], [[1.0, -1.0], [-1.0, 1.0]]
LIKE_TORCH = {
    "conv_transpose2d": (lambda f, _: lambda *xs: f(*xs, 2, 1, 1), (1, 2, 3, 3), (2, 1, 3, 3), (1,)),
    "embedding": (lambda f, tensor: lambda table: f(tensor(IDS), table, 1), (3, 2)),
    "layer_norm": (lambda f, _: lambda x, *weights: f(x, (3,), *weights), (2, 3), (3,), (3,)),
    "soft_margin_loss": (lambda f, tensor: lambda x: f(x, tensor(SIGNS)), (2, 2)),
    "triplet_margin_loss": (lambda f, _: lambda *xs: f(*xs, margin=2.0, swap=True), (3, 4), (3, 4), (3, 4)),
}


@pytest.mark.parametrize("name", LIKE_TORCH)
def test_op_is_torchs(name, graph_mode):
    call, *shapes = LIKE_TORCH[name]
    check(call(getattr(ops, name), Tensor), call(getattr(F, name), torch.tensor), *shapes)


def test_rms_norm_and_selu_are_torchs(graph_mode):
    check(
        lambda x, w: ops.selu(ops.RmsNorm()(x, w)[0]), lambda x, w: F.selu(F.rms_norm(x, (3,), w, 1e-6)), (2, 3), (3,)
    )


def test_mv_is_torchs(graph_mode):
    check(ops.mv, torch.mv, (2, 3), (3,))


def test_matrix_inverse_with_adjoint_transposes(graph_mode):
    check(lambda x: ops.MatrixInverse(True)(x), lambda x: x.mT.inverse(), (2, 2))


def test_roi_align_has_the_gradient_of_its_values_in_either_end_mode():
    (x,), rois = randn((1, 1, 4, 4)), Tensor([[0, 0.5, 1, 5, 6], [0, 2, 2, 2.5, 2.5]], cellnet.float64)
    for align in ops.ROIAlign(2, 2, 0.5, 2, 0), ops.ROIAlign(2, 2, 0.5, 2, 1):
        torch.autograd.gradcheck(lambda x, align=align: align(Tensor(x), rois).to_torch(), x.double().requires_grad_())


def test_a_gradient_flows_through_complex_numbers(graph_mode):
    def ours(x):
        return (ops.FFTWithSize(1, False, True)(x) * 1j + 1).mean(0).abs()

    check(ours, lambda x: (torch.fft.rfft(x) * 1j + 1).mean(0).abs(), (2, 4))


def test_dynamic_rnn_is_an_lstm_with_the_cell_gate_second(graph_mode):
    def theirs(x, w, b, h, c):
        h, c, states = h[0], c[0], []
        for row in x:
            write, new, forget, read = (torch.cat([row, h], 1) @ w + b).chunk(4, 1)
            c = (forget + 0.5).sigmoid() * c + write.sigmoid() * new.tanh()
            h = read.sigmoid() * c.tanh()
            states.append(h + 2 * c)
        return torch.stack(states)

    def ours(x, w, b, h, c):
        y, _, cells, _, _, _, _, _ = ops.DynamicRNN(forget_bias=0.5)(x, w, b, None, h, c)
        return y + 2 * cells

    check(ours, theirs, (3, 2, 4), (6, 8), (8,), (1, 2, 2), (1, 2, 2))


@pytest.mark.parametrize(("order", "columns"), [("rzh", [0, 1, 2, 3, 4, 5]), ("zrh", [2, 3, 0, 1, 4, 5])])
def test_dynamic_gru_is_torchs_gru(order, columns, graph_mode):
    def theirs(x, h, *weights):
        return torch.gru(x, h[None], [w.t()[columns] for w in weights], True, 1, 0.0, False, False, False)[0]

    gru = ops.DynamicGRUV2(gate_order=order)
    check(lambda x, h, *weights: gru(x, *weights, None, h)[0], theirs, (3, 2, 4), (2, 2), (4, 6), (2, 6), (6,), (6,))


@pytest.mark.parametrize(("layout", "sparse_mode"), [("BNSD", 0), ("BSND", 1), ("BSH", 2), ("SBH", 3)])
def test_flash_attention_is_plain_attention_in_each_layout(layout, sparse_mode, graph_mode):
    given = torch.tensor([[0, 1, 0], [0, 0, 1]], dtype=torch.uint8)
    mask = [given.bool(), given.bool(), *(torch.ones(2, 3).triu(k).bool() for k in (1, 2))][sparse_mode]

    def laid_out(x):
        x = x.permute({"BN": (0, 1, 2, 3), "BS": (0, 2, 1, 3), "SB": (2, 0, 1, 3)}[layout[:2]])
        return x.reshape(*x.shape[:2], -1) if "H" in layout else x

    def theirs(q, k, v):
        k, v = (x.repeat_interleave(2, 1) for x in (k, v))
        return laid_out((q @ k.mT * 0.5).masked_fill(mask, -torch.inf).softmax(-1) @ v)

    attention, forbidden = (
        ops.FlashAttentionScore(4, 1.0, 0.5, input_layout=layout, sparse_mode=sparse_mode),
        Tensor(given),
    )
    shapes = (2, 4, 2, 3), (2, 2, 3, 3), (2, 2, 3, 3)
    check(lambda *xs: attention(*map(laid_out, xs), None, None, None, forbidden)[3], theirs, *shapes)


def test_float_status_tells_of_any_element_that_is_not_finite():
    values = [1.0, 2.0], [1.0, np.inf], [np.nan, 0.0]
    assert [ops.FloatStatus()(Tensor(row, cellnet.float16)).tolist() for row in values] == [[0], [1], [1]]


def test_fused_momentum_decays_before_it_scales():
    weight, moment = Parameter(Tensor([2.0])), Parameter(Tensor([1.0]))
    ops.FusedWeightScaleApplyMomentum()(0.5, 0.25, weight, moment, 0.5, Tensor([7.0]), 0.5)
    assert (moment.item(), weight.item()) == (2.5, 0.75)


@pytest.mark.parametrize("count", [2, 4, 20])
def test_random_choice_gives_distinct_true_places_anew_in_each_run(count, graph_mode):
    cellnet.set_seed(0)
    mask = np.arange(12).reshape(3, 4) % 3 == 1
    choose, seen = cellnet.jit(lambda x: ops.RandomChoiceWithMask(count)(x)), set()
    for _ in range(12):
        places, valid = (result.asnumpy() for result in choose(Tensor(mask)))
        chosen = set(map(tuple, places[valid].tolist()))
        assert valid.tolist() == [n < 4 for n in range(count)] and len(chosen) == min(count, 4)
        assert not places[~valid].any()
        seen |= chosen
    assert seen == set(map(tuple, np.argwhere(mask).tolist()))


def test_random_ops_keep_their_promises_in_a_graph(graph_mode):
    cellnet.set_seed(0)

    @cellnet.jit
    def draw(x, n):
        masked = ops.DropoutDoMask()(x, ops.DropoutGenMask()(x.shape, 0.25), 0.25)
        filled = [x.copy().uniform_(2, 4), x.copy().normal_(3, 2), x.copy().exponential_(4), x.copy().bernoulli_(0.25)]
        hot = ops.gumbel_softmax(x.reshape(-1, 2) * Tensor([0.0, np.log(3)], x.dtype), hard=True)
        return masked, ops.dropout2d(x, 0.75), filled, hot, ops.Randperm(6)(n)

    masked, channels, filled, hot, order = draw(ops.ones((50, 40, 2, 1)), Tensor([4]))
    assert set(masked.asnumpy().flat) == set(channels.asnumpy().flat) == {0, 4}
    assert channels[:, :, 0].tolist() == channels[:, :, 1].tolist()
    means = [x.mean().item() for x in (masked, channels, *filled, hot[:, 1])]
    np.testing.assert_allclose(means, [1, 1, 3, 3, 0.25, 0.25, 0.75], rtol=0.1)
    assert set(hot.asnumpy().flat) == {0, 1}
    assert (sorted(order.tolist()[:4]), order.tolist()[4:]) == ([0, 1, 2, 3], [-1, -1])


def test_methods_that_write_change_their_parameter():
    weight, index = Parameter(ops.zeros((2, 2))), Tensor([1])
    weight.fill_diagonal_(1).index_add_(0, index, ops.ones((1, 2)), alpha=2).index_put_([index, index], Tensor([5.0]))
    weight.scatter_add_(1, Tensor([[1]]), Tensor([[4.0]]))
    weight.data.mul_(2)
    assert weight.tolist() == [[2, 8], [4, 10]]


def test_ctc_loss_of_labels_that_do_not_fit_has_no_gradient():
    given = Tensor([[0, 0], [0, 1], [1, 0]]), Tensor([0, 1, 0]), Tensor([1, 2])
    for ignore, first in (False, np.inf), (True, 0):
        losses, gradient = ops.CTCLoss(ignore_longer_outputs_than_inputs=ignore)(ops.zeros((2, 2, 3)), *given)
        np.testing.assert_allclose(losses.asnumpy(), [first, np.log(3)], rtol=1e-6)
        assert not gradient[:, 0].any() and gradient[:, 1].any()


def test_zero_infinity_drops_a_sample_that_does_not_fit():
    scores = ops.log_softmax(ops.zeros((2, 2, 3)))
    losses, _ = ops.ctc_loss(scores, Tensor([[1, 1], [1, 2]]), (2, 2), (2, 2), 0, "none", True)
    np.testing.assert_allclose(losses.asnumpy(), [0, np.log(9)], rtol=1e-6)


def test_no_boxes_give_empty_results():
    image, none = ops.ones((1, 2, 3, 3)), ops.zeros((0, 5))
    assert ops.ROIAlign(2, 2, 1.0)(image, none).shape == (0, 2, 2, 2)
    assert [result.shape for result in ops.NMSWithMask()(none)] == [(0, 5), (0,), (0,)]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: ops.ctc_loss(x[0], Tensor([[5], [1], [1]]), (2, 2, 2), (1, 1, 1)), "label 5, but the scores have 3"),
        (lambda x: ops.ctc_loss(x[0], Tensor([[1], [1], [1]]), (2, 9, 2), (1, 1, 1)), r"input lengths \[2, 9, 2\]"),
        (lambda x: ops.ctc_loss(x[0], Tensor([[1], [1], [1]]), (2, 2, 2), (1, 2, 1)), r"label lengths \[1, 2, 1\]"),
        (lambda x: ops.ROIAlign(1, 1, 1.0)(x, Tensor([[1.0, 0, 0, 1, 1]])), "image number 1, but the batch has 1"),
        (lambda x: ops.NMSWithMask()(x[0, 0]), r"boxes of shape \(n, 5\)"),
        (lambda x: ops.interpolate(x, 4, mode="linear"), "'linear' takes 3 axes"),
        (lambda x: ops.interpolate(x), "one of size and scale_factor"),
        (lambda x: ops.Randperm(2)(Tensor([3])), "got 3 as n"),
        (lambda x: cellnet.numpy.split(x, 2, 2), "Use array_split"),
    ],
)
def test_mistake_gives_an_error_that_names_it(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(ops.ones((1, 2, 3, 3)))


@pytest.mark.slow
@pytest.mark.compiles
def test_the_ops_with_loops_or_rules_of_their_own_compile():
    def loss(x, boxes):
        ranked, _, kept = ops.NMSWithMask(0.2)(boxes)
        pooled = ops.ROIAlign(2, 2, 1.0)(x, ops.concat([ranked[:, :1] * 0, ranked[:, :4]], 1))
        ctc = ops.CTCLoss()(x[0], Tensor([[0, 0], [0, 1], [2, 0]]), Tensor([0, 1, 1]), Tensor([4, 3, 4]))[0]
        resized = ops.ResizeBilinearV2()(x, (5, 2)).sum() + ops.FFTWithSize(1, False, True)(x).abs().sum()
        return (pooled.sum((1, 2, 3)) * kept).sum() + ctc.sum() + resized + ((x * 2).int() * 3.0).sum()

    inputs = Tensor(*randn((1, 4, 3, 3))), Tensor([[0, 0, 2, 2, 0.5], [0, 0, 2, 1, 0.7], [1.5, 1.5, 2, 2, 0.1]])
    cellnet.set_context(mode=cellnet.PYNATIVE_MODE, compile=True)
    expected = cellnet.value_and_grad(loss)(*inputs)
    step = cellnet.jit(cellnet.value_and_grad(loss))
    for actual, wanted in zip(step(*inputs), expected, strict=True):
        np.testing.assert_allclose(actual.asnumpy(), wanted.asnumpy(), rtol=1e-4, atol=1e-5)
    assert cellnet.compiler.stats(step).compiled == 1


def test_pad_refuses_a_pair_per_axis():
    with pytest.raises(TypeError, match=r"flat list.*use ops\.Pad"):
        ops.pad(Tensor([[1.0]]), ((0, 0), (1, 1)))
