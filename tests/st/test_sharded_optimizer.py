"""``enable_parallel_optimizer``. Each test is one rank of a job."""

import ctypes
import gc
from contextlib import nullcontext

import numpy as np
import psutil
import pytest

import cellnet
from cellnet import Parameter, Tensor, amp, communication, nn, ops, parallel
from cellnet.communication import get_group_size, get_rank
from cellnet.experimental import MapParameter
from cellnet.nn._sharded_state import held
from tests.st import mlp
from tests.st.ranks import COMPILED, MODES, TRACED, assert_same_bits_on_all_ranks, gather
from tests.st.sharding import adam, check_like_unsharded, collectives, network, plain_step, saved, set_sharding, train

pytestmark = pytest.mark.usefixtures("peers")


class Normalized(nn.Optimizer):
    """On slices of a weight it would give other numbers."""

    def __init__(self, weights):
        super().__init__(0.1, weights)
        self.mean = self.add_slot("mean")

    def update(self, weight, grad, lr, mean):
        mean.set_data(0.5 * mean + grad)
        weight.set_data(weight - lr * mean / (mean.square().sum().sqrt() + 0.1))


class AsInMindSpore(nn.Optimizer):
    def __init__(self, weights):
        super().__init__(0.1, weights)
        self.means = self.parameters.clone("mean", "zeros")
        self.power = Parameter(1.0, "power")

    @cellnet.jit
    def construct(self, gradients):
        lr = self.get_lr() / (1 - ops.assign(self.power, self.power * 0.5))
        for weight, grad, mean in zip(
            self.parameters, ops.clip_by_global_norm(gradients, 0.1), self.means, strict=True
        ):
            ops.assign(mean, 0.5 * mean + grad)
            ops.assign_sub(weight, lr * mean / (mean.square().sum().sqrt() + 0.1))


class ClippingAdam(nn.Adam):
    def construct(self, gradients):
        return super().construct(ops.clip_by_global_norm(gradients, 0.1))


def groups(weights):
    schedule = nn.ExponentialDecayLR(0.1, 0.5, 2)
    return [{"params": weights[4:], "lr": schedule}, {"params": weights[:4], "weight_decay": 0.3}]


SLICED = {
    "Adadelta": lambda w: nn.Adadelta(w, epsilon=1e-3),
    "Adagrad": lambda w: nn.Adagrad(w, learning_rate=0.1, weight_decay=0.1),
    "Adam": lambda w: nn.Adam(groups(w), [0.05, 0.02], use_amsgrad=True, use_nesterov=True, loss_scale=4.0),
    "AdaMax": lambda w: nn.AdaMax(w, 0.05),
    "AdamWeightDecay": lambda w: nn.AdamWeightDecay(groups(w), 0.01),
    "ASGD": lambda w: nn.ASGD(w, t0=1.0),
    "FTRL": lambda w: nn.FTRL(w, learning_rate=0.1, l1=0.01),
    "LazyAdam": lambda w: nn.LazyAdam(w, 0.05),
    "Momentum": lambda w: nn.Momentum(groups(w), 0.1, 0.9),
    "RMSProp": lambda w: nn.RMSProp(w, 0.05, momentum=0.5, centered=True),
    "Rprop": nn.Rprop,
    "SGD": lambda w: nn.SGD(w, momentum=0.9, dampening=0.1),
}
WHOLE = {
    "AdaFactor": lambda w: nn.AdaFactor(w, weight_decay=0.1),
    "Lamb": lambda w: nn.Lamb(groups(w), 0.05),
    "LARS": lambda w: nn.LARS(nn.Momentum(w, 0.1, 0.9, weight_decay=0.1), coefficient=0.5),
    "a subclass with update": Normalized,
    "a subclass with construct": AsInMindSpore,
    "a subclass that clips": lambda w: ClippingAdam(w, 0.05),
}


def test_every_optimizer_is_among_the_cases():
    optimizers = {name for name in nn.optim.__all__ if isinstance(getattr(nn, name), type)}
    assert optimizers - {*SLICED, *WHOLE} == {"Optimizer"}


