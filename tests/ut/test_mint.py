"""mint's functions and layers against torch's, op by op and in graphs."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import torch

import cellnet
from cellnet import Parameter, Tensor, amp, compiler, mint, nn
from cellnet.common._tree import leaves
from cellnet.mint.nn import functional as F
from tests.conformance.mint_samples import FUNCTIONS, IMAGE, INDEX, LAYERS, MASK, V, X, converted, member

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torch", "ignore:torch.* is deprecated", "ignore:Implicit")

SHAPE_FROM_VALUES = {"nonzero", "masked_select", "bincount", "unique", "unique_consecutive"}
DRAWS = {
    "rand": lambda: mint.rand(2, 50),
    "randn": lambda: mint.randn((2, 50)),
    "randint": lambda: mint.randint(3, 9, (2, 50)),
    "randperm": lambda: mint.randperm(100),
    "rand_like": lambda: mint.rand_like(mint.empty(100)),
    "randn_like": lambda: mint.randn_like(mint.empty_like(mint.ones(100))),
    "randint_like": lambda: mint.randint_like(mint.ones(100), 7),
    "normal": lambda: mint.normal(mint.ones(100), 2.0),
    "bernoulli": lambda: mint.bernoulli(mint.full((100,), 0.3)),
    "multinomial": lambda: mint.multinomial(mint.ones(200), 100),
    "dropout": lambda: F.dropout(mint.ones(100), 0.3),
    "dropout2d": lambda: F.dropout2d(mint.ones((1, 100, 2, 2))),
}


def tensors(value):
    return converted(value, Tensor)


def torch_tensors(value, differentiable=False):
    return converted(value, lambda array: torch.tensor(array, requires_grad=differentiable and array.dtype.kind == "f"))


def assert_same(actual, expected, where):
    if isinstance(expected, tuple | list):
        assert type(actual) in (tuple, list), where
        for mine, theirs in zip(actual, expected, strict=True):
            assert_same(mine, theirs, where)
    elif isinstance(expected, torch.Tensor | Tensor):
        expected = expected.to_torch() if isinstance(expected, Tensor) else expected.detach()
        torch.testing.assert_close(
            actual.to_torch(), expected, rtol=1e-4, atol=1e-5, equal_nan=True, msg=lambda text: f"{where}: {text}"
        )
    else:
        assert actual is expected, where


def weighted_sum(outputs, cos):
    floats = [out for out in (outputs if isinstance(outputs, tuple) else [outputs]) if hasattr(out, "shape")]
    floats = [out for out in floats if out.is_floating_point()]
    return sum((out * cos(np.cos(np.arange(np.prod(out.shape), dtype="f")).reshape(out.shape))).sum() for out in floats)


def torch_gradients(outputs, by):
    total = weighted_sum(outputs, torch.tensor)
    if not getattr(total, "requires_grad", False):
        return None
    return torch.autograd.grad(total, by, materialize_grads=True)


def call_with_gradients(function, call, positions):
    """The result, and the gradients by the arguments at `positions`."""
    args, kwargs = call

    def total(*args):
        outputs = function(*args, **kwargs)
        return weighted_sum(outputs, Tensor), outputs

    if not positions:
        return function(*args, **kwargs), ()
    (_, outputs), gradients = cellnet.value_and_grad(total, positions, has_aux=True)(*args)
    return outputs, tuple(leaves(gradients))


def expected_of(path, call):
    """torch's result, the positions of the arguments that it is differentiable by, and the gradients."""
    args, kwargs = torch_tensors(call[0], differentiable=not path.endswith("_")), torch_tensors(call[1])
    positions = [n for n, arg in enumerate(args) if getattr(arg, "requires_grad", False)]
    if path.endswith(("batch_norm", "soft_margin_loss", "cosine_embedding_loss", "histc", "bincount")):
        positions = [] if path in ("histc", "bincount") else [0]
        args = [arg.detach() if n not in positions and torch.is_tensor(arg) else arg for n, arg in enumerate(args)]
    outputs = member(torch, path)(*args, **kwargs)
    gradients = torch_gradients(outputs, [args[n] for n in positions]) if positions else None
    return (outputs, (), ()) if gradients is None else (outputs, tuple(positions), gradients)


