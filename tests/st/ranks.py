"""Helpers for tests that run as one rank of a job."""

import numpy as np
import torch.distributed as dist

import cellnet
from cellnet import communication

MODES = {
    "pynative": {"mode": cellnet.PYNATIVE_MODE},
    "traced": {"mode": cellnet.GRAPH_MODE, "compile": False},
    "compiled": {"mode": cellnet.GRAPH_MODE, "compile": True},
}


def data_parallel(mean=True):
    cellnet.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=mean)
    return communication.get_rank(), communication.get_group_size()


def gather(value):
    """Every rank's `value`, by a route that is not cellnet's."""
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def assert_same_bits_on_all_ranks(cell):
    first, *others = gather({name: p.asnumpy().tobytes() for name, p in cell.parameters_and_names()})
    for other in others:
        assert [name for name in first if other[name] != first[name]] == []


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=tolerance, err_msg=name)
