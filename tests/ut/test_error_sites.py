"""An error in graph mode points at the program, and at nothing of the compiler's."""

import logging

import pytest

from cellnet import Tensor, nn, ops


def test_a_bad_label_under_built_in_cells_names_the_programs_line(graph_mode):
    net = nn.Dense(2, 3)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), nn.SGD(net.trainable_params()))
    with pytest.raises(ValueError, match=r"label 7.*\nIn CrossEntropyLoss, at .*test_error_sites.py:\d+: step\("):
        step(ops.ones((1, 2)), Tensor([7]))


def test_a_shape_error_in_a_trace_logs_no_traceback(graph_mode, log, monkeypatch):
    class Square(nn.Cell):
        def construct(self, x):
            return ops.matmul(x, x)

    logger = logging.getLogger("torch._subclasses.fake_tensor")
    monkeypatch.setattr(logger, "handlers", [log])
    with pytest.raises(RuntimeError, match=r"In Square, at .*: return ops.matmul\(x, x\)"):
        Square()(ops.ones((2, 3)))
    assert [record for record in log.buffer if record.name == logger.name] == []
    assert not logger.disabled
