"""MindSpore's smaller top-level names: sinks, the logger, seeds, recomputation and gradient accumulation."""

import io

import numpy as np
import pytest

import cellnet
from cellnet import Parameter, Tensor, boost, compiler, log, nn, ops
from cellnet.dataset import NumpySlicesDataset
from cellnet.train import serialization


def numbers(shuffle=False):
    return NumpySlicesDataset({"x": np.arange(5)}, shuffle=shuffle)


@pytest.mark.parametrize("size", [1, 2, 7])
def test_a_sink_takes_its_steps_in_order_across_epochs(size):
    seen = []
    sink = cellnet.data_sink(lambda x: seen.append(x.item()) or x, numbers(), size)
    assert [sink().item() for _ in range(6)] == [(size * n - 1) % 5 for n in range(1, 7)]
    assert seen == [n % 5 for n in range(6 * size)]


def test_a_sink_reshuffles_and_rejects_empty_data():
    sink = cellnet.data_sink(lambda x: x + 0, numbers(shuffle=True), jit_config=cellnet.JitConfig())
    epochs = {tuple(sink().item() for _ in range(5)) for _ in range(4)}
    assert len(epochs) > 1 and {tuple(sorted(epoch)) for epoch in epochs} == {(0, 1, 2, 3, 4)}
    with pytest.raises(ValueError, match="no batch"):
        cellnet.data_sink(print, [])()


def test_one_loop_serves_a_dataset_helper_in_and_out_of_sink_mode(graph_mode):
    net, helper = nn.Identity(), cellnet.DatasetHelper(numbers(), dataset_sink_mode=False)
    assert [net(*inputs).item() for _ in range(2) for inputs in helper] == [0, 1, 2, 3, 4] * 2
    helper = cellnet.DatasetHelper(numbers(), sink_size=3)
    fed = cellnet.connect_network_with_dataset(net, helper)
    assert [fed(*inputs).item() for _ in range(2) for inputs in helper] == [0, 1, 2, 3, 4, 0]
    assert helper.types_shapes() == ([cellnet.int64], [()]) and compiler.stats(net).op_by_op_calls == 0


def test_the_logger_shows_warnings_with_their_place(monkeypatch):
    monkeypatch.setattr(log._handler, "stream", io.StringIO())
    log.info("hidden")
    log.warning("%d left", 3)
    (line,) = log._handler.stream.getvalue().splitlines()
    assert line.startswith("[WARNING]") and line.endswith("3 left") and __file__ in line


def test_the_random_stream_can_be_seeded_and_rewound():
    cellnet.manual_seed(5)
    state, first = cellnet.get_rng_state(), ops.rand(3).tolist()
    cellnet.set_rng_state(state)
    assert ops.rand(3).tolist() == first != ops.rand(3).tolist() and cellnet.initial_seed() == 5
    assert cellnet.seed() == cellnet.initial_seed() != 5


def test_recompute_runs_a_block_twice_and_updates_its_state_once():
    class Block(nn.Cell):
        def __init__(self):
            super().__init__()
            self.count, self.runs = Parameter(0.0, requires_grad=False), []

        def construct(self, x, power):
            self.runs.append(1)
            self.count += 1
            return x**power

    block = Block()
    assert cellnet.grad(lambda x: cellnet.recompute(block, x, power=3))(Tensor(2.0)).item() == 12
    assert (len(block.runs), block.count.item()) == (2, 1)


def test_a_subclass_of_gradient_accumulation_stays_one_graph(graph_mode):
    from cellnet.boost.grad_accumulation import gradient_accumulation_op, gradient_clear_op

    class Mine(boost.GradientAccumulation):
        def construct(self, loss, grads):
            add = ops.partial(gradient_accumulation_op, self._max_accumulation_step)
            self.hyper_map(add, self._grad_accumulation, grads)
            self._accumulation_step += 1
            if self._accumulation_step >= self._max_accumulation_step:
                self.optimizer(self._grad_accumulation)
                self.hyper_map(ops.partial(gradient_clear_op), self._grad_accumulation)
                self._accumulation_step = 0
            return loss

    weight = Parameter(Tensor([0.0]), "weight")
    step, seen = Mine(2, nn.SGD([weight], 1.0)), []
    for grad in 1.0, 3.0, 5.0, 7.0:
        step(Tensor(0.0), (Tensor([grad]),))
        seen.append(weight.item())
    assert seen == [0, -2, -2, -8] and (compiler.stats(step).traces, compiler.stats(step).op_by_op_calls) == (1, 0)


def test_private_loaders_fill_parameters_from_under_a_prefix():
    net, missing = nn.Dense(1, 1), ["weight", "bias"]
    serialization._load_dismatch_prefix_params(net, {"a.weight": Tensor([[3.0]], cellnet.float16)}, missing, False)
    assert (net.weight.item(), missing) == (3, ["bias"])
    with pytest.raises(RuntimeError, match="Float16"):
        serialization._update_param(net.bias, Tensor([1.0], cellnet.float16), True)


def test_settings_that_only_tune_are_accepted_and_others_refused(capsys):
    cellnet.runtime.set_memory(max_size="2GB")
    cellnet.device_context.ascend.op_precision.precision_mode("allow_fp32_to_fp16")
    cellnet.set_context(ascend_config={"precision_mode": "force_fp16"})
    cellnet.set_auto_parallel_context(search_mode="sharding_propagation", grad_accumulation_step=1)
    cellnet.run_check()
    assert "is correct" in capsys.readouterr().out and cellnet.runtime.memory_allocated() == 0
    with pytest.raises(NotImplementedError, match="grad_accumulation_step=4"):
        cellnet.set_auto_parallel_context(grad_accumulation_step=4)
