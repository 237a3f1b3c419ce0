"""What the conformance cases cannot check: random ops, ops that MindSpore's CPU lacks, whole steps and errors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cellnet
from cellnet import Parameter, ParameterTuple, Tensor, nn, ops
from cellnet.compiler import stats

X = np.random.default_rng(0).normal(size=(2, 3))


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda x: ops.einsum("ij,kj->ik", x, x), lambda x: x @ x.T),
        (lambda x: ops.Einsum("ij,ij->j")((x, x)), lambda x: (x * x).sum(0)),
        (lambda x: ops.roll(x, 1, 1) * x, lambda x: np.roll(x, 1, 1) * x),
        (lambda x: ops.ReduceProd()(x), np.prod),
        (lambda x: ops.Mod()(x[0], x[1]), lambda x: np.fmod(x[0], x[1])),
        (lambda x: ops.StridedSlice(begin_mask=1)(x, (1, 2), (1, 0), (1, -1)), lambda x: x[:1, 2:0:-1]),
        (lambda x: ops.slice(x, (0, 1), (1, -1)), lambda x: x[:1, 1:]),
        (lambda x: ops.clip_by_norm(x, 1.0, 1), lambda x: x / (np.abs(x).sum() + 1e-6)),
        (ops.inv, lambda x: 1 / x),
    ],
    ids=["einsum", "Einsum", "roll", "ReduceProd", "Mod", "StridedSlice", "slice", "clip_by_norm", "inv"],
)
def test_value_is_numpys_and_gradient_is_its_finite_difference(function, reference, each_mode):
    value, gradient = cellnet.value_and_grad(function)(Tensor(X))
    steps = np.eye(6).reshape(6, 2, 3) * 1e-6
    slopes = [np.sum(reference(X + step) - reference(X - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(value.asnumpy(), reference(X))
    np.testing.assert_allclose(gradient.asnumpy().ravel(), slopes, atol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(-1000, 1000, width=16), min_size=2, max_size=6), st.floats(0.5, 100))
def test_global_clipping_caps_the_norm_in_float16_too(values, limit):
    array = np.array(values, np.float16)
    clipped = ops.clip_by_global_norm((Tensor(array[:1]), Tensor(array[1:])), limit)
    norm = np.linalg.norm(ops.concat(clipped).asnumpy().astype(float))
    assert norm == pytest.approx(min(limit, np.linalg.norm(values)), rel=2e-3)


def test_full_takes_its_dtype_from_the_value():
    assert ops.full((1,), 1.5).tolist() == [1.5]


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (lambda: ops.rand(4000), 0.5, 1 / 12),
        (lambda: ops.normal((4000,), 3.0, 2.0), 3, 4),
        (lambda: ops.uniform((4000,), Tensor(1.0), Tensor(4.0)), 2.5, 0.75),
        (lambda: ops.UniformInt()((4000,), Tensor(-1), Tensor(2)), 0, 2 / 3),
        (lambda: ops.randint(0, 2, (4000,)), 0.5, 0.25),
        (lambda: ops.bernoulli(ops.zeros(4000), 0.2), 0.2, 0.16),
        (lambda: ops.multinomial(Tensor([3.0, 1.0]), 4000), 0.25, 0.1875),
        (lambda: ops.shuffle(ops.arange(4000)), 1999.5, (4000**2 - 1) / 12),
    ],
    ids=["rand", "normal", "uniform", "UniformInt", "randint", "bernoulli", "multinomial", "shuffle"],
)
def test_graph_draws_anew_in_each_call_from_the_right_distribution(draw, mean, variance):
    graph = cellnet.jit(draw)
    first, second = graph().asnumpy(), graph().asnumpy()
    assert not np.array_equal(first, second)
    assert first.mean() == pytest.approx(mean, abs=4 * (variance / 4000) ** 0.5)
    assert first.var() == pytest.approx(variance, rel=0.1)


def test_op_with_a_seed_leaves_the_global_stream_alone():
    expected = ops.rand(3).tolist()
    cellnet.set_seed(0)
    assert ops.rand(3, seed=5).tolist() != ops.rand(3, seed=5).tolist()
    assert ops.rand(3).tolist() == expected


class ClippedStep(nn.Cell):
    """Sums clipped gradients over two steps, applies them, and keeps a moving average of the weight."""

    def __init__(self):
        super().__init__()
        self.net = nn.Dense(2, 1, weight_init="ones", has_bias=False)
        self.weights = ParameterTuple(self.net.trainable_params())
        self.sums, self.averages = self.weights.clone("sum", "zeros"), self.weights.clone("average")
        self.count = Parameter(0, requires_grad=False)

    def construct(self, x):
        gradients = ops.clip_by_global_norm(ops.GradOperation(get_by_list=True)(self.net, self.weights)(x), 1.0)
        due = ops.assign_add(self.count, 1) % 2 == 0
        ops.HyperMap()(ops.partial(self.update, due), self.weights, gradients, self.sums, self.averages)
        return self.count

    def update(self, due, weight, gradient, total, average):
        ops.assign_add(total, gradient)
        ops.assign_sub(weight, ops.select(due, total, ops.zeros_like(total)))
        ops.assign(total, total * ops.logical_not(due))
        average[...] = average.lerp(weight, 0.5)


@pytest.mark.parametrize(
    "compiled", [False, pytest.param(True, marks=pytest.mark.compiles)], ids=["traced", "compiled"]
)
def test_step_with_clipping_accumulation_and_an_average_is_one_graph(compiled, graph_mode):
    cellnet.set_context(compile=compiled)
    step = ClippedStep()
    assert [step(Tensor([x])).item() for x in ([3.0, 4.0], [0.1, 0.0], [0.0, 0.5])] == [1, 2, 3]
    np.testing.assert_allclose(step.net.weight.asnumpy(), [[0.3, 0.2]], rtol=1e-5)
    np.testing.assert_allclose(step.sums[0].asnumpy(), [[0, 0.5]])
    np.testing.assert_allclose(step.averages[0].asnumpy(), [[0.475, 0.4]], rtol=1e-5)
    assert (stats(step).traces, stats(step).compiled, stats(step).op_by_op_calls) == (1, compiled, 0)


def test_vmap_gives_each_sample_its_own_weight_gradient(each_mode):
    net = nn.Dense(2, 1, has_bias=False)
    per_sample = cellnet.vmap(cellnet.grad(lambda x: net(x[None]), None, net.weight))
    run = cellnet.jit(per_sample) if each_mode == "traced" else per_sample
    assert run(Tensor([[1.0, 2.0], [3.0, 4.0]])).tolist() == [[[1, 2]], [[3, 4]]]


def test_gradient_passes_through_vmap_and_jvp(each_mode):
    x = Tensor([1.0, 2.0])
    assert cellnet.grad(cellnet.vmap(lambda a: a**2))(x).tolist() == [2, 4]
    assert cellnet.jvp(cellnet.grad(lambda a: a**3), x, ops.ones(2))[1].tolist() == [6, 12]


def test_narrower_type_wins_whatever_the_order_of_registration():
    kind = ops.MultitypeFuncGraph("kind")
    for name in ("Number", "Bool", "Function"):
        kind.register(name)(lambda value, name=name: name)
    assert ops.Map(kind)((True, 1.5, len)) == ("Bool", "Number", "Function")
    with pytest.raises(ValueError, match=r"no version for \(str\)"):
        kind("text")


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: ops.Split(1, 2)(x), ValueError, r"cannot cut axis 1 of shape \(2, 3\) into 2"),
        (lambda x: ops.HyperMap()(ops.add, (x, x), (x,)), ValueError, r"one length, but got \[2, 1\]"),
        (lambda x: ops.where(x, x, x), TypeError, "needs a Bool mask, but got Float64"),
        (lambda x: ops.concat(x), TypeError, "tuple or list"),
        (lambda x: ops.topk(x, 4), ValueError, "from 0 to the axis's size, 3, but got 4"),
        (lambda x: ops.assign(1.0, x), TypeError, "writes to a Tensor"),
        (lambda x: ops.amax(x, initial=0), NotImplementedError, "initial=0 is not implemented"),
        (lambda x: ops.Primitive("Fancy")(x), NotImplementedError, "Fancy has no computation"),
        (lambda x: cellnet.vmap(ops.add, (0,))(x, x), ValueError, "in_axes has 1 entries"),
    ],
)
def test_mistake_gives_an_error_that_names_it(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(Tensor(X))


@pytest.mark.parametrize(
    ("holder", "name", "message"),
    [
        (cellnet, "set_sed", "cellnet lacks set_sed. Did you mean 'set_seed'"),
        (nn, "Dens", "cellnet lacks nn.Dens. Did you mean 'Dense'"),
        (ops, "ReduceStd", "cellnet lacks ops.ReduceStd. Did you mean 'Reduce"),
        (ops.operations, "Matmul", "cellnet lacks ops.operations.Matmul. Did you mean 'MatMul'"),
        (ops.functional, "cummean", "cellnet lacks ops.functional.cummean"),
        (Tensor(1), "as_numpy", "cellnet lacks Tensor.as_numpy. Did you mean 'asnumpy'"),
    ],
    ids=["top", "nn", "ops", "operations", "functional", "Tensor"],
)
def test_name_that_cellnet_lacks_is_explained(holder, name, message):
    assert not hasattr(holder, name)
    with pytest.raises(AttributeError, match=message):
        getattr(holder, name)


def test_import_of_a_name_that_cellnet_lacks_is_explained():
    with pytest.raises(ImportError, match=r"cellnet lacks nn\.Dens\. Did you mean 'Dense'"):
        from cellnet.nn import Dens  # noqa: F401


@pytest.mark.parametrize("path", ["common", "communication", "nn.layer", "nn.loss", "nn.optim", "nn.wrap", "train"])
def test_import_from_an_inner_package_is_explained_too(path):
    with pytest.raises(ImportError, match=f"cellnet lacks {path}.Nothing"):
        exec(f"from cellnet.{path} import Nothing")


def test_a_matrix_product_of_two_dtypes_names_both_and_the_cell(each_mode):
    class Product(cellnet.nn.Cell):
        def construct(self, x):
            return ops.MatMul()(x, x.half())

    with pytest.raises(TypeError, match=r"Float32 and Float16.*\nIn Product, at .*test_ops\.py"):
        Product()(Tensor([[1.0]]))


def test_a_graph_follows_a_change_to_a_primitives_setting():
    cellnet.set_context(compile=False)
    concat, sort = ops.Concat(0), ops.Sort()
    step = cellnet.jit(lambda x: sort(concat([x, x]))[0])
    x = Tensor([[1.0, 2.0]])
    assert step(x).tolist() == [[1, 2], [1, 2]]
    concat.axis = 1
    assert step(x).tolist() == [[1, 1, 2, 2]]
    sort.add_prim_attr("descending", True)
    assert step(x).tolist() == [[2, 2, 1, 1]]
    assert stats(step).op_by_op_calls == 0


def test_a_primitive_that_reads_its_name_is_traced_once():
    cellnet.set_context(compile=False)
    loss = ops.SigmoidCrossEntropyWithLogits()
    step = cellnet.jit(lambda x: loss(x, x))
    for _ in range(2):
        assert step(Tensor([0.0])).tolist() == pytest.approx([np.log(2)])
    assert (stats(step).traces, stats(step).op_by_op_calls) == (1, 0)
    assert (loss.name, ops.ReLU("first").name) == ("SigmoidCrossEntropyWithLogits", "first")
