"""Programs that torch alone gets wrong, the fuzzer that looks for more, and the rungs below a finished step."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import cellnet
from cellnet import CellnetWarning, Parameter, Tensor, _messages, compiler, jit, nn, ops
from cellnet.compiler._backends import ladder, pipeline, torch_compile
from cellnet.compiler._backends.cpu import assembly, codegen
from tests.fuzz import compare
from tests.miscompiled import Copies, InPlace, run_in_both_modes


@pytest.mark.compiles
@pytest.mark.parametrize("rung", ["finished step", "pieces", "torch.compile"])
def test_copies_and_in_place_operations_keep_their_order_when_compiled(rung, monkeypatch):
    if rung == "torch.compile":
        monkeypatch.setattr(ladder, "BACKENDS", ladder.BACKENDS[-1:])
    with compare.in_pieces(outcome := compare.Outcome()) if rung == "pieces" else contextlib.nullcontext():
        (expected, _), (found, counts) = run_in_both_modes(
            lambda: nn.SequentialCell(Copies(), InPlace(1e-12), InPlace(0))
        )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    if rung == "pieces":
        assert outcome.counts == {"graphs in pieces": 1}, outcome.findings
    assert counts.rungs == (rung.replace("pieces", "finished step"),)


@pytest.mark.parametrize("view", [lambda w: w[:], lambda w: w.T, lambda w: w[::-1][::-1] * 1], ids=["all", "T", "copy"])
@pytest.mark.parametrize("as_attribute", [False, True])
def test_a_tensor_that_shares_memory_with_the_state_sees_its_update(view, as_attribute, recwarn):
    weight, held = Parameter([[1.0, 2.0], [2.0, 3.0]]), {"x": Tensor(np.zeros((2, 2), np.float32))}

    @jit
    def update(x):
        ops.assign(weight, weight * 2)
        return (held["x"] if as_attribute else x) + 0

    update(held["x"])
    held["x"] = view(weight)
    assert update(held["x"] + 0 if as_attribute else held["x"]).tolist() == held["x"].tolist()
    shares = held["x"].tolist() == weight.tolist()
    # An attribute with other strides is traced anew, and then is state.
    is_state = as_attribute and not held["x"].to_torch().is_contiguous()
    assert compiler.stats(update).op_by_op_calls == len(recwarn) == (shares and not is_state)


@pytest.mark.compiles
def test_a_view_of_a_result_whose_strides_torch_is_unsure_of_is_compiled():
    cellnet.set_context(compile=True)

    def enlarged(x):
        return torch.nn.functional.interpolate(x.movedim(2, 0), scale_factor=2).reshape(-1, 4)

    function, x = jit(enlarged), torch.randn(8, 2, 4)
    assert function(x).equal(enlarged(x)) and compiler.stats(function).rungs == ("finished step",)


@pytest.mark.compiles
def test_two_slices_of_one_written_buffer_are_not_compiled():
    cellnet.set_context(compile=True)
    buffer = torch.zeros(3)
    head, tail = buffer[:2], buffer[1:]
    function = jit(lambda x: (head.add_(x), tail * 1)[1])
    with pytest.warns(CellnetWarning, match="two slices"):
        assert function(torch.ones(2)).tolist() == [1, 0]
    assert compiler.stats(function).rungs == ("traced",)


def test_a_tensor_attribute_may_have_any_strides():
    values, held = np.arange(6, dtype=np.float32).reshape(2, 3), {}
    function = jit(lambda x: (held["table"] + x).T.reshape(-1))
    for held["table"] in (Tensor(values).T, Tensor(values.T), Tensor(values).T):
        assert function(Tensor(1.0)).tolist() == [1, 2, 3, 4, 5, 6]
    assert compiler.stats(function).op_by_op_calls == 0


@pytest.mark.parametrize("shape", [(4, 8, 6, 1), (4, 8, 1, 6), (1, 8, 3, 5)])
@pytest.mark.parametrize("build", [nn.BatchNorm2d, torch.nn.BatchNorm2d, torch.nn.InstanceNorm2d])
def test_batch_norms_gradient_is_right_on_any_strides(build, shape, each_mode):
    norm, (samples, channels, *image) = nn.SequentialCell(build(8)).set_train(), shape
    x, seed = torch.randn(samples, image[0] * image[1], channels), torch.randn(shape)
    strides = [1 if size == 1 else step for size, step in zip(shape, (x[0].numel(), 1, image[1] * 8, 8), strict=True)]

    def by_formula(x):
        y, axes = x.as_strided(shape, strides), (2, 3) if build is torch.nn.InstanceNorm2d else (0, 2, 3)
        return ((y - y.mean(axes, True)) * (y.var(axes, False, True) + 1e-5).rsqrt() * seed).sum()

    slope = cellnet.grad(lambda x: (norm(Tensor(x.to_torch().as_strided(shape, strides))) * Tensor(seed)).sum())
    torch.testing.assert_close(slope(Tensor(x)).to_torch(), torch.func.grad(by_formula)(x), rtol=1e-3, atol=1e-4)


def test_group_norm_learns_from_channels_last_data():
    norm, x = nn.GroupNorm(2, 4), torch.randn(2, 3, 5, 4).permute(0, 3, 1, 2)
    slope = cellnet.grad(lambda x: norm(x).square(), None, norm.gamma)
    torch.testing.assert_close(slope(Tensor(x)).to_torch(), slope(Tensor(x.contiguous())).to_torch())


@pytest.mark.parametrize(
    ("seeds", "size", "fewest"),
    [
        pytest.param(range(1, 6), 1, 3, id="a few traced"),
        pytest.param([0], 2, 2, marks=pytest.mark.compiles, id="a few compiled"),
        pytest.param(range(1, 16), 1, 7, marks=pytest.mark.slow, id="traced"),
        pytest.param([0], 8, 7, marks=[pytest.mark.compiles, pytest.mark.slow], id="compiled"),
    ],
)
def test_random_programs_give_the_same_numbers_in_every_mode(seeds, size, fewest, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_SIZE_ASSERTS", "1")
    outcome = compare.Outcome()
    for seed in seeds:
        compare.check(seed, size, size > 1, outcome)
    assert not outcome.findings
    assert outcome.counts["finished step" if size > 1 else "traced"] >= fewest


@pytest.mark.parametrize(
    ("seeds", "size"),
    [
        pytest.param(range(4, 7), 1, id="a few traced"),
        pytest.param([0], 4, marks=[pytest.mark.compiles, pytest.mark.slow], id="compiled"),
    ],
)
def test_random_programs_give_the_same_numbers_when_a_size_changes(seeds, size):
    outcome = compare.Outcome()
    for seed in seeds:
        compare.check(seed, size, size > 1, outcome, dynamic=True)
    assert not outcome.findings
    assert outcome.counts["dynamic/torch.compile" if size > 1 else "dynamic/traced"] >= 2


@pytest.mark.compiles
@pytest.mark.slow
def test_random_programs_give_the_same_numbers_on_the_kernels():
    outcome = compare.Outcome()
    with compare.kernels_at_any_size(outcome):
        compare.check(0, 16, False, outcome, kernels=True)
    assert not outcome.findings
    assert outcome.kernels.keys() >= {"Winograd", "Depthwise", "Normalization", "Attention", "Recurrence"}


def fail(*_):
    raise ImportError("cannot import name 'moved'")


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("broken", "rung", "message"),
    [
        ([(codegen, "_function", lambda tree: (_ for _ in ()).throw(KeyError("call")))], "torch.compile", "'call'"),
        ([(pipeline, "optimized", fail)], "torch.compile", "ImportError: cannot import name 'moved'"),
        ([(assembly, "finished", fail), (torch_compile, "compiled", fail)], "traced", "cannot import name 'moved'"),
    ],
    ids=["Inductor's code has changed", "a pass fails", "a name has moved"],
)
def test_a_failed_build_drops_to_a_rung_that_works_and_says_so(broken, rung, message, monkeypatch):
    cellnet.set_context(compile=True)
    for patch in [*broken, (_messages, "_warned", set()), (ladder, "_fallbacks", {}), (torch_compile, "_built", {})]:
        monkeypatch.setattr(*patch)
    total = Parameter(0.0)
    function = jit(lambda x: total.set_data(total + x * 0.375) + 0)
    with pytest.warns(CellnetWarning, match=message), compiler.explain() as report:
        assert [function(Tensor(8.0)).item() for _ in range(2)] == [3, 6]
    assert compiler.stats(function).rungs == (rung,)
    assert rung in str(report).partition("\n")[0]


@pytest.mark.compiles
def test_a_step_is_compiled_when_torch_and_the_caches_are_on_paths_with_spaces(tmp_path):
    folder = tmp_path / "Jo's new project"
    folder.mkdir()
    (folder / "torch").symlink_to(Path(torch.__file__).parent)
    (folder / "cellnet").symlink_to(Path(cellnet.__file__).parent)
    program = f"""
import torch, cellnet
assert "new project" in torch.__file__ and "new project" in cellnet.__file__
function = cellnet.jit(lambda x: (x @ x).sin().sum())
assert abs(function(torch.ones(2, 2)) - {4 * np.sin(2)}) < 1e-5
assert cellnet.compiler.stats(function).rungs == ("finished step",)
"""
    places = dict.fromkeys(("PYTHONPATH", "CELLNET_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), str(folder))
    run = subprocess.run([sys.executable, "-c", program], env=os.environ | places, cwd=folder, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
