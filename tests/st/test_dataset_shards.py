"""Datasets in a job whose program sets no seed. Each test is one rank."""

import numpy as np
import pytest

from cellnet import communication
from cellnet import dataset as ds
from tests.st.ranks import gather

pytestmark = pytest.mark.usefixtures("job")


def test_shards_partition_a_new_order_in_each_epoch(monkeypatch):
    monkeypatch.setattr("cellnet._config.seed", None)
    rank, size = communication.get_rank(), communication.get_group_size()
    np.random.seed(rank)
    data = ds.NumpySlicesDataset(np.arange(24), num_shards=size, shard_id=rank)
    first, second = (np.concatenate(gather([n.item() for (n,) in data])).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(24))
    assert first != second


def test_generator_that_draws_its_data_gives_each_rank_its_own():
    np.random.seed()
    data = ds.GeneratorDataset(lambda: (np.random.rand() for _ in range(5)), "x")
    assert len(set(np.concatenate(gather([x.item() for (x,) in data])))) == 5 * communication.get_group_size()
