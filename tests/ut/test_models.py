import numpy as np
import pytest

import cellnet
from cellnet import Tensor, models, nn
from tests import lenet


# The counts of ResNet-18 and ResNet-50 are torchvision's. The others are sums over the layers.
@pytest.mark.parametrize(
    ("model", "classes", "shape", "count"),
    [
        (models.MLP, 10, (1, 28, 28), 785 * 1000 + 1001 * 1000 + 1001 * 10),
        (models.ResNet20, 10, (3, 32, 32), 272_474),
        (models.ResNet18, 1000, (3, 40, 33), 11_689_512),
        (models.ResNet50, 1000, (3, 32, 32), 25_557_032),
        (models.VGG11, 10, (3, 32, 32), 9_217_728 + 2 * 2752 + 513 * 10),
    ],
)
def test_a_model_has_its_known_size_and_gives_a_logit_for_each_class(model, classes, shape, count):
    net = model(classes)
    assert sum(parameter.size for parameter in net.trainable_params()) == count
    assert all(name == parameter.name for name, parameter in net.parameters_and_names())
    assert net(np.ones((2, *shape), np.float32)).shape == (2, classes)


@pytest.mark.parametrize(("small_images", "side"), [(False, 2), (True, 8)])
def test_resnet18_shrinks_images_32_times_or_small_ones_8_times(small_images, side):
    net = models.ResNet18(small_images=small_images)
    assert net.blocks(net.stem(np.ones((1, 3, 64, 64), np.float32))).shape == (1, 512, side, side)


@pytest.mark.parametrize("model", [models.MLP, models.ResNet20, models.VGG11])
def test_first_weights_depend_on_the_seed_alone(model):
    first = lenet.weights_of(model(seed=3))
    cellnet.set_seed(3)
    nn.Dense(2, 2)
    np.testing.assert_equal(lenet.weights_of(model()), first)
    drawn = [name for name in first if name.endswith("weight")]
    other = lenet.weights_of(model(seed=4))
    assert not any(np.array_equal(first[name], other[name]) for name in drawn)


def test_resnet20_learns_a_batch_by_heart():
    images = Tensor(np.random.default_rng(0).standard_normal((8, 3, 8, 8), np.float32))
    step = lenet.train_step(models.ResNet20(), rate=0.02).set_train()
    losses = [step(images, Tensor(np.arange(8))).item() for _ in range(20)]
    assert losses[0] > 2
    assert losses[-1] < 0.1
