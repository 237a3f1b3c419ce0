"""The built-in callbacks, in one process. The lines and the file names are MindSpore 2.10's."""

import itertools
import json
import os
import re
import shutil
import struct
import time
from pathlib import Path

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import cellnet
from cellnet import Model, nn
from cellnet.train import (
    CheckpointConfig,
    EarlyStopping,
    LogReport,
    LossMonitor,
    Metric,
    ModelCheckpoint,
    ProgressBar,
    TensorBoard,
    TerminateOnNaN,
    TimeMonitor,
)
from tests.training import Calls, X, Y, batches, classifier, model_of

KEPT_LOG = Path(__file__).parent / "data" / "log"
WITH_NAN = [*batches(5), (X[:5] * np.nan, Y[:5]), *batches(5)]


def test_the_monitors_print_mindspores_lines(capsys):
    losses = Calls(step_end=lambda p: p.net_outputs.item())
    model_of().fit(2, batches(5), batches(10), 2, [LossMonitor(3), TimeMonitor(), losses])
    times = "epoch time: N ms, per step time: N ms"
    printed = capsys.readouterr().out
    assert f"epoch: 2 step: 1, loss is {losses.seen[2]}\n" in printed
    assert re.sub(r"\d+\.\d+", "N", printed).splitlines() == [
        f"Train {times}",
        "epoch: 2 step: 1, loss is N",
        f"Eval {times}",
        "Eval result: epoch 2, metrics: {'acc': N, 'loss': N}",
        f"Train {times}",
    ]


def test_the_progress_bar_counts_the_steps_of_all_epochs(capsys):
    model_of().train(4, batches(5), ProgressBar(), initial_epoch=1)
    assert re.search(r"epoch 4/4: 100%.* 6/6 .*loss \d", capsys.readouterr().err)


def test_a_loss_that_is_not_finite_is_an_error_or_a_stop(capfd, monkeypatch):
    monkeypatch.setattr("cellnet._messages.report_descriptor", 2)
    with pytest.raises(ValueError, match="epoch: 1 step: 3, loss is nan"):
        model_of().train(2, WITH_NAN, LossMonitor(0))
    calls = Calls(end=lambda p: p.cur_step_num)
    model_of().train(2, WITH_NAN, [TerminateOnNaN(), calls])
    assert calls.seen == [3]
    assert "rank 0's loss is nan at epoch 1, step 3" in capfd.readouterr().err


def test_the_newest_checkpoints_stay_and_another_runs_are_left_alone(tmp_path):
    for _ in range(3):
        saver = ModelCheckpoint("a", tmp_path, CheckpointConfig(3, keep_checkpoint_max=2))
        model_of().train(4, batches(5), saver)
    assert sorted(os.listdir(tmp_path)) == [f"a{run}-{epoch}_2.ckpt" for run in ("", "_1", "_2") for epoch in (3, 4)]
    assert saver.latest_ckpt_file_name == str(tmp_path / "a_2-4_2.ckpt")


def test_a_run_that_is_resumed_from_a_checkpoint_ends_with_the_same_bits(tmp_path):
    whole, resumed = classifier(), classifier()
    config = CheckpointConfig(2, append_info=["epoch_num", {"step_num": 100}], crc_check=True)
    model_of(whole).train(3, batches(5), ModelCheckpoint("a", tmp_path, config))
    saved, model = cellnet.load_checkpoint(str(tmp_path / "a-2_2.ckpt")), model_of(resumed)
    assert cellnet.load_param_into_net(model.train_network, saved)[0] == []
    assert saved["step_num"].item() == 104
    model.train(3, batches(5), initial_epoch=saved["epoch_num"].item())
    np.testing.assert_array_equal(resumed.weight.asnumpy(), whole.weight.asnumpy())


