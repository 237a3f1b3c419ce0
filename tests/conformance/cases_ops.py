"""The functions and primitive classes of `ops`, but for those of neural networks and the collectives.

MindSpore's CPU kernels have no gradient, or a wrong one, for some of them; tests/ut/test_ops.py checks those.
"""

import numpy as np

from tests.conformance._tables import gradients, skip_tracing, values
from tests.conformance.harness import call, options, randn

_UNARY = """abs absolute neg negative sign square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 sin cos tan asin
acos atan sinh cosh erf erfc floor ceil trunc round identity stop_gradient t flatten tril triu zeros_like ones_like
Abs Neg Sign Square Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Sin Cos Tan Asin ACos Atan Sinh Cosh Erf Erfc Floor
Ceil Round Identity StopGradient Flatten Tril Triu ZerosLike OnesLike L2Loss L2Normalize"""
_BINARY = """add sub subtract mul multiply div divide true_divide pow maximum minimum atan2 remainder floor_mod fmod
tensor_add tensor_sub tensor_mul tensor_div tensor_pow depend
Add TensorAdd Sub Mul Div RealDiv DivNoNan Pow Maximum Minimum Atan2 FloorMod SquaredDifference Depend"""
_COMPARISONS = """equal eq not_equal ne less lt less_equal le greater gt greater_equal ge floor_div floor_divide
bitwise_and bitwise_or bitwise_xor Equal NotEqual Less LessEqual Greater GreaterEqual FloorDiv"""
_LOGICAL = "logical_and logical_or logical_xor LogicalAnd LogicalOr LogicalXor"
_FINITENESS = "isfinite isinf isnan nan_to_num IsFinite IsInf IsNan"
_FACTS = "shape rank size numel dtype is_tensor Shape Rank Size DType TensorShape"
_REDUCTIONS = """sum mean prod amax amin max min var std reduce_sum reduce_mean reduce_max reduce_min
ReduceSum ReduceMean ReduceMax ReduceMin"""


def _op(ops, name):
    return getattr(ops, name)() if name[0].isupper() else getattr(ops, name)


def _first(result):
    return result[0] if isinstance(result, tuple) else result