def test_every_name_has_samples():
    modules = {"": mint, "nn.functional.": F, "linalg.": mint.linalg, "special.": mint.special}
    paths = {prefix + name for prefix, module in modules.items() for name in module.__all__}
    paths = {path for path in paths if callable(member(mint, path))} - FUNCTIONS.keys() - DRAWS.keys()
    assert paths == {"conv2d", "empty", "empty_like", "item", "nn.functional.flatten", "nn.functional.sigmoid_"}
    assert set(mint.nn.__all__) == LAYERS.keys()


@pytest.mark.parametrize("path", FUNCTIONS)
def test_a_function_gives_torchs_values_and_gradients_by_position_and_by_keyword(path):
    function = member(mint, path)
    for call in FUNCTIONS[path]:
        outputs, positions, gradients = expected_of(path, call)
        assert_same(call_with_gradients(function, tensors(call), positions), (outputs, gradients), path)
        args, kwargs = tensors(call)
        if path not in ("einsum", "meshgrid"):
            assert_same(function(**inspect.signature(function).bind(*args, **kwargs).arguments), outputs, path)


@pytest.mark.parametrize("part", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_the_functions_and_their_gradients_are_one_graph(part):
    paths = [path for path in FUNCTIONS if path not in {*SHAPE_FROM_VALUES, "allclose", "equal"}][part::4]
    calls = [(path, FUNCTIONS[path][-1]) for path in paths]
    expected = [expected_of(*call) for call in calls]
    work = [
        (member(mint, path), call, positions) for (path, call), (_, positions, _) in zip(calls, expected, strict=True)
    ]
    step = cellnet.jit(lambda: [call_with_gradients(function, tensors(call), by) for function, call, by in work])
    for path, actual, (outputs, _, gradients) in zip(paths, step(), expected, strict=True):
        assert_same(actual, (outputs, gradients), path)
    assert compiler.stats(step).op_by_op_calls == 0


@pytest.mark.parametrize("path", sorted(SHAPE_FROM_VALUES))
def test_a_shape_that_depends_on_values_is_named_as_the_reason_for_running_op_by_op(path):
    args, _ = tensors(FUNCTIONS[path][0])
    with pytest.warns(cellnet.CellnetWarning, match="shape that depends"):
        cellnet.jit(lambda *args: member(mint, path)(*args))(*args)


def test_what_mindspore_takes_and_torch_does_not():
    x = Tensor(X)
    assert_same(mint.where(Tensor(MASK)), torch.where(torch.tensor(MASK)), "where")
    assert_same(mint.take(x, Tensor(INDEX, cellnet.int32)), mint.take(x, Tensor(INDEX)), "take")
    assert mint.repeat_interleave(Tensor([1, 2]), [1, 2]).tolist() == [1, 2, 2]
    assert mint.histc(Tensor([1, 2, 1]), 2).tolist() == [2, 1]
    assert mint.prod(x, keepdim=True).shape == (1, 1)
    assert mint.any(Tensor([2], cellnet.uint8)).dtype is cellnet.bool_
    assert mint.sum(x, dtype=cellnet.float64).dtype is mint.linspace(0, 1, 2, dtype=cellnet.float64).dtype
    assert F.one_hot(Tensor([1, 0], cellnet.int32)).tolist() == [[0, 1], [1, 0]]
    assert type(mint.max(x, 1)) is type(mint.sort(x)) is type(mint.topk(x, 1)) is tuple
    assert mint.mean(Tensor([2, 3])).item() == 2
    assert mint.einsum("ij,ij", [x, x]).item() == pytest.approx((X * X).sum())
    assert mint.item(Tensor(3)) == 3


def test_an_activation_in_place_writes_its_input_and_keeps_the_gradient(each_mode):
    def run(x):
        y = x * 2
        mint.nn.ReLU6(inplace=True)(y)
        F.sigmoid_(y)
        return y.sum()

    x = torch.tensor(X, requires_grad=True)
    total = torch.nn.functional.relu6(x * 2).sigmoid().sum()
    actual = cellnet.value_and_grad(run)(Tensor(X))
    assert_same(actual, (total, *torch.autograd.grad(total, x)), "in place")


def test_draws_are_fresh_at_each_step_of_a_graph_and_follow_the_seed():
    step = cellnet.jit(lambda: {name: draw() for name, draw in DRAWS.items()})
    cellnet.set_seed(3)
    first, second = step(), step()
    cellnet.set_seed(3)
    again = step()
    assert compiler.stats(step).op_by_op_calls == 0
    assert [name for name in DRAWS if mint.equal(first[name], second[name])] == []
    assert [name for name in DRAWS if not mint.equal(first[name], again[name])] == []
    means = {
        "rand": 0.5,
        "randint": 5.5,
        "randint_like": 3,
        "normal": 1,
        "bernoulli": 0.3,
        "dropout": 1,
        "dropout2d": 1,
    }
    for name, mean in means.items():
        assert first[name].float().mean().item() == pytest.approx(mean, rel=0.5), name
    assert {first[name].dtype for name in ("randint", "randperm", "multinomial")} == {cellnet.int64}
    assert len(set(first["multinomial"].tolist())) == 100
    assert mint.equal(first["dropout2d"][..., 0, 0], first["dropout2d"][..., 1, 1])


def twins(name, arguments):
    """A layer of mint's, and torch's with the same state."""
    args, kwargs = tensors(arguments)
    layer = getattr(mint.nn, name)(*args, **kwargs)
    args, kwargs = torch_tensors(arguments)
    module = getattr(torch.nn, name.replace("SyncBatchNorm", "BatchNorm2d"))(*args, **kwargs)
    for weight in layer.trainable_params():
        weight.set_data(weight + mint.rand_like(weight))
    state = {weight.name: weight.to_torch() for weight in layer.get_parameters()}
    module.load_state_dict(state, strict=not name.endswith("Loss"))
    return layer, module


def test_layers_give_torchs_outputs_gradients_and_state_in_training_and_after(each_mode):
    samples = [(name, *twins(name, built), inputs) for name in LAYERS for built, *inputs in LAYERS[name]]
    if each_mode == "traced":
        samples = [sample for sample in samples if list(sample[1].get_parameters()) or "Pool" in sample[0]]

    def train(layer, inputs):
        def total():
            outputs = layer(*inputs)
            return weighted_sum(outputs, Tensor), outputs

        weights = layer.trainable_params()
        return cellnet.grad(total, None, weights, has_aux=True)() if weights else ((), (layer(*inputs),))

    work = [(layer, tensors(inputs)) for _, layer, _, inputs in samples]
    run = lambda: [train(layer, inputs) for layer, inputs in work]  # noqa: E731
    run = cellnet.jit(run) if each_mode == "traced" else run
    for training in (True, True, False):
        for _, layer, module, _ in samples:
            layer.set_train(training)
            module.train(training)
        for (name, layer, module, inputs), (gradients, (outputs,)) in zip(samples, run(), strict=True):
            expected, weights = module(*torch_tensors(inputs)), list(module.parameters())
            assert_same((outputs, gradients), (expected, torch_gradients(expected, weights) or ()), name)
            for parameter in layer.get_parameters():
                assert_same(parameter, module.state_dict()[parameter.name], f"{name}.{parameter.name}")


def test_initial_weights_are_pytorchs():
    for layer, bound in (mint.nn.Linear(100, 200), 0.1), (mint.nn.ConvTranspose2d(9, 200, (1, 2), groups=1), 0.05):
        for weight in layer.get_parameters():
            assert 0.9 * bound < weight.abs().max().item() <= bound
    table = mint.nn.Embedding(100, 30, padding_idx=-1).weight.asnumpy()
    assert table.std() == pytest.approx(1, abs=0.05)
    assert not table[99].any()


def network():
    return nn.SequentialCell(
        mint.nn.Conv2d(2, 4, 3, padding=1),
        mint.nn.BatchNorm2d(4),
        mint.nn.SiLU(inplace=True),
        mint.nn.Dropout2d(0.3),
        mint.nn.Flatten(),
        mint.nn.LayerNorm(48),
        mint.nn.Dropout(),
        mint.nn.Linear(48, 3),
    )


def test_recompute_changes_no_gradient_and_no_statistic(each_mode):
    results = []
    for net in (first := network().set_train()), copy.deepcopy(first):
        if net is not first:
            net.recompute()
        cellnet.set_seed(1)
        gradients = cellnet.grad(net, None, net.trainable_params())(Tensor(IMAGE))
        results.append([*gradients, *net.untrainable_params()])
    assert_same(*results, "recompute")
    assert first[1].num_batches_tracked.item() == 1


@pytest.mark.parametrize(("level", "half"), [("O1", {0, 7}), ("O2", {0, 2, 3, 4, 6, 7}), ("O3", set(range(8)))])
def test_mixed_precision_treats_the_layers_as_their_twins_in_nn(level, half):
    net = network()
    expected, seen = net(Tensor(IMAGE)), set()
    for index, layer in enumerate(amp.auto_mixed_precision(net, level, cellnet.bfloat16)):
        layer.register_forward_hook(lambda _, __, out, n=index: seen.add(n if out.dtype is cellnet.bfloat16 else None))
    np.testing.assert_allclose(net(Tensor(IMAGE)).asnumpy(), expected.asnumpy(), atol=0.05)
    assert seen - {None} == half
    gradients = cellnet.grad(net.set_train(), None, net.trainable_params())(Tensor(IMAGE))
    assert {value.dtype for value in (*gradients, net[1].running_mean)} == {cellnet.float32}


def test_a_graph_follows_a_changed_setting_and_a_changed_list(graph_mode):
    layer, shape = mint.nn.Softmax(0), [3, 2]
    step = cellnet.jit(lambda x: mint.reshape(layer(x), shape))
    assert step(Tensor(X)).sum().item() == pytest.approx(3)
    layer.dim = 1
    assert step(Tensor(X)).sum().item() == pytest.approx(2)
    shape.reverse()
    assert step(Tensor(X)).shape == (2, 3)


def test_batch_norm_skips_a_batch_that_overflowed_and_its_function_updates_parameters():
    layer = mint.nn.BatchNorm1d(1).set_train()
    layer(Tensor([[np.inf], [1.0]]))
    assert (layer.running_mean.item(), layer.running_var.item()) == (0, 1)
    mean, variance = Parameter(V * 0), Parameter(V * 0)
    F.batch_norm(Tensor(X), mean, variance, training=True)
    np.testing.assert_allclose([mean.asnumpy(), variance.asnumpy()], [X.mean(0) / 10, X.var(0, ddof=1) / 10], 1e-5)


def test_layers_and_functions_can_be_pickled_and_shown():
    layer, function = pickle.loads(pickle.dumps((mint.nn.AvgPool2d(2), mint.cumsum)))
    assert function is mint.cumsum
    assert repr(layer) == "AvgPool2d(kernel_size=2, padding=0, ceil_mode=False, count_include_pad=True)"


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: mint.sum(Tensor(X), axis=0), TypeError, r"sum\(\) got an unexpected keyword argument 'axis'"),
        (lambda: mint.cummsum, AttributeError, "Did you mean 'cumsum'"),
        (lambda: mint.rand(2, generator=object()), NotImplementedError, "generator"),
        (lambda: mint.normal(0.0, 1.0), ValueError, "needs a size"),
        (lambda: mint.take(Tensor(X), Tensor(V)), TypeError, "must hold integers"),
        (lambda: mint.nn.Embedding(2, 2)(Tensor([2])), ValueError, "got the id 2"),
        (lambda: mint.nn.Embedding(2, 2, sparse=True), NotImplementedError, "sparse"),
        (lambda: F.one_hot(Tensor([3]), 3), ValueError, "got the label 3"),
        (lambda: mint.nn.Linear(2, 2)(Tensor(X)), ValueError, "in_features=3"),
        (lambda: mint.nn.Conv2d(2, 2, 3, 2, "same"), ValueError, "stride of 1"),
        (lambda: mint.nn.ConvTranspose2d(2, 2, 1)(Tensor(IMAGE), (9, 9)), ValueError, "cannot give output_size"),
        (lambda: mint.nn.BatchNorm2d(3)(Tensor(X)), ValueError, "expects 4 axes"),
        (lambda: mint.nn.ZeroPad2d((1, 2))(Tensor(X)), ValueError, "4 integers"),
    ],
)
def test_a_mistake_is_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
