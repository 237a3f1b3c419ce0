"""The job that every contender runs: the LeNet of MindSpore's NCCL system test, with Momentum.

That test's constant weights and data drive the loss to exactly 0, where any two trainers agree. So here they are
random, and each rank has its own data.
"""

import math
from collections.abc import Callable

import numpy as np

BATCH = 32
BATCHES = 64
LEARNING_RATE = 0.01
MOMENTUM = 0.9
SHAPES = {"conv1": (6, 3, 5, 5), "conv2": (16, 6, 5, 5), "fc1": (120, 400), "fc2": (84, 120), "fc3": (10, 84)}

Batch = tuple[np.ndarray, np.ndarray]
#: Trains on the batch with the given index, and reads the loss back.
Step = Callable[[int], float]


def weights() -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        name: random.normal(0, 1 / math.sqrt(math.prod(shape[1:])), shape).astype(np.float32)
        for name, shape in SHAPES.items()
    }


def batches(rank: int) -> list[Batch]:
    random = np.random.default_rng(1 + rank)
    return [
        (random.standard_normal((BATCH, 3, 32, 32), np.float32), random.integers(0, 10, BATCH, np.int32))
        for _ in range(BATCHES)
    ]
