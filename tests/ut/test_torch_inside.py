"""A torch module or autograd Function in a Cell gives what torch alone gives."""

import copy
import dataclasses
from collections import OrderedDict

import numpy as np
import pytest
import torch

import cellnet
from cellnet import Tensor, nn
from cellnet.compiler import stats


class Holder(nn.Cell):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def construct(self, *inputs):
        return self.module(*inputs)


class Tagger(torch.nn.Module):
    """Tied weights, an LSTM, BatchNorm, and a buffer that is replaced."""

    def __init__(self):
        super().__init__()
        self.embed, self.lstm = torch.nn.Embedding(5, 4), torch.nn.LSTM(4, 4, batch_first=True)
        self.norm, self.head = torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, tokens):
        self.calls = self.calls + 1
        _, (hidden, _) = self.lstm(self.embed(tokens))
        return (self.head(self.norm(hidden[0])) - self.calls).square().mean()


class Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.save_for_backward(x)
        ctx.slope = slope
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.slope * ctx.saved_tensors[0], None


def train_step(net, rate=0.1):
    return nn.TrainOneStepCell(net, nn.Momentum(net.trainable_params(), rate, 0.9))


@pytest.mark.parametrize(
    "how", ["pynative", "traced", pytest.param("compiled", marks=[pytest.mark.compiles, pytest.mark.slow])]
)
def test_training_a_module_equals_training_it_with_torch(how):
    cellnet.set_context(mode=int(how == "pynative"), compile=how == "compiled")
    module = Tagger()
    reference = copy.deepcopy(module)
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.1, momentum=0.9)
    step = train_step(Holder(module)).set_train()
    for _ in range(3):
        tokens = torch.randint(5, (6, 2))
        optimizer.zero_grad()
        loss = reference(tokens)
        loss.backward()
        optimizer.step()
        assert step(Tensor(tokens)).item() == pytest.approx(loss.item(), rel=1e-4)
    torch.testing.assert_close(module.state_dict(), reference.state_dict(), rtol=1e-3, atol=1e-4)
    counts = stats(step)
    assert (counts.traces, counts.compiled, counts.op_by_op_calls) == (how != "pynative", how == "compiled", 0)


def test_parameters_and_buffers_have_torchs_names_and_memory():
    module = Tagger()
    net = Holder(module)
    saved = {f"module.{name}" for name in module.state_dict()} - {"module.head.weight"}
    assert {path for path, _ in net.parameters_and_names()} == saved
    assert len(net.trainable_params()) == len(list(module.parameters()))
    assert net.module.norm.running_mean.name == "module.norm.running_mean"
    net.module.embed.weight.set_data(3.0)
    assert module.head.weight.eq(3).all()


def test_a_weight_tied_between_two_attributes_is_one_parameter():
    net = Holder(torch.nn.Linear(2, 2, bias=False))
    other = torch.nn.Linear(2, 2, bias=False)
    other.weight = net.module.to_torch().weight
    net.other = other
    assert len(net.trainable_params()) == 1


def test_set_train_reaches_dropout(each_mode):
    net, ones = Holder(torch.nn.Sequential(torch.nn.Dropout(0.5))), Tensor(np.ones(200, np.float32))
    assert set(net(ones).tolist()) == {1}
    first, second = (net.set_train()(ones).tolist() for _ in range(2))
    assert set(first) == {0, 2} and first != second
    net.module[0].p = 0.75
    assert set(net(ones).tolist()) == {0, 4}


def test_a_modules_own_train_method_is_obeyed():
    class FrozenNorm(torch.nn.Sequential):
        def train(self, mode=True):
            super().train(mode)
            self[0].eval()

    module = FrozenNorm(torch.nn.BatchNorm1d(1), torch.nn.Dropout())
    Holder(module).set_train()
    assert [member.training for member in module] == [False, True]


def test_freezing_through_torch_stops_the_updates(each_mode):
    module = torch.nn.Linear(1, 1)
    step = train_step(Holder(module))
    step(Tensor([1.0]))
    module.weight.requires_grad_(False)
    weight, bias = module.weight.item(), module.bias.item()
    step(Tensor([1.0]))
    assert (module.weight.item(), module.bias.item()) == (weight, pytest.approx(bias - 0.19))


def test_nested_and_named_outputs_are_converted(each_mode):
    class Output(OrderedDict):
        pass

    @dataclasses.dataclass
    class Extra:
        doubled: torch.Tensor

    class Model(torch.nn.Module):
        def forward(self, x):
            return Output(logits=x + 1, states=(x, [Extra(x * 2)]), best=x.max(0))

    output = Holder(Model())(Tensor([1.0, 2.0]))
    assert output.logits.asnumpy().tolist() == output["logits"].tolist() == output[0].tolist() == [2, 3]
    assert (output.states[1][0].doubled.asnumpy().tolist(), output.best[1].asnumpy()) == ([2, 4], 1)


