"""Snapshots in one process: what they hold, and what happens to those that are damaged or do not fit."""

import collections
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, DistributedSampler

import cellnet
from cellnet import CellnetWarning, Model, Parameter, Tensor, compiler, dataset, nn, ops
from cellnet._io import snapshot_folder
from cellnet.common import _plain_data
from cellnet.dataset import _feed, _resharding
from cellnet.train import Average, Callback, CheckpointConfig, EarlyStopping, LogReport, ModelCheckpoint, Snapshot
from cellnet.train._position import Position


class Crash(Callback):
    def __init__(self, step=None, how=None):
        self.at = lambda number: number == step
        self.how = how

    def on_train_step_end(self, run_context):
        if self.at(run_context.original_args().cur_step_num):
            if self.how is None:
                raise KeyError("crash")
            self.how(run_context)


class Meddler(Callback):
    """State of every kind, in a callback that knows nothing of snapshots."""

    def __init__(self, net):
        self.net, self.mean, self.losses, self.epochs = net, Average(), [], 0
        self.generator, self.average = np.random.default_rng(5), nn.Dense(1, 1, "zeros", "zeros")

    def on_train_epoch_begin(self, run_context):
        rate = run_context.original_args().optimizer.learning_rate
        rate.set_data(rate * 0.8)
        self.epochs += 1
        self.mean.clear()
        self.net[0].bias.requires_grad = self.epochs > 1

    def on_train_step_end(self, run_context):
        noise = random.random() + np.random.rand() + self.generator.random() + ops.rand(1, seed=4).item()
        self.mean.update(run_context.original_args().net_outputs.item() + noise)
        self.average.bias.set_data(self.average.bias + noise)

    def on_train_epoch_end(self, run_context):
        self.losses.append((float(self.mean.eval()), self.average.bias.item()))


def job(out, *more, epochs=3, steps=4, width=4, keep=3, resume_from=None, **options):
    cellnet.set_seed(1)
    cellnet.ops.function.random_func._streams.clear()
    net = nn.SequentialCell(nn.Dense(2, width), nn.BatchNorm1d(width), nn.Dropout(p=0.3), nn.Dense(width, 2))
    x = np.random.default_rng(0).standard_normal((24, 2), np.float32)
    data = dataset.NumpySlicesDataset((x, (x[:, 0] > 0).astype(np.int32))).batch(4)
    model = Model(net, nn.CrossEntropyLoss(), nn.Adam(net.trainable_params(), 0.05), {"accuracy"})
    meddler, log = Meddler(net), LogReport(out, steps=5)
    saver = ModelCheckpoint("net", out, CheckpointConfig(save_checkpoint_steps=7, keep_checkpoint_max=2))
    snapshot = Snapshot(out / "snapshots", steps, keep, resume_from=resume_from)
    model.fit(epochs, data, data, callbacks=[snapshot, meddler, log, saver, *more], **options)
    records = [
        record | {"elapsed_time": None, "samples_per_second": None} for record in json.loads((out / "log").read_text())
    ]
    checkpoints = {path.name: path.read_bytes() for path in out.glob("*.ckpt")}
    return checkpoints, records, meddler.losses, meddler.epochs


def saved_steps(directory):
    return [int(path.name.rpartition("-")[2]) for path in snapshot_folder.listed(directory / "snapshots")]


@pytest.mark.parametrize(
    ("crash", "options"),
    [(5, {}), (9, {}), (13, {}), (18, {}), (9, {"steps": None}), (13, {"dataset_sink_mode": True, "sink_size": 5})],
)
def test_a_run_with_callbacks_of_every_kind_resumes_exactly(crash, options, tmp_path):
    expected = job(tmp_path / "whole", **options)
    with pytest.raises(KeyError):
        job(tmp_path, Crash(crash), **options)
    assert job(tmp_path, **options) == expected


def test_a_finished_run_trains_no_more_unless_it_is_given_more_epochs(tmp_path, capfd):
    first = job(tmp_path, epochs=2)
    assert job(tmp_path, Crash(13), epochs=2) == first
    assert "that run is over" in capfd.readouterr().err
    assert job(tmp_path)[1:] == job(tmp_path / "whole")[1:]
    assert saved_steps(tmp_path) == [12, 16, 18]


