"""Gradients add up over three batches, and are then clipped by their global norm and applied."""

import mindspore.common.dtype as mstype
import mindspore.nn as nn
from mindspore import Parameter, context
from mindspore.common.initializer import initializer
from mindspore.ops import composite as C
from mindspore.ops import functional as F
from mindspore.ops import operations as P
from seeded import classified, set_weights

EVERY = 3

add_share = C.MultitypeFuncGraph("add_share")
clear = C.MultitypeFuncGraph("clear")


@add_share.register("Tensor", "Tensor")
def _add_share(total, grad):
    return F.assign_add(total, grad / EVERY)


@clear.register("Tensor")
def _clear(total):
    return F.assign(total, F.zeros_like(total))


class TrainEveryKthStep(nn.TrainOneStepCell):
    def __init__(self, network, optimizer, clip_norm):
        super().__init__(network, optimizer)
        self.clip_norm = clip_norm
        self.totals = self.weights.clone(prefix="total", init="zeros")
        self.seen = Parameter(initializer(0, [1], mstype.int32), name="seen", requires_grad=False)
        self.grad = C.GradOperation(get_by_list=True)
        self.hyper_map = C.HyperMap()
        self.assign_add = P.AssignAdd()

    def construct(self, *inputs):
        loss = self.network(*inputs)
        grads = self.grad(self.network, self.weights)(*inputs)
        loss = F.depend(loss, self.hyper_map(add_share, self.totals, grads))
        loss = F.depend(loss, self.assign_add(self.seen, F.ones_like(self.seen)))
        if self.seen % EVERY == 0:
            clipped = C.clip_by_global_norm(self.grad_reducer(self.totals), self.clip_norm)
            loss = F.depend(loss, self.optimizer(clipped))
            loss = F.depend(loss, self.hyper_map(clear, self.totals))
        return loss


if __name__ == "__main__":
    context.set_context(mode=context.GRAPH_MODE, device_target="CPU")
    net = nn.SequentialCell([nn.Dense(10, 16, activation="tanh"), nn.Dense(16, 12), nn.GELU(), nn.Dense(12, 5)])
    set_weights(net, seed=3)
    criterion = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    optimizer = nn.Momentum(net.trainable_params(), nn.ExponentialDecayLR(0.2, 0.5, 2), 0.9, weight_decay=0.01)
    train_net = TrainEveryKthStep(nn.WithLossCell(net, criterion), optimizer, clip_norm=1.0).set_train()
    batches = classified(5 * EVERY, (4, 10), 5)
    for step in range(1, 6):
        losses = [train_net(*next(batches)).asnumpy() for _ in range(EVERY)]
        print(f"step {step}: loss={sum(losses) / EVERY:.7f} updates={optimizer.global_step.asnumpy()[0]}")
