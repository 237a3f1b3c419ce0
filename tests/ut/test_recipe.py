"""Accumulation, clipping and EMA in `Model`. `tests/st/test_recipe.py` compares their numbers with PyTorch's."""

import math

import numpy as np
import pytest

import cellnet
from cellnet import Model, Tensor, nn, parallel
from cellnet.train import CheckpointConfig, ModelCheckpoint, Snapshot
from tests.training import Calls, batches, classifier, model_of

RECIPE = {"accumulate_steps": 4, "clip_norm": 0.1, "ema_decay": 0.5}


def bits(cell):
    return {parameter.name: parameter.asnumpy().tobytes() for parameter in cell.get_parameters()}


def test_a_run_that_ends_between_accumulated_batches_resumes_bit_for_bit(each_mode, tmp_path):
    def run(folder, *callbacks):
        cellnet.set_seed(1)
        model = model_of(nn.SequentialCell(nn.Dropout(p=0.3), classifier()), **RECIPE)
        model.train(3, batches(2), [*callbacks, Snapshot(tmp_path / folder, steps=1)])
        return model.train_network

    with pytest.raises(ZeroDivisionError):
        run("broken", Calls(step_begin=lambda params: 1 / (params.cur_step_num - 7)))
    assert cellnet.load_checkpoint(tmp_path / "broken")["accumulated_batches"].item() == 2
    steps = Calls(step_begin=lambda params: params.cur_step_num)
    assert bits(run("broken", Calls(), steps)) == bits(run("whole"))
    assert steps.seen == list(range(7, 16))


def test_the_ema_is_evaluated_and_saved_on_request_and_training_goes_on_unchanged(tmp_path):
    net, plain = classifier(), classifier()
    model, seen = model_of(net, ema_decay=0.5), Calls(step_end=lambda params: net.weight.asnumpy().copy())
    losses = Calls(on_eval_end=lambda params: params.metrics["loss"])
    saver = ModelCheckpoint("ema", tmp_path, CheckpointConfig(use_ema=True))
    model.fit(3, batches(10), batches(10), callbacks=[seen, losses, saver], use_ema=True)
    model_of(plain).train(3, batches(10))
    assert bits(net) == bits(plain)

    saved = cellnet.load_checkpoint(saver.latest_ckpt_file_name, averaged := classifier())
    assert list(saved) == ["weight", "bias"]
    np.testing.assert_allclose(saved["weight"].asnumpy(), np.average(seen.seen, 0, [1, 1, 2]), atol=1e-7)
    expected = model_of(averaged).eval(batches(10))["loss"]
    assert losses.seen[-1] == model.eval(batches(10), use_ema=True)["loss"] == expected
    assert model.eval(batches(10))["loss"] != expected
    with model.ema_weights():
        assert bits(net) == bits(averaged)
        with pytest.raises(RuntimeError, match="Leave the ema_weights block"):
            model.train(1, batches(10))
    assert bits(net) == bits(plain)


def test_before_the_first_update_the_ema_is_the_weights_as_they_were_loaded():
    model = model_of(net := classifier(), ema_decay=0.9)
    net.weight.set_data(7.0)
    with model.ema_weights():
        assert (net.weight.asnumpy() == 7).all()


def test_half_precision_weights_are_accumulated_and_averaged_in_float32():
    net = nn.Dense(1, 1, weight_init="ones", has_bias=False, dtype=cellnet.float16)
    step = nn.TrainOneStepCell(
        net, nn.SGD([net.weight], 2.0**-17), accumulate_steps=2, clip_norm=math.inf, ema_decay=0.999
    )
    for _ in range(4):
        step(Tensor([[2.0**15]], cellnet.float16))
    assert (net.weight.item(), step.grad_norm.item()) == (0.5, 2**15)
    assert step.parameters_dict()["ema.weight"].item() == pytest.approx(0.75 - 0.25e-3, abs=1e-7)


def test_a_subclass_may_use_the_options_names_but_not_ignore_the_options():
    class Own(nn.TrainOneStepCell):
        def construct(self, x):
            return self.network(x)

    class Extended(nn.TrainOneStepCell):
        def construct(self, x):
            return super().construct(x) * 2

    net = nn.Dense(1, 1, weight_init="zeros", has_bias=False)
    optimizer = nn.SGD([net.weight], 1.0)
    own = Own(net, optimizer)
    own.clip_norm = own.ema_decay = own.grad_norm = own.ema_weights = 0.5
    with pytest.raises(ValueError, match="construct of its own"):
        Own(net, optimizer, clip_norm=1)
    Extended(net, optimizer, clip_norm=1)(Tensor([[5.0]]))
    assert net.weight.item() == pytest.approx(-1)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda net: model_of(accumulate_steps=0), "accumulate_steps must be at least 1"),
        (lambda net: model_of(clip_norm=0), "pass None"),
        (lambda net: model_of(clip_norm=math.nan), "clip_norm must be"),
        (lambda net: model_of(ema_decay=1), "never move"),
        (lambda net: model_of(ema_decay=True), "ema_decay must be a number"),
        (lambda net: Model(net, clip_norm=1), "needs an optimizer"),
        (lambda net: model_of().eval(batches(5), use_ema=True), "with ema_decay"),
        (lambda net: model_of().fit(1, None, use_ema=True), "with ema_decay"),
        (lambda net: nn.TrainOneStepCell(net, nn.SGD([net.weight]), None, True, accumulate_steps=2), "return_grad"),
        (lambda net: nn.TrainOneStepCell(net, parallel.FedAvg([net.weight], 0.1), ema_decay=0.9), "local SGD"),
    ],
)
def test_options_that_cannot_work_are_refused(attempt, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        attempt(classifier())
