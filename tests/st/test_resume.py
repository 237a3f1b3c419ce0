"""Real jobs are killed, stopped and started again, and end with the bits of one that was left alone.

``CELLNET_TEST_KILLS`` sets the number of kills.
"""

import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cellnet
from cellnet._job import launchers
from tests import idx, jobs
from tests.st import resumable

pytestmark = jobs.starts_jobs

PROGRAM = [sys.executable, resumable.__file__]
KILLS = int(os.environ.get("CELLNET_TEST_KILLS", 4))


def results(*folders):
    """Each rank's final state, and the log without its times."""
    files = {path.name: path.read_bytes() for folder in folders for path in folder.glob("final*.ckpt")}
    log = [
        record | {"elapsed_time": None, "samples_per_second": None}
        for record in json.loads((folders[0] / "log").read_text())
    ]
    assert len(files) == 2 and files["final.ckpt"] != files["final1.ckpt"]
    return files, log


def finish(folder, *arguments, ranks=2, env=None):
    outcome = jobs.run_job(ranks, [*PROGRAM, *arguments], env=env, cwd=folder, timeout=600)
    assert outcome.status == 0, outcome.output
    return outcome


def resumed_step(outcome):
    return int(re.search(r"resuming from .*, after step (\d+)", outcome.stderr)[1])


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    finish(folder, "--every", 1000)
    return results(folder)


@pytest.mark.timeout(600 + 20 * KILLS)
@pytest.mark.slow
def test_a_job_that_is_killed_again_and_again_ends_with_the_same_bits(tmp_path):
    draw, epochs = random.Random(0), 3 + KILLS // 2
    arguments = ["--epochs", epochs, "--every", 2]
    (whole := tmp_path / "whole").mkdir()
    finish(whole, *arguments)
    # A kill strikes some steps after it was ordered, so the next is ordered from wherever the job then resumes.
    in_a_save = 0
    for _ in range(KILLS):
        saved = [json.loads(path.read_text())["step"] for path in tmp_path.glob("snapshots/*/manifest-0.json")]
        step = max(saved, default=0) + draw.randint(1, 8)
        assert step <= epochs * resumable.STEPS_AN_EPOCH
        for mark in tmp_path.glob("hit*"):
            mark.unlink()
        kill = ["--at", draw.randrange(2), step, f"{draw.uniform(0, 0.008):.4f}", "KILL"]
        assert jobs.run_job(2, [*PROGRAM, *arguments, *kill], cwd=tmp_path).status != 0
        folders = sorted(tmp_path.glob("snapshots/snapshot-*"))
        in_a_save += any(not (folder / "manifest-0.json").exists() for folder in folders[-1:])
    assert resumed_step(finish(tmp_path, *arguments)) > 0
    assert results(tmp_path) == results(whole)
    print(f"{in_a_save} of {KILLS} kills left a snapshot half written")


@pytest.mark.slow
def test_a_kill_between_accumulated_batches_resumes_with_the_same_bits(tmp_path):
    arguments = ["--recipe", "--every", 2, "--epochs", 2]
    (whole := tmp_path / "whole").mkdir()
    finish(whole, *arguments)
    assert jobs.run_job(2, [*PROGRAM, *arguments, "--die", 1, 27], cwd=tmp_path).status != 0
    assert resumed_step(finish(tmp_path, *arguments)) == 26
    assert results(tmp_path) == results(whole)
    assert cellnet.load_checkpoint(whole / "final.ckpt")["ema_updates"].item() > 6


@pytest.mark.slow
@pytest.mark.compiles
@pytest.mark.timeout(1800)
def test_a_job_whose_shapes_change_has_the_same_bits_cold_warm_and_after_kills(tmp_path):
    def caches(name):
        return {"CELLNET_CACHE_DIR": str(tmp_path / name), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / name / "torch")}

    arguments = ["--widths", "--every", 2, "--epochs", 2]
    (whole := tmp_path / "whole").mkdir()
    outcome = finish(whole, *arguments, env=caches("first"))
    waits = re.findall(r"1 dynamic, (\d+) deferred, 0 refused", outcome.stdout)
    assert len(waits) == 2 and all(8 < int(count) < 24 for count in waits), outcome.output
    # The first kill comes while the shapes still wait, and the second when they have their graph.
    for step in 7, 31:
        killed = jobs.run_job(2, [*PROGRAM, *arguments, "--die", 1, step], env=caches("first"), cwd=tmp_path)
        assert killed.status != 0
    assert resumed_step(finish(tmp_path, *arguments, env=caches("second"))) == 30
    assert results(tmp_path) == results(whole)
    # An update that one rank ran compiled and the other op by op rounds differently, but that does not build up.
    first, second = (cellnet.load_checkpoint(whole / name) for name in ("final.ckpt", "final1.ckpt"))
    for name in "0.weight", "1.gamma", "6.weight":
        np.testing.assert_allclose(first[name].asnumpy(), second[name].asnumpy(), rtol=0, atol=1e-6)


