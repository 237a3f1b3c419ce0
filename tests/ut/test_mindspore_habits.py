"""What MindSpore programs do besides computing: hints for its compiler, and seeding NumPy alone."""

import contextlib
import copy
import io

import numpy as np
import pytest

import cellnet
from cellnet import Tensor, _config, compiler, nn, ops
from cellnet.nn.utils import no_init_parameters
from cellnet.ops.operations._inner_ops import GpuConvertToDynamicShape
from cellnet.train import LossMonitor
from tests.training import Calls, batches, model_of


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
    monkeypatch.setattr(_config, "weight_stream", None)
    weights = []
    for value in (1, 1, 2):
        np.random.seed(value)
        weights.append([nn.Dense(2, 2).weight.tolist() for _ in range(2)])
    assert weights[0] == weights[1] != weights[2]
    assert weights[0][0] != weights[0][1]


def test_a_lacking_method_of_cell_names_its_replacement_and_a_subclass_may_use_the_name():
    with pytest.raises(AttributeError, match=r"cellnet lacks Cell\.shard.*data parallelism"):
        nn.ReLU().shard(((1, 1),))
    cell = nn.Cell()
    assert not hasattr(cell, "shard")
    cell.shard = 3
    assert cell.shard == 3


def test_tuple_len_and_make_range_give_the_axes_of_a_reduction(each_mode):
    class Mean(nn.Cell):
        def construct(self, x):
            return ops.ReduceMean()(x, ops.make_range(1, ops.tuple_len(x.shape)))

    assert Mean()(Tensor([[[1.0, 2.0], [3.0, 6.0]]])).tolist() == [3]


def test_the_line_of_an_evaluation_is_not_flushed_out_of_a_stand_in_for_stdout():
    class Emptied(io.StringIO):
        def flush(self):
            self.truncate(self.seek(0))

    with contextlib.redirect_stdout(Emptied()) as output:
        model_of().fit(1, batches(5), batches(10), callbacks=LossMonitor())
    assert output.getvalue().startswith("Eval result: epoch 1")


def test_a_subclass_may_use_the_obvious_private_names(each_mode):
    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self._hooks, self._flags, self._compute_dtype = [1.0], [2.0], cellnet.float16

        def _forward(self, x):
            return x + self._hooks[0]

        def _run(self, x):
            return x * self._flags[0]

        def construct(self, x):
            return self._run(self._forward(x))

    result = Net().add_flags(any_flag=True)(Tensor(4096.0))
    assert (result.item(), result.dtype) == (8194, cellnet.float32)


def test_an_iterator_with_a_reset_method_gives_every_epoch():
    class Data:
        def __init__(self):
            self.reset()

        def reset(self):
            self.rest = iter(batches(5))

        def __iter__(self):
            return self

        def __next__(self):
            return next(self.rest)

    steps = Calls(end=lambda params: params.cur_step_num)
    model_of().train(3, Data(), steps)
    assert steps.seen == [3 * len(batches(5))]


@pytest.mark.parametrize("duplicate", [lambda net: net, copy.deepcopy], ids=["built", "copied"])
def test_a_layer_that_is_swapped_in_the_table_of_children_is_the_one_that_runs(duplicate, each_mode):
    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.act, self.body = nn.ReLU(), nn.SequentialCell(nn.ReLU())

        def construct(self, x):
            return self.act(x) + self.body(x)

    net = duplicate(Net())
    assert net(Tensor(-1.0)).item() == 0
    net._cells["act"] = nn.Identity()
    assert net(Tensor(-1.0)).item() == -1
    net.body._cells["0"] = nn.Identity()
    assert net(Tensor(-1.0)).item() == -2


def test_an_optimizer_may_count_its_own_steps_and_extend_the_setter_of_target(each_mode):
    class Descent(nn.Optimizer):
        def construct(self, gradients):
            (gradient,), rate = self._grad_sparse_indices_deduplicate(gradients), self.get_lr()
            if self._is_dynamic_lr_or_weight_decay():
                self.assignadd(self.global_step, self.global_step_increase_tensor)
            return ops.assign_sub(self.parameters[0], rate * gradient)

        @nn.Optimizer.target.setter
        def target(self, value):
            self._set_base_target(value.upper())

    optimizer = Descent([1.0, 10.0], [cellnet.Parameter(0.0, "w")])
    optimizer.target = "gpu"
    assert [optimizer((Tensor(1.0),)).item() for _ in range(2)] == [-1, -11]
    assert optimizer.target == "GPU"
