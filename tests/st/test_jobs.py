"""Starts the tests that run as ranks, under real launchers."""

import shutil
from pathlib import Path

import pytest

from tests import jobs

pytestmark = [jobs.starts_jobs, pytest.mark.timeout(1000)]

HERE = Path(__file__).parent
# Each of these ranks has its own data, so a lost all-reduce fails them.
CORE = HERE / "test_data_parallel.py"


def assert_passes(outcome, ranks):
    assert outcome.status == 0, outcome.output
    assert outcome.stdout.count(" passed") == ranks


def test_two_ranks_pass_every_test_of_a_job(launcher):
    # The graphs are the same under both launchers, and their collectives are those of PyNative mode. So one launcher
    # runs the whole set.
    everything = launcher == ("mpirun" if shutil.which("mpirun") else "torchrun")
    selection = [] if everything else ["-k", "joined_batch or not compiled and (test_collectives.py or not traced)"]
    assert_passes(jobs.run_job(2, [*jobs.PYTEST, "-m", "rank", HERE, *selection], launcher, timeout=900), 2)


@pytest.mark.parametrize(("ranks", "tests"), [(3, [HERE]), (4, [CORE, HERE / "test_chain.py"])])
def test_more_ranks_than_two_pass_them_too(ranks, tests):
    # Traced chains are slow, and run on two ranks and on four.
    slow = "compiled or test_chain.py and traced" if ranks == 3 else "compiled"
    selection = ["-m", "rank", "-k", f"joined_batch or not ({slow})"]
    assert_passes(jobs.run_job(ranks, [*jobs.PYTEST, *selection, *tests], timeout=900), ranks)


@pytest.mark.parametrize("test", ["joined_batch and traced", "averaged_or_summed and traced"])
def test_the_checks_fail_without_the_all_reduce(test, tmp_path):
    (tmp_path / "no_all_reduce.py").write_text(
        "from cellnet import nn\nnn.DistributedGradReducer.construct = lambda self, grads: grads\n"
    )
    outcome = jobs.run_job(2, [*jobs.PYTEST, "-p", "no_all_reduce", CORE, "-k", test], cwd=tmp_path)
    assert outcome.status != 0
    assert "Not equal to tolerance" in outcome.output, outcome.output
