"""The layers that MindSpore cannot check on a CPU, and what its recordings do not show."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import cellnet
from cellnet import Parameter, Tensor, compiler, nn, ops
from cellnet.nn.wrap.loss_scale import grad_scale, shard_grad_scale

quick = settings(derandomize=True, max_examples=25, deadline=None)
small = st.integers(1, 3)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 3, 4, 2), (1, 3, 2, 2, 3)])
@pytest.mark.parametrize("training", [True, False])
def test_instance_norm_is_torchs_in_training_and_in_evaluation(shape, training, each_mode):
    x, gamma = normal(*shape), normal(3)
    norm = getattr(nn, f"InstanceNorm{len(shape) - 2}d")(3, 0.1, gamma_init=Tensor(gamma)).set_train(training)
    twin = torch.tensor(x, requires_grad=True)
    expected = F.instance_norm(twin, weight=torch.tensor(gamma), eps=0.1)
    expected.pow(3).sum().backward()
    np.testing.assert_allclose(norm(x).asnumpy(), expected.detach(), atol=1e-5)
    np.testing.assert_allclose(cellnet.grad(lambda x: (norm(x) ** 3).sum())(Tensor(x)).asnumpy(), twin.grad, atol=1e-4)


@quick
@given(small, small, small, small)
def test_unfold_gives_torchs_patches_with_the_channel_last(rows, columns, stride, rate):
    x = normal(2, 3, 8, 7)
    patches = nn.Unfold((1, rows, columns, 1), (1, stride, 1, 1), (1, 1, rate, 1))(x).asnumpy()
    expected = F.unfold(torch.tensor(x), (rows, columns), (1, rate), 0, (stride, 1)).unflatten(1, (3, -1))
    np.testing.assert_array_equal(patches.reshape(2, -1, 3, expected.shape[-1]), expected.transpose(1, 2))


def test_unfold_pads_like_a_convolution(each_mode):
    x = normal(1, 1, 5, 4)
    patches = nn.Unfold([1, 2, 3, 1], [1, 2, 2, 1], [1, 1, 1, 1], "SAME")(x).asnumpy()
    sums = nn.Conv2d(1, 1, (2, 3), 2, weight_init="ones")(x).asnumpy()
    np.testing.assert_allclose(patches.sum(1, keepdims=True), sums, atol=1e-6)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_channel_dropout_drops_whole_channels_and_keeps_the_mean(rank, each_mode):
    layer = getattr(nn, f"Dropout{rank}d")(0.75).set_train()
    planes = layer(np.ones((20, 50, *[2] * rank), np.float32)).asnumpy().reshape(1000, -1)
    assert (planes == planes[:, :1]).all()
    assert set(planes[:, 0]) == {0, 4}
    assert planes.mean() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("nonlinearity", ["tanh", "relu"])
def test_an_rnn_has_torchs_gradients(nonlinearity, each_mode):
    layer, x = nn.RNN(2, 3, 2, nonlinearity=nonlinearity, bidirectional=True), normal(4, 2, 2)
    twin = torch.nn.RNN(2, 3, 2, nonlinearity, bidirectional=True)
    twin.load_state_dict({name: p.to_torch().clone() for name, p in layer.state_dict().items()})
    sum(part.square().sum() for part in twin(torch.tensor(x))).backward()
    weights = layer.trainable_params()
    gradients = cellnet.grad(lambda x: sum(part.square().sum() for part in layer(x)), None, weights)(Tensor(x))
    for weight, gradient in zip(weights, gradients, strict=True):
        np.testing.assert_allclose(gradient.asnumpy(), getattr(twin, weight.name).grad, atol=1e-5)


def test_soft_margin_loss_is_torchs(each_mode):
    x, y = normal(2, 3), np.sign(normal(3, 2).T)
    assert nn.SoftMarginLoss("sum")(x, y).item() == pytest.approx(np.log1p(np.exp(-x * y)).sum())


def test_ctc_loss_takes_lengths_as_tuples_and_has_torchs_gradient(each_mode):
    x, labels = torch.tensor(normal(5, 2, 4), requires_grad=True), torch.tensor([[1, 2, 2], [3, 1, 0]])
    F.ctc_loss(x.log_softmax(-1), labels, (5, 4), (3, 2)).backward()
    loss, targets = nn.CTCLoss(), Tensor(labels.numpy())
    gradient = cellnet.grad(lambda x: loss(ops.log_softmax(x), targets, (5, 4), (3, 2)))(Tensor(x.detach().numpy()))
    np.testing.assert_allclose(gradient.asnumpy(), x.grad, atol=1e-6)


@quick
@given(st.sampled_from([None, 0, 1, (0, 1)]), st.floats(0.125, 4))
def test_clipping_keeps_the_direction_and_limits_the_norm(axis, limit):
    x = normal(3, 4)
    norms = np.sqrt((x * x).sum(axis, keepdims=True))
    clipped = nn.ClipByNorm(axis)(x, Tensor([limit], cellnet.float32)).asnumpy()
    np.testing.assert_allclose(clipped, x / norms * np.minimum(norms, limit), atol=1e-6)


def test_a_lookup_limits_each_row_and_trains_only_the_known_rows(each_mode):
    table = Tensor([[1.0, 1.0], [3.0, 4.0], [0.0, 0.5]])
    layer = nn.EmbeddingLookup(3, 2, table, max_norm=1.0)
    np.testing.assert_allclose(layer(Tensor([1, 2, 7])).asnumpy(), [[0.6, 0.8], [0, 0.5], [0, 0]], atol=1e-6)
    step = nn.TrainOneStepCell(nn.WithLossCell(layer, nn.MSELoss()), nn.LazyAdam(layer.trainable_params(), 0.1))
    step(Tensor([0, 1]), ops.ones((2, 2)) * Tensor([1.0, -1.0]))
    before = layer.embedding_table.tolist()
    step(Tensor([2, -1]), ops.ones((2, 2)))
    assert layer.embedding_table.tolist()[:2] == before[:2]
    assert layer.embedding_table.tolist()[2] != before[2]


def test_an_assigned_momentum_is_the_batchs_share(each_mode):
    norm, x = nn.BatchNorm1d(1, momentum=0.75).set_train(), Tensor([[7.0], [9.0]])
    norm(x)
    assert (norm.momentum, norm.moving_mean.item()) == (0.25, 2)
    norm.momentum = 0.5
    norm(x)
    assert norm.moving_mean.item() == 5


@pytest.mark.parametrize(("name", "mean", "deviation"), [("Normal", 1, 4), ("Uniform", 2.5, 0.75**0.5)])
def test_samples_have_the_distributions_moments_and_are_new_in_each_call(name, mean, deviation, graph_mode):
    distribution = getattr(nn.probability.distribution, name)(1.0, 4.0, seed=0)
    first, second = (distribution("sample", (4000,)).asnumpy() for _ in range(2))
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.05 * deviation)
    assert (first != second).any()
    assert compiler.stats(distribution).op_by_op_calls == 0


def test_the_scales_of_micro_batches_empty_their_accumulator():
    first, second = Parameter([8.0], "first"), Parameter([8.0], "second")
    assert grad_scale(Tensor(4.0), Tensor([2.0]), first).item() == 2
    assert shard_grad_scale(Tensor(4.0), Tensor([2.0]), second).item() == 0.5
    assert first.item() == second.item() == 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.Conv3d(2, 2, 1)(normal(1, 2, 3, 3)), r"shape \(batch, 2, depth, height, width\) but got"),
        (lambda: nn.BatchNorm3d(2)(normal(1, 2, 3, 3)), r"BatchNorm3d expects 5 axes.*\(1, 2, 3, 3\)"),
        (lambda: nn.InstanceNorm2d(3)(normal(1, 2, 3, 3)), "expects 3 channels"),
        (lambda: nn.MaxPool1d(2)(normal(1, 2, 3, 3)), r"shape \(batch, channels, length\)"),
        (lambda: nn.ReflectionPad2d((1, 2, 3)), r"padding must be.*\(1, 2, 3\)"),
        (lambda: nn.Unfold((2, 2), (1, 1, 1, 1), (1, 1, 1, 1)), r"ksizes must have the form \(1, rows, columns, 1\)"),
        (lambda: nn.SSIM()(normal(1, 1, 8, 8), normal(1, 1, 8, 8)), "filter_size=11, which does not fit"),
        (lambda: nn.PSNR()(normal(1, 1, 8, 8), normal(2, 1, 8, 8)), "images of one shape"),
        (lambda: nn.DiceLoss()(normal(2, 3), normal(2)), "one-hot"),
        (lambda: nn.probability.distribution.Normal(0.0, 0.0), "larger sd"),
        (lambda: nn.probability.distribution.Uniform().mean(), "built without low"),
        (lambda: nn.ConfusionMatrixMetric(metric_name="f1 scor"), "Did you mean 'f1_score'"),
        (lambda: nn.ROC()([0.1, 0.2], [1, 1]), "both positive and negative"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