@pytest.mark.slow
def test_a_restart_skips_the_step_that_one_set_lacks(unbroken, tmp_path):
    assert jobs.run_job(2, [*PROGRAM, "--sets", "--at", 1, 33, 0, "TERM"], cwd=tmp_path).status == 0
    newest = max(tmp_path.glob("snapshots1/snapshot-*"))
    assert sorted(path.name for path in newest.iterdir()) == ["manifest-1.json", "rank-1.safetensors"]
    (newest / "rank-1.safetensors").unlink()
    outcome = finish(tmp_path, "--sets")
    assert "is skipped, because rank-1.safetensors is missing" in outcome.stderr
    assert (resumed_step(outcome), results(tmp_path)) == (30, unbroken)


def test_cellnet_run_starts_a_killed_job_again(unbroken, tmp_path):
    command = [*jobs.CELLNET, "run", "-n", 2, "--max-restarts", 1, resumable.__file__, "--at", 1, 30, 0, "KILL"]
    outcome = jobs.run(command, cwd=tmp_path)
    assert (outcome.status, outcome.stderr.count("Restart 1 of 1")) == (0, 1), outcome.output
    assert results(tmp_path) == unbroken


@jobs.quick_under("mpirun")
def test_cellnet_run_gives_up_after_its_restarts(launcher):
    options = ["--launcher", launcher, "--max-restarts", 2]
    outcome = jobs.run([*jobs.CELLNET, "run", *options, "sh", "-c", "echo run; exit 3"])
    assert "Traceback" not in outcome.stderr
    assert (outcome.status, outcome.stdout.count("run\n")) == (3, 3)


