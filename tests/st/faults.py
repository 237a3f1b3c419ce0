"""Programs in which one rank goes wrong."""

import contextlib
import textwrap
import time

import psutil

PROGRAM = """
import os, signal, sys, time
from pathlib import Path
from cellnet import Parameter, Tensor, nn
from cellnet.communication import get_rank, init

init()
rank = get_rank()
Path(f"pid{rank}").write_text(str(os.getpid()))
reducer = nn.DistributedGradReducer([Parameter(0.0)])

def collective():
    return reducer((Tensor(rank + 1.0),))[0].item()

def mark():
    Path("fault").write_text(str(time.time()))

collective()
"""


def write(folder, body, name="program.py"):
    (folder / name).write_text(PROGRAM + textwrap.dedent(body))
    return name


def fault(folder, statement, victim=1, others="collective()"):
    return write(folder, f"if rank == {victim}:\n    mark()\n    {statement}\n{others}\n")


def assert_ended_promptly(outcome, folder):
    assert outcome.status != 0, outcome.output
    deadline = float((folder / "fault").read_text()) + 15
    assert outcome.ended_at < deadline
    # MPICH's launcher returns before the ranks that it has killed are gone.
    for file in folder.glob("pid*"):
        with contextlib.suppress(psutil.NoSuchProcess):
            while psutil.Process(int(file.read_text())).status() != psutil.STATUS_ZOMBIE:
                assert time.time() < deadline
                time.sleep(0.05)