def test_a_requested_stop_is_resumed_and_an_early_stop_is_final(tmp_path):
    job(tmp_path, Crash(9, lambda run_context: run_context.request_stop()))
    assert saved_steps(tmp_path)[-1] == 9
    assert job(tmp_path)[1:] == job(tmp_path / "whole")[1:]
    stopped = [job(tmp_path / "early", EarlyStopping(min_delta=9, restore_best_weights=True)) for _ in range(2)]
    assert stopped[0] == stopped[1] and stopped[0][3] == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_saves_and_exits_and_the_handlers_come_back(number, tmp_path):
    before = signal.getsignal(number)
    with pytest.raises(SystemExit) as caught:
        job(tmp_path, Crash(7, lambda _: os.kill(os.getpid(), number)))
    assert (caught.value.code, saved_steps(tmp_path), signal.getsignal(number)) == (0, [4, 7], before)
    assert job(tmp_path) == job(tmp_path / "whole")


def test_a_flipped_byte_in_any_file_falls_back_to_the_snapshot_before(tmp_path):
    weight, draw = Parameter([0.0, 0.0]), random.Random(0)
    with Snapshot(tmp_path, steps=1) as snapshot:
        snapshot.resume(weight=weight)
        for step in 1, 2:
            weight.set_data(step)
            snapshot.advance()
    for path in max(tmp_path.glob("snapshot-*")).iterdir():
        whole = path.read_bytes()
        places = draw.sample([place for place, byte in enumerate(whole) if not chr(byte).isspace()], 40)
        for variant in [*(whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in places), whole[:-9], b""]:
            path.write_bytes(variant)
            with (
                pytest.warns(CellnetWarning, match=f"step-2 is skipped, because {path.name}"),
                Snapshot(tmp_path) as again,
            ):
                again.resume(weight=weight)
            assert (again.step, weight.tolist()) == (1, [1, 1])
        path.write_bytes(whole)


def test_with_no_usable_snapshot_the_run_starts_over_and_keeps_the_others(tmp_path):
    job(tmp_path, epochs=1, steps=None)
    (path,) = tmp_path.glob("snapshots/*/rank-0.safetensors")
    path.write_bytes(b"damaged")
    with pytest.warns(CellnetWarning, match="skipped"):
        assert job(tmp_path, keep=1)[2:] == job(tmp_path / "whole")[2:]
    assert saved_steps(tmp_path) == [18]
    assert [path.read_bytes() for path in tmp_path.glob("snapshots/unusable-*/*.safetensors")] == [b"damaged"]


def test_another_network_is_an_error_that_names_the_difference_and_changes_nothing(tmp_path):
    job(tmp_path, epochs=1)
    before = {path: path.read_bytes() for path in tmp_path.glob("snapshots/*/*")}
    with pytest.raises(ValueError, match=r"another network.*'0.weight' is Float32 \(4, 2\) there and Float32 \(5, 2\)"):
        job(tmp_path, width=5)
    assert {path: path.read_bytes() for path in tmp_path.glob("snapshots/*/*")} == before


def test_a_folder_in_use_is_refused_here_and_in_another_process(tmp_path, monkeypatch):
    program = "import sys; from cellnet._io import snapshot_folder as f; f._LOCK_SECONDS = 0\n"
    program += "f.locked(f.Path(sys.argv[1]), 0).__enter__()"
    with Snapshot(tmp_path) as first:
        first.resume()
        with pytest.raises(BlockingIOError, match="Another job is using"):
            Snapshot(tmp_path).resume()
        other = subprocess.run([sys.executable, "-c", program, tmp_path.resolve()], capture_output=True, text=True)
        assert "Another job is using" in other.stderr
    with Snapshot(tmp_path) as later:
        assert not later.resume()


def test_resume_from_holds_until_the_run_has_a_snapshot_of_its_own(tmp_path, capfd):
    expected = job(tmp_path / "old", keep=9)
    start = next(tmp_path.glob("old/snapshots/*-step-4"))
    with pytest.raises(KeyError):
        job(tmp_path, Crash(9), resume_from=start)
    assert job(tmp_path, resume_from=start) == expected
    assert [line[-2] for line in capfd.readouterr().err.splitlines()] == ["4", "8"]
    with pytest.raises(FileNotFoundError, match="no usable snapshot"):
        job(tmp_path, resume_from=tmp_path / "mistyped")


