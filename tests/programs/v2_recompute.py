"""A vision Transformer with attention written out, a frozen stem, recomputed blocks and clipped gradients."""

import mindspore as ms
from mindspore import nn, ops
from seeded import classified, set_weights

WIDTH, HEADS = 12, 3


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.norm1 = nn.LayerNorm((WIDTH,), epsilon=1e-5)
        self.qkv = nn.Dense(WIDTH, 3 * WIDTH, has_bias=False)
        self.project = nn.Dense(WIDTH, WIDTH)
        self.norm2 = nn.LayerNorm((WIDTH,), epsilon=1e-5)
        self.up = nn.Dense(WIDTH, 4 * WIDTH)
        self.down = nn.Dense(2 * WIDTH, WIDTH)

    def construct(self, x):
        batch, length, width = x.shape
        qkv = self.qkv(self.norm1(x)).reshape(batch, length, 3, HEADS, width // HEADS)
        q, k, v = ops.unstack(qkv.transpose(2, 0, 3, 1, 4), axis=0)
        weights = ops.softmax(q @ k.swapaxes(-1, -2) * (width // HEADS) ** -0.5, axis=-1)
        x = x + self.project(ops.bmm(weights, v).permute(0, 2, 1, 3).reshape(x.shape))
        gate, value = ops.split(self.up(self.norm2(x)), 2 * width, axis=-1)
        return x + self.down(ops.gelu(gate) * value)


class VisionTransformer(nn.Cell):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, WIDTH, kernel_size=3, stride=3, has_bias=True)
        self.class_token = ms.Parameter(ops.zeros((1, 1, WIDTH), ms.float32))
        self.blocks = nn.CellList([Block() for _ in range(2)])
        self.head = nn.Dense(WIDTH, 4)

    def construct(self, images):
        patches = self.stem(images).flatten(start_dim=2).swapaxes(1, 2)
        x = ops.concat([ops.tile(self.class_token, (images.shape[0], 1, 1)), patches], axis=1)
        for block in self.blocks:
            x = block(x)
        return self.head(x[:, 0])


model = set_weights(VisionTransformer(), seed=10)
for param in model.stem.get_parameters():
    param.requires_grad = False
for block in model.blocks:
    block.recompute()
optimizer = nn.Adagrad(model.trainable_params(), learning_rate=nn.piecewise_constant_lr([2, 5], [0.1, 0.05]))


def forward_fn(images, labels):
    logits = model(images)
    return ops.cross_entropy(logits, labels, label_smoothing=0.1), logits


@ms.jit
def train_step(images, labels):
    (loss, logits), grads = ms.value_and_grad(forward_fn, None, optimizer.parameters, has_aux=True)(images, labels)
    optimizer(ops.clip_by_global_norm(grads, clip_norm=1.0))
    return loss, (logits.argmax(1) == labels).astype(ms.float32).mean()


if __name__ == "__main__":
    model.set_train(True)
    for step, (images, labels) in enumerate(classified(5, (8, 3, 6, 6), 4), 1):
        loss, accuracy = train_step(images, labels)
        print(f"step {step}: loss={loss.item():.7f} accuracy={accuracy.item():.3f}")