@pytest.mark.core
@pytest.mark.parametrize("name", [*SLICED, *WHOLE])
def test_a_sharded_optimizer_ends_where_an_unsharded_one_does(name, tmp_path):
    optimizer, _ = check_like_unsharded(tmp_path, (SLICED | WHOLE)[name])
    state = [p for p in optimizer.get_parameters() if p._cellnet_sharded]
    sizes = np.array(gather([held(p).size for p in state]))
    assert sizes.sum(0).tolist() == [p.size for p in state]
    assert (sizes.max(0) == sizes.sum(0)).all() == (name in WHOLE)
    assert sizes.sum(1).max() < 1.3 * sizes.sum() / get_group_size()


def test_a_subclass_that_mixes_the_state_of_its_weights_stays_unsharded_and_right(tmp_path):
    class Mixing(AsInMindSpore):
        def construct(self, gradients):
            super().construct(gradients)
            first = self.parameters[0]
            first.set_data(ops.select(self.means[1].abs().sum() > 0, first * 0.5, first))

    results = []
    for sharded in False, True:
        set_sharding(sharded)
        net = network()
        with (
            pytest.warns(cellnet.CellnetWarning, match="Mixing is not sharded.*state of") if sharded else nullcontext()
        ):
            train(step := plain_step(net, Mixing(net.trainable_params())))
        results.append(saved(step, tmp_path))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("mode", [TRACED, COMPILED])
def test_one_graph_holds_the_reduce_scatter_and_the_all_gather(mode, tmp_path):
    cellnet.set_context(**MODES[mode])
    cellnet.set_auto_parallel_context(all_reduce_fusion_config=[2])
    _, step = check_like_unsharded(tmp_path)
    assert collectives(step) == ["start_reduce_scatter", "reduce_scatter", "finish_all_reduce", *["all_gather"] * 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((name, "traced") for name in ["ASGD", "SGD", *WHOLE]),
        *(pytest.param(name, "compiled", marks=COMPILED.marks) for name in ("Lamb", "a subclass with construct")),
    ],
)
def test_other_optimizers_are_sharded_in_one_graph_too(name, mode, tmp_path):
    cellnet.set_context(**MODES[mode])
    check_like_unsharded(tmp_path, (SLICED | WHOLE)[name])


@pytest.mark.slow
def test_one_rank_may_trace_while_another_runs_op_by_op(tmp_path):
    mlp.mixed_modes(get_rank())
    cellnet.set_auto_parallel_context(all_reduce_fusion_config=[2])
    check_like_unsharded(tmp_path)


class ClippingStep(nn.TrainOneStepCell):
    def construct(self, *inputs):
        loss, grads = ops.value_and_grad(self.network, None, self.weights)(*inputs)
        self.optimizer(ops.clip_by_global_norm(self.grad_reducer(grads), 0.1))
        return loss


def own_loop(net, optimizer):
    reducer = nn.DistributedGradReducer(optimizer.parameters)
    gradient = cellnet.value_and_grad(mlp.with_loss(net), None, optimizer.parameters)

    def step(x, y):
        grads = reducer(gradient(x, y)[1])
        if amp.all_finite(grads):
            optimizer([grad / (1 + ops.addn([g.abs().sum() for g in grads])) for grad in grads])

    return step


STEPS = {
    "a subclass that clips": lambda net, optimizer: ClippingStep(mlp.with_loss(net), optimizer),
    "an own loop": own_loop,
    "return_grad": lambda net, optimizer: nn.TrainOneStepCell(mlp.with_loss(net), optimizer, 2.0, return_grad=True),
    "a multi-node optimizer": lambda net, optimizer: plain_step(
        net, parallel.create_multi_node_optimizer(optimizer, parallel.create_communicator())
    ),
}


@pytest.mark.parametrize("kind", STEPS)
def test_the_programs_own_code_sees_whole_gradients(kind, tmp_path):
    check_like_unsharded(tmp_path, mlp.momentum, STEPS[kind])


@pytest.mark.slow
def test_a_jit_function_shards_its_optimizer_at_the_first_call(tmp_path):
    results = []
    for sharded in False, True:
        set_sharding(sharded)
        net = network()
        optimizer = adam(net.trainable_params())
        train(step := cellnet.jit(own_loop(net, optimizer)))
        results.append(saved(optimizer, tmp_path))
        assert (optimizer.moment1[0]._cellnet_sharded, cellnet.compiler.stats(step).op_by_op_calls) == (sharded, 0)
    mlp.assert_close(*results)


