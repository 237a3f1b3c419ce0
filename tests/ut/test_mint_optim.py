"""The optimizers with param_groups and their schedulers: against torch's, in graphs, and across a restart."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cellnet
from cellnet import Model, Parameter, Tensor, compiler, dataset, mint, nn, ops
from cellnet.experimental import optim
from cellnet.experimental.optim import lr_scheduler
from cellnet.train import Callback, Snapshot
from tests.conformance.mint_samples import GRADIENTS, METRICS, OPTIMIZERS, SCHEDULERS, WEIGHTS, converted, groups

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning:torch", "ignore:Detected call of", "ignore:The epoch param"
)


def weights():
    return [Parameter(array, name) for array, name in zip(WEIGHTS, "wb", strict=True)]


def torch_weights():
    return [torch.nn.Parameter(torch.tensor(array)) for array in WEIGHTS]


def rates(optimizer):
    return [float(group["lr"]) for group in optimizer.param_groups]


VARIANTS = [(getattr(mint.optim, name), name) for name in ("SGD", "Adam", "AdamW")] + [(mint.optim.FusedAdamW, "AdamW")]
# MindSpore's experimental Adam adds eps elsewhere, and its recordings check that one.
VARIANTS += [(getattr(optim, name), name) for name in OPTIMIZERS if name != "Adam"]


@pytest.mark.parametrize(("kind", "name"), VARIANTS)
def test_an_optimizer_follows_torchs_and_a_new_rate_needs_no_new_graph(kind, name, graph_mode):
    keywords = OPTIMIZERS[name][1]
    ours, theirs = weights(), torch_weights()
    optimizer = kind(groups(ours, name), lr=0.1, **keywords)
    reference = getattr(torch.optim, name)(groups(theirs, name), lr=0.1, **keywords)
    schedulers = lr_scheduler.ExponentialLR(optimizer, 0.9), torch.optim.lr_scheduler.ExponentialLR(reference, 0.9)
    for gradients in GRADIENTS:
        optimizer(converted(gradients, Tensor))
        for weight, gradient in zip(theirs, gradients, strict=True):
            weight.grad = torch.tensor(gradient)
        reference.step()
        for scheduler in schedulers:
            scheduler.step()
            scheduler.optimizer.param_groups[1]["lr"] = float(gradients[1][0]) ** 2 / 10
    for mine, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine.asnumpy(), expected.detach(), rtol=1e-5, atol=1e-6)
    stats = compiler.stats(optimizer)
    assert (stats.traces, stats.op_by_op_calls) == (1, 0)


def scheduled(name):
    """A scheduler of ours, and the rates that torch's gives."""
    reference = torch.optim.SGD(groups(torch_weights()), 0.1)
    scheduler, expected = SCHEDULERS[name](torch.optim.lr_scheduler, reference), []
    for metric in METRICS:
        scheduler.step(*[metric] * ("Plateau" in name))
        expected.append(rates(reference))
    return SCHEDULERS[name](lr_scheduler, optim.SGD(groups(weights()), 0.1)), expected


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_gives_torchs_rates_inside_a_graph_and_goes_on_from_its_state(name):
    scheduler, expected = scheduled(name)

    def advance(scheduler, metric):
        scheduler.step(*[metric] * ("Plateau" in name))
        return scheduler.get_last_lr()

    step = cellnet.jit(lambda metric: advance(scheduler, metric))
    actual = [step(Tensor(metric)) for metric in METRICS[:8]]
    resumed, _ = scheduled(name)
    resumed.load_state_dict(scheduler.state_dict())
    actual += [advance(resumed, metric) for metric in METRICS[8:]]
    np.testing.assert_allclose([list(map(float, row)) for row in actual], expected, rtol=1e-5, atol=1e-9)
    stats = compiler.stats(step)
    assert (stats.traces, stats.op_by_op_calls) == (1, 0)


CHAINABLE = ["StepLR", "MultiStepLR", "ExponentialLR", "ConstantLR", "LinearLR", "PolynomialLR", "MultiplicativeLR"]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(CHAINABLE), min_size=2, max_size=3))
def test_schedulers_on_one_optimizer_compound_as_torchs_do(names):
    results = []
    for module, optimizer in (
        (lr_scheduler, optim.SGD(groups(weights()), 0.1)),
        (torch.optim.lr_scheduler, torch.optim.SGD(groups(torch_weights()), 0.1)),
    ):
        schedulers = [SCHEDULERS[name](module, optimizer) for name in names]
        results.append([(scheduler.step(), rates(optimizer))[1] for scheduler in schedulers * 7])
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("name", ["StepLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts that grow"])
def test_a_step_to_a_given_epoch(name):
    ours = SCHEDULERS[name](lr_scheduler, optim.SGD(weights(), 0.1))
    theirs = SCHEDULERS[name](torch.optim.lr_scheduler, torch.optim.SGD(torch_weights(), 0.1))
    for epoch in (7, 2.5, 13):
        ours.step(epoch)
        theirs.step(epoch)
        assert rates(ours.optimizer) == pytest.approx(rates(theirs.optimizer))


