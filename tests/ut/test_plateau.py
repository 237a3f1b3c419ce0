"""ReduceLROnPlateau, driven from a loop of the program's own."""

import pytest

from cellnet import Parameter, nn
from cellnet.train import ReduceLROnPlateau, RunContext
from cellnet.train.callback import _CallbackManager, _InternalCallbackParam


def rates_after(scores, optimizer, **arguments):
    params = _InternalCallbackParam(optimizer=optimizer)
    run_context, rates = RunContext(params), []
    with _CallbackManager(ReduceLROnPlateau("accuracy", 0.5, **arguments)) as callbacks:
        callbacks.on_train_begin(run_context)
        for params.cur_epoch_num, score in enumerate(scores, 1):
            params.eval_results = {"accuracy": score}
            callbacks.on_train_epoch_end(run_context)
            rates.append([rate.item() for rate in optimizer.get_lr_parameter(optimizer.parameters)])
    return rates


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"patience": 2}, [8, 8, 8, 8, 4, 4, 2]),
        ({"patience": 1}, [8, 4, 4, 2, 1, 0.5, 0.25]),
        ({"patience": 1, "cooldown": 3}, [8, 4, 4, 4, 2, 2, 2]),
        ({"patience": 1, "min_lr": 3}, [8, 4, 4, 3, 3, 3, 3]),
        ({"patience": 2, "min_delta": 0.5}, [8, 8, 4, 4, 2, 2, 1]),
    ],
)
def test_the_rate_falls_when_the_score_stalls(arguments, expected):
    optimizer = nn.SGD([Parameter(1.0, "w")], 8.0)
    assert rates_after([0.5, 0.4, 0.6, 0.6, 0.5, 0.5, 0.5], optimizer, **arguments) == [[rate] for rate in expected]


def test_each_groups_rate_falls_once():
    a, b, c = (Parameter(1.0, name) for name in "abc")
    optimizer = nn.SGD([{"params": [a, b], "lr": 2.0}, {"params": [c]}], 8.0)
    assert rates_after([0.5, 0.5], optimizer, patience=1)[-1] == [1, 1, 4]


def test_a_schedule_is_refused_before_training():
    with pytest.raises(ValueError, match="not a list or schedule"):
        rates_after([], nn.SGD([Parameter(1.0, "w")], [0.1, 0.2]))
