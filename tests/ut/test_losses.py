"""What the conformance cases cannot show: bad input, and where cellnet takes more than MindSpore does."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cellnet
from cellnet import Tensor, nn, ops

CLASS_LOSSES = {
    "CrossEntropyLoss": nn.CrossEntropyLoss,
    "NLLLoss": nn.NLLLoss,
    "SoftmaxCrossEntropyWithLogits": lambda: nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean"),
}


def zeros(*shape):
    return Tensor(np.zeros(shape, np.float32))


@pytest.mark.parametrize("name", CLASS_LOSSES)
def test_a_label_that_is_no_class_is_an_error(each_mode, name):
    loss = CLASS_LOSSES[name]()
    for label in (3, -1):
        with pytest.raises(ValueError, match=f"{name} got the label {label}, but the logits have 3 classes"):
            loss(zeros(2, 3), Tensor([0, label]))


def test_only_the_ignored_label_may_be_out_of_range():
    loss = nn.CrossEntropyLoss(ignore_index=255)
    assert loss(zeros(2, 3), Tensor([0, 255])).item() == pytest.approx(math.log(3))
    with pytest.raises(ValueError, match="label -100"):
        loss(zeros(2, 3), Tensor([255, -100]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.uint32, np.int64])
def test_labels_may_have_any_integer_type(each_mode, dtype):
    assert nn.CrossEntropyLoss()(zeros(2, 3), np.array([0, 2], dtype)).item() == pytest.approx(math.log(3))


def test_a_large_gap_between_logits_gives_a_finite_loss():
    logits = Tensor([[1000.0, 0.0]])
    assert nn.CrossEntropyLoss()(logits, Tensor([1])).item() == 1000
    assert nn.SoftmaxCrossEntropyWithLogits()(logits, Tensor([[0.0, 1.0]])).item() == 1000
    assert nn.BCEWithLogitsLoss("sum")(logits[:, 0], Tensor([0.0])).item() == 1000


def test_float16_squares_are_averaged_without_overflow():
    errors = Tensor([400.0, 0.0, 0.0, 0.0], cellnet.float16)
    loss = nn.MSELoss()(errors, errors * 0)
    assert (loss.item(), loss.dtype) == (40000, cellnet.float16)


@pytest.mark.parametrize(
    ("loss", "labels", "error", "message"),
    [
        (nn.CrossEntropyLoss(), Tensor([[0], [1]]), ValueError, r"class numbers of shape \(2,\)"),
        (nn.CrossEntropyLoss(), zeros(2), TypeError, "needs integer labels"),
        (nn.CrossEntropyLoss(zeros(2)), Tensor([0, 1]), ValueError, "one weight for each of 3 classes"),
        (nn.SoftmaxCrossEntropyWithLogits(), Tensor([0, 1]), ValueError, "need sparse=True"),
        (nn.BCELoss(), zeros(3), ValueError, r"BCELoss needs .* \(2, 3\) and \(3,\)"),
        (nn.BCEWithLogitsLoss(), zeros(2, 1), ValueError, "of one shape"),
        (nn.SmoothL1Loss(), zeros(3), ValueError, "of one shape"),
        (lambda x, y: ops.mse_loss(x, y, "average"), zeros(3), ValueError, "reduction must be one of"),
    ],
)
def test_input_that_does_not_fit_is_named(loss, labels, error, message):
    with pytest.raises(error, match=message):
        loss(zeros(2, 3), labels)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    st.sampled_from([(), (4,), (2, 3)]), st.sampled_from(["mean", "sum", "none"]), st.floats(0, 1), st.integers(0, 99)
)
def test_weighted_smoothed_cross_entropy_equals_torchs(shape, reduction, smoothing, seed):
    random = np.random.default_rng(seed)
    arrays = (
        random.standard_normal((*shape[:1], 3, *shape[1:])),
        np.asarray(random.integers(0, 3, shape)),
        random.uniform(0.5, 2, 3),
    )
    options = {"ignore_index": 1, "reduction": reduction, "label_smoothing": smoothing}
    expected = torch.nn.functional.cross_entropy(*map(torch.tensor, arrays), **options)
    np.testing.assert_allclose(ops.cross_entropy(*map(Tensor, arrays), **options).asnumpy(), expected, atol=1e-12)


def test_logits_with_the_classes_last_get_advice_that_works():
    logits, labels = ops.zeros((2, 3, 5)), Tensor([[0, 1, 2], [3, 4, 0]])
    with pytest.raises(ValueError, match=r"pass logits.flatten\(end_dim=-2\) and labels.flatten"):
        ops.cross_entropy(logits, labels)
    assert ops.cross_entropy(logits.flatten(end_dim=-2), labels.flatten()).item() == pytest.approx(np.log(5))
