"""A small network's data-parallel training in cellnet, and in one float64 PyTorch process as the yardstick."""

import numpy as np
import torch

import cellnet
from cellnet import Parameter, communication, compiler, nn
from tests.st.ranks import MODES, assert_close, assert_same_bits_on_all_ranks, data_parallel

WIDTH = 4
RATE = 0.1
STEPS = 4
LAYERS = ("a", "b", "c")


class Net(nn.Cell):
    """Dense layers with a ReLU between them, whose first weights depend on `seed`."""

    def __init__(self, seed):
        super().__init__()
        random = np.random.default_rng(seed)
        for name in LAYERS:
            layer = nn.Dense(WIDTH, WIDTH)
            layer.weight = Parameter(random.normal(0, 0.5, (WIDTH, WIDTH)).astype(np.float32))
            layer.bias = Parameter(random.normal(0.3, 0.3, WIDTH).astype(np.float32))
            setattr(self, name, layer)
        self.relu = nn.ReLU()
        self.path = LAYERS

    def construct(self, x):
        for name in self.path[:-1]:
            x = self.relu(getattr(self, name)(x))
        return getattr(self, self.path[-1])(x)


def batch(step, rank, size=5):
    return tuple(np.random.default_rng([step, rank]).standard_normal((2, size, WIDTH), np.float32))


def with_loss(net):
    return nn.WithLossCell(net, nn.MSELoss())


def momentum(parameters, rate=RATE):
    return nn.Momentum(list(parameters), rate, 0.9)


def train(step, rank):
    for index in range(STEPS):
        step(*batch(index, rank))


def mixed_modes(rank):
    """Even ranks trace and odd ranks run op by op."""
    cellnet.set_context(**MODES["pynative" if rank % 2 else "traced"])


class Yardstick:
    """Rank 0's `Net` in one process, trained on the mean of the ranks' losses."""

    def __init__(self):
        self.w = {
            name: torch.tensor(p.asnumpy(), dtype=torch.float64, requires_grad=True)
            for name, p in Net(0).parameters_and_names()
        }
        self.optimizer = torch.optim.SGD(self.w.values(), RATE, momentum=0.9)

    def loss(self, x, target, path=LAYERS, mask=1):
        x = torch.tensor(x, dtype=torch.float64) * mask
        for position, name in enumerate(path):
            x = torch.nn.functional.linear(
                x.relu() if position else x, self.w[f"{name}.weight"], self.w[f"{name}.bias"]
            )
        return (x - torch.tensor(target)).square().mean()

    def backward(self, losses):
        for weight in self.w.values():
            weight.grad = torch.zeros_like(weight)
        torch.stack(losses).mean().backward()

    def step(self, losses):
        self.backward(losses)
        self.optimizer.step()

    def train(self, size):
        for index in range(STEPS):
            self.step([self.loss(*batch(index, rank)) for rank in range(size)])
        return self

    def check(self, net, *steps):
        """`net` has these weights, with the same bits on all ranks, and none of `steps` fell back to op by op."""
        actual = {name: getattr(getattr(net, name[0]), name[2:]).asnumpy() for name in self.w}
        assert_close(actual, {name: weight.detach().numpy() for name, weight in self.w.items()})
        assert_same_bits_on_all_ranks(net)
        assert [compiler.stats(step).op_by_op_calls for step in steps] == [0] * len(steps)


def check_training_in_three_buckets():
    rank, size = data_parallel()
    cellnet.set_auto_parallel_context(all_reduce_fusion_config=[1, 3])
    net = Net(rank)
    step = nn.TrainOneStepCell(with_loss(net), momentum(net.trainable_params()))
    train(step, rank)
    Yardstick().train(size).check(net, step)
    return step


def operators_of_a_step(step):
    """The names of the operators that one more step runs, in their order."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        step(*batch(0, communication.get_rank()))
    return [event.name for event in sorted(profile.events(), key=lambda event: event.time_range.start)]


def assert_overlapped(names):
    """Of three buckets the first two start with matrix products still to come, and they are awaited last."""
    letters = {"start_all_reduce": "S", "finish_all_reduce": "F", "all_reduce": "A", "mm": "m"}
    order = "".join(letters.get(name.split("::")[-1], "") for name in names)
    first, second, rest = order.split("S")
    assert "m" in first and "m" in second and rest.startswith("m") and rest.lstrip("m") == "AFF", order
