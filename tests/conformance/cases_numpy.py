"""NumPy's spellings."""

from tests.conformance.harness import call, differentiate, randint, randn, uniform


def creation(ms):
    np, x = ms.numpy, randint(ms, 0, 5, 2)

    def build():
        return [
            *(np.array(value) for value in ([1, 2], [1.5], True)),
            np.asarray([1], np.float16),
            np.zeros(2), np.ones((1, 2), np.int32), np.eye(2, 3, 1), np.linspace(0, 1, 3),
            np.full((2,), 3), np.full((2,), 0.5), np.full((2,), 3, np.int64),
            np.arange(3), np.arange(1, 2, 0.5), np.arange(0, 5, 2, np.int64),
            np.zeros_like(x), np.ones_like(x, np.float32), np.full_like(x, 7),
        ]  # fmt: skip

    return call(ms, build)


def shapes(ms):
    np = ms.numpy

    def function(x):
        return [
            np.concatenate([x, x], 1), np.concatenate([x, x], None), np.stack([x, x], 1), np.broadcast_to(x, (2, 2, 3)),
            np.squeeze(np.expand_dims(x, 1)), np.reshape(x, 6), np.transpose(x), np.transpose(x, (0, 1)),
            np.swapaxes(x, 0, 1), np.tile(x, 2), np.tril(x), np.triu(x, 1),
        ]  # fmt: skip

    return differentiate(ms, function, randn(ms, 2, 3))


def reductions(ms):
    np = ms.numpy

    def function(x):
        results = [f(x, axis) for f in (np.sum, np.mean, np.amax, np.amin, np.argmax, np.argmin) for axis in (None, 1)]
        return [*results, np.cumsum(x), np.std(x, 0), np.var(x, 1, 1, True), np.mean(np.arange(4))]

    return differentiate(ms, function, randn(ms, 2, 3))


def elementwise(ms):
    np = ms.numpy

    def function(x, y, mask):
        unary = (np.abs, np.cos, np.sin, np.tanh, np.exp, np.log, np.sqrt, np.square, np.isfinite, np.isnan)
        return [
            *(f(x) for f in unary),
            *(f(x, y) for f in (np.matmul, np.maximum, np.minimum, np.power)),
            np.clip(x, 0.8, 1.2), np.where(mask, x, y), np.where(x > y, x, 0.0), np.where(x > y, 1, 0),
        ]  # fmt: skip

    return differentiate(ms, function, uniform(ms, 0.5, 2, 2, 2), randn(ms, 2, 2), randint(ms, 0, 2, 2, 1))
