"""Losses: the Cells, their functions and their primitives."""

import numpy as np

from tests.conformance.harness import call, differentiate, options, randint, randn, uniform

REDUCTIONS = ("mean", "sum", "none")


def _each_reduction(ms, make, *inputs):
    return {reduction: differentiate(ms, make(reduction), *inputs, by=(0,)) for reduction in REDUCTIONS}


def _labels(ms, values):
    return ms.Tensor(np.array(values, np.int32))


def _distance_cell(name):
    def case(ms):
        loss, inputs = getattr(ms.nn, name), (randn(ms, 2, 3), randn(ms, 2, 3))
        return differentiate(ms, loss(), *inputs), _each_reduction(ms, lambda r: loss(reduction=r), *inputs)

    return case


def _distance_function(name):
    return lambda ms: differentiate(ms, getattr(ms.ops, name), randn(ms, 2, 3), randn(ms, 2, 3))


CASES = {name: _distance_cell(name) for name in ("MSELoss", "L1Loss", "MAELoss", "SmoothL1Loss")}
CASES |= {name: _distance_function(name) for name in ("mse_loss", "l1_loss", "smooth_l1_loss")}


def distances_broadcast(ms):
    return [differentiate(ms, loss, randn(ms, 3, 1), randn(ms, 3)) for loss in (ms.nn.MSELoss(), ms.nn.L1Loss())]


@options(rtol=2e-3, atol=1e-3)
def half_inputs(ms):
    x, y = randn(ms, 2, 3, dtype=np.float16), randn(ms, 2, 3, dtype=np.float16)
    labels = _labels(ms, [2, 0])
    sparse = ms.nn.SoftmaxCrossEntropyWithLogits(True, "mean")
    return ms.nn.MSELoss()(x, y), ms.nn.MSELoss()(x, randn(ms, 2, 3)), sparse(x, labels)


def root_mean_square(ms):
    return differentiate(ms, ms.nn.RMSELoss(), randn(ms, 2, 3), randn(ms, 2, 3))


def smooth_l1_with_beta(ms):
    return differentiate(ms, ms.nn.SmoothL1Loss(0.5), randn(ms, 8), randn(ms, 8))


def softmax_cross_entropy_of_class_numbers(ms):
    loss = ms.nn.SoftmaxCrossEntropyWithLogits
    return _each_reduction(ms, lambda r: loss(True, r), randn(ms, 4, 3), randint(ms, 0, 3, 4))


def softmax_cross_entropy_of_rows_that_do_not_sum_to_one(ms):
    return differentiate(ms, ms.nn.SoftmaxCrossEntropyWithLogits(), randn(ms, 4, 3), uniform(ms, 0, 1, 4, 3))


def softmax_cross_entropy_primitives(ms):
    logits, labels = randn(ms, 4, 3), randint(ms, 0, 3, 4)
    return (
        call(ms, lambda x, y: ms.ops.SoftmaxCrossEntropyWithLogits()(x, y), logits, uniform(ms, 0, 1, 4, 3)),
        differentiate(ms, lambda x, y: ms.ops.SparseSoftmaxCrossEntropyWithLogits()(x, y), logits, labels),
        call(ms, lambda x, y: ms.ops.SparseSoftmaxCrossEntropyWithLogits(True)(x, y), logits, labels),
    )


def cross_entropy_by_default(ms):
    inputs = randn(ms, 4, 3), _labels(ms, [0, -100, 2, 1])
    return differentiate(ms, ms.nn.CrossEntropyLoss(), *inputs), differentiate(ms, ms.ops.cross_entropy, *inputs)


def cross_entropy_with_weights_smoothing_and_an_ignored_class(ms):
    weight = uniform(ms, 0.5, 2, 3)
    inputs = randn(ms, 5, 3), _labels(ms, [0, 1, 2, 1, 2])
    return _each_reduction(ms, lambda r: ms.nn.CrossEntropyLoss(weight, 1, r, 0.2), *inputs)


def cross_entropy_of_probabilities(ms):
    weight = uniform(ms, 0.5, 2, 3)
    inputs = randn(ms, 4, 3), uniform(ms, 0, 1, 4, 3)
    return _each_reduction(ms, lambda r: ms.nn.CrossEntropyLoss(weight, reduction=r, label_smoothing=0.1), *inputs)


def cross_entropy_of_one_sample_sequences_and_images(ms):
    loss = ms.nn.CrossEntropyLoss(reduction="none")
    return [
        differentiate(ms, loss, randn(ms, *logits), randint(ms, 0, 3, *labels))
        for logits, labels in [((3,), ()), ((2, 3, 4), (2, 4)), ((2, 3, 2, 2), (2, 2, 2))]
    ]


def cross_entropy_with_every_label_ignored(ms):
    return differentiate(ms, ms.nn.CrossEntropyLoss(), randn(ms, 2, 3), _labels(ms, [-100, -100]))


def negative_log_likelihood(ms):
    weight, inputs = uniform(ms, 0.5, 2, 3), (randn(ms, 4, 3), _labels(ms, [0, -1, 2, 1]))
    return (
        _each_reduction(ms, lambda r: ms.nn.NLLLoss(weight, -1, r), *inputs),
        differentiate(ms, lambda x, y: ms.ops.nll_loss(x, y, ignore_index=2), randn(ms, 4, 3), randint(ms, 0, 3, 4)),
        differentiate(ms, lambda x, y: ms.ops.nll_loss(x, y, label_smoothing=0.3), inputs[0], randint(ms, 0, 3, 4)),
    )


def binary_cross_entropy(ms):
    weight, inputs = uniform(ms, 0.5, 2, 2, 3), (uniform(ms, 0.05, 0.95, 2, 3), uniform(ms, 0, 1, 2, 3))
    function = differentiate(ms, ms.ops.binary_cross_entropy, *inputs, by=(0,))
    return _each_reduction(ms, lambda r: ms.nn.BCELoss(weight, r), *inputs), function


def binary_cross_entropy_at_certainty(ms):
    probabilities, labels = (ms.Tensor(np.array(values, np.float32)) for values in ([0, 1, 0, 1], [1, 0, 0, 1]))
    return differentiate(ms, ms.nn.BCELoss(reduction="none"), probabilities, labels, by=(0,))


def binary_cross_entropy_with_logits(ms):
    weight, pos_weight = uniform(ms, 0.5, 2, 2, 3), uniform(ms, 0.5, 2, 3)
    inputs = randn(ms, 2, 3) * 3, uniform(ms, 0, 1, 2, 3)
    function = differentiate(ms, ms.ops.binary_cross_entropy_with_logits, *inputs, by=(0,))
    return _each_reduction(ms, lambda r: ms.nn.BCEWithLogitsLoss(r, weight, pos_weight), *inputs), function


def subclass_of_loss_base(ms):
    class Cubic(ms.nn.LossBase):
        def construct(self, logits, labels):
            rows = self.reduce_sum(self.mul(logits, logits * labels), self.get_axis(logits)[1:])
            return self.get_loss(rows, 0.5)

    return _each_reduction(ms, Cubic, randn(ms, 2, 3), randn(ms, 2, 3))
