"""The programs, and what they printed under MindSpore.

Each ``v1_*.py`` (MindSpore's 1.x style) and ``v2_*.py`` (2.x style) is a script that trains for five steps and prints a
line such as ``step 1: loss=0.7 overflow=0`` for each. It keeps its step, a Cell or a `jit` function, in the global
``train_net`` or ``train_step``. To record them, and to compare cellnet with the recording, from the repository's root::

    <python with mindspore> -m tests.programs.record [name...]
    python -m tests.programs.compare [name...]
"""

import argparse
import json
import re
from pathlib import Path

DIRECTORY = Path(__file__).parent
RECORDING = DIRECTORY / "recording.json"
PROGRAMS = {path.stem: path for path in sorted(DIRECTORY.glob("v[12]_*.py"))}


def parse(output):
    """For each name in the lines that a program printed, its value at each step."""
    columns = {}
    for line in re.findall(r"^step \d+: (.*)$", output, re.MULTILINE):
        for name, value in re.findall(r"(\w+)=(\S+)", line):
            columns.setdefault(name, []).append(float(value))
    return columns


def recorded():
    """For each program, the version of ``mindspore`` that ran it and what it ``printed``."""
    return json.loads(RECORDING.read_text()) if RECORDING.exists() else {}


def chosen(description):
    """The programs named on the command line; by default all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="name", help=f"any of {', '.join(PROGRAMS)}; by default all")
    names = parser.parse_args().names
    for name in set(names) - set(PROGRAMS):
        parser.error(f"there is no program {name}. Choose from {', '.join(PROGRAMS)}.")
    return names or list(PROGRAMS)
