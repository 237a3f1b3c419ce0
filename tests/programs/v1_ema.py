"""A small convolutional net whose step keeps a moving average of the weights in a second net, which is evaluated."""

import mindspore.common.dtype as mstype
import mindspore.nn as nn
from mindspore import Parameter, ParameterTuple, Tensor, context
from mindspore.ops import composite as C
from mindspore.ops import functional as F
from mindspore.ops import operations as P
from seeded import classified, set_weights

move_average = C.MultitypeFuncGraph("move_average")


@move_average.register("Tensor", "Tensor", "Tensor")
def _move_average(decay, average, weight):
    return P.Assign()(average, average * decay + weight * (1 - decay))


class SeparableNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.features = nn.SequentialCell(
            nn.Conv2d(2, 4, 3, pad_mode="valid", has_bias=True),
            nn.ReLU6(),
            nn.Conv2d(4, 4, 3, pad_mode="pad", padding=1, group=4),
            nn.Conv2d(4, 6, 1),
            nn.AvgPool2d(kernel_size=2, stride=2),
        )
        self.reshape = P.Reshape()
        self.head = nn.Dense(6 * 2 * 2, 3)

    def construct(self, x):
        return self.head(self.reshape(self.features(x), (F.shape(x)[0], -1)))


class TrainWithAverage(nn.TrainOneStepCell):
    def __init__(self, network, optimizer, averages, decay):
        super().__init__(network, optimizer)
        self.averages = ParameterTuple(averages)
        self.decay = decay
        self.updates = Parameter(Tensor(0.0, mstype.float32), name="updates", requires_grad=False)
        self.grad = C.GradOperation(get_by_list=True, sens_param=True)
        self.hyper_map = C.HyperMap()

    def construct(self, images, labels):
        loss = self.network(images, labels)
        grads = self.grad(self.network, self.weights)(images, labels, F.ones_like(loss))
        loss = F.depend(loss, self.optimizer(self.grad_reducer(grads)))
        self.updates += 1
        decay = self.decay * (1 - P.Exp()(-self.updates / 2))
        return F.depend(loss, self.hyper_map(F.partial(move_average, decay), self.averages, self.weights))


if __name__ == "__main__":
    context.set_context(mode=context.GRAPH_MODE, device_target="CPU")
    net = set_weights(SeparableNet(), seed=5)
    average_net = set_weights(SeparableNet(), seed=5)
    average_net.update_parameters_name("ema.")
    criterion = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    optimizer = nn.SGD(net.trainable_params(), learning_rate=0.05, momentum=0.5, dampening=0.1)
    train_net = TrainWithAverage(nn.WithLossCell(net, criterion), optimizer, average_net.trainable_params(), 0.9)
    train_net.set_train()
    eval_net = nn.WithEvalCell(average_net, criterion).set_train(False)
    held_out, *batches = classified(6, (8, 2, 6, 6), 3)
    for step, batch in enumerate(batches, 1):
        loss = train_net(*batch)
        average_loss, _, _ = eval_net(*held_out)
        print(f"step {step}: loss={loss.asnumpy():.7f} average_loss={average_loss.asnumpy():.7f}")