@pytest.mark.parametrize("mode", ["pynative", pytest.param("traced", marks=pytest.mark.slow)])
@pytest.mark.parametrize("make", [adam, WHOLE["Lamb"]], ids=["sliced", "whole"])
def test_an_overflow_in_one_element_on_one_rank_skips_the_step_on_all(make, mode, tmp_path):
    def make_step(net, optimizer):
        net.poison = Parameter([0.0] * 4, requires_grad=False, layerwise_parallel=True)
        net.c.bias.register_hook(lambda grad: grad + net.poison)
        return nn.TrainOneStepWithLossScaleCell(mlp.with_loss(net), optimizer, nn.DynamicLossScaleUpdateCell(64, 2, 9))

    def run(step):
        for index, overflows in enumerate([False, True, False]):
            poison = step.network.backbone_network.poison
            poison[3] = float("inf") if overflows and get_rank() == 0 else 0.0
            assert step(*mlp.batch(index, get_rank()))[1].item() == overflows
        poison.set_data(0.0)
        assert (step.scale_sense.item(), step.optimizer.global_step.item()) == (32, 2)

    cellnet.set_context(**MODES[mode])
    check_like_unsharded(tmp_path, make, make_step, run=run)


def test_gradients_are_summed_without_gradients_mean():
    set_sharding(True)
    cellnet.set_auto_parallel_context(gradients_mean=False)
    net = nn.Dense(1, 1, weight_init="ones", has_bias=False)
    plain_step(net, nn.Momentum(net.trainable_params(), 0.01, 0.9))(Tensor([[get_rank() + 1.0]]), Tensor([[0.0]]))
    assert net.weight.item() == pytest.approx(1 - 0.02 * sum((rank + 1) ** 2 for rank in range(get_group_size())))


@pytest.mark.parametrize("make", [mlp.momentum, Normalized], ids=["sliced", "whole"])
def test_weights_may_be_frozen_opt_out_and_differ_in_dtype(make, tmp_path):
    def make_net():
        net = network()
        net.offset = Parameter(np.float64(0.5))
        net.a.bias.parallel_optimizer = False
        return net

    def run(step):
        frozen = step.network.backbone_network.b.weight
        frozen.requires_grad = False
        train(step, [0])
        np.testing.assert_array_equal(frozen.asnumpy(), mlp.Net(0).b.weight.asnumpy())
        frozen.requires_grad = True
        train(step, [1, 2])

    optimizer, _ = check_like_unsharded(tmp_path, make, make_net=make_net, run=run)
    assert [state.name[-6:] for state in optimizer._slots[0] if not state._cellnet_sharded] == ["a.bias"]


def test_a_layerwise_parameter_stays_each_ranks_own():
    set_sharding(True)
    own, shared = Parameter([0.0, 0.0], "own", layerwise_parallel=True), Parameter([0.0, 0.0], "shared")
    nn.Momentum([own, shared], 1.0, 0.9)((Tensor([1.0, 2.0]) * get_rank(), Tensor([1.0, 2.0])))
    assert (own.tolist(), shared.tolist()) == ([-get_rank(), -2 * get_rank()], [-1, -2])


def test_a_second_train_step_goes_on_with_the_sharded_state(tmp_path):
    def run(step):
        train(step, [0])
        train(plain_step(step.network.backbone_network, step.optimizer), [1, 2])

    check_like_unsharded(tmp_path, run=run)


def test_resident_memory_holds_one_share_of_adams_state():
    def resident():
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        return psutil.Process().memory_info().rss

    if not hasattr(ctypes.CDLL(None), "malloc_trim"):
        pytest.skip("needs glibc")
    set_sharding(True)
    weight = Parameter(ops.ones(2**22), "w")
    optimizer = nn.Adam([weight])
    optimizer((weight.value(),))
    with_state = resident()
    del optimizer
    assert (with_state - resident()) / (2 * weight.nbytes) == pytest.approx(1 / get_group_size(), abs=0.05)


