"""cellnet gives what MindSpore gave when the cases were recorded. harness.py says how to write one."""

import functools

import pytest

import cellnet
from tests.conformance import harness, recording

CASES = {file_name: harness.cases_in(file_name) for file_name in harness.file_names()}
RUNS = [
    pytest.param(file_name, name, mode, id=f"{file_name}-{name}-{label}")
    for file_name, cases in CASES.items()
    for name, case in cases.items()
    for label, mode in {"pynative": cellnet.PYNATIVE_MODE, "traced": cellnet.GRAPH_MODE}.items()
    if case.traced or label == "pynative"
]

recorded = functools.cache(recording.load)


# Any other CellnetWarning, such as that of a fall back to op by op, is an error.
@pytest.mark.filterwarnings("ignore:.*again and again:cellnet.CellnetWarning")
@pytest.mark.parametrize(("file_name", "name", "mode"), RUNS)
def test_case_gives_what_mindspore_gave(file_name, name, mode, monkeypatch):
    assert name in recorded(file_name), f"Record it: <python with mindspore> -m tests.conformance.record {file_name}"
    # Cases share code and call it once each, which graph mode would otherwise stop tracing.
    monkeypatch.setenv("CELLNET_MAX_TRACES", "1000000")
    cellnet.set_context(mode=mode)
    case = CASES[file_name][name]
    actual = recording.encode(harness.run(case, cellnet))
    recording.assert_same(actual, recorded(file_name)[name]["result"], case.rtol, case.atol)


@pytest.mark.parametrize("file_name", CASES)
def test_recording_holds_no_case_that_is_gone(file_name):
    assert set(recorded(file_name)) <= set(CASES[file_name])


@pytest.mark.parametrize(
    "wrong",
    [
        {"w": cellnet.Tensor([1.0, 2.001])},
        {"w": cellnet.Tensor([1.0, float("nan")])},
        {"w": cellnet.Tensor([[1.0, 2.0]])},
        {"w": cellnet.Tensor([1.0, 2.0], cellnet.float64)},
        {"v": cellnet.Tensor([1.0, 2.0])},
        {"w": [1.0, 2.0]},
    ],
    ids=["value", "nan", "shape", "dtype", "name", "type"],
)
def test_comparison_notices_a_difference(wrong):
    expected = {"w": {"dtype": "Float32", "shape": [2], "values": [1.0, 2.0]}}
    recording.assert_same(recording.encode({"w": cellnet.Tensor([1.0, 2.0])}), expected, 1e-4, 1e-5)
    with pytest.raises(AssertionError):
        recording.assert_same(recording.encode(wrong), expected, 1e-4, 1e-5)
