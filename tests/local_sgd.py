"""Three clients with quadratic losses, whose rounds are known exactly."""

import pytest

import cellnet
from cellnet import Parameter, Tensor, nn
from cellnet.parallel import FedAvg, FedNova, FedProx

#: Each client's share, optimum and steps.
CLIENTS = [(0.5, 0.0, 1), (0.3, 1.0, 4), (0.2, 4.0, 10)]
#: The weight after one round and after three, and the fixed point.
TABLE = [
    (FedAvg, {}, 2.057358623960, 2.127911571109, 2.202370078482),
    (FedAvg, {"momentum": 0.9}, 2.303555755520, 2.473701154466, None),
    (FedProx, {"mu": 0.5}, 2.018568075509, 2.042814301692, 2.073483918717),
    (FedNova, {}, 1.630963340865, 1.216864511872, 0.877045284618),
    (FedNova, {"gmf": 0.5}, 1.630963340865, 0.876845222011, None),
    (FedNova, {"mu": 0.5}, 1.633396085246, 1.222957990937, 0.888116992390),
]
every_row = pytest.mark.parametrize(("kind", "arguments", "first", "third", "fixed"), TABLE)


class Quadratic(nn.Cell):
    def __init__(self):
        super().__init__()
        self.x = Parameter(Tensor(2.0, cellnet.float64))

    def construct(self, optimum):
        return (self.x - optimum) ** 2 / 2


def quadratic_step(kind, **arguments):
    net = Quadratic()
    return nn.TrainOneStepCell(net, kind(net.trainable_params(), 0.1, **arguments))


def take_steps(step, optimum, count):
    for _ in range(count):
        step(Tensor(optimum, cellnet.float64))


def play_round(step, clients=CLIENTS):
    for ratio, optimum, count in clients:
        with step.optimizer.client(ratio):
            take_steps(step, optimum, count)
    step.optimizer.average()
    return step.network.x.item()


def exactly(value):
    return pytest.approx(value, rel=0, abs=1e-9)