CASES = gradients(
    {
        **{n: lambda ops, positive, n=n: _op(ops, n)(positive) for n in _UNARY.split()},
        **{n: lambda ops, positive, row, n=n: _op(ops, n)(positive, row) for n in _BINARY.split()},
        **{n: lambda ops, x, n=n: (_first(_op(ops, n)(x)), _op(ops, n)(x, 1)) for n in _REDUCTIONS.split()},
        "Mod": lambda ops, positive, row: ops.Mod()(positive, row.abs() / 4),
        "ReduceSum of axes": lambda ops, cube: (ops.ReduceSum(True)(cube, (0, 2)), ops.ReduceSum()(cube, [])),
        "ReduceMean of axes": lambda ops, cube: (
            ops.ReduceMean(keep_dims=True)(cube, (0, -1)),
            ops.mean(cube, 1, True),
        ),
        "ReduceProd of axes": lambda ops, cube: ops.ReduceProd(True)(cube, (0, 2)),
        "ReduceMax in a tie": lambda ops, ties: ops.ReduceMax()(ties, 1),
        "max in a tie": lambda ops, ties: ops.max(ties, 1, keepdims=True),
        "maximum in a tie": lambda ops, ties: (ops.maximum(ties, 1.0), ops.minimum(2, ties)),
        "std with ddof": lambda ops, x: (ops.std(x, 1, 1, True), ops.var(x, 0, True)),
        "norm": lambda ops, x, row: (ops.norm(x), ops.norm(x, dim=1, keepdim=True), ops.norm(row, 1), ops.norm(x, 1)),
        "logsumexp": lambda ops, x: ops.logsumexp(x, 1, True),
        "cumsum": lambda ops, x: (ops.cumsum(x, 1), ops.CumSum()(x, 0), ops.CumSum(True, True)(x, 1)),
        "cumprod": lambda ops, x: ops.cumprod(x, 1),
        "sort": lambda ops, x: (ops.sort(x), ops.Sort(0, True)(x)),
        "topk": lambda ops, x: (ops.topk(x, 2), ops.topk(x, 1, 0, False), ops.top_k(x, 1), ops.TopK()(x, 2)),
        "ArgMaxWithValue": lambda ops, x: (ops.ArgMaxWithValue(1, True)(x), ops.ArgMinWithValue()(x)),
        "addn": lambda ops, x, y: (ops.addn([x, y, x]), ops.AddN()((x, y))),
        "lerp": lambda ops, x, y: ops.lerp(x, y, 0.3),
        "cosine_similarity": lambda ops, x, y: ops.cosine_similarity(x, y),
        "DivNoNan by zero": lambda ops, x, ties: ops.DivNoNan()(x, ties),
        "matmul": lambda ops, x, tall, cube, row: (ops.matmul(x, cube), ops.matmul(x, row), ops.mm(x, tall)),
        "MatMul": lambda ops, x, y: (ops.MatMul(transpose_b=True)(x, y), ops.MatMul(True)(x, y)),
        "BatchMatMul": lambda ops, cube: (ops.BatchMatMul(False, True)(cube, cube), ops.bmm(cube.swapaxes(1, 2), cube)),
        "dot": lambda ops, x, cube, row: (ops.dot(x, cube), ops.outer(row, row)),
        "clamp": lambda ops, ties, y: (ops.clamp(ties, 0.0, 1.0), ops.clip(y, max=0.2)),
        "clip_by_value": lambda ops, ties, y: ops.clip_by_value((ties, y), 0.0, 1.0),
        "clip_by_value with tensors": lambda ms, ops, x: ops.clip_by_value(x, ms.Tensor(-0.5), ms.Tensor(1.0)),
        "clip_by_global_norm": lambda ops, x, row: (
            ops.clip_by_global_norm((x, row), 0.5),
            ops.clip_by_global_norm(x, 99),
        ),
        "where": lambda ops, mask, x, y, row: (ops.where(mask, x, row), ops.where(mask, 2.0, y)),
        "select": lambda ops, mask, x, y: (ops.select(mask, x, y), ops.Select()(mask, y, x)),
        "masked_fill": lambda ms, ops, x, mask: (
            ops.masked_fill(x, mask, -9.0),
            ops.MaskedFill()(x, ~mask, ms.Tensor(2.0)),
        ),
        "cast": lambda ms, ops, x: (ops.cast(x, ms.float64), ops.Cast()(x * 3, ms.int32), ops.cast(2, ms.float32)),
        "reshape": lambda ops, x: (ops.reshape(x, (3, -1)), ops.Reshape()(x, (-1,))),
        "flatten of axes": lambda ops, cube, row: (
            ops.flatten(cube),
            ops.flatten(cube, start_dim=0, end_dim=1),
            ops.flatten(row),
        ),
        "transpose": lambda ops, cube: (ops.transpose(cube, (2, 0, 1)), ops.Transpose()(cube, (1, 0, 2))),
        "permute": lambda ops, cube: (ops.permute(cube, (1, 2, 0)), ops.swapaxes(cube, 0, 1), ops.moveaxis(cube, 0, 2)),
        "expand_dims": lambda ops, x: (ops.expand_dims(x, -1), ops.ExpandDims()(x, 0), ops.unsqueeze(x, 1)),
        "squeeze": lambda ops, x: (
            ops.squeeze(x[None, :, None]),
            ops.Squeeze(2)(x[None, :, None]),
            ops.Squeeze()(x[None]),
        ),
        "broadcast_to": lambda ops, row: (ops.broadcast_to(row, (2, 3)), ops.BroadcastTo((2, -1))(row)),
        "tile": lambda ops, x: (ops.tile(x, (2,)), ops.Tile()(x, (2, 1, 1))),
        "repeat_interleave": lambda ops, x: (ops.repeat_interleave(x, 2, 1), ops.repeat_elements(x, 2)),
        "concat": lambda ops, x, y: (ops.concat((x, y)), ops.cat([x, y], axis=1), ops.Concat(-1)((y, x))),
        "stack": lambda ops, x, y: (ops.stack([x, y], 1), ops.Stack(-1)((x, y))),
        "unstack": lambda ops, x: (ops.unstack(x), ops.unbind(x, dim=1), ops.Unstack(1)(x)),
        "split": lambda ops, x: (
            ops.split(x, 2, 1),
            ops.split(x, [1, 2], axis=1),
            ops.chunk(x, 2, 1),
            ops.Split(1, 3)(x),
        ),
        "slice": lambda ops, x: (ops.slice(x, (0, 1), (1, 2)), ops.Slice()(x, (1, 0), (1, 2)), ops.narrow(x, 1, 1, 2)),
        "StridedSlice": lambda ops, cube: ops.StridedSlice()(cube, (0, 0, 1), (1, 3, 9), (1, 2, 1)),
        "flip": lambda ops, x: (ops.flip(x, (1,)), ops.reverse(x, (0, 1)), ops.ReverseV2((0,))(x)),
        "diag": lambda ops, row: ops.diag(row),
        "Pad": lambda ops, x: ops.Pad(((1, 0), (0, 2)))(x),
        "gather": lambda ops, x, index, places: (ops.gather(x, index, 0), ops.Gather()(x, places, -1)),
        "gather in batches": lambda ops, cube, places: ops.gather(cube, places, 1, batch_dims=1),
        "index_select": lambda ops, x, index: ops.index_select(x, 1, index),
        "gather_elements": lambda ops, x, places: (
            ops.gather_elements(x, 1, places),
            ops.gather_d(x, 1, places),
            ops.GatherD()(x, 1, places),
        ),
        "gather_nd": lambda ops, cube, places: (ops.gather_nd(cube, places), ops.GatherNd()(cube, places)),
        "scatter": lambda ops, x, y, places: ops.scatter(x, 1, places, y[:, :2]),
        "scatter_nd": lambda ops, places, row: (
            ops.scatter_nd(places, row[:2], (2, 3)),
            ops.ScatterNd()(places, row[1:], (3, 3)),
        ),
        "tensor_scatter_update": lambda ops, x, places, row: (
            ops.tensor_scatter_update(x, places, row[:2]),
            ops.TensorScatterUpdate()(x, places, row[1:]),
        ),
        "tensor_scatter_add": lambda ops, x, places, row: (
            ops.tensor_scatter_add(x, places, row[:2]),
            ops.TensorScatterAdd()(x, places, row[1:]),
        ),
        "unsorted_segment_sum": lambda ops, tall, index: (
            ops.unsorted_segment_sum(tall, index, 3),
            ops.UnsortedSegmentSum()(tall, index, 2),
        ),
        "partial": lambda ops, x, y: (ops.partial(ops.sub, x)(y), ops.Partial()(ops.mul, x)(y)),
    }
) | values(
    {
        "StridedSlice with masks": lambda ops, cube: (
            ops.StridedSlice(begin_mask=2, end_mask=4, shrink_axis_mask=1)(cube, (1, 1, 0), (2, 2, 1), (1, 1, 1)),
            ops.StridedSlice(ellipsis_mask=1, new_axis_mask=2)(cube, (0, 0, 1), (0, 0, 2), (1, 1, 1)),
        ),
        "Flatten of a vector": lambda ops, row: ops.Flatten()(row),
        "slice to the end": lambda ops, x: ops.slice(x, (0, 1), (1, -1)),
        "strided_slice": lambda ops, cube: ops.strided_slice(cube, (0, 2), (2, 0), (1, -1)),
        **{n: lambda ops, ints, counts, n=n: _op(ops, n)(ints, counts) for n in _COMPARISONS.split()},
        **{n: lambda ops, mask, x, n=n: _op(ops, n)(mask, x > 0.5) for n in _LOGICAL.split()},
        **{n: lambda ops, odd, n=n: _op(ops, n)(odd) for n in _FINITENESS.split()},
        **{n: lambda ops, x, n=n: _op(ops, n)(x) for n in _FACTS.split()},
        "logical_not": lambda ops, mask: (ops.logical_not(mask), ops.LogicalNot()(mask)),
        "all": lambda ops, mask: (ops.all(mask), ops.any(mask, 0), ops.ReduceAll(True)(mask, 0), ops.ReduceAny()(mask)),
        "argmax": lambda ops, ties: (
            ops.argmax(ties),
            ops.argmax(ties, 1, True),
            ops.Argmax()(ties),
            ops.Argmax(0)(ties),
        ),
        "argmin": lambda ops, ties: (ops.argmin(ties), ops.argmin(ties, 1), ops.Argmin()(ties)),
        "argsort": lambda ops, ties: (ops.argsort(ties), ops.argsort(ties, 1, True), ops.topk(ties, 2), ops.max(ties)),
        "isclose": lambda ops, x, y: ops.isclose(x, y, atol=1.0),
        "count_nonzero": lambda ops, ties: (ops.count_nonzero(ties), ops.count_nonzero(ties, 1, True)),
        "clip_by_norm": lambda ops, x, row: (ops.clip_by_norm([x, row], 0.5), ops.clip_by_norm(x, 99.0)),
        "reductions of integers": lambda ops, ints: (
            ops.sum(ints),
            ops.ReduceSum()(ints),
            ops.ReduceMean()(ints, 1),
            ops.ReduceProd()(ints),
            ops.cumsum(ints, 1),
        ),
        "division of integers": lambda ops, ints, counts: (
            ops.Div()(ints, counts),
            ops.RealDiv()(ints, counts),
            ops.Mod()(ints, counts),
            ops.FloorMod()(ints, counts),
        ),
        "div with rounding": lambda ops, x, y: (
            ops.div(x, y, rounding_mode="trunc"),
            ops.div(x, y, rounding_mode="floor"),
        ),
        "arithmetic of numbers": lambda ops: (ops.add(1, 2), ops.mul(1.5, 2)),
        "where with numbers": lambda ops, mask, half: (
            ops.where(mask, 1, 0),
            ops.where(mask, 1.0, 0),
            ops.where(mask, half, 0.0),
        ),
        "one_hot": lambda ops, ints: (ops.one_hot(ints, 4), ops.one_hot(ints[0], 3, 0.9, 0.1, 0)),
        "OneHot": lambda ms, ops, places: ops.OneHot(1)(places, 3, ms.Tensor(1.0), ms.Tensor(0.0)),
        "zeros": lambda ms, ops: (
            ops.zeros(2),
            ops.ones((1, 2), ms.int32),
            ops.Zeros()((2,), ms.float16),
            ops.Ones()(2, ms.bool_),
        ),
        "full": lambda ms, ops, ints: (
            ops.full((2,), 3),
            ops.full((2,), 1.5, dtype=ms.float32),
            ops.full_like(ints, 7),
        ),
        "fill": lambda ms, ops: (
            ops.fill(ms.float32, (2,), 3),
            ops.Fill()(ms.int32, (1, 2), 4),
            ops.FillV2()((2,), ms.Tensor(1.5)),
        ),
        "eye": lambda ms, ops: (ops.eye(2), ops.Eye()(2, 3, ms.int32)),
        "arange": lambda ms, ops: (
            ops.arange(3),
            ops.arange(1, 2, 0.3),
            ops.arange(5, 0, -2, dtype=ms.int32),
            ops.range(0, 4, 2),
            ops.Range()(0.0, 1.0, 0.5),
        ),
        "linspace": lambda ms, ops: (ops.linspace(0, 1, 4), ops.LinSpace()(ms.Tensor(1.0), ms.Tensor(2.0), 3)),
        "meshgrid": lambda ops, row: (ops.meshgrid(row, row[:2]), ops.meshgrid(row, row[:2], indexing="ij")),
        "scalar_to_tensor": lambda ms, ops: (ops.scalar_to_tensor(2), ops.ScalarToTensor()(2.0, ms.float16)),
        "tuple_to_array": lambda ops: (ops.tuple_to_array((1, 2)), ops.TupleToArray()((1.5,)), ops.make_tuple(1, 2)),
    }
)
skip_tracing(CASES, filter(str.istitle, f"{_UNARY} {_BINARY} {_COMPARISONS}".split()))
skip_tracing(CASES, (name for name in _BINARY.split() if name.startswith("tensor_")))


