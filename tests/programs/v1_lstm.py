"""A two-way LSTM that classifies sentences. Its train step clips each gradient by value."""

import mindspore.nn as nn
import numpy as np
from mindspore import Tensor, context
from mindspore.ops import composite as C
from mindspore.ops import functional as F
from mindspore.ops import operations as P
from seeded import set_weights

VOCABULARY, BATCH, LENGTH, HIDDEN, LAYERS = 12, 6, 7, 8, 2

clip_grad = C.MultitypeFuncGraph("clip_grad")


@clip_grad.register("Number", "Tensor")
def _clip_grad(limit, grad):
    bound = F.cast(F.tuple_to_array((limit,)), F.dtype(grad))
    return C.clip_by_value(grad, -bound, bound)


class SentimentNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 6)
        self.encoder = nn.LSTM(6, HIDDEN, num_layers=LAYERS, has_bias=True, bidirectional=True, dropout=0.0)
        self.h = Tensor(np.zeros((2 * LAYERS, BATCH, HIDDEN), np.float32))
        self.c = Tensor(np.zeros((2 * LAYERS, BATCH, HIDDEN), np.float32))
        self.transpose = P.Transpose()
        self.concat = P.Concat(1)
        self.decoder = nn.Dense(4 * HIDDEN, 2)

    def construct(self, words):
        embedded = self.transpose(self.embedding(words), (1, 0, 2))
        output, _ = self.encoder(embedded, (self.h, self.c))
        return self.decoder(self.concat((output[0], output[LENGTH - 1])))


class TrainWithClipping(nn.TrainOneStepCell):
    def __init__(self, network, optimizer, limit, sens=1.0):
        super().__init__(network, optimizer, sens)
        self.limit = limit
        self.grad = C.GradOperation(get_by_list=True, sens_param=True)
        self.hyper_map = C.HyperMap()

    def construct(self, words, labels):
        loss = self.network(words, labels)
        sens = P.Fill()(P.DType()(loss), P.Shape()(loss), self.sens)
        grads = self.grad(self.network, self.weights)(words, labels, sens)
        grads = self.hyper_map(F.partial(clip_grad, self.limit), self.grad_reducer(grads))
        return F.depend(loss, self.optimizer(grads))


if __name__ == "__main__":
    context.set_context(mode=context.GRAPH_MODE, device_target="CPU")
    net = set_weights(SentimentNet(), seed=2)
    criterion = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    optimizer = nn.Momentum(net.trainable_params(), learning_rate=0.5, momentum=0.9)
    train_net = TrainWithClipping(nn.WithLossCell(net, criterion), optimizer, limit=0.02)
    train_net.set_train()
    sentences = np.random.RandomState(0).randint(VOCABULARY, size=(5, BATCH, LENGTH)).astype(np.int32)
    for step, words in enumerate(sentences, 1):
        loss = train_net(Tensor(words), Tensor(words[:, 0] % 2))
        print(f"step {step}: loss={loss.asnumpy():.7f}")
