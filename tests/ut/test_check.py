"""``cellnet check``. In each sample, the lines that it must report end in a comment with the names."""

import json
import re

import pytest

from cellnet import cli

SAMPLES = {
    "imports": """
import mindspore.ops as P, mindspore.nothing  # mindspore.nothing
from mindspore.nn import (Dense,
    Lacking)  # mindspore.nn.Lacking
from mindspore.nothing.below import x  # mindspore.nothing
from cellnet import nn as layers
from mindspore.parallel._utils import _get_device_num
import mindspore.dataset.vision
P.Add, P.Lacking().x  # mindspore.ops.Lacking
layers.Dense(1, 1, activation=layers.Lacking())  # cellnet.nn.Lacking
mindspore.dataset.vision.Inter.BICUBIC, mindspore.dataset.vision.Inter.NOTHING  # mindspore.dataset.vision.Inter.NOTHING
P.ApplyRotaryPosEmb  # mindspore.ops.ApplyRotaryPosEmb
""",
    "aliases": """
import mindspore as ms
def early(x: ms.Lacking = ms.nothing):  # mindspore.Lacking mindspore.nothing
    from mindspore import nn
    P.lacking(nn.Lacking)  # mindspore.nn.Lacking mindspore.ops.lacking
    return lambda: F.lacking  # mindspore.ops.functional.lacking
P = ms.ops
F, one = P.functional, 1
class Net(ms.nn.Lacking):  # mindspore.nn.Lacking
    P = 3
    def construct(self):
        return [P.lacking for _ in ()], nn.Lacking  # mindspore.ops.lacking
""",
    "objects": """
import mindspore as ms
x = ms.Tensor(1)
x.nothing, ms.Tensor(1).nothing, ms.float32.nothing, ms.nn.Cell.__init__, ms.jit.nothing, x.ms.nothing, ms.__file__
ms.ops.mine = ms.Tensor.mine = print
ms.lacking.mine = 1  # mindspore.lacking
ms.ops.mine(ms.Tensor.mine), "ms.nothing"
""",
    "shadows": """
from mindspore import nn, ops
import mindspore_gs
from .mindspore import nothing
def argument(ops, *nn): return ops.append, nn.count, mindspore_gs.nothing
def late():
    for _ in range(2):
        ops.append(1)
        ops = []
def default(norm=None):
    if norm is None:
        norm = nn.BatchNorm2d
    return norm.keywords
[ops.name for ops in ops.lacking()]  # mindspore.ops.lacking
try: pass
except ValueError as ops: ops.args
nn.Lacking  # mindspore.nn.Lacking
from torch import nn
nn.Module
""",
    "branches": """
F = None
try:
    import mindspore as ms
    import mindspore.ops.functional as F
except ImportError:
    ms = None
if ms.lacking:  # mindspore.lacking
    from torch import nn
else:
    from mindspore import nn
def load():
    global late
    import mindspore.ops as late
def use(): return nn.Module, F.lacking, late.lacking  # mindspore.ops.functional.lacking mindspore.ops.lacking
""",
    "star": """
from mindspore.nn import *
def build(): return Dense(len([]), mine), Lacking(), GraphCell  # mindspore.nn.GraphCell mindspore.nn.Lacking
mine = __file__
""",
    "stars": """
from mindspore.nn import *
from os.path import *
join(Dense.nothing)  # mindspore.nn.Dense.nothing
""",
}


def check(path, capsys):
    status, printed = cli.main(["check", str(path)]), capsys.readouterr().out
    return status, printed.replace(f"{path}/", "")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("name", SAMPLES)
def test_it_reports_the_marked_lines_and_no_others(name, tmp_path, capsys):
    write(tmp_path, {"a.py": SAMPLES[name]})
    lines = enumerate(SAMPLES[name].splitlines(), 1)
    expected = [(str(number), name) for number, line in lines for name in line.partition("  # ")[2].split()]
    status, printed = check(tmp_path, capsys)
    assert re.findall(r"^a\.py:(\d+): [\w ]+: (.*)", printed, re.MULTILINE) == expected
    assert status == bool(expected)


def test_it_runs_nothing_follows_own_modules_and_goes_on_after_a_broken_file(tmp_path, capsys):
    lacking = "import mindspore\nmindspore.nothing\n"
    files = {
        "broken.py": "x = 1\nprint 'two'\n",
        "deep.py": "x = " + "1 + " * 100_000 + "1",
        "lib/__init__.py": "from .common import *\nfrom lib import again",
        "lib/common.py": f"from mindspore import ops\nopen({str(tmp_path / 'ran')!r}, 'w')",
        "main.py": "from lib import ops\nfrom own import nn\nops.Custom(nn.mine)",
        "own/__init__.py": "class nn: pass",
        "shadow/main.py": lacking,
        "shadow/mindspore.py": "",
        **dict.fromkeys((".git/hook.py", "env/pyvenv.cfg", "env/lib/a.py", "notes.txt"), lacking),
    }
    write(tmp_path, files)
    status, printed = check(tmp_path, capsys)
    broken, deep, found, *rest = printed.splitlines()
    assert broken.startswith("broken.py:2: not checked: Missing parentheses") and deep.startswith("deep.py:1: not ch")
    assert (status, found) == (1, "main.py:3: refused: mindspore.ops.Custom") and "bprop" in printed
    assert rest[-1] == "0 name(s) missing and 1 refused in 8 file(s), of which 2 could not be read in full."
    assert not (tmp_path / "ran").exists()


def test_a_notebooks_cells_share_their_variables(tmp_path, capsys):
    texts = [
        "!pip install \\\n  x\n%matplotlib inline\nimport mindspore as ms",
        "%%bash\nls -l",
        "if",
        "%%time\nms.nothing",
    ]
    cells = [{"cell_type": "markdown", "source": "ms.text"}]
    cells += [{"cell_type": "code", "source": text.splitlines(keepends=True)} for text in texts]
    write(tmp_path, {"a.ipynb": json.dumps({"cells": cells}), "b.ipynb": "[1"})
    assert check(tmp_path, capsys)[1].splitlines()[:3] == [
        "a.ipynb:cell 4:1: not checked: invalid syntax",
        "b.ipynb:1: not checked: it is not a notebook of format 4",
        "a.ipynb:cell 5:2: missing: mindspore.nothing",
    ]


def test_it_says_that_there_is_none_and_rejects_a_path_without_code(tmp_path, capsys):
    for path, message in (tmp_path, "no .py or .ipynb file"), (tmp_path / "a.py", "no file or folder"):
        assert cli.main(["check", str(path)]) == 1 and message in capsys.readouterr().err
    write(tmp_path, {"a.py": "from mindspore import nn\nnn.Dense"})
    assert check(tmp_path / "a.py", capsys) == (0, "No name is missing or refused in 1 file(s).\n")