def test_checkpoints_can_go_by_the_clock(tmp_path, monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    ticking = Calls(step_begin=lambda p: now.__setitem__(0, 20 * p.cur_step_num))
    config = CheckpointConfig(0, 30, keep_checkpoint_max=0, keep_checkpoint_per_n_minutes=1)
    model_of().train(1, batches(1), [ticking, ModelCheckpoint("a", tmp_path, config)])
    assert set(os.listdir(tmp_path)) == {f"a-1_{step}.ckpt" for step in (2, 6, 10)}


def test_an_exception_leaves_a_checkpoint_when_asked(tmp_path):
    saver = ModelCheckpoint("a", tmp_path, CheckpointConfig(100, exception_save=True))
    with pytest.raises(ValueError, match="column"):
        model_of().train(1, [*batches(5), (X,)], saver)
    assert os.listdir(tmp_path) == ["a-1_2_breakpoint.ckpt"]


class Scripted(Metric):
    def __init__(self, values):
        self.values = iter(values)

    def clear(self):
        pass

    def update(self, *inputs):
        pass

    def eval(self):
        return next(self.values)


@pytest.mark.parametrize(
    ("name", "values", "options", "last", "best"),
    [
        ("acc", [1, 2, 2, 3], {}, 3, 2),
        ("acc", [1, 0, 2, 0, 0, 9], {"patience": 2}, 5, 3),
        ("mae", [3, 2, 1.9, 0], {"min_delta": 0.2, "patience": 1}, 3, 2),
        ("acc", [1, 2, 3, 9], {"baseline": 5, "patience": 3}, 3, 3),
        ("acc", [3, 2, np.nan, 1], {"mode": "min", "patience": 1}, 3, 2),
    ],
)
def test_early_stopping_waits_for_its_patience_and_restores_the_best_weights(name, values, options, last, best):
    net = classifier()
    weights = Calls(epoch_end=lambda p: net.weight.asnumpy())
    stopping = EarlyStopping(name, restore_best_weights=True, **options)
    model_of(net, metrics={name: Scripted(values)}).fit(len(values), batches(10), batches(10), 1, [weights, stopping])
    assert len(weights.seen) == last
    np.testing.assert_array_equal(net.weight.asnumpy(), weights.seen[best - 1])


def test_early_stopping_says_when_it_has_nothing_to_watch():
    with pytest.raises(ValueError, match="'acc', 'eval_loss', 'loss'"):
        model_of(metrics={"acc"}).fit(1, batches(10), batches(10), callbacks=EarlyStopping("accuracy"))
    with pytest.warns(cellnet.CellnetWarning, match="nothing is evaluated"):
        model_of().train(1, batches(10), EarlyStopping())


def read_log(folder):
    return json.loads((folder / "log").read_text(), parse_constant=pytest.fail)


def test_the_log_has_the_means_since_the_last_record(each_mode, tmp_path):
    net = classifier()

    def figures(params):
        x, y = (column.asnumpy() for column in params.train_dataset_element)
        logits = x @ net.weight.asnumpy().T + net.bias.asnumpy()
        return np.mean(np.logaddexp(*logits.T) - logits[range(len(y)), y]), np.mean(logits.argmax(1) == y)

    before, model = Calls(step_begin=figures), model_of(net)
    model.fit(2, batches(2), batches(5), callbacks=[before, LogReport(tmp_path, steps=4)])
    log = read_log(tmp_path)
    assert [(record["epoch"], record["iteration"]) for record in log] == [(1, 4), (1, 5), (2, 8), (2, 10)]
    for record, (start, end) in zip(log, itertools.pairwise([0, 4, 5, 8, 10]), strict=True):
        assert (record["main/loss"], record["main/accuracy"]) == pytest.approx(np.mean(before.seen[start:end], 0), 1e-5)
    last = model.eval(batches(5))
    assert (log[-1]["validation/main/accuracy"], log[-1]["validation/main/loss"]) == (last["acc"], last["loss"])
    assert [p.name for p in model.train_network.get_parameters() if "hits" in p.name] == []


def test_a_resumed_run_adds_to_a_kept_log_in_its_format(tmp_path):
    shutil.copy(KEPT_LOG, tmp_path)
    model_of().fit(2, batches(5), batches(5), callbacks=LogReport(tmp_path), initial_epoch=1)
    (first, replaced), (kept, added) = read_log(KEPT_LOG.parent), read_log(tmp_path)
    assert kept == first
    assert [key for key in added if key not in ("lr", "samples_per_second")] == list(replaced)
    assert (added["epoch"], added["iteration"]) == (2, 4)
    assert added["elapsed_time"] > first["elapsed_time"]


def test_the_log_has_the_rate_the_gradients_norm_and_the_speed(each_mode, tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("cellnet.train.callback._logs.time.perf_counter", lambda: clock[0])
    model, log = model_of(rate=[0.5, 0.25, 0.125], accumulate_steps=2, clip_norm=1e-3), LogReport(tmp_path, steps=1)

    def step_end(params):
        clock[0] += 0.5 if params.mode == "train" else 100
        return model.train_network.grad_norm.item()

    norms = Calls(step_end=step_end, on_eval_step_end=step_end)
    model.fit(2, batches(8), batches(10), callbacks=[norms, log])
    assert [record["lr"] for record in log.log] == [0.5, 0.5, 0.5, 0.25]
    assert [record.get("grad_norm") for record in log.log] == [None, norms.seen[1], norms.seen[1], norms.seen[-1]]
    assert [record["samples_per_second"] for record in log.log] == [16, 4, 16, 4]


def test_logging_the_rate_does_not_read_past_the_end_of_a_schedule(tmp_path):
    class Table(nn.LearningRateSchedule):
        def construct(self, step):
            return cellnet.Tensor([0.5, 0.25])[step]

    log = LogReport(tmp_path)
    model_of(rate=Table()).train(2, batches(10), log)
    assert [record["lr"] for record in log.log] == [0.5, 0.25]


def test_logging_the_rate_does_not_advance_a_schedule_that_counts_its_calls(tmp_path):
    class Counting(nn.LearningRateSchedule):
        def __init__(self):
            super().__init__()
            self.calls, self.python_calls = cellnet.Parameter(0.0, requires_grad=False), 0

        def construct(self, step):
            self.calls += 1
            self.python_calls += 1
            return self.calls / 8

    schedule, log = Counting(), LogReport(tmp_path)
    model_of(rate=schedule).train(2, batches(10), log)
    assert ([record["lr"] for record in log.log], schedule.python_calls) == ([0.25, 0.375], 2)


def test_a_file_that_is_no_log_is_named_and_left_alone(tmp_path):
    (tmp_path / "log").write_text("my notes")
    with pytest.raises(ValueError, match="log is not a log of LogReport"):
        model_of().train(2, batches(5), LogReport(tmp_path), initial_epoch=1)
    assert (tmp_path / "log").read_text() == "my notes"


def test_the_log_of_a_regression_has_no_accuracy_and_stays_json_with_a_nan(tmp_path):
    net = nn.Dense(3, 3)
    Model(net, nn.MSELoss(), nn.SGD(net.trainable_params())).train(1, [(X, X * np.nan)], LogReport(tmp_path))
    (record,) = read_log(tmp_path)
    assert (record["main/loss"], "main/accuracy" in record) == (None, False)


def test_tensorboard_gets_the_scalars(tmp_path):
    losses = Calls(step_end=lambda p: p.net_outputs.item())
    model = model_of()
    model.fit(1, batches(5), batches(5), callbacks=[TensorBoard(tmp_path, steps=1), losses])
    (file,), points = tmp_path.iterdir(), {}
    content = file.read_bytes()
    while content:
        (size,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        points.update({(value.tag, event.step): value.simple_value for value in event.summary.value})
    assert [points["train/loss", 1], points["train/loss", 2]] == losses.seen
    assert points["validation/acc", 2] == pytest.approx(model.eval(batches(5))["acc"])


def test_a_safetensors_checkpoint_can_have_a_crc(tmp_path):
    net, saver = classifier(), ModelCheckpoint("a", tmp_path, CheckpointConfig(crc_check=True, format="safetensors"))
    model_of(net).train(1, batches(10), saver)
    saved = cellnet.load_checkpoint(saver.latest_ckpt_file_name, crc_check=True)
    np.testing.assert_array_equal(saved["weight"].asnumpy(), net.weight.asnumpy())