def assignments(ms):
    ops, value = ms.ops, randn(ms, 3)
    state = [ms.Parameter(randn(ms, 3), name=f"p{n}") for n in range(6)]
    writes = (ops.assign, ops.assign_add, ops.assign_sub, ops.Assign(), ops.AssignAdd(), ops.AssignSub())

    def step(x):
        return [write(parameter, x) * 1 for write, parameter in zip(writes, state, strict=True)]

    return call(ms, step, value), call(ms, step, value), state


def scatters_into_parameters(ms):
    ops, rows = ms.ops, ms.Tensor(np.array([2, 0], np.int32))
    state = [ms.Parameter(randn(ms, 3, 2), name=f"p{n}") for n in range(4)]
    writes = (ops.scatter_update, ops.scatter_add, ops.ScatterUpdate(), ops.ScatterAdd())

    def step(x):
        return [write(parameter, rows, x) * 1 for write, parameter in zip(writes, state, strict=True)]

    return call(ms, step, randn(ms, 2, 2)), state


@options(traced=False)
def shapes_that_depend_on_values(ms):
    ops, x = ms.ops, ms.Tensor(np.array([4, 0, 9, 4, 2, 0], np.int32))
    picked = ops.masked_select(x, x > 2), ops.MaskedSelect()(x, x < 4)
    return ops.nonzero(x.reshape(2, 3)), ops.unique(x), ops.Unique()(x), picked


def shapes_and_dtypes_of_random_tensors(ms):
    ops, low, high = ms.ops, ms.Tensor(0, ms.int32), ms.Tensor(5, ms.int32)

    def draw(x):
        drawn = [
            ops.rand(2, 3), ops.randn((2,)), ops.randint(0, 3, (4,)), ops.rand_like(x), ops.randn_like(x),
            ops.standard_normal((2,)), ops.normal((2,), 1.0, 2.0), ops.uniform((2,), x.min(), x.max()),
            ops.bernoulli(x), ops.multinomial(x.abs(), 2), ops.randperm(4), ops.shuffle(x),
            ops.StandardNormal()((2,)), ops.UniformReal()((2,)), ops.UniformInt()((3,), low, high),
        ]  # fmt: skip
        return [(item.shape, item.dtype) for item in drawn]

    return call(ms, draw, randn(ms, 2, 3))