def own_loop(directory, crash=None):
    cellnet.set_seed(2)
    module = torch.nn.Linear(1, 1)
    optimizer, seen, read = torch.optim.Adam(module.parameters()), {"samples": [], "best": None}, []
    source = dataset.NumpySlicesDataset({"x": np.arange(6, dtype=np.float32)})
    data = source.map(lambda x: read.append(x.item()) or x).batch(2)
    with Snapshot(directory, steps=2) as snapshot:
        snapshot.resume(module=module, optimizer=optimizer, seen=seen)
        for epoch in snapshot.epochs(2):
            seen["samples"].append(f"epoch {epoch}")
            for (x,) in snapshot.batches(data):
                if snapshot.step == crash:
                    raise KeyError
                module(torch.nn.functional.dropout(x._data[:, None]).cpu()).sum().backward()
                optimizer.step()
                optimizer.zero_grad()
                seen["samples"].append(x.tolist())
    return module.weight.item(), seen, len(read)


def test_a_hand_written_loop_resumes_without_reading_what_it_has_seen(tmp_path):
    *expected, read = own_loop(tmp_path / "whole")
    with pytest.raises(KeyError):
        own_loop(tmp_path, crash=5)
    assert (own_loop(tmp_path), read) == ((*expected, 4), 12)


def test_what_a_snapshot_cannot_hold_is_refused_by_name(tmp_path):
    with pytest.raises(TypeError, match="best is a float, which cannot be restored in place"):
        Snapshot(tmp_path).resume(best=0.5)
    with pytest.raises(TypeError, match=r"notes\S* is a function"), Snapshot(tmp_path) as snapshot:
        snapshot.resume(notes={"hook": own_loop})
        snapshot.save()
    with pytest.raises(RuntimeError, match="resume first"):
        Snapshot(tmp_path).advance()


def test_a_resumed_run_compiles_the_shapes_that_the_first_one_did(tmp_path, graph_mode, monkeypatch):
    monkeypatch.setenv("CELLNET_MAX_TRACES", "2")

    def op_by_op(sizes):
        net, counts = nn.Dense(1, 1), [0]
        with Snapshot(tmp_path) as snapshot, pytest.warns(CellnetWarning, match="traced 2 times"):
            snapshot.resume(net=net)
            for size in sizes:
                net(np.ones((size, 1), np.float32))
                counts.append(compiler.stats(net).op_by_op_calls)
            snapshot.save()
        return np.diff(counts).tolist()

    assert op_by_op([1, 2, 3]) == [0, 0, 1]
    assert op_by_op([3, 2, 4]) == [1, 0, 1]
    assert op_by_op([4, 1]) == [1, 0]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
ARRAYS = st.builds(np.array, st.lists(st.integers(0, 9)), st.sampled_from([np.uint32, np.float16, bool]))
LEAVES = SCALARS | ARRAYS | st.builds(np.float32, st.floats(width=32)) | st.builds(Tensor, st.floats(width=32))
TREES = st.recursive(
    LEAVES | st.just(Path("a b")),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.builds(collections.deque, st.lists(inner), st.just(3))
    | st.dictionaries(st.integers() | st.sampled_from(["dict", "array", "a/b"]), inner),
)  # fmt: skip


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(TREES)
def test_plain_data_comes_back_as_it_was(value):
    tensors = {}
    text = json.dumps(_plain_data.encode(value, "root", tensors))
    assert repr(_plain_data.decode(json.loads(text), tensors)) == repr(value)


def shard(kind, count, batch, rank, ranks):
    if kind == "torch":
        samples = torch.arange(count)
        return _feed.feed(DataLoader(samples, batch, sampler=DistributedSampler(samples, ranks, rank)))
    source = dataset.NumpySlicesDataset(
        {"n": np.arange(count)}, shuffle=kind == "shuffled", num_shards=ranks, shard_id=rank
    )
    return _feed.feed(source.map(lambda n: n).batch(batch))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["shuffled", "in order", "torch"]),
    st.integers(30, 70),
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(0, 3)), min_size=2, max_size=3),
)
@example("shuffled", 30, [(1, 1, 1), (4, 1, 0)])
def test_jobs_of_other_sizes_see_each_remaining_sample_once(kind, count, jobs):
    position, before, seen = Position(data_pass=2), None, set()
    for number, (ranks, batch, steps) in enumerate(jobs, 1):
        feeds = [shard(kind, count, batch, rank, ranks) for rank in range(ranks)]
        assert before is None or position.fit(before, feeds[0])
        end = None if number == len(jobs) else steps
        shards = [list(position.rest_of(feed).epoch(2, position.batch))[:end] for feed in feeds]
        new = [n for batches in shards for (numbers,) in batches for n in numbers.tolist() if n not in seen]
        # The epoch's first samples pad the shards. Only those that no earlier job has seen can come twice.
        assert len(new) - len(set(new)) <= max(0, ranks - 1 - len(seen))
        assert len(set(map(len, shards))) == 1
        seen.update(new)
        position.batch, before = position.batch + len(shards[0]), _resharding.layout(feeds[0])
    assert seen == set(range(count))


