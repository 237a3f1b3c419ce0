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


def rearranging(ms):
    np = ms.numpy

    def function(x, places):
        pads = [np.pad(x, ((1, 0), (2, 2)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")]
        return [
            np.diag(x[0], -1), np.diag(x, 1), np.flip(x), np.flip(x, 1), np.rot90(x), np.copy(x), np.append(x, x),
            np.append(x, x, 0), np.split(x, 3, 1), np.split(x, [1], 1), np.array_split(x, 2, 1), np.repeat(x, 2),
            np.roll(x, 2), np.roll(x, 1, (0, 1)), np.roll(x, (1, -1), (0, 1)), np.vstack((x, x[0])), np.hstack((x, x)),
            np.meshgrid(x[0], x[1, :2]), np.meshgrid(x[0], x[1, :2], sparse=True), np.take_along_axis(x, places, 0),
            *pads, np.pad(x, 1), np.pad(x, (1, 2), constant_values=((1, 2), (3, 4))),
        ]  # fmt: skip

    return call(ms, function, randn(ms, 2, 3), randint(ms, 0, 2, 3, 1))


def products_and_norms(ms):
    np = ms.numpy

    def function(x, y, weights):
        return [
            np.dot(x, y.T), np.dot(x[0], y[0]), np.tensordot(x, y), np.tensordot(x, y, (0, 0)), np.trace(x, 1),
            np.multi_dot([x, y.T, x]), np.cross(x, y), np.cross(x[:, :2], y[:, :2]), np.cross(x[:, :2], y, axisc=0),
            np.norm(x), np.norm(x, 1, 1, True), np.cumprod(x), np.cumprod(x, 1), np.average(x, 1),
            np.average(x, 0, weights, True),
        ]  # fmt: skip

    return differentiate(ms, function, randn(ms, 2, 3), randn(ms, 2, 3), uniform(ms, 1, 2, 2))


def integers_and_numbers(ms):
    np, x = ms.numpy, randint(ms, -3, 4, 2, 3)

    def function():
        random = np.rand(), np.randn(2, 1), np.rand((1, 2), dtype=np.float16), np.randint(3), np.randint(1, 3, (2,))
        return [
            np.isin(x, [1, -2]), np.isin(x, x[0], True), np.sign(x), np.divide(x, x + 9), np.mod(x, x + 9),
            np.add(1, 2), np.cumprod(x), np.empty(2), [(item.shape, item.dtype) for item in random],
        ]  # fmt: skip

    return call(ms, function)
