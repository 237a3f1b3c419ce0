"""Checks of the collectives that hold on any device and in any mode, against one process in float64 PyTorch."""

import numpy as np
import torch

import cellnet
from cellnet import Tensor, communication, compiler, ops
from cellnet.communication import GlobalComm

WORLD = GlobalComm.WORLD_COMM_GROUP
REDUCTIONS = {"sum": torch.sum, "max": torch.amax, "min": torch.amin, "prod": torch.prod, "avg": torch.mean}


def in_mode(function):
    """`function`, as one graph if the context is in graph mode."""
    return cellnet.jit(function) if cellnet.get_context("mode") == cellnet.GRAPH_MODE else function


def run(function, *inputs, calls=3):
    """``function(*inputs)`` in the context's mode, which must not fall back. On a GPU a third call is a replay."""
    function = in_mode(function)
    for _ in range(calls):
        result = function(*inputs)
    assert compiler.stats(function).op_by_op_calls == 0
    return result


def draw(seed, *shape):
    return np.random.default_rng(seed).uniform(0.5, 2, shape).astype(np.float32)


def cases(group):
    """By name: a collective, and what it gives each rank as a function of the stacked inputs of all ranks."""
    size = communication.get_group_size(group)
    found = {
        f"all_reduce_{op}": (ops.AllReduce(op, group), lambda xs, f=f: [f(xs, 0)] * size)
        for op, f in REDUCTIONS.items()
    }
    for op in ("sum", "avg"):
        found[f"reduce_scatter_{op}"] = ops.ReduceScatter(op, group), lambda xs, f=REDUCTIONS[op]: f(xs, 0).chunk(size)
    found["all_gather"] = ops.AllGather(group), lambda xs: [torch.cat(list(xs))] * size
    for split, concat in ((0, 0), (0, 1), (-1, 0)):
        found[f"all_to_all_{split}_{concat}"] = (
            ops.AlltoAll(size, split, concat, group),
            lambda xs, s=split, c=concat: [torch.cat([x.chunk(size, s)[n] for x in xs], c) for n in range(size)],
        )
    return found


def check_values_and_gradients(group=WORLD):
    """Every case, in one graph. The loss is the sum over the ranks of each one's output times its own weights."""
    rank, size = communication.get_rank(group), communication.get_group_size(group)
    inputs = draw(0, size, 2 * size, 3 * size)
    table, expected, sens = cases(group), [], []
    for _, joined in table.values():
        xs = torch.tensor(inputs, dtype=torch.float64, requires_grad=True)
        ys = torch.stack(list(joined(xs)))
        weights = draw(1, *ys.shape)
        (ys * torch.tensor(weights)).sum().backward()
        expected.append((ys[rank].detach().numpy(), xs.grad[rank].numpy()))
        sens.append(Tensor(weights[rank]))

    def everything(x, sens):
        return [
            cellnet.value_and_grad(op, sens_param=True)(x, dy) for (op, _), dy in zip(table.values(), sens, strict=True)
        ]

    for name, actual, wanted in zip(table, run(everything, Tensor(inputs[rank]), sens), expected, strict=True):
        for got, want in zip(actual, wanted, strict=True):
            assert (got.shape, got.dtype) == (want.shape, cellnet.float32), name
            np.testing.assert_allclose(got.asnumpy(), want, rtol=1e-5, err_msg=name)


def check_broadcast(group=WORLD):
    rank, root = communication.get_rank(group), communication.get_group_size(group) - 1
    broadcast = ops.Broadcast(root, group)
    x, count = Tensor(draw(rank, 3, 2)), Tensor(rank, cellnet.int16)

    def both(x, count):
        return broadcast((x.T, count)), cellnet.grad(lambda x: broadcast((x,))[0] * (rank + 2))(x)

    (y, number), gradient = run(both, x, count)
    np.testing.assert_array_equal(y.asnumpy(), draw(root, 3, 2).T)
    assert (number.item(), number.dtype, count.item()) == (root, cellnet.int16, rank)
    np.testing.assert_array_equal(gradient.asnumpy(), np.full((3, 2), rank + 2))


def check_pipeline(group=WORLD):
    """Each rank multiplies what the one before it sends by its own weight. The last one has the loss."""
    rank, size = communication.get_rank(group), communication.get_group_size(group)
    weights = torch.tensor(draw(0, size, 2, 3), dtype=torch.float64, requires_grad=True)
    loss = weights.prod(0).square()
    loss.sum().backward()

    def stage(weight):
        y = weight * ops.Receive(7, rank - 1, [2, 3], cellnet.float32, group, group)(weight) if rank else weight
        return ops.Send(7, rank + 1, group, group)(y) if rank < size - 1 else y * y

    y, gradient = run(cellnet.value_and_grad(stage), Tensor(draw(0, size, 2, 3)[rank]))
    expected = loss if rank == size - 1 else weights[: rank + 1].prod(0)
    np.testing.assert_allclose(y.asnumpy(), expected.detach(), rtol=1e-5)
    np.testing.assert_allclose(gradient.asnumpy(), weights.grad[rank], rtol=1e-5)
