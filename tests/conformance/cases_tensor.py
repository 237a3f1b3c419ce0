"""Tensor's methods, operators and indexing."""

import numpy as np

from tests.conformance._tables import gradients, skip_tracing, values
from tests.conformance.harness import call, differentiate, options, randn

_UNARY = """abs neg sign square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh
cosh tanh sigmoid erf erfc floor ceil trunc round sum mean prod amax amin max min var std norm cumsum t ravel flatten
transpose tril triu copy contiguous float double sort unbind"""
_BINARY = "add sub mul div true_divide pow maximum minimum atan2 remainder fmod"
_COMPARISONS = """equal eq not_equal ne less lt less_equal le greater gt greater_equal ge floor_divide bitwise_and
bitwise_or bitwise_xor"""
_PLAIN = "argmax argmin argsort half int long bool dim numel is_floating_point"
_PROPERTIES = "shape dtype ndim size itemsize nbytes T"


def _assigned(x, index, value):
    result = x * 1
    result[index] = value
    return result


_METHODS = gradients(
    {
        **{n: lambda positive, n=n: getattr(positive, n)() for n in _UNARY.split()},
        **{n: lambda positive, row, n=n: getattr(positive, n)(row) for n in _BINARY.split()},
        "add with alpha": lambda x, y: (x.add(y, alpha=2), x.sub(y, alpha=3)),
        "sum of axes": lambda cube: (
            cube.sum((0, 2)),
            cube.sum(1, True),
            cube.sum(axis=1, keepdims=True),
            cube.sum(dim=0, keepdim=True),
        ),
        "mean of axes": lambda cube: (
            cube.mean((0, 2)),
            cube.mean(axis=1, keep_dims=True),
            cube.mean(dim=0, keepdim=True),
        ),
        "max of an axis": lambda ties: (
            ties.max(1),
            ties.max(axis=1),
            ties.max(dim=0, keepdim=True),
            ties.max(axis=0, keepdims=True, return_indices=True),
        ),
        "min of an axis": lambda x: (x.min(1, True), x.min(axis=0)),
        "std of an axis": lambda x: (x.std(1), x.std(axis=1, ddof=1, keepdims=True), x.std(dim=1), x.var(0, 1)),
        "logsumexp": lambda x: x.logsumexp(1),
        "softmax": lambda x: x.softmax(0),
        "cumprod": lambda x: x.cumprod(1),
        "topk": lambda x: x.topk(2),
        "clamp": lambda x: x.clamp(-0.5, 1.0),
        "clip": lambda x: x.clip(min=0.5),
        "lerp": lambda x, y: x.lerp(y, 0.25),
        "where": lambda x, y, mask: x.where(mask, y),
        "masked_fill": lambda x, mask: x.masked_fill(mask, -3.0),
        **{n: lambda x, tall, n=n: getattr(x, n)(tall) for n in ("matmul", "mm", "dot", "reshape_as", "view_as")},
        "bmm": lambda cube: cube.bmm(cube.swapaxes(1, 2)),
        "outer": lambda row: row.outer(row),
        "reshape": lambda x: (x.reshape(3, 2), x.reshape((-1,)), x.reshape([1, 6])),
        "view": lambda x: (x.view(3, -1), x.view((6,))),
        "flatten of axes": lambda cube: (cube.flatten(1), cube.flatten(start_dim=0, end_dim=1)),
        "transpose of axes": lambda cube, x: (
            cube.transpose(2, 0, 1),
            cube.transpose((1, 0, 2)),
            cube.transpose(0, 1),
            x.transpose(0, 1),
            x.transpose((0, 1)),
        ),
        "permute": lambda cube: cube.permute(1, 2, 0),
        "swapaxes": lambda cube: cube.swapaxes(0, 1),
        "moveaxis": lambda cube: cube.moveaxis(0, -1),
        "squeeze": lambda x: (x[None, :, None].squeeze(), x[None, :, None].squeeze(2), x.squeeze(0)),
        "unsqueeze": lambda x: x.unsqueeze(1),
        "expand_dims": lambda x: x.expand_dims(-1),
        "broadcast_to": lambda row: row.broadcast_to((2, 3)),
        "expand": lambda row: row.expand(2, -1),
        "expand_as": lambda row, x: row.expand_as(x),
        "tile": lambda x: x.tile((2, 1)),
        "repeat_interleave": lambda x: (x.repeat_interleave(2, dim=1), x.repeat_interleave(2)),
        "split": lambda x: (x.split(2, 1), x.split([1, 2], axis=1)),
        "chunk": lambda x: x.chunk(2, dim=1),
        "narrow": lambda x: x.narrow(1, 1, 2),
        "flip": lambda x: x.flip((0, 1)),
        "gather": lambda x, index, places: (x.gather(index, 1), x.gather(1, places)),
        "gather_elements": lambda x, places: x.gather_elements(1, places),
        "index_select": lambda x, index: x.index_select(0, index),
        "take": lambda x, ints: (x.take(ints), x.take(ints, 1, "wrap")),
        "scatter": lambda x, y, places: x.scatter(1, places, y[:, 1:]),
        "astype": lambda ms, x: (x.astype(ms.float64), x.astype("int32"), x.astype(np.float32)),
        "to": lambda ms, x: x.to(ms.float64),
    }
) | values(
    {
        **{n: lambda ints, counts, n=n: getattr(ints, n)(counts) for n in _COMPARISONS.split()},
        **{n: lambda mask, x, n=n: getattr(mask, n)(x > 0.5) for n in ("logical_and", "logical_or", "logical_xor")},
        **{n: lambda mask, n=n: getattr(mask, n)() for n in ("logical_not", "all", "any")},
        **{n: lambda odd, n=n: getattr(odd, n)() for n in ("isfinite", "isinf", "isnan", "nan_to_num")},
        **{n: lambda ties, n=n: getattr(ties, n)() for n in _PLAIN.split()},
        **{n: lambda x, n=n: getattr(x, n) for n in _PROPERTIES.split()},
        "isclose": lambda x, y: x.isclose(y, atol=1.0),
        "argmax of an axis": lambda ties: (ties.argmax(1), ties.argmax(axis=0, keepdims=True), ties.argmin(dim=1)),
        "sum of integers": lambda ints, mask, labels: (
            ints.sum(),
            mask.sum(),
            labels.sum(),
            labels.max(),
            ints.prod(),
            ints.mean(),
            mask.cumsum(0),
        ),
        "type_as": lambda ints, half: ints.type_as(half),
        "new_zeros": lambda ints: ints.new_zeros((2,)),
        "new_ones": lambda ms, ints: ints.new_ones((2,), dtype=ms.float32),
        "fill": lambda x: x.fill(2.0),
    }
)
skip_tracing(_METHODS, {*f"{_UNARY} {_BINARY} {_COMPARISONS}".split()} - {"tanh", "sigmoid", "max", "sum", "copy"})