def signalled(command, number, folder, env=None):
    """Start `command`, signal it while the job is paused, and let the job go on."""
    with subprocess.Popen(list(map(str, command)), cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            deadline = time.monotonic() + 200
            while not (folder / "paused").exists():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            process.send_signal(number)
            time.sleep(1)
            (folder / "paused").unlink()
            errors = process.communicate(timeout=100)[1]
        finally:
            jobs._end(process)
    assert process.returncode == 0, errors
    assert not (folder / "final.ckpt").exists()
    return int(re.search(r"saved after step (\d+)", errors)[1])


@pytest.mark.parametrize(
    ("launcher", "number", "step"),
    [("mpirun", signal.SIGTERM, 27), jobs.slow("torchrun", signal.SIGINT, 27)],
    indirect=["launcher"],
)
def test_a_signal_to_cellnet_run_saves_however_long_that_takes(launcher, number, step, unbroken, tmp_path):
    command = [*jobs.CELLNET, "run", "-n", 2, "--launcher", launcher, resumable.__file__, "--every", 1000]
    assert signalled([*command, "--pause", 27, "--slow-disk", 4], number, tmp_path) == step
    assert (resumed_step(finish(tmp_path)), results(tmp_path)) == (step, unbroken)


@pytest.mark.parametrize("launcher", ["mpirun"], indirect=True)
@pytest.mark.slow
def test_sigusr1_to_mpirun_saves_and_another_number_of_ranks_resumes(launcher, tmp_path):
    command, environment = jobs.command(2, [*PROGRAM, "--pause", "11"], launcher)
    assert signalled(command, signal.SIGUSR1, tmp_path, environment) == 11
    outcome = finish(tmp_path, ranks=3)
    assert resumed_step(outcome) == 11
    assert "taken on 2 rank(s) and this job has 3, so the bits will differ" in outcome.stderr
    # 768 - 11 * 32 samples are left of the first epoch, which makes 9 batches of 3 * 16. Later epochs have 16.
    assert json.loads((tmp_path / "log").read_text())[-1]["iteration"] == 11 + 9 + 2 * 16


def test_ctrl_c_reaches_a_program_without_a_snapshot_as_sigterm(launcher, tmp_path):
    program = "import signal; signal.signal(signal.SIGTERM, lambda *_: open('cleaned', 'w')); "
    program += "open('ready', 'w'); signal.pause()"
    command = [*jobs.CELLNET, "run", "--launcher", launcher, "--max-restarts", "1", sys.executable, "-c"]
    process = subprocess.Popen([*command, program], cwd=tmp_path)
    try:
        deadline = time.monotonic() + 100
        while not (tmp_path / "ready").exists():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    finally:
        jobs._end(process)
    assert (tmp_path / "cleaned").exists()


def hosts(*arguments):
    """The commands of two torchrun launchers with a rank each."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", *address]
    return [[*torchrun, f"--node-rank={host}", resumable.__file__, *map(str, arguments)] for host in range(2)]


@pytest.mark.slow
def test_two_hosts_lose_one_and_resume_to_the_weights_of_one_host(unbroken, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(max(1, len(launchers.cores()) // 2)))
    monkeypatch.setenv("CELLNET_TIMEOUT", "5")
    (first := tmp_path / "first").mkdir()
    (second := tmp_path / "second").mkdir()
    # A rank that is frozen closes no connection, like a host that has lost its power.
    commands = hosts("--at", 1, 43, 0, "STOP")
    lost = subprocess.Popen(commands[1], cwd=second, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        outcome = jobs.run(commands[0], cwd=first, timeout=200)
    finally:
        jobs._end(lost)
    assert outcome.status != 0 and "CELLNET_TIMEOUT" in outcome.stderr and "rank 1" in outcome.stderr, outcome.output
    assert outcome.ended_at - next(second.glob("hit*")).stat().st_mtime < 5 + 10
    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(lambda command, cwd: jobs.run(command, cwd=cwd), hosts(), [first, second]))
    assert [outcome.status for outcome in outcomes] == [0, 0], outcomes
    assert (resumed_step(outcomes[0]), results(first, second)) == (40, unbroken)
    assert not (second / "snapshots").exists()


@pytest.mark.slow
def test_cellnet_train_writes_the_same_final_checkpoint_after_a_kill(tmp_path):
    idx.write_folder(tmp_path / "data", ".", zipped=True)
    train = [*jobs.CELLNET, "train", "-n", 2, "--data", "data", "--batch-size", 4, "--epochs", 60]
    assert jobs.run([*train, "--out", "whole"], cwd=tmp_path).status == 0
    command = [*map(str, train), "--out", "killed", "--snapshot-every", "3"]
    process = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None and not any(tmp_path.glob("killed/snapshots/*/manifest-0.json")):
        time.sleep(0.01)
    jobs._end(process)
    assert not (tmp_path / "killed/final.ckpt").exists()
    assert resumed_step(jobs.run(command, cwd=tmp_path)) > 0
    for name in "final.ckpt", "ms_loss.txt":
        assert (tmp_path / "killed" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    other = jobs.run([*command, "--lr", "0.5"], cwd=tmp_path)
    assert other.status != 0 and "a run with --lr 0.02, not 0.5" in other.stderr and "Traceback" not in other.stderr


TROUBLED = """
import os, resource, sys
import numpy as np
from cellnet import Parameter, communication
from cellnet.train import Snapshot

communication.init()
rank = communication.get_rank()
weight = Parameter(np.zeros(100_000, np.float32))
if sys.argv[1] == "read-only" and os.getuid() == 0:
    os.seteuid(65534)
with Snapshot(f"{sys.argv[2]}/{rank}", steps=1, keep=1, replica_sets=[[0]]) as snapshot:
    snapshot.resume(weight=weight)
    if sys.argv[1] == "full" and rank == 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    for _ in range(2):
        weight.set_data(weight + rank + 1)
        snapshot.advance()
print(f"rank {rank} has {weight.asnumpy()[0]}")
"""


def test_a_full_disk_and_a_read_only_folder_are_named_and_lose_nothing():
    # Another user must be able to enter this folder, since root may write anywhere.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)

        def run(trouble):
            return jobs.run_job(2, [sys.executable, "-c", TROUBLED, trouble, folder], timeout=90)

        assert run("none").status == 0
        full = run("full")
        assert full.status != 0 and "snapshot of step 3 was not saved" in full.stderr, full.output
        assert "File too large" in full.stderr
        (folder / "1").chmod(0o555)
        locked = run("read-only")
        assert locked.status != 0 and re.search("cannot be written to .*: Permission denied", locked.stderr)
        (folder / "1").chmod(0o755)
        outcome = run("none")
        assert resumed_step(outcome) == 2 and "rank 1 has 8.0" in outcome.stdout, outcome.output