def test_a_rate_that_was_read_stays_when_another_is_assigned_but_can_be_written_through():
    optimizer = optim.SGD(weights(), 1.0)
    group = optimizer.param_groups[0]
    first = group["lr"]
    for _ in range(2):
        group["lr"] = first * 0.5
    assert (first.item(), optimizer.get_lr().item()) == (1, 0.5)
    group["lr"] *= 0.5
    assert optimizer.get_lr().item() == 0.25
    ops.assign(group["lr"], Tensor(2.0))
    assert optimizer.get_lr().item() == 2
    twin = copy.deepcopy(optimizer)
    twin.param_groups[0].update(lr=3.0)
    assert (optimizer.get_lr().item(), twin.get_lr().item()) == (2, 3)


def test_a_graph_follows_a_changed_weight_decay(graph_mode):
    weight = Parameter([1.0])
    optimizer = mint.optim.SGD([weight], 0.5)
    optimizer((Tensor([0.0]),))
    optimizer.param_groups[0]["weight_decay"] = 1.0
    optimizer((Tensor([0.0]),))
    assert weight.item() == 0.5


def test_subclasses_in_mindspores_style(graph_mode):
    class Descent(optim.Optimizer):
        def construct(self, gradients):
            for index, group in enumerate(self.param_groups):
                part = slice(*self.group_start_id[index : index + 2])
                decayed = self._decay_weight(group["weight_decay"], self.parameters[part], gradients[part])
                for weight, gradient in zip(self.parameters[part], decayed, strict=True):
                    ops.assign(weight, weight - group.get("lr") * gradient)
            return True

    class Harmonic(lr_scheduler.LRScheduler):
        def get_lr(self):
            return [rate / (self.last_epoch + 1) for rate in self.base_lrs]

    weight = Parameter([0.0])
    optimizer = Descent([weight], {"lr": 6.0})
    scheduler = Harmonic(optimizer)
    for _ in range(3):
        optimizer((Tensor([1.0]),))
        scheduler.step()
    optimizer.param_groups[0]["lr"] = 1.0
    optimizer((Tensor([1.0]),))
    assert (weight.item(), compiler.stats(optimizer).traces) == (-12, 1)


def test_a_step_that_overflows_changes_no_state():
    net = mint.nn.Linear(1, 1)
    optimizer = mint.optim.AdamW(net.trainable_params())
    step = nn.TrainOneStepWithLossScaleCell(nn.WithLossCell(net, mint.nn.MSELoss()), optimizer, Tensor(1024.0))
    before = [p.tolist() for p in optimizer.get_parameters()]
    assert step(Tensor([[1e30]]), Tensor([[0.0]]))[1]
    assert [p.tolist() for p in optimizer.get_parameters()] == before
    assert not step(Tensor([[1.0]]), Tensor([[0.0]]))[1]
    assert optimizer.exp_avg[1].item() == pytest.approx(0.2 * (before[0][0][0] + before[1][0]))


def train(folder, name, crash=None):
    cellnet.set_seed(1)
    net = nn.SequentialCell(mint.nn.Linear(2, 4), mint.nn.BatchNorm1d(4), mint.nn.Dropout(0.3), mint.nn.Linear(4, 2))
    optimizer = mint.optim.AdamW([{"params": net[0].trainable_params(), "lr": 0.2}, {"params": net[3].weight}], 0.1)
    scheduler = SCHEDULERS[name](lr_scheduler, optimizer)

    class Schedule(Callback):
        def on_train_step_end(self, run_context):
            if run_context.original_args().cur_step_num == crash:
                raise KeyError("crash")
            scheduler.step(*[1.0] * ("Plateau" in name))

    x = np.random.default_rng(0).standard_normal((24, 2), np.float32)
    data = dataset.NumpySlicesDataset((x, (x[:, 0] > 0).astype(np.int32))).batch(4)
    model = Model(net, mint.nn.CrossEntropyLoss(), optimizer)
    model.train(2, data, callbacks=[Snapshot(folder, 5), Schedule()])
    return net, optimizer


def state(*cells):
    return {p.name: p.asnumpy().tobytes() for cell in cells for p in cell.get_parameters()}


