"""A branch on a tensor's value gives PyNative's result, and stays in a graph."""

import random
import sys

import numpy as np
import pytest
import torch

import cellnet
from cellnet import CellnetWarning, Parameter, Tensor, jit, nn, ops
from cellnet.compiler import stats

pytestmark = pytest.mark.usefixtures("graph_mode")


def how(target):
    """Traces, graphs and op-by-op calls."""
    counts = stats(target)
    return counts.traces, len(counts.graphs), counts.op_by_op_calls


class SkipOnOverflow(nn.Cell):
    """Accumulates two gradients, then updates unless one was not finite."""

    def __init__(self, rates=0.1):
        super().__init__()
        self.net = nn.Dense(1, 1, weight_init="ones", has_bias=False)
        self.optimizer = nn.Momentum(self.net.trainable_params(), rates, 0.0)
        self.total = Parameter(Tensor([[0.0]]), requires_grad=False)
        self.scale = Parameter(8.0, requires_grad=False)
        self.step = Parameter(0, requires_grad=False)

    def construct(self, x):
        loss, grad = ops.value_and_grad(lambda x: self.net(x).sum() * self.scale, None, self.net.weight)(x)
        self.total += grad / self.scale
        self.step += 1
        overflow = Tensor.from_torch(~self.total.to_torch().isfinite().all())
        if self.step % 2 == 0:
            if not overflow:
                self.optimizer((self.total,))
            if overflow:
                self.scale.set_data(self.scale / 2)
            self.total.set_data(0.0)
        return loss, overflow


@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.compiles)])
def test_accumulating_and_skipping_on_overflow_is_one_graph(compile):
    cellnet.set_context(compile=compile)
    cell = SkipOnOverflow(rates=[0.1, 0.01, 0.001])
    seen = []
    for value in (1.0, 2.0, np.inf, 1.0, 4.0, 6.0):
        _, overflow = cell(Tensor([[value]]))
        seen.append((round(cell.net.weight.item(), 5), cell.scale.item(), overflow.item()))
    assert seen == [(1, 8, False), (0.7, 8, False), (0.7, 8, True), (0.7, 4, True), (0.7, 4, False), (0.6, 4, False)]
    assert cell.optimizer.global_step.item() == 2
    assert (how(cell), stats(cell).compiled) == ((1, 1, 0), compile)


def test_nan_on_the_side_not_taken_reaches_neither_value_nor_gradient():
    function = jit(cellnet.value_and_grad(lambda x: x**0.5 if x > 0 else x * 3))
    assert [[part.item() for part in function(Tensor(x))] for x in (4.0, -4.0)] == [[2, 0.25], [-12, 3]]
    assert how(function) == (1, 1, 0)