def test_sharded_state_has_its_shape_and_can_be_written_but_not_read(tmp_path):
    optimizer, _ = check_like_unsharded(tmp_path)
    first, second = optimizer.moment1[1], optimizer.moment2[1]
    assert (first.shape, first.dtype, "moment1.a.weight" in repr(first)) == ((4, 4), cellnet.float32, True)
    for read in first.asnumpy, first.value, lambda: first + 1, lambda: ops.ones((4, 4)) * first:
        with pytest.raises(RuntimeError, match=r"'moment1.a.weight' is sharded.*save_checkpoint on every rank"):
            read()
    first.set_data(ops.arange(16.0).reshape(4, 4))
    second.set_data(7.0)
    values = saved([first, second], tmp_path)
    assert values[first.name].ravel().tolist() == list(range(16)) and (values[second.name] == 7).all()


@pytest.mark.slow
def test_a_graph_from_before_the_first_step_does_not_keep_the_whole_state(tmp_path):
    set_sharding(True)
    net = network()
    optimizer = adam(net.trainable_params())
    state = optimizer.moment1[1]
    fill, total = cellnet.jit(lambda: state.set_data(7.0).size), cellnet.jit(lambda: state.sum())
    assert (fill(), total().item()) == (16, 112)
    train(plain_step(net, optimizer))
    fill()
    assert (saved([state], tmp_path)[state.name] == 7).all()
    with pytest.raises(RuntimeError, match="is sharded"):
        total()


def test_lazy_rows_are_refused_unless_their_table_opts_out():
    def step(**options):
        table, scale = Parameter(ops.ones((4, 2)), "table", **options), Parameter([1.0, 1.0], "scale")
        optimizer, reducer = nn.LazyAdam([table, scale], 0.5), nn.DistributedGradReducer([table, scale])
        lookup = cellnet.grad(lambda ids: (ops.SparseGatherV2()(table, ids, 0) * scale).sum(), None, [table, scale])
        optimizer(reducer(lookup(Tensor([get_rank() % 2]))))
        return table[:, 0].tolist()

    set_sharding(True)
    with pytest.raises(NotImplementedError, match=r"only the rows of 'table'.*parallel_optimizer = False"):
        step()
    assert step(parallel_optimizer=False) == pytest.approx([0.5, 0.5, 1, 1], abs=1e-5)
    with pytest.raises(NotImplementedError, match="only the rows of 'keys'"):
        nn.FTRL([MapParameter(name="keys")])((Tensor([[0.0]]),))


def test_an_optimizer_whose_state_cannot_be_dealt_out_is_refused():
    class Counting(Normalized):
        def update(self, weight, grad, lr, mean):
            self.global_step.set_data(self.global_step + 1)

    def weights():
        return [Parameter(1.0, f"w{rank}") for rank in range(get_group_size())]

    set_sharding(True)
    grads = (Tensor(1.0),) * get_group_size()
    with pytest.raises(RuntimeError, match="Counting writes 'global_step' in its update"):
        Counting(weights())(grads)


def test_sharding_needs_data_parallelism_over_all_ranks():
    weight = Parameter(1.0, "w")
    cellnet.set_auto_parallel_context(enable_parallel_optimizer=True)
    with pytest.raises(RuntimeError, match="needs parallel_mode='data_parallel'"):
        nn.SGD([weight])((Tensor(1.0),))
    set_sharding(True)
    communication.create_group(name := f"alone {get_rank()}", [get_rank()])
    with pytest.raises(NotImplementedError, match="shards over all ranks"):
        nn.DistributedGradReducer([weight], group=name)((Tensor(1.0),))
    communication.destroy_group(name)
    (optimizer := nn.SGD([weight]))((Tensor(1.0),))
    cellnet.reset_auto_parallel_context()
    with pytest.raises(RuntimeError, match="SGD is sharded, but enable_parallel_optimizer is now off"):
        optimizer((Tensor(1.0),))


def test_ranks_that_differ_in_the_setting_get_an_error():
    set_sharding(get_rank() == 0)
    net = network()
    with pytest.raises(RuntimeError, match=r"Rank 0 calls reduce_scatter.* calls all_reduce"):
        train(plain_step(net, adam(net.trainable_params())))
    assert_same_bits_on_all_ranks(net)
