"""Domain-adversarial training of a net with binary features. Both need a gradient written by hand, as `bprop`."""

import mindspore as ms
from mindspore import nn, ops
from seeded import classified, set_weights


class Binarize(nn.Cell):
    """The sign, with the gradient of a clip to [-1, 1]."""

    def construct(self, x):
        return ops.where(x > 0, ops.ones_like(x), -ops.ones_like(x))

    def bprop(self, x, out, dout):
        return (dout * (x.abs() <= 1).astype(dout.dtype),)


class ReverseGradient(nn.Cell):
    def __init__(self, strength):
        super().__init__()
        self.strength = strength

    def construct(self, x):
        return x * 1.0

    def bprop(self, x, out, dout):
        return (-self.strength * dout,)


class AdversarialNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.encoder = nn.SequentialCell(nn.Dense(8, 12), nn.BatchNorm1d(12))
        self.classifier = nn.SequentialCell(Binarize(), nn.Dense(12, 3))
        self.critic = nn.SequentialCell(ReverseGradient(0.5), nn.Dense(12, 6), nn.SiLU(), nn.Dense(6, 1))

    def construct(self, source, labels, target):
        count = source.shape[0]
        features = self.encoder(ops.cat((source, target), axis=0))
        domains = ops.cat((ops.zeros(count, ms.float32), ops.ones(target.shape[0], ms.float32)))
        task = ops.cross_entropy(self.classifier(features[:count]), labels)
        return task + ops.binary_cross_entropy_with_logits(self.critic(features).squeeze(-1), domains)


class Trainer:
    def __init__(self, net):
        self.optimizer = nn.SGD(net.trainable_params(), 0.1, momentum=0.8, weight_decay=0.01, nesterov=True)
        self.grad_fn = ms.value_and_grad(net, None, self.optimizer.parameters)

    @ms.jit
    def step(self, source, labels, target):
        loss, grads = self.grad_fn(source, labels, target)
        self.optimizer(grads)
        return loss


if __name__ == "__main__":
    train_step = Trainer(set_weights(AdversarialNet(), seed=9).set_train()).step
    batches = zip(classified(5, (8, 8), 3), classified(5, (6, 8), 3, seed=1), strict=True)
    for step, ((source, labels), (target, _)) in enumerate(batches, 1):
        print(f"step {step}: loss={train_step(source, labels, target).item():.7f}")
