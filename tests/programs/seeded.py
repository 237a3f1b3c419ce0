"""Weights and data for the programs. They come from NumPy, since two frameworks' random streams can't be matched."""

import numpy as np
from mindspore import Tensor


def set_weights(net, seed):
    """Give each trainable Parameter of `net` values of the usual size for its kind, and return `net`."""
    random = np.random.RandomState(seed)
    for param in sorted(net.trainable_params(), key=lambda param: param.name):
        bound = np.sqrt(3 / np.prod(param.shape[1:])) if len(param.shape) > 1 else 0.1
        centre = 1.0 if param.name.endswith("gamma") else 0.0
        param.set_data(Tensor(random.uniform(centre - bound, centre + bound, param.shape).astype(np.float32)))
    return net


def classified(count, shape, classes, seed=0):
    """`count` batches of noisy inputs of `shape`, with labels that can be learnt from them."""
    random = np.random.RandomState(seed)
    centres = random.randn(classes, *shape[1:])
    for _ in range(count):
        labels = random.randint(classes, size=shape[0])
        inputs = centres[labels] + 0.5 * random.randn(*shape)
        yield Tensor(inputs.astype(np.float32)), Tensor(labels.astype(np.int32))
