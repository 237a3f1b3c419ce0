"""What keeps a first step short: the quick tracer, pieces that are compiled once, shared work, and the report."""

import math
import re
import subprocess
import sys
import threading
import time

import pytest
import torch
import torch.nn.functional as F

import cellnet
from cellnet import Tensor, _messages, _torch_private, compiler, nn
from cellnet.common._tracing import Untraceable
from cellnet.communication import _progress
from cellnet.compiler._backends.cpu import assembly, codegen
from cellnet.compiler._support import progress, quick_trace
from cellnet.compiler._support.result_layouts import Layout
from cellnet.train import Callback, Model, ProgressBar


def mixed(image, weight, scale, ids):
    """Views, broadcasts, promotions, writes and several results, with their gradients."""
    weight.requires_grad_()
    scale.requires_grad_()
    h = F.batch_norm(F.conv2d(image, weight, padding=1), None, None, scale, scale * 2, training=True)
    turned = h.permute(0, 2, 3, 1)[:, 1:] * torch.tensor(2) + ids[:, None, None, None]
    first, second = turned.double().sigmoid().chunk(2, -1)
    best, place = (first - second.expand_as(first)).flatten(1).max(1)
    loss = best.sum() + F.max_pool2d(h.contiguous(memory_format=torch.channels_last), 2).half().mean()
    gradients = torch.autograd.grad(loss, [weight, scale])
    return [loss.detach(), place.add_(1) > ids, *gradients]


@pytest.mark.parametrize("seed", range(3))
def test_the_quick_tracer_finds_the_layouts_of_fake_tensors_and_the_results_of_real_ones(seed):
    def examples():
        draw = torch.Generator().manual_seed(seed)
        batch, inputs, outputs, side = torch.randint(1, 4, (4,), generator=draw).tolist()
        shapes = (batch, inputs, side + 2, 4), (2 * outputs, inputs, 3, 3), (2 * outputs,)
        return [*(torch.randn(shape, generator=draw) for shape in shapes), torch.arange(batch)]

    class Comparing(torch.fx.Interpreter):
        def run_node(self, node):
            value = super().run_node(node)
            if isinstance(value, torch.Tensor):
                fake, traced = Layout.of(value), Layout.of(node.meta["val"])
                assert fake[:2] == traced[:2], node
                assert all(size == 1 or a == b for size, a, b in zip(fake.shape, fake[2], traced[2], strict=True)), node
            return value

    module = quick_trace.trace(mixed, examples())
    with _torch_private.faked([data.to("meta") for data in examples()]) as fakes:
        Comparing(module).run(*fakes)
    torch.testing.assert_close(list(module(*examples())), mixed(*examples()), rtol=0, atol=0)


@pytest.mark.parametrize(
    "function", [lambda x: x.nonzero(), lambda x: x.unsqueeze_(0), lambda x: x @ x[:2], lambda x: x * x.sum().item()]
)
def test_the_quick_tracer_leaves_the_rest_to_fake_tensors(function):
    with pytest.raises(Untraceable):
        quick_trace.trace(lambda x: [function(x)], [torch.ones(3)])


@pytest.mark.compiles
def test_equal_blocks_are_compiled_once_and_a_changed_network_reuses_them(tmp_path, monkeypatch):
    monkeypatch.setenv("CELLNET_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(assembly, "LEAST_SAVING", -math.inf)
    written, write = [], codegen.written
    monkeypatch.setattr(codegen, "written", lambda *args: written.append(1) or write(*args))

    def trained(depth, last, mode):
        cellnet.set_context(mode=mode, compile=True)
        cellnet.set_seed(0)
        blocks = [nn.Dense(8, 8, activation="tanh") for _ in range(depth)]
        net = nn.SequentialCell(*blocks, nn.Dense(8, last))
        step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Momentum(net.trainable_params(), 0.1, 0.9))
        x = Tensor.from_torch(torch.linspace(-1, 1, 32).reshape(4, 8))
        written.clear()
        losses = [step(x, x[:, :last]).to_torch() for _ in range(3)]
        assert mode == cellnet.PYNATIVE_MODE or compiler.stats(step).rungs == ("finished step",)
        return [*losses, *(value.to_torch() for value in net.trainable_params())]

    counts = []
    for depth, last in (3, 2), (9, 3):
        expected = trained(depth, last, cellnet.PYNATIVE_MODE)
        torch.testing.assert_close(trained(depth, last, cellnet.GRAPH_MODE), expected)
        counts.append(len(written))
    assert 0 < counts[1] < counts[0] / 2


SHARING = """
import sys, time
from pathlib import Path
from cellnet.compiler._support import shared_work

def builder(key):
    def build():
        Path(sys.argv[1], f"{key} by {sys.argv[2]}").touch()
        while not list(Path(sys.argv[1]).glob(f"* by {1 - int(sys.argv[2])}")):  # The other has taken its first too.
            time.sleep(0.01)
        return {"value": key.encode()}
    return build

keys = [f"{number:08x}" for number in range(6)]
assert shared_work.entries({key: builder(key) for key in keys}) == {key: {"value": key.encode()} for key in keys}
"""


def test_two_processes_each_build_a_share_and_get_all(tmp_path, monkeypatch):
    monkeypatch.setenv("CELLNET_CACHE_DIR", str(tmp_path / "cache"))
    processes = [subprocess.Popen([sys.executable, "-c", SHARING, tmp_path, str(rank)]) for rank in range(2)]
    try:
        assert [process.wait(100) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert sorted(path.name[:8] for path in tmp_path.glob("* by *")) == [f"{number:08x}" for number in range(6)]


def test_only_a_long_compile_is_reported(monkeypatch):
    lines, spoken = [], threading.Event()
    monkeypatch.setattr(_messages, "report", lambda line: (lines.append(line), spoken.set()))
    monkeypatch.setattr(progress, "FIRST_SECONDS", 100)
    with progress.reported("a short one"):
        progress.expect(3)
    assert not lines
    monkeypatch.setattr(progress, "FIRST_SECONDS", 0.01)
    monkeypatch.setattr(progress, "LATER_SECONDS", 0.01)
    with progress.reported("Net"):
        progress.expect(3)
        progress.advance()
        for _ in range(2):
            spoken.clear()
            assert spoken.wait(60)
    assert re.fullmatch(r"Compiling Net: .* The next run will find it in the cache\.", lines[0])
    assert re.fullmatch(r"Compiling Net: 1 of 3 pieces, \d+ s\.", lines[-2])
    assert re.fullmatch(r"Compiled Net in \d+ s\.", lines[-1])


def test_the_progress_bar_leaves_out_a_compile(monkeypatch, capsys):
    now, waited = time.time, [0.0]
    monkeypatch.setattr("tqdm.std.time", lambda: now() + waited[0])

    class CompilesForAnHour(Callback):
        def on_train_step_begin(self, run_context):
            if not waited[0]:
                waited[0] = 3600.0
                monkeypatch.setattr(_progress, "seconds_building", _progress.seconds_building + 3600)

    net = nn.Dense(2, 2)
    model = Model(net, nn.MSELoss(), nn.SGD(net.trainable_params()))
    model.train(1, [(torch.ones(2, 2), torch.ones(2, 2))] * 3, [ProgressBar(), CompilesForAnHour()])
    assert re.search(r" 3/3 \[\d\d:\d\d<", capsys.readouterr().err)
