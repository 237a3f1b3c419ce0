"""Programs that have run before, each time in a new process."""

import json
import sys

import pytest

from tests import jobs

pytestmark = jobs.starts_jobs

PROGRAM = """
import json, sys
import numpy as np
import cellnet
from cellnet import compiler, nn

FACTOR = 2.0

class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(2, 1, weight_init="ones", has_bias=False)

    def construct(self, x):
        return self.dense(x) * FACTOR

cellnet.set_context(mode=cellnet.GRAPH_MODE)
net = Net()
step = nn.TrainOneStepCell(net, nn.Momentum(net.trainable_params(), 0.25, 0.0))
losses = [step(np.array([[1, 2]], np.float32)).item() for _ in range(2)]
slow = [name for name in ("torch._inductor", "torch._dynamo", "sympy") if name in sys.modules]
print(json.dumps([losses, compiler.stats(step).compiled, slow]))
"""


@pytest.mark.compiles
def test_a_warm_start_skips_the_compiler_but_never_serves_a_stale_or_damaged_step(tmp_path):
    def run(text, expected, warm):
        (tmp_path / "train.py").write_text(text)
        outcome = jobs.run([sys.executable, "train.py"], {"CELLNET_CACHE_DIR": str(tmp_path)}, tmp_path)
        # A CUDA build of torch 2.11 logs this when it compiles on a machine without CUDA.
        noise = [line for line in outcome.stderr.splitlines() if "No CUDA runtime is found" not in line]
        assert (outcome.status, [line for line in noise if not line.startswith("cellnet: Compil")]) == (0, [])
        losses, compiled, slow_imports = json.loads(outcome.stdout)
        assert (losses, compiled, not slow_imports) == (expected, 1, warm)

    run(PROGRAM, [6, 1], warm=False)
    run(PROGRAM, [6, 1], warm=True)
    run(PROGRAM.replace("FACTOR = 2.0", "FACTOR = 4.0"), [12, -8], warm=False)
    run(PROGRAM.replace("* FACTOR", "+ FACTOR"), [5, 3.75], warm=False)
    # A rate is a tensor, and so no part of the graph.
    run(PROGRAM.replace("0.25", "0.5"), [6, -4], warm=True)
    for entry in (tmp_path / "built").glob("*.zip"):
        content = bytearray(entry.read_bytes())
        content[60] ^= 1
        entry.write_bytes(content)
    run(PROGRAM, [6, 1], warm=False)
    run(PROGRAM, [6, 1], warm=True)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.compiles
@pytest.mark.slow
def test_explain_shows_kernels_collectives_and_reasons_and_writes_a_trace(ranks, tmp_path):
    (tmp_path / "train.py").write_text("""
import numpy as np
import cellnet
from cellnet import communication, nn

cellnet.set_context(mode=cellnet.GRAPH_MODE)
communication.init()
cellnet.set_auto_parallel_context(parallel_mode="data_parallel")
net = nn.Dense(2, 3)
step = nn.TrainOneStepCell(net, nn.Momentum(net.trainable_params(), 0.01, 0.9))
cellnet.jit(lambda x: x * x.item())(cellnet.Tensor(1.0))
while True:
    step(np.full((4, 2), communication.get_rank(), np.float32))
""")
    command = [*jobs.CELLNET, "explain", "-n", ranks, "--steps", 20, "--trace", "trace.json", "train.py"]
    outcome = jobs.run(command, cwd=tmp_path)
    assert outcome.status == 0, outcome.output
    assert outcome.stdout.count("TrainOneStepCell: 20 call(s), compiled") == 1
    assert "Product<1, 4, 3, 2" in outcome.stdout and "train.py:11 needs a tensor's value" in outcome.stdout
    assert ("Collective: all_reduce of (9,) float32, 36 bytes" in outcome.stdout) == (ranks == 2)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "TrainOneStepCell" for event in events) == 20
    assert sum(event["name"].startswith("Product<1, 4, 3, 2") for event in events) == 20