def test_a_guarded_division_or_lookup_does_not_fail_on_the_side_not_taken():
    table = torch.tensor([10, 20])
    divide = jit(lambda a, b: a // b if b != 0 else a)
    look_up = jit(lambda n: Tensor.from_torch(table.index_select(0, n.to_torch())) if n < 2 else -n)
    assert [divide(Tensor(6), Tensor(b)).item() for b in (0, 2)] == [6, 3]
    assert [look_up(Tensor([n])).item() for n in (5, 1)] == [-5, 20]
    assert how(divide) == how(look_up) == (1, 1, 0)


def test_sides_with_different_results_are_graphs_of_their_own():
    function = jit(lambda x: (x[:1], "short") if x.sum() > 0 else {"all": x})
    assert function(Tensor([-1.0, -2.0]))["all"].tolist() == [-1, -2]
    part, word = function(Tensor([1.0, 2.0]))
    assert (part.tolist(), word, how(function)) == ([1], "short", (1, 3, 0))


def test_only_the_side_taken_draws_random_numbers():
    def noisy(x):
        return x + Tensor.from_torch(torch.rand(())) if x > 0 else x

    def results(function):
        cellnet.set_seed(3)
        return [function(Tensor(x)).item() for x in (-1.0, 1.0, -1.0, 1.0)]

    traced = jit(noisy)
    assert results(traced) == results(noisy)
    assert how(traced) == (1, 3, 0)


def test_a_label_is_checked_only_on_the_side_that_uses_it():
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    function = jit(lambda x, y: loss(x, y) if y[0] < 2 else x.sum())
    assert function(Tensor([[1.0, 1.0]]), Tensor([7])).item() == 2
    assert function(Tensor([[1.0, 1.0]]), Tensor([1])).item() == pytest.approx(np.log(2))
    assert stats(function).op_by_op_calls == 0


def test_a_view_from_before_a_read_of_the_flag_sees_a_later_write():
    weight = Parameter(Tensor([[1.0, 2.0]]))

    @jit
    def function(x):
        column = weight.to_torch().t()
        if x.sum() > 0:
            weight.set_data(weight * 2)
        return x @ Tensor.from_torch(column)

    assert [function(Tensor([[x, x]])).item() for x in (-1.0, 1.0, 1.0)] == [-3, 6, 12]
    assert how(function) == (1, 3, 0)


def test_a_flag_that_is_written_between_two_tests_is_read_twice():
    flag = Parameter(Tensor(True), requires_grad=False)

    @jit
    def function(x):
        if flag:
            flag.set_data(Tensor(False))
            x = x + 1
        return x + 10 if flag else x

    assert [function(Tensor(0.0)).item() for _ in range(2)] == [1, 0]


def test_torch_code_may_branch_too():
    function = jit(lambda x: x * 2 if x.to_torch().gt(0).all() else x)
    assert ([function(Tensor(x)).item() for x in (1.0, -1.0)], how(function)) == ([2, -1], (1, 1, 0))


def test_one_side_may_need_the_slower_tracer():
    weight = Parameter(3.0)
    function = jit(lambda x: Tensor.from_torch((x * 2).to_torch().unsqueeze_(0)) if x * weight > 0 else x.reshape(1))
    assert ([function(Tensor(x)).item() for x in (1.0, -1.0)], stats(function).op_by_op_calls) == ([2, -1], 0)


def test_a_tensor_with_several_elements_has_no_truth_value(each_mode):
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        jit(lambda x: 1 if x else 0)(Tensor([1.0, 2.0]))


def test_a_loop_on_a_value_runs_op_by_op():
    def halve(x):
        while x > 1:
            x = x / 2
        return x

    function = jit(halve)
    with pytest.warns(CellnetWarning, match=f":{halve.__code__.co_firstlineno + 1} branches or loops"):
        assert [function(Tensor(x)).item() for x in (2.0**40, 3.0)] == [1, 0.75]


def fail(log):
    raise ValueError("too large")


@pytest.mark.parametrize(
    "effect", [lambda log: log.append(1), lambda log: print("large"), lambda log: sys.exit(1), fail]
)
def test_python_effects_on_the_side_not_taken_do_not_happen(effect, capsys):
    log = []

    @jit
    def function(x):
        if x > 5:
            effect(log)
        return x + 1

    with pytest.warns(CellnetWarning, match="op by op"):
        assert function(Tensor(1.0)).item() == 2
    assert (log, capsys.readouterr().out) == ([], "")


def random_statements(rng, budget, depth=0):
    """Lines of a program over the tensors a and b and the Parameters p and q, with at most `budget[0]` branches."""

    def value():
        x, y = rng.choice("abpq"), rng.choice("abpq")
        forms = [f"{x} + {y}", f"{x} * 0.5 - {y}", f"({x} * {y}).abs() ** 0.5", f"{x}.T * 1", f"{x} @ {y} * 0.1"]
        return rng.choices([*forms, f"{x} ** 0.5", f"slope({x})"], [4, 4, 2, 2, 1, 0.3, 0.5])[0]

    lines = []
    for _ in range(rng.randint(1, 3) if depth else 5):
        kind = rng.random()
        if kind < 0.4 and budget[0]:
            budget[0] -= 1
            lines.append(f"if {rng.choice(['', 'not '])}{rng.choice('abpq')}.sum() > {rng.uniform(-1, 1)}:")
            lines += ["    " + line for line in random_statements(rng, budget, depth + 1)]
            if rng.random() < 0.5:
                lines += ["else:", *("    " + line for line in random_statements(rng, budget, depth + 1))]
        elif kind < 0.6:
            lines.append(f"{rng.choice('pq')}.set_data({value()})")
        elif kind < 0.7:
            lines.append(f"{rng.choice('pq')}.to_torch()[{rng.randint(0, 1)}].mul_(-0.5)")
        else:
            lines.append(f"{rng.choice('ab')} = {value()}")
    return [*lines, f"return {value()}, b"] if not depth or rng.random() < 0.15 else lines


@pytest.mark.parametrize("seed", range(30))
def test_random_branching_programs_give_pynatives_results_and_state(seed):
    source = "\n    ".join(["def program(a, b):", *random_statements(random.Random(seed), budget=[3])])

    def history(wrap):
        draw = np.random.default_rng(seed).standard_normal
        names = {name: Parameter(draw((2, 2), np.float32)) for name in "pq"}
        names["slope"] = cellnet.grad(lambda x: (x * x * x).sum() * 0.1)
        exec(source, names)
        program = wrap(names["program"])
        inputs = [[Tensor(draw((2, 2), np.float32)) for _ in "ab"] for _ in range(8)]
        return program, [[t.asnumpy() for t in (*program(*pair), names["p"], names["q"])] for pair in inputs]

    cellnet.set_context(mode=cellnet.PYNATIVE_MODE)
    (_, expected), (program, found) = history(lambda function: function), history(jit)
    np.testing.assert_array_equal(found, expected, err_msg=source)
    assert (stats(program).traces, stats(program).op_by_op_calls) == (1, 0)
