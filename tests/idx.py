"""Writes small folders of MNIST-format files."""

import gzip
import struct

import numpy as np


def encode(array):
    return struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def write_folder(folder, joint="-", zipped=False, counts=(70, 21)):
    """Images whose brightness gives their class away. Returns the arrays by file stem."""
    random = np.random.default_rng(0)
    arrays = {}
    for split, count in zip(("train", "t10k"), counts, strict=True):
        arrays[f"{split}-labels"] = labels = np.arange(count) % 10
        arrays[f"{split}-images"] = random.integers(0, 20, (count, 28, 28)) + 25 * labels[:, None, None]
    folder.mkdir(exist_ok=True)
    for stem, array in arrays.items():
        name, content = f"{stem}{joint}idx{array.ndim}-ubyte", encode(array)
        (folder / (name + ".gz" * zipped)).write_bytes(gzip.compress(content) if zipped else content)
    return arrays