def test_members_and_methods_of_a_module_are_differentiated(each_mode):
    class Stack(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(torch.nn.Linear(1, 1, bias=False) for _ in range(2))

        def encode(self, x):
            return self.layers[0](x)

    net = Holder(Stack())
    for value, layer in zip((2.0, 3.0), net.module.layers, strict=True):
        layer.weight.set_data(value)
    slopes = cellnet.grad(lambda x: net.module.layers[1](net.module.encode(x)), None, net.trainable_params())
    assert [slope.item() for slope in slopes(Tensor([5.0]))] == [15, 10]


def test_a_transformer_layer_gives_torchs_gradient(each_mode):
    module, x = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), torch.randn(2, 3, 4)
    net = Holder(module)
    found = cellnet.grad(lambda x: net(x)[:, 0, 0], None, net.module.linear1.weight)(Tensor(x))
    (expected,) = torch.autograd.grad(module(x)[:, 0, 0].sum(), module.linear1.weight)
    torch.testing.assert_close(found.to_torch(), expected)


def test_to_float_computes_in_that_dtype_and_keeps_the_weights(each_mode):
    net = Holder(torch.nn.Linear(2, 1)).to_float(cellnet.bfloat16)
    value, slope = cellnet.value_and_grad(net, None, net.module.weight)(Tensor([1.0, 2.0]))
    assert (value.dtype, slope.dtype, slope.tolist()) == (cellnet.bfloat16, cellnet.float32, [[1, 2]])


def test_a_submodule_is_replaced_through_the_cell_but_not_behind_its_back():
    module = torch.nn.Sequential(OrderedDict(body=torch.nn.Linear(1, 1, False), head=torch.nn.Linear(1, 1, False)))
    net = Holder(module)
    net.module.head = torch.nn.Linear(1, 3, bias=False)
    assert [(p.name, p.shape) for p in net.trainable_params()] == [
        ("module.body.weight", (1, 1)),
        ("module.head.weight", (3, 1)),
    ]
    assert net(Tensor([1.0])).shape == (3,)
    module.head = torch.nn.Linear(1, 2)
    with pytest.raises(RuntimeError, match=r"'head' .* would not be trained"):
        net(Tensor([1.0]))


def test_a_deep_copy_has_a_module_of_its_own(each_mode):
    net = Holder(torch.nn.Linear(1, 1, bias=False))
    net.module.weight.set_data(2.0)
    twin = copy.deepcopy(net)
    twin.module.weight.set_data(3.0)
    assert (net(Tensor([1.0])).item(), twin(Tensor([1.0])).item(), twin.module.to_torch().weight.item()) == (2, 3, 3)


@pytest.mark.parametrize(
    "function", [lambda x: Round.apply(x, 2.0), lambda x: Tensor.from_torch(Round.apply(x.to_torch(), 2.0))]
)
def test_an_autograd_function_gives_its_own_gradient(function, each_mode):
    value, slope = cellnet.value_and_grad(Holder(function))(Tensor([1.25, 2.75]))
    assert (value.tolist(), slope.tolist()) == ([1, 3], [2.5, 5.5])


def test_a_module_in_a_container_is_named_and_trained(each_mode):
    linear = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(linear.weight)
    net = nn.SequentialCell(torch.nn.ReLU(), linear)
    nn.TrainOneStepCell(net, nn.SGD(net.trainable_params(), 0.25))(Tensor([[2.0]]))
    assert (list(net.parameters_dict()), linear.weight.item()) == (["1.weight"], 0.5)
    cells = nn.CellList([torch.nn.Linear(1, 1, bias=False)])
    cells.insert(0, torch.nn.PReLU())
    cells.append(torch.nn.PReLU())
    assert list(cells.parameters_dict()) == ["0.weight", "1.weight", "2.weight"]


def test_a_skipped_step_leaves_a_modules_buffers_as_they_were(each_mode):
    class Tracker(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm1d(1)
            self.register_buffer("replaced", torch.zeros(()))
            self.register_buffer("unsaved", torch.zeros(()), persistent=False)

        def forward(self, x):
            self.replaced = self.replaced + x.mean()
            self.unsaved.add_(x.mean())
            return self.norm(x).square().sum()

    module = Tracker()
    net = Holder(module)
    step = nn.TrainOneStepWithLossScaleCell(net, nn.SGD(net.trainable_params()), Tensor(2.0)).set_train()
    assert [step(Tensor([[1.0], [last]]))[1].item() for last in (3.0, np.inf)] == [False, True]
    buffers = module.replaced, module.unsaved, module.norm.running_mean, module.norm.running_var
    assert [buffer.item() for buffer in buffers] == pytest.approx([2, 2, 0.2, 1.1])
    assert stats(step).op_by_op_calls == 0


def test_a_step_refuses_a_modules_whole_output_for_its_loss(each_mode):
    @dataclasses.dataclass
    class Output:
        loss: torch.Tensor
        logits: torch.Tensor

    class Scored(torch.nn.Linear):
        def forward(self, x):
            return Output((logits := super().forward(x)).square().mean(), logits)

    net = nn.SequentialCell(Scored(2, 2))
    before = net[0].weight.asnumpy().copy()
    with pytest.raises(TypeError, match=r"with 'loss', 'logits', so .* Return only the loss"):
        nn.TrainOneStepCell(net, nn.SGD(net.trainable_params()))(Tensor([[1.0, 2.0]]))
    np.testing.assert_array_equal(net[0].weight.asnumpy(), before)
