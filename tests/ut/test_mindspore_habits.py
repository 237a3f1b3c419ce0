"""What MindSpore programs do besides computing: hints for its compiler, and seeding NumPy alone."""

import numpy as np
import pytest

import cellnet
from cellnet import Tensor, compiler, nn
from cellnet.common import seed
from cellnet.nn.utils import no_init_parameters
from cellnet.ops.operations._inner_ops import GpuConvertToDynamicShape


def test_hints_change_no_result_and_keep_the_graph(graph_mode):
    @cellnet.jit_class
    class Settings:
        factor = 2.0

    class Net(nn.Cell):
        @cellnet.lazy_inline
        def __init__(self):
            super().__init__()
            self.dense, self.settings = nn.Dense(2, 1, weight_init="ones", has_bias=False), Settings()

        def construct(self, parts):
            return self.dense(GpuConvertToDynamicShape()(parts[0])) * self.settings.factor

    cellnet.set_context(jit_syntax_level=cellnet.STRICT)
    with no_init_parameters():
        net = Net()
    net.flatten_weights()
    net.set_jit_config(cellnet.JitConfig(jit_level="O1"))
    assert [net(cellnet.mutable([Tensor([[x, 1.0]])])).item() for x in (1.0, 2.0)] == [4, 6]
    assert (compiler.stats(net).traces, compiler.stats(net).op_by_op_calls) == (1, 0)


def test_without_set_seed_the_weights_follow_numpys_seed(monkeypatch):
    monkeypatch.setattr(seed, "_generator", None)
    weights = []
    for value in (1, 1, 2):
        np.random.seed(value)
        weights.append([nn.Dense(2, 2).weight.tolist() for _ in range(2)])
    assert weights[0] == weights[1] != weights[2]
    assert weights[0][0] != weights[0][1]


def test_a_lacking_method_of_cell_names_its_replacement_and_a_subclass_may_use_the_name():
    with pytest.raises(AttributeError, match=r"cellnet lacks Cell\.register_buffer.*requires_grad=False"):
        nn.ReLU().register_buffer("mask", Tensor(1.0))
    cell = nn.Cell()
    assert not hasattr(cell, "shard")
    cell.shard = 3
    assert cell.shard == 3
