"""Dynamic loss scale, in a step that skips the update on an overflow.

The scale starts so high that float32 gradients overflow, comes down, grows back and overflows again.
"""

import mindspore.common.dtype as mstype
import mindspore.nn as nn
import numpy as np
from mindspore import Tensor, context
from mindspore.ops import composite as C
from mindspore.ops import functional as F
from mindspore.ops import operations as P
from seeded import set_weights

unscale = C.MultitypeFuncGraph("unscale")
reciprocal = P.Reciprocal()


@unscale.register("Tensor", "Tensor")
def _unscale(scale, grad):
    return grad * F.cast(reciprocal(scale), F.dtype(grad))


class Regressor(nn.Cell):
    def __init__(self):
        super().__init__()
        self.fc1 = nn.Dense(6, 12)
        self.act = nn.LeakyReLU()
        self.fc2 = nn.Dense(12, 1)

    def construct(self, x):
        return self.fc2(self.act(self.fc1(x)))


class TrainWithLossScale(nn.TrainOneStepWithLossScaleCell):
    def __init__(self, network, optimizer, update_cell):
        super().__init__(network, optimizer, update_cell)
        self.cast = P.Cast()
        # Of MindSpore's overflow checks only this one has CPU kernels. To cellnet these are plain attributes.
        self.ascend_910b_target, self._ascend_check_overflow_mode, self.enable_allfinite = True, "INFNAN_MODE", False

    def construct(self, x, y):
        loss = self.network(x, y)
        status, scale = self.start_overflow_check(loss, self.scale_sense)
        grads = self.grad(self.network, self.weights)(x, y, self.cast(scale, mstype.float32))
        grads = self.grad_reducer(self.hyper_map(F.partial(unscale, scale), grads))
        cond = self.get_overflow_status(status, grads)
        overflow = self.process_loss_scale(cond)
        if not overflow:
            loss = F.depend(loss, self.optimizer(grads))
        return loss, cond


if __name__ == "__main__":
    context.set_context(mode=context.GRAPH_MODE, device_target="CPU")
    net = set_weights(Regressor(), seed=4)
    optimizer = nn.Adam(net.trainable_params(), learning_rate=0.004)
    update_cell = nn.DynamicLossScaleUpdateCell(loss_scale_value=2.0**126, scale_factor=64, scale_window=2)
    train_net = TrainWithLossScale(nn.WithLossCell(net, nn.MSELoss()), optimizer, update_cell)
    train_net.set_train()
    features = 2 * np.random.RandomState(0).randn(16, 6).astype(np.float32)
    for step in range(1, 6):
        loss, overflow = train_net(Tensor(features), Tensor(features[:, :1] - features[:, 1:2]))
        exponent = np.log2(train_net.scale_sense.asnumpy())
        print(f"step {step}: loss={loss.asnumpy():.7f} overflow={int(overflow.asnumpy())} log2_scale={exponent:.4f}")