def test_a_snapshot_of_version_1_opens(tmp_path):
    shutil.copytree(Path(__file__).parent.parent / "snapshot_v1", tmp_path, dirs_exist_ok=True)
    net, notes = nn.SequentialCell(nn.Dense(1, 2), nn.BatchNorm1d(2)), {}
    step = nn.TrainOneStepCell(net, nn.Momentum(net.trainable_params(), 0.5, 0.9))
    with Snapshot(tmp_path) as snapshot:
        assert snapshot.resume(step=step, notes=notes)
        rest = [
            x.tolist() for (x,) in snapshot.batches(dataset.NumpySlicesDataset(np.arange(8), shuffle=False).batch(2))
        ]
    assert (net[0].weight.tolist(), net[1].moving_mean.tolist()) == ([[3], [4]], [10, 10])
    assert (notes["best"], notes["history"].tolist(), rest) == ((1, 0.25), [1, 2], [[4, 5], [6, 7]])


def test_a_newer_version_is_an_error_and_is_not_overwritten(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, Snapshot(tmp_path) as snapshot:
        patch.setattr(snapshot_folder, "VERSION", 3)
        snapshot.resume()
        snapshot.save()
    with pytest.raises(ValueError, match="version 3 of the format"):
        Snapshot(tmp_path).resume()


class Noisy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(1), persistent=False)

    def forward(self, x):
        self.level.add_(0.1)
        return x + self.level


class Forgetful(nn.Cell):
    """Its state is in no Parameter that it lists."""

    def __init__(self):
        super().__init__()
        self.dense, self.noisy, self.scale = nn.Dense(1, 1), Noisy(), 1.0
        self.mean, self.sums = ops.zeros(1), [Parameter([0.0])]

    def construct(self, x):
        self.mean[...] = 0.5 * self.mean + x.mean()
        self.sums[0].set_data(self.sums[0] + 0.1 * x.mean())
        return self.dense(self.noisy(x * self.scale + self.mean + self.sums[0]))


class Annealer(Callback):
    def __init__(self, net, snapshot):
        self.net, self.is_first, self.seen = net, False, collections.defaultdict(list)
        self.save = snapshot.save

    def on_train_epoch_begin(self, run_context):
        self.net.scale, self.is_first = self.net.scale / 2, True

    def on_train_step_end(self, run_context):
        params = run_context.original_args()
        self.seen[params.cur_step_num].append((self.is_first, params.batch_num, params.net_outputs.item()))
        self.is_first = False

    def on_train_epoch_end(self, run_context):
        self.save()


@pytest.mark.filterwarnings("ignore::cellnet.CellnetWarning")
@pytest.mark.parametrize("crash", [4, 5])
def test_plain_attributes_are_kept_and_a_callback_may_save(crash, tmp_path, each_mode):
    def run(directory, *more):
        cellnet.set_seed(0)
        net, snapshot = Forgetful(), Snapshot(directory, steps=2)
        shared, annealer = net.mean, Annealer(net, snapshot)
        data = dataset.GeneratorDataset(lambda: ((np.float32([n]),) * 2 for n in range(3)), ["x", "y"]).batch(1)
        Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.01)).train(3, data, [snapshot, annealer, *more])
        return annealer.seen, shared.item()

    with pytest.raises(KeyError):
        run(tmp_path, Crash(crash))
    assert run(tmp_path) == run(tmp_path / "whole")


