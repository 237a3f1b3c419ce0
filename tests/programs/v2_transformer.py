"""A causal Transformer language model, with padding, parameter groups and a schedule that warms up and decays."""

import math

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops
from mindspore.nn.learning_rate_schedule import CosineDecayLR, LearningRateSchedule, WarmUpLR
from seeded import set_weights

VOCABULARY, LENGTH, WIDTH, PAD = 11, 6, 16, 0


class LanguageModel(nn.Cell):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = ms.Parameter(ops.zeros((LENGTH, WIDTH), ms.float32), name="positions")
        layer = nn.TransformerEncoderLayer(WIDTH, nhead=2, dim_feedforward=24, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, num_layers=2)
        self.future = Tensor(np.triu(np.ones((LENGTH, LENGTH), bool), 1))

    def construct(self, tokens):
        x = self.tokens(tokens) * math.sqrt(WIDTH) + self.positions
        x = self.encoder(x, self.future)
        return ops.matmul(x, self.tokens.embedding_table.T)


class WarmUpThenCosine(LearningRateSchedule):
    def __init__(self, peak, warmup_steps, total_steps):
        super().__init__()
        self.warmup_steps = warmup_steps
        self.warm_up = WarmUpLR(peak, warmup_steps)
        self.decay = CosineDecayLR(peak / 10, peak, total_steps)

    def construct(self, global_step):
        warming = (global_step < self.warmup_steps).astype(ms.float32)
        return warming * self.warm_up(global_step + 1) + (1 - warming) * self.decay(global_step)


model = set_weights(LanguageModel(), seed=6)
loss_fn = nn.CrossEntropyLoss(ignore_index=PAD)
groups = [
    {"params": [p for p in model.trainable_params() if p.ndim > 1], "weight_decay": 0.1},
    {"params": [p for p in model.trainable_params() if p.ndim == 1], "lr": 0.001},
]
optimizer = nn.AdamWeightDecay(groups, learning_rate=WarmUpThenCosine(0.004, 2, 6))


def forward_fn(tokens):
    logits = model(tokens[:, :-1])
    return loss_fn(logits.view(-1, VOCABULARY), tokens[:, 1:].reshape(-1))


grad_fn = ms.value_and_grad(forward_fn, None, optimizer.parameters)


@ms.jit
def train_step(tokens):
    loss, grads = grad_fn(tokens)
    optimizer(grads)
    return loss


if __name__ == "__main__":
    model.set_train()
    starts = np.random.RandomState(0).randint(VOCABULARY, size=(5, 4, 1))
    for step, start in enumerate(starts, 1):
        tokens = 1 + (start + np.arange(LENGTH + 1)) % (VOCABULARY - 1)
        tokens[0, -2:] = PAD
        print(f"step {step}: loss={train_step(Tensor(tokens, ms.int32)).item():.7f}")
