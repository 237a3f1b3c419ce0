"""Programs in which one rank goes wrong."""

import textwrap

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
    assert outcome.ended_at - float((folder / "fault").read_text()) < 15
    for file in folder.glob("pid*"):
        if psutil.pid_exists(pid := int(file.read_text())):
            assert psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
