"""Summaries and profilers."""

import json
import struct
import warnings

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import cellnet
from cellnet import SummaryCollector, SummaryRecord, Tensor, compiler, nn, ops, profiler
from cellnet.train import Snapshot
from tests.training import Calls, batches, classifier, model_of


def written(folder):
    """The values in a folder's event files, by tag and step."""
    found = {}
    for file in folder.glob("*tfevents*"):
        content = file.read_bytes()
        while content:
            (size,) = struct.unpack_from("<Q", content)
            event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            found.update({(value.tag, event.step): value for value in event.summary.value})
    return found


class Watched(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense, self.scalar = classifier(), ops.ScalarSummary()

    def construct(self, x):
        y = self.dense(x)
        self.scalar("sum", x.sum())
        ops.HistogramSummary()("inputs", x)
        ops.TensorSummary()("size", ops.ones(2) * len(x))
        ops.ImageSummary()("picture", y.reshape(1, 1, -1, 2))
        if x.sum() > 0:
            self.scalar("positive", x.sum())
        return y


def check_summary_ops(folder, sizes):
    step = model_of(Watched()).train_network
    data = [(np.full((size, 3), value, np.float32), np.zeros(size, np.int32)) for size, value in sizes]
    with SummaryRecord(folder) as record:
        for number, batch in enumerate(data):
            step(*data[0])  # Only the latest value counts.
            step(*batch)
            record.record(number)
        record.record(len(data))
    found = written(folder)
    for number, (size, value) in enumerate(sizes):
        assert found["sum", number].simple_value == 3 * size * value
        assert (found["inputs", number].histo.num, found["inputs", number].histo.max) == (3 * size, value)
        assert found["size/text_summary", number].tensor.string_val == [f"    [{size}. {size}.]".encode()]
        assert found["picture", number].image.height == size
        assert (("positive", number) in found) == (value > 0)
    assert max(number for _, number in found) == len(data) - 1
    return compiler.stats(step)


def test_summary_ops_give_the_latest_values_without_leaving_the_graph(each_mode, tmp_path):
    stats = check_summary_ops(tmp_path, [(4, -1), (2, 2), (4, 3), (4, -2)])
    assert (stats.op_by_op_calls, stats.traces) == (0, 2 * (each_mode == "traced"))


@pytest.mark.slow
@pytest.mark.compiles
def test_summary_ops_work_in_a_compiled_and_verified_step(graph_mode, tmp_path, monkeypatch):
    monkeypatch.setenv("CELLNET_VERIFY", "3")
    cellnet.set_context(compile=True)
    assert check_summary_ops(tmp_path, [(4, -1), (4, 3), (4, -2)]).compiled


def test_a_record_keeps_a_copy_and_names_a_wrong_value(tmp_path):
    with SummaryRecord(tmp_path) as record, SummaryRecord(tmp_path):
        value = Tensor([1.0], cellnet.bfloat16)
        record.add_value("scalar", "a", value)
        value[0] = 2
        record.add_value("histogram", "b", np.float32([np.nan, 1, np.inf]))
        record.add_value("histogram", "c", np.float32([np.nan]))
        record.record(7)
        with pytest.raises(ValueError, match=r"'a' must be one number, but has shape \(2,\)"):
            record.add_value("scalar", "a", Tensor([1, 2]))
    found = written(tmp_path)
    assert (found["a", 7].simple_value, found["b", 7].histo.num, len(found)) == (1, 1, 2)
    with pytest.raises(ValueError, match="is closed"):
        record.record(8)


def test_the_collector_writes_loss_weights_ops_and_metrics(tmp_path):
    model, losses = model_of(Watched()), Calls(step_end=lambda params: params.net_outputs.item())
    collector = SummaryCollector(
        tmp_path, 2, collect_specified_data={"histogram_regular": ".*bias"}, collect_tensor_freq=5
    )
    model.fit(1, batches(2), batches(5), callbacks=[collector, losses, Snapshot(tmp_path / "snapshots")])
    found = written(tmp_path)

    def steps(tag):
        return [step for name, step in found if name == tag]

    assert [found["loss/auto", step].simple_value for step in (1, 2, 4)] == [losses.seen[n] for n in (0, 1, 3)]
    assert steps("sum") == steps("dense.bias/auto") == [1, 2, 4] and steps("dense.weight/auto") == []
    assert steps("size/text_summary") == [1, 5]
    assert found["validation/acc", 5].simple_value == pytest.approx(model.eval(batches(5))["acc"])


def test_the_profiler_reports_the_graphs_that_ran_while_it_was_on(graph_mode, tmp_path):
    model = model_of()
    model.train(1, batches(5))
    running = cellnet.Profiler(output_path=tmp_path, is_detail=True)
    model.train(3, batches(5))
    running.analyse()
    model.train(1, batches(5))
    running.analyse()
    report = (tmp_path / "profiler" / "rank_0.txt").read_text()
    assert "TrainOneStepCell: 6 call(s)" in report and "aten::" in report
    assert json.loads((tmp_path / "profiler" / "rank_0.json").read_text())["traceEvents"]


def test_a_schedule_chooses_the_steps_and_in_pynative_mode_lists_their_operators(tmp_path):
    double, handler = cellnet.jit(lambda x: 2 * x), profiler.tensorboard_trace_handler(tmp_path, "me")
    plan = profiler.schedule(wait=1, warmup=1, active=6, repeat=1)
    with warnings.catch_warnings(action="ignore"), profiler.profile(schedule=plan, on_trace_ready=handler) as running:
        for step in range(10):
            (ops.sin if 2 <= step < 8 else ops.cos)(double(Tensor([1.0])))
            running.step()
    report = (tmp_path / "profiler" / "me.txt").read_text()
    assert "6 call(s)" in report and "aten::sin" in report and "aten::cos" not in report
