"""Whole MindSpore programs run on cellnet unchanged and print what MindSpore printed. printed.py says how to record."""

import json
import sys

import pytest

from tests import jobs
from tests.programs import printed

pytestmark = jobs.starts_jobs


@pytest.fixture(scope="module")
def results():
    outcome = jobs.run([sys.executable, "-m", "tests.programs.compare"], {"CELLNET_COMPILE": "0"}, jobs.ROOT, 540)
    assert outcome.status == 0, outcome.output
    return {result["program"]: result for result in map(json.loads, outcome.stdout.splitlines())}


@pytest.mark.parametrize("name", printed.PROGRAMS)
def test_program_gives_mindspores_losses_from_one_trace(name, results):
    result, expected = results[name], printed.recorded()[name]["printed"]
    assert "error" not in result, result["error"]
    assert len(expected["loss"]) == 5
    assert result["printed"] == {key: pytest.approx(values, abs=1e-4) for key, values in expected.items()}
    assert (result["traces"], result["op_by_op_calls"]) == (1, 0)


@pytest.mark.parametrize("name", ["v1_loss_scale", "v2_vae"])
def test_recording_of_a_loss_scale_has_steps_with_and_without_overflow(name):
    assert set(printed.recorded()[name]["printed"]["overflow"][:-1]) == {0, 1}
