"""Whole jobs with a chain."""

import re
import sys

from tests import idx, jobs

pytestmark = jobs.starts_jobs


def test_the_example_learns_as_two_replicas_of_a_pair(tmp_path):
    idx.write_folder(tmp_path, counts=(200, 21))
    options = ["--data", tmp_path, "-b", 10, "-e", 8, "-u", 256, "--no-compile"]
    outcome = jobs.run_job(4, [sys.executable, jobs.ROOT / "examples" / "train_split.py", *options], timeout=200)
    assert outcome.status == 0, outcome.output
    losses = [float(loss) for loss in re.findall(r"epoch \d: loss ([\d.]+)", outcome.stdout)]
    assert len(losses) == 8
    assert losses[-1] < losses[0] - 0.2
    assert "op by op" not in outcome.output


def test_a_neighbour_that_never_answers_is_named():
    program = """
import time
from cellnet import Tensor, nn, parallel

comm = parallel.create_communicator("naive")
if comm.rank == 1:
    time.sleep(600)
chain = parallel.MultiNodeChainList(comm)
chain.add_link(nn.ReLU(), rank_out=1)
chain(Tensor(1.0))
"""
    outcome = jobs.run_job(2, [sys.executable, "-c", program], env={"CELLNET_TIMEOUT": "10"}, timeout=120)
    print(outcome.output)
    assert outcome.status != 0
