"""A variational autoencoder of sequences, with a GRU and `amp`'s loss scaler, whose first scale overflows float32."""

import mindspore as ms
import numpy as np
from mindspore import amp, nn, ops
from seeded import classified, set_weights

BATCH, LENGTH, FEATURES, LATENT = 6, 4, 3, 2


class Autoencoder(nn.Cell):
    def __init__(self):
        super().__init__()
        self.encoder = nn.GRU(FEATURES, 8, batch_first=True)
        self.to_latent = nn.Dense(8, 2 * LATENT)
        self.decoder = nn.SequentialCell(nn.Dense(LATENT, 10), nn.Tanh(), nn.Dense(10, LENGTH * FEATURES))

    def construct(self, x, noise):
        _, hidden = self.encoder(x)
        mean, log_variance = self.to_latent(hidden[-1]).chunk(2, 1)
        latent = mean + noise * ops.exp(0.5 * log_variance)
        return self.decoder(latent).view(x.shape), mean, log_variance


model = set_weights(Autoencoder(), seed=11)
optimizer = nn.Adam(model.trainable_params(), learning_rate=0.02, weight_decay=0.01)
scaler = amp.DynamicLossScaler(scale_value=2.0**124, scale_factor=1024, scale_window=100)


def forward_fn(x, noise):
    rebuilt, mean, log_variance = model(x, noise)
    divergence = 0.5 * ops.sum(mean**2 + log_variance.exp() - 1 - log_variance)
    loss = ops.mse_loss(rebuilt, x, reduction="sum") + divergence
    return scaler.scale(loss), loss / x.size


grad_fn = ms.value_and_grad(forward_fn, None, model.trainable_params(), has_aux=True)


@ms.jit
def train_step(x, noise):
    (_, loss), grads = grad_fn(x, noise)
    finite = amp.all_finite(grads)
    if finite:
        optimizer(scaler.unscale(grads))
    scaler.adjust(finite)
    return loss, finite


if __name__ == "__main__":
    model.set_train()
    random = np.random.RandomState(1)
    for step, (x, _) in enumerate(classified(5, (BATCH, LENGTH, FEATURES), 2), 1):
        loss, finite = train_step(x, ms.Tensor(random.randn(BATCH, LATENT), ms.float32))
        exponent = np.log2(scaler.scale_value.asnumpy())
        print(f"step {step}: loss={loss.item():.7f} overflow={int(not finite)} log2_scale={exponent:.4f}")
