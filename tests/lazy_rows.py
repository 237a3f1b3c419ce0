"""A table that is looked up, and lazy Adam in NumPy to compare its training with."""

import numpy as np

from cellnet import Parameter, nn, ops

START = np.linspace(-1, 1, 12, dtype=np.float32).reshape(6, 2)
RATE = 0.1


class Table(nn.Cell):
    """The loss is linear, so the gradient of row ``ids[n]`` is ``slopes[n]``."""

    def __init__(self):
        super().__init__()
        self.table, self.gather = Parameter(START), ops.SparseGatherV2()

    def construct(self, ids, slopes):
        return (self.gather(self.table, ids, 0) * slopes[:, None]).sum()


def batch(ids, slopes):
    return np.array(ids, np.int32), np.array(slopes, np.float32)


def lazy_adam(batches, decay=0.0):
    w, m, v = START.astype(np.float64), np.zeros(START.shape), np.zeros(START.shape)
    for t, (ids, slopes) in enumerate(batches, start=1):
        for row in set(ids):
            grad = slopes[ids == row].sum() + decay * w[row]
            m[row], v[row] = 0.9 * m[row] + 0.1 * grad, 0.999 * v[row] + 0.001 * grad**2
            w[row] -= RATE * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m[row] / (np.sqrt(v[row]) + 1e-8)
    return w


def assert_trained_on(table, batches, decay=0.0):
    np.testing.assert_allclose(table, lazy_adam(batches, decay), rtol=0, atol=1e-5)