def test_a_jit_function_brings_the_cells_that_it_uses(tmp_path):
    def run(directory, steps):
        cellnet.set_seed(0)
        net = nn.Dense(1, 1)
        optimizer = nn.Adam(net.trainable_params(), 0.1)
        gradients = ops.value_and_grad(lambda x: net(x).square().sum(), None, optimizer.parameters)
        step = cellnet.jit(lambda x: optimizer(gradients(x)[1]))
        with Snapshot(directory, steps=1) as snapshot:
            snapshot.resume(step=step)
            for _ in range(snapshot.step, steps):
                step(Tensor([[1.0]]))
                snapshot.advance()
        return net.weight.item()

    assert run(tmp_path, 2) != run(tmp_path, 4) == run(tmp_path / "whole", 4)


@pytest.mark.parametrize("leave", [KeyError, SystemExit])
@pytest.mark.parametrize("save_at", [2, 5, 6, 7, 11])
def test_save_anywhere_in_a_loop_with_two_passes_an_epoch(save_at, leave, tmp_path):
    def run(directory, save_at=-9):
        seen = []

        def note(value):
            seen.append(value)
            if len(seen) == save_at:
                snapshot.save()
            if len(seen) == save_at + 2 * (leave is KeyError):
                raise leave

        with Snapshot(directory, steps=99) as snapshot:
            snapshot.resume(seen=seen)
            for _ in snapshot.epochs(2):
                for data in [1, 2, 3], [4, 5, 6]:
                    for (number,) in snapshot.batches(data):
                        note(number.item())
                note("end")
        return seen

    with pytest.raises(leave):
        run(tmp_path, save_at)
    assert len(saved := list(tmp_path.glob("snapshot-*"))) == 1, saved
    assert run(tmp_path) == [1, 2, 3, 4, 5, 6, "end"] * 2


def test_a_dataset_that_the_loop_reads_itself_is_kept_if_named_and_otherwise_warned_of(tmp_path):
    def run(directory, epochs, named=True):
        cellnet.set_seed(0)
        data, seen = dataset.NumpySlicesDataset(np.arange(9), shuffle=True), []
        with Snapshot(directory) as snapshot:
            snapshot.resume(seen=seen, **{"data": data} if named else {})
            for _ in snapshot.epochs(epochs):
                seen += [number.item() for (number,) in data]
        return seen

    run(tmp_path, 1)
    assert run(tmp_path, 2) == run(tmp_path / "whole", 2)
    with pytest.warns(CellnetWarning, match="name the dataset in resume"):
        run(tmp_path / "unnamed", 1, named=False)


def test_a_loop_before_the_epochs_or_one_that_was_left_takes_no_pass_from_a_later_epoch(tmp_path):
    with Snapshot(tmp_path) as snapshot:
        snapshot.resume()
        seen = [number.item() for (number,) in snapshot.batches([0])]
        for _ in snapshot.epochs(2):
            held = snapshot.batches([1, 2])
            seen.append(next(held)[0].item())
        held.close()
    assert seen == [0, 1, 1]


def test_load_checkpoint_takes_the_newest_usable_snapshot(tmp_path):
    net, loaded = nn.Dense(2, 1), nn.Dense(2, 1)
    model, weights = Model(net, nn.MSELoss(), nn.Adam(net.trainable_params())), []
    for epochs in 1, 2:
        model.train(epochs, [(np.ones((4, 2), np.float32), np.full((4, 1), 9, np.float32))], Snapshot(tmp_path))
        weights.append(net.weight.tolist())
    first, *_, last = snapshot_folder.listed(tmp_path)
    for path, expected in (tmp_path, weights[1]), (first, weights[0]):
        cellnet.load_checkpoint(path, loaded)
        assert loaded.weight.tolist() == expected
    (last / "rank-0.safetensors").write_bytes(b"cut")
    with pytest.warns(CellnetWarning, match="checksum"):
        assert "weight" in cellnet.load_checkpoint(tmp_path)
    with pytest.warns(CellnetWarning), pytest.raises(ValueError, match="no usable snapshot"):
        cellnet.load_checkpoint(last)


def test_an_interrupt_in_a_notebook_saves_and_leaves_the_interpreter_running(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.ps1", "In : ", raising=False)
    with pytest.raises(KeyboardInterrupt):
        job(tmp_path, Crash(7, lambda _: os.kill(os.getpid(), signal.SIGINT)))
    assert saved_steps(tmp_path) == [4, 7]
    assert job(tmp_path) == job(tmp_path / "whole")