@pytest.mark.parametrize("name", ["SequentialLR", "ReduceLROnPlateau"])
def test_a_snapshot_resumes_exactly_with_a_scheduler_that_it_was_not_given(name, tmp_path):
    net, optimizer = train(tmp_path / "whole", name)
    with pytest.raises(KeyError):
        train(tmp_path, name, crash=7)
    resumed = train(tmp_path, name)
    assert (state(*resumed), rates(resumed[1])) == (state(net, optimizer), rates(optimizer))


def test_a_snapshot_holds_a_best_metric_that_is_still_infinite(tmp_path):
    for _ in range(2):
        scheduler = lr_scheduler.ReduceLROnPlateau(optim.SGD(weights(), 0.1))
        with Snapshot(tmp_path) as snapshot:
            resumed = snapshot.resume(optimizer=scheduler.optimizer, scheduler=scheduler)
            snapshot.save()
    assert (resumed, scheduler.best.item()) == (True, np.inf)


@pytest.mark.slow
@pytest.mark.compiles
def test_a_compiled_step_with_its_scheduler_inside_gives_the_eager_result():
    def run(compiled):
        cellnet.set_context(compile=compiled)
        cellnet.set_seed(0)
        layers = mint.nn.Conv2d(2, 4, 3, bias=False), mint.nn.BatchNorm2d(4), mint.nn.ReLU(True), mint.nn.Flatten()
        net = nn.SequentialCell(*layers, mint.nn.Linear(16, 3))
        optimizer = mint.optim.AdamW(net.trainable_params(), 0.01)
        scheduler = lr_scheduler.CosineAnnealingLR(optimizer, 8)
        update = nn.TrainOneStepCell(nn.WithLossCell(net, mint.nn.CrossEntropyLoss()), optimizer).set_train()
        step = (cellnet.jit if compiled else lambda f: f)(lambda x, y: (update(x, y), scheduler.step())[0])
        x, y = mint.randn(8, 2, 4, 4), mint.randint(3, (8,))
        losses = [step(x, y).item() for _ in range(6)]
        assert (compiler.stats(step).compiled, compiler.stats(step).op_by_op_calls) == (compiled, 0)
        return [*losses, *rates(optimizer), *net[1].running_var.tolist()]

    np.testing.assert_allclose(run(True), run(False), rtol=1e-4)


def test_a_checkpoint_holds_the_moments_and_the_step_count(tmp_path):
    first, second = (optim.NAdam(weights()) for _ in range(2))
    first(converted(GRADIENTS[0], Tensor))
    cellnet.save_checkpoint(first, str(tmp_path / "a.ckpt"))
    cellnet.load_param_into_net(second, cellnet.load_checkpoint(str(tmp_path / "a.ckpt")))
    for optimizer in first, second:
        optimizer(converted(GRADIENTS[1], Tensor))
    assert state(first) == state(second)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: optim.Adam([]), ValueError, "got no Parameters"),
        (lambda: optim.Adam(weights()[0]), TypeError, "Put it in a list"),
        (lambda: optim.Adam([{"lr": 1.0}]), TypeError, "a dict with 'params'"),
        (lambda: optim.Adam(weights(), -1.0), ValueError, "lr must be"),
        (lambda: optim.Adam([{"params": weights(), "betas": (0.9, 1.0)}]), ValueError, "betas must be below 1"),
        (lambda: optim.SGD(weights(), 0.1, nesterov=True), ValueError, "nesterov needs"),
        (lambda: optim.SGD(weights(), 0.1).add_param_group({}), NotImplementedError, "Pass all groups"),
        (lambda: optim.SGD(weights(), 0.1).param_groups[0].update(lr="fast"), TypeError, "lr must be a number"),
        (lambda: lr_scheduler.StepLR(nn.SGD(weights()), 1), TypeError, "takes its schedule as learning_rate"),
        (lambda: lr_scheduler.StepLR(optim.Adam(weights()), 1, last_epoch=3), KeyError, "initial_lr"),
        (lambda: lr_scheduler.LambdaLR(optim.Adam(weights()), [abs, abs]), ValueError, "2 items, but there are 1"),
    ],
)
def test_a_mistake_is_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize("kind", [mint.optim.SGD, optim.SGD])
def test_a_fixed_loss_scale_is_divided_out_or_refused(kind):
    def trained(*manager):
        net = nn.Dense(1, 1, weight_init="ones", has_bias=False)
        optimizer, manager = kind(net.trainable_params(), 0.1), cellnet.FixedLossScaleManager(*manager)
        model = Model(net, nn.MSELoss(), optimizer, loss_scale_manager=manager)
        model.train(1, [(np.float32([[1]]), np.float32([[0]]))])
        return net.weight.item()

    assert [trained(128, True), trained(1, False)] == pytest.approx([0.8, 0.8])
    with pytest.raises(ValueError, match=r"SGD has no loss_scale argument\. Use drop_overflow_update=True"):
        trained(128, False)
