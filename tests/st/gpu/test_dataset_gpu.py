"""Batches arrive on the GPU."""

import numpy as np
from torch.utils.data import DataLoader

from cellnet import dataset as ds
from cellnet.dataset._feed import feed


def test_batches_are_on_the_gpu_with_their_values(gpu_job):
    for source in (
        ds.NumpySlicesDataset(np.arange(5, dtype=np.uint32), shuffle=False).batch(3),
        DataLoader(range(5), 3),
    ):
        batches = [batch for (batch,) in feed(source).epoch(0)]
        assert all(batch.device.startswith("GPU") for batch in batches)
        assert [batch.tolist() for batch in batches] == [[0, 1, 2], [3, 4]]
