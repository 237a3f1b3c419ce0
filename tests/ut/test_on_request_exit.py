"""`OnRequestExit` in one process."""

import os
import signal

import numpy as np
import pytest

from cellnet import CellnetWarning, load_checkpoint, nn
from cellnet.train import OnRequestExit, Snapshot
from tests.mindir.interpreter import Graph
from tests.training import Calls, X, Y, batches, classifier, model_of


def signal_at(step, number=signal.SIGTERM):
    return Calls(step_begin=lambda p: p.cur_step_num == step and signal.raise_signal(number))


def weights(model):
    return {name: p.asnumpy().copy() for name, p in model.train_network.parameters_dict().items()}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_ends_the_training_with_no_validation_and_saves_the_step(number, tmp_path, each_mode):
    model, handler = model_of(), signal.getsignal(number)
    calls = Calls(on_eval_begin=lambda p: p.cur_epoch_num, end=lambda p: p.cur_step_num)
    model.fit(9, batches(5), batches(5), 1, [signal_at(3, number), calls, OnRequestExit(directory=tmp_path)])
    assert calls.seen == [1, 3] and signal.getsignal(number) == handler
    saved = {name: value.asnumpy() for name, value in load_checkpoint(tmp_path / "rank_0/Net_train.ckpt").items()}
    np.testing.assert_equal(saved, weights(model) | {"epoch_num": 2, "step_num": 3, "batch_num": 2})
    loss = Graph(tmp_path / "rank_0/Net_train.mindir")(X[:5], Y[:5])
    assert loss == pytest.approx(model.train_network(X[:5], Y[:5]).item())


def test_a_new_run_goes_on_from_the_checkpoint_but_a_later_call_does_not_go_back_to_it(tmp_path):
    unbroken, resumed = model_of(), model_of()
    unbroken.train(4, batches(10))
    model_of().train(4, batches(10), [signal_at(2), OnRequestExit(save_mindir=False, directory=tmp_path)])
    callback = OnRequestExit(directory=tmp_path)
    resumed.eval(batches(10), callback)
    resumed.fit(1, batches(10), batches(10), callbacks=callback)
    resumed.train(1, batches(10), OnRequestExit(directory=tmp_path))
    resumed.eval(batches(10), OnRequestExit(directory=tmp_path))
    np.testing.assert_equal(weights(resumed), weights(unbroken))
    assert [path.name for path in (tmp_path / "rank_0").iterdir()] == ["Net_train.ckpt"]


def test_an_evaluation_takes_the_newer_checkpoint(tmp_path):
    trained = model_of()
    model_of().eval(batches(5), [signal_at(1), OnRequestExit(save_mindir=False, directory=tmp_path)])
    os.utime(tmp_path / "rank_0/Net_eval.ckpt", (0, 0))
    trained.train(2, batches(5), [signal_at(3), OnRequestExit(save_mindir=False, directory=tmp_path)])
    assert model_of().eval(batches(5), OnRequestExit(directory=tmp_path)) == trained.eval(batches(5))


def test_a_signal_at_the_very_end_is_answered_and_a_loop_of_calls_trains_no_more(tmp_path):
    model, callback = model_of(), OnRequestExit(save_mindir=False, directory=tmp_path)
    late = Calls(epoch_end=lambda p: signal.raise_signal(signal.SIGTERM))
    for _ in range(3):
        model.train(1, batches(5), [callback, late])
    assert callback.exit and weights(model)["global_step"] == 2
    assert load_checkpoint(tmp_path / "rank_0/Net_train.ckpt")["step_num"].item() == 2


def test_a_signal_during_a_validation_ends_the_run_after_it(tmp_path):
    calls = Calls(on_eval_step_end=lambda p: signal.raise_signal(signal.SIGTERM), end=lambda p: p.cur_epoch_num)
    model_of().fit(9, batches(5), batches(5), 1, [calls, OnRequestExit(save_mindir=False, directory=tmp_path)])
    assert calls.seen == [None, None, 1]
    assert [path.name for path in (tmp_path / "rank_0").iterdir()] == ["Net_train.ckpt"]


def test_a_signal_cuts_an_evaluation_short_and_says_so(tmp_path, capfd):
    callbacks = [signal_at(2, signal.SIGUSR2), OnRequestExit(True, True, "M", tmp_path, sig=signal.SIGUSR2)]
    assert model_of().eval(batches(2), callbacks) == model_of().eval(batches(2)[:2])
    assert "those of 2 batch(es)" in capfd.readouterr().err
    assert sorted(path.name for path in (tmp_path / "rank_0").iterdir()) == ["M_eval.ckpt", "M_eval.mindir"]


def test_a_step_that_cannot_be_exported_still_gets_its_checkpoint(tmp_path, capfd):
    net = classifier()
    net.register_forward_hook(lambda cell, inputs, output: output * float(output.asnumpy().size))
    model_of(net).train(2, batches(5), [signal_at(1), OnRequestExit(directory=tmp_path)])
    assert "writes no MindIR file" in capfd.readouterr().err
    assert [path.name for path in (tmp_path / "rank_0").iterdir()] == ["Net_train.ckpt"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_config_file_acts_as_a_signal(encoding, tmp_path):
    config = tmp_path / "exit.json"
    config.touch()
    texts = {2: "{}", 3: '{"GracefulExit": 0}', 4: '{"GracefulExit": 1}\r\n'}
    edits = Calls(step_begin=lambda p: p.cur_step_num in texts and config.write_text(texts[p.cur_step_num], encoding))
    model_of().train(9, batches(5), [edits, OnRequestExit(False, False, config_file=config)])
    assert len(edits.seen) == 4


@pytest.mark.parametrize("text", ["GracefulExit=1", "[1]", '{"GracefulExit": "1"}'])
def test_a_config_file_that_makes_no_sense_is_a_warning(text, tmp_path):
    (tmp_path / "exit.json").write_text(text)
    calls = Calls(end=lambda p: p.cur_step_num)
    with pytest.warns(CellnetWarning, match="does not stop the run"):
        model_of().train(1, batches(5), [calls, OnRequestExit(False, False, config_file=tmp_path / "exit.json")])
    assert calls.seen == [2]


def test_what_cannot_work_is_refused(tmp_path):
    with pytest.raises(ValueError, match="can be caught"):
        OnRequestExit(sig=signal.SIGKILL)
    with pytest.raises(ValueError, match="Keep the Snapshot"):
        model_of().train(1, batches(5), [Snapshot(tmp_path), OnRequestExit(directory=tmp_path)])
    model_of().train(1, batches(5), [signal_at(1), OnRequestExit(save_mindir=False, directory=tmp_path)])
    with pytest.raises(ValueError, match="another network"):
        model_of(nn.SequentialCell(classifier())).eval(batches(5), OnRequestExit(directory=tmp_path))