CASES = (
    {f"Tensor.{name}": case for name, case in _METHODS.items()}
    | gradients(
        {
            "operators": lambda x, positive: (
                x + positive,
                x - positive,
                x * positive,
                x / positive,
                positive**x,
                x % positive,
                -x,
                +x,
                abs(x),
            ),
            "operators with numbers": lambda x: (x + 1, 2 - x, 0.5 * x, 3 / x, x**2, 2**x, x / 4),
            "matrix product": lambda x, tall: x @ tall,
            "index of integers and slices": lambda cube: (cube[1], cube[:, 1:], cube[0, :2, 1]),
            "index of tensors": lambda cube, index, places: (
                cube[index],
                cube[:, places],
                cube[index, index],
                cube[index, :, index],
                cube[[0, 1], [2, 0]],
            ),
            "index of an integer and a tensor": lambda cube, index: cube[1, :, index],
            "assignment of slices": lambda x, row: (
                _assigned(x, 0, row),
                _assigned(x, (slice(None), 1), 5.0),
                _assigned(x, ..., row),
            ),
            "assignment under a mask": lambda x, mask: (_assigned(x, mask, 0.0), _assigned(x, mask[:, 0], 7.0)),
        }
    )
    | values(
        {
            "index of True and of a negative list": lambda cube: (
                cube[True],
                cube[-1, 1:],
                cube[..., 0],
                cube[[1, -1]],
                cube[:, None, ::2],
            ),
            "index with negative steps": lambda cube: (cube[::-1], cube[:, ::-2, 0], cube[..., 1:0:-1]),
            "index of a tensor with no axes": lambda cube, index: (
                cube[index[0]],
                cube[:, index[1]],
                cube[..., -index[0]],
            ),
            "iteration": lambda x: [row * 2 for row in x],
            "assignment at tensors": lambda x, row, index: (
                _assigned(x, index[:1], row),
                _assigned(x, index[0], row),
                _assigned(x, (index[:2], index[1:]), 2.0),
            ),
            "comparisons": lambda ties: (ties < 1, ties <= 1, ties > 1, ties >= 1, ties == 1, ties != 1),
            "operators on integers": lambda ints: (
                ints + 1,
                ints + 1.5,
                ints / 2,
                ints // 2,
                ints % 3,
                ints**2,
                7 // ints,
                7 % ints,
                ints & 6,
                ~ints,
            ),
            "operators on booleans": lambda mask, x: (
                mask + mask,
                mask + 1,
                mask * 1.5,
                mask * x,
                1 - mask,
                ~mask,
                mask & (x > 0),
                mask | (x > 0),
                mask ^ (x > 0),
            ),
            "promotion": lambda ms, half, ints, x, labels: (
                half * 2.0,
                half + ms.Tensor(1.0),
                ints + ms.Tensor(1),
                ints + x,
                (ints + half).dtype,
                x + ms.Tensor(1.0, ms.float64),
                labels + labels,
            ),
            "assignment casts": lambda ints: _assigned(ints, 0, 2.7),
            "construction": lambda ms, row: (
                ms.Tensor(1),
                ms.Tensor([1.0]),
                ms.Tensor(True),
                ms.tensor([1], ms.int8),
                ms.Tensor(np.ones(1)),
            ),
        }
    )
)


def buffer_that_is_filled_step_by_step(ms):
    def recurrence(x, w):
        states = ms.ops.zeros((4, 2))
        for t in range(1, 4):
            states[t] = (states[t - 1] * w + x[t - 1]).tanh()
        return states

    return call(ms, recurrence, randn(ms, 3, 2), randn(ms, 2))


def augmented_assignment_makes_a_new_tensor(ms):
    def bump(x):
        alias = x
        alias += 1
        return x, alias

    return differentiate(ms, bump, randn(ms, 2))


def cell_assigns_its_parameter_by_item(ms):
    class Table(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.table = ms.Parameter(randn(ms, 3, 2), name="table")

        def construct(self, x):
            self.table[1] = x
            self.table[0] += x
            return self.table * 1

    net = Table()
    return net(randn(ms, 2)), net(randn(ms, 2)), net.table


def _reading(name):
    return options(traced=False)(lambda ms: getattr(ms.Tensor([[2.5]]), name)())


@options(traced=False)
def index_of_a_mask(ms):
    x = randn(ms, 2, 3)
    return differentiate(ms, lambda x: (x[x > 0.5], x[x[:, 0] > 2]), x), x[0, 1] in x, 99 in x


CASES |= {f"Tensor.{name}": _reading(name) for name in ("item", "tolist", "asnumpy", "numpy", "nonzero")}
