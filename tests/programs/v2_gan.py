"""A convolutional GAN. One step updates the discriminator and then the generator, each with its own optimizer."""

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from seeded import classified, set_weights

BATCH, LATENT = 6, 5


class Generator(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = nn.SequentialCell(
            nn.Conv2dTranspose(LATENT, 4, 4, 1, "valid"),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.Conv2dTranspose(4, 1, 4, 2, "pad", 1),
            nn.Tanh(),
        )

    def construct(self, noise):
        return self.layers(noise.reshape(-1, LATENT, 1, 1))


class Discriminator(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = nn.SequentialCell(
            nn.Conv2d(1, 4, 4, 2, "pad", 1),
            nn.BatchNorm2d(4),
            nn.LeakyReLU(0.2),
            nn.Conv2d(4, 1, 4, 1, "valid"),
        )

    def construct(self, images):
        return ops.sigmoid(ops.flatten(self.layers(images)))


generator = set_weights(Generator(), seed=7)
discriminator = set_weights(Discriminator(), seed=8)
generator.update_parameters_name("generator.")
discriminator.update_parameters_name("discriminator.")
optimizer_g = nn.Adam(generator.trainable_params(), learning_rate=0.01, beta1=0.5)
optimizer_d = nn.Adam(discriminator.trainable_params(), learning_rate=0.005, beta1=0.5)
optimizer_g.update_parameters_name("optimizer_g.")
optimizer_d.update_parameters_name("optimizer_d.")
bce = nn.BCELoss(reduction="mean")


def discriminator_loss(real, noise):
    on_real = discriminator(real)
    on_fake = discriminator(ops.stop_gradient(generator(noise)))
    return bce(on_real, ops.ones_like(on_real)) + bce(on_fake, ops.zeros_like(on_fake))


def generator_loss(noise):
    fake = generator(noise)
    verdict = discriminator(fake)
    return bce(verdict, ops.ones_like(verdict)), fake


grad_d = ms.value_and_grad(discriminator_loss, None, optimizer_d.parameters)
grad_g = ms.value_and_grad(generator_loss, None, optimizer_g.parameters, has_aux=True)


@ms.jit
def train_step(real, noise):
    loss_d, grads = grad_d(real, noise)
    optimizer_d(grads)
    (loss_g, fake), grads = grad_g(noise)
    optimizer_g(grads)
    return loss_d, loss_g, fake


if __name__ == "__main__":
    generator.set_train()
    discriminator.set_train()
    random = np.random.RandomState(1)
    for step, (images, _) in enumerate(classified(5, (BATCH, 1, 8, 8), 2), 1):
        loss_d, loss_g, fake = train_step(images.tanh(), ms.Tensor(random.randn(BATCH, LATENT), ms.float32))
        print(f"step {step}: loss={float(loss_d):.7f} generator_loss={float(loss_g):.7f} grey={float(fake.mean()):.7f}")
