"""Hooks. The conformance cases have their numbers."""

import pytest

import cellnet
from cellnet import Parameter, Tensor, compiler, nn, ops


class Square(nn.Cell):
    def construct(self, x, factor=1.0):
        return x * x * factor


def test_a_hook_counts_from_when_it_is_registered_until_it_is_removed(each_mode):
    cell, x = Square(), Tensor(3.0)
    results = [cell(x).item()]
    with cell.register_forward_hook(lambda cell, args, output: output + 1):
        results.append(cell(x).item())
    assert [*results, cell(x).item()] == [9, 10, 9]
    assert compiler.stats(cell).op_by_op_calls == 0


def test_a_hook_on_a_weight_reaches_a_step_that_has_already_run(each_mode):
    net = nn.Dense(1, 1, weight_init="ones", has_bias=False)
    step = nn.TrainOneStepCell(net, nn.SGD(net.trainable_params(), 0.25))
    step(Tensor([[1.0]]))
    handle = net.weight.register_hook(lambda gradient: gradient * 0)
    step(Tensor([[1.0]]))
    handle.remove()
    step(Tensor([[1.0]]))
    assert net.weight.item() == 0.5


def test_a_hook_on_a_weight_may_change_the_shape_of_its_gradient(each_mode):
    weight = Parameter([1.0, 2.0], "weight")
    weight.register_hook(lambda gradient: gradient[1:])
    assert cellnet.grad(lambda x: x * weight, None, weight)(Tensor([3.0, 4.0])).tolist() == [4]


def test_a_hook_that_collects_outputs_gets_real_values_in_graph_mode(graph_mode):
    cell, seen = Square(), []
    cell.register_forward_hook(lambda cell, args, output: seen.append(output))
    with pytest.warns(cellnet.CellnetWarning, match="op by op"):
        cell(Tensor(2.0)), cell(Tensor(3.0))
    assert [output.item() for output in seen] == [4, 9]


def test_hooks_run_in_order_and_can_change_keywords():
    cell = Square()
    cell.register_forward_pre_hook(lambda cell, args: args[0] + 1)
    cell.register_forward_pre_hook(lambda cell, args: args[0] * 2, prepend=True)
    cell.register_forward_pre_hook(lambda cell, args, kwargs: (args, {"factor": 10.0}), with_kwargs=True)
    cell.register_forward_hook(lambda cell, args, kwargs, output: output + kwargs["factor"], with_kwargs=True)
    assert cell(Tensor(1.0)).item() == 100


def test_the_backward_hook_of_a_first_layer_gets_none_for_its_input():
    net, seen = nn.Dense(1, 1), []
    net.register_backward_hook(lambda cell, dins, douts: seen.append((dins, douts[0].tolist())))
    cellnet.grad(lambda x: net(x) * 3, None, net.trainable_params())(Tensor([[1.0]]))
    assert seen == [((None,), [[3]])]


def test_a_hook_that_cannot_be_called_is_reported():
    with pytest.warns(cellnet.CellnetWarning, match="no gradient is being taken"):
        Tensor(1.0).register_hook(print)
    with pytest.raises(TypeError, match="must be a function"):
        Square().register_forward_hook(None)


@pytest.mark.parametrize(
    ("hook", "error", "message"),
    [(lambda g: g[:1], ValueError, r"gave shape \(1,\)"), (lambda g: 1.0, TypeError, r"as Tensors, but gave \(float")],
)
def test_a_wrong_result_of_a_hook_is_named(hook, error, message):
    with pytest.raises(error, match=message):
        cellnet.grad(ops.InsertGradientOf(hook))(Tensor([1.0, 2.0]))
