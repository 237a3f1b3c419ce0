"""A two-rank run whose stream shuffles with NumPy's global generator.

``own`` is its snapshot from before the ranks shared such draws, and ``shared`` one from after. ``rest.json`` has the
samples that each rank of an unbroken run got after that step.
"""

import numpy as np

from cellnet import dataset
from cellnet.communication import get_rank
from cellnet.train import Snapshot


def run(folder, stop_at=None):
    data, seen = dataset.GeneratorDataset(lambda: iter(np.random.permutation(12)[get_rank() :: 2]), "n"), []
    with Snapshot(folder, keep=1) as snapshot:
        snapshot.resume()
        for _ in snapshot.epochs(2):
            for (number,) in snapshot.batches(data):
                seen.append(number.item())
                if len(seen) == stop_at:
                    snapshot.save()
                    return seen
    return seen
