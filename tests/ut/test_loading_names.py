"""Loading by the names that MindSpore 2.10 gives Parameters, and by state dict."""

import numpy as np
import pytest
import torch

import cellnet
from cellnet import CellnetWarning, Tensor, compiler, nn


def dense():
    return nn.Dense(1, 1, "zeros", has_bias=False)


def holder(**members):
    cell = nn.Cell()
    for name, member in members.items():
        setattr(cell, name, member)
    return cell


def filled_late(*names):
    net = holder(**{name: nn.CellList() for name in names}, head=dense())
    for name in names:
        getattr(net, name).extend([dense(), dense()])
    return net


def chain(length=3):
    return nn.SequentialCell([dense() for _ in range(length)])


def stages(start):
    """Its members have numbers of their own, which mislead MindSpore."""
    net = holder(stages=nn.CellList([holder(blocks=chain(1)) for _ in range(start)]))
    for _ in range(3 - start):
        net.stages.append(holder(blocks=chain(1)))
    return net


def loaded(net, *keys):
    """For each weight, the position from 1 of the key that it got."""
    cellnet.load_param_into_net(net, {key: Tensor([[n + 1.0]]) for n, key in enumerate(keys)})
    return [parameter.item() for parameter in net.get_parameters() if parameter.ndim == 2]


@pytest.mark.parametrize(
    ("build", "keys", "expected"),
    [
        (lambda: filled_late("blocks"), "0 1 head", [1, 2, 3]),
        (lambda: filled_late("blocks"), "blocks.0 blocks.1 head", [1, 2, 3]),
        (lambda: holder(net=filled_late("a")), "net.a.1 net.a.0 net.head", [2, 1, 3]),
        (lambda: filled_late("a", "b"), "a.0 a.1 b.0 b.1 head", [1, 2, 3, 4, 5]),
        (lambda: stages(0), "0.blocks.0 0.blocks.1.blocks.0 0.blocks.2.blocks.0", [1, 2, 3]),
        (lambda: stages(1), "stages.0.blocks.0 stages.0.blocks.1.blocks.0 stages.0.blocks.2.blocks.0", [1, 2, 3]),
        (lambda: stages(2), "stages.0.blocks.0 stages.1.blocks.0 stages.2.blocks.0", [1, 2, 3]),
        (lambda: holder(f=chain()[1:]), "f.1 f.2", [1, 2]),
        (lambda: holder(f=chain()[1:]), "f.0 f.1", [1, 2]),
        (lambda: holder(f=chain()[1:]), "f.0 f.1 f.2", [2, 3]),
        (lambda: holder(f=chain()[1:]), "net.f.1 net.f.2", [1, 2]),
        (lambda: holder(net=holder(f=chain(4)[1:][1:])), "net.f.2 net.f.3", [1, 2]),
        (lambda: holder(f=nn.SequentialCell(dense(), chain()[2:])[1:]), "f.1.2", [1]),
        (lambda: holder(f=nn.CellList(list(chain()))[1:]), "f.0 f.1 f.2", [1, 2]),
    ],
)
def test_each_weight_gets_its_own_value_under_either_naming(build, keys, expected):
    assert loaded(build(), *(f"{key}.weight" for key in keys.split())) == expected


def test_an_optimizers_state_loads_under_mindspores_names():
    net = filled_late("blocks")
    optimizer = nn.Momentum(net.trainable_params(), 0.1, 0.9)
    step = nn.TrainOneStepCell(net, optimizer)
    names = ["0.weight", "1.weight", "head.weight"]
    with pytest.warns(CellnetWarning, match="no value for 3 of"):
        loaded(step, *names, *(f"moments.{name}" for name in names))
    assert [moment.item() for moment in optimizer.moments] == [4, 5, 6]


def test_a_key_that_mindspore_gives_to_two_weights_goes_into_neither():
    with pytest.warns(CellnetWarning, match="no value for 4 of the 5"):
        assert loaded(filled_late("a", "b"), "0.weight", "1.weight", "head.weight") == [0, 0, 0, 0, 3]


def test_keys_that_fit_both_namings_in_different_ways_give_a_warning():
    with pytest.warns(CellnetWarning, match=r"both by cellnet's names.*'f.1.weight' is 'f.0.weight' here"):
        assert loaded(holder(f=chain(2)[::-1]), "f.0.weight", "f.1.weight") == [1, 2]


class Shifted(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Dense(1, 1, 2.0, has_bias=False), nn.Dense(1, 1, 3.0, has_bias=False)
        self.register_buffer("shift", Tensor([1.0]))

    def construct(self, x):
        return self.second(self.first(x) + self.shift)


def test_a_graph_sees_a_loaded_state_dict_even_if_that_swaps_its_own_weights(graph_mode):
    net, x = Shifted(), Tensor([[1.0]])
    assert net(x).item() == 9
    net.load_state_dict({"first.weight": net.second.weight, "second.weight": net.first.weight, "shift": [4.0]})
    assert (net(x).item(), compiler.stats(net).traces) == (14, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"other": np.ones(1)}, r"unknown keys \['other'\]"), ({"second.weight": np.ones(2)}, r"\(1, 1\) in Shifted")],
)
def test_a_state_dict_that_does_not_fit_changes_nothing(change, message):
    net = Shifted()
    with pytest.raises(RuntimeError, match=message):
        net.load_state_dict({name: value * 0 for name, value in net.state_dict().items()} | change)
    assert net(Tensor([[1.0]])).item() == 9


def test_to_converts_weights_and_buffers_and_no_graph_keeps_the_old_ones(graph_mode):
    net = Shifted()
    net(Tensor([[1.0]]))
    assert net.to("CPU" if net.shift._data.is_cpu else "GPU", cellnet.float16) is net
    assert {value.dtype for value in net.state_dict().values()} == {cellnet.float16}
    net.to(dtype=cellnet.float32).first.weight.set_data(4.0)
    assert net(Tensor([[1.0]])).item() == 15


def test_to_refuses_another_device_and_the_weights_of_a_torch_module():
    with pytest.raises(ValueError, match=r"cannot move to 'Ascend'.*set_context"):
        Shifted().to("Ascend")
    with pytest.raises(NotImplementedError, match=r"'inner.weight'.*torch module"):
        holder(inner=torch.nn.Linear(1, 1)).to(cellnet.float16)


def test_get_inputs_returns_what_set_inputs_was_given():
    net, x = Shifted(), Tensor([[1.0]])
    assert net.get_inputs() is None
    net.set_inputs(x)
    assert net.get_inputs()[0] is x
