"""A tiny problem for the tests of `Model` and its callbacks."""

import numpy as np

from cellnet import Model, Tensor, nn
from cellnet.train import Callback

X = np.random.default_rng(0).standard_normal((10, 3), np.float32)
Y = np.array([0, 1, 1, 0, 1, 0, 0, 1, 1, 1])


def batches(size):
    return [(X[start : start + size], Y[start : start + size]) for start in range(0, len(X), size)]


def classifier():
    return nn.Dense(3, 2, weight_init=Tensor([[0.5, -0.2, 0.1], [0.3, 0.4, -0.6]]))


def model_of(net=None, rate=0.1, metrics=("acc", "loss"), **options):
    net = classifier() if net is None else net
    return Model(net, nn.CrossEntropyLoss(), nn.Momentum(net.trainable_params(), rate, 0.9), metrics, **options)


class Calls(Callback):
    """Keeps in `seen` what each of `hooks` makes of ``cb_params``, and asks for a stop at the step `stop_at`."""

    def __init__(self, stop_at=None, **hooks):
        self.seen, self.stop_at = [], stop_at
        for name, hook in hooks.items():
            setattr(self, name, lambda context, hook=hook: self.seen.append(hook(context.original_args())))

    def on_train_step_end(self, run_context):
        self.step_end(run_context)
        if run_context.original_args().cur_step_num == self.stop_at:
            run_context.request_stop()
