"""Ways to deal a data set's samples out to clients. Every rank that makes the same call gets the same answer."""

from typing import Any

import numpy as np

from cellnet import _checks

_ATTEMPTS = 1000


def even_partition(samples: int, clients: int, seed: int = 2020) -> list[np.ndarray]:
    """Each client's indices into `samples` samples, drawn at random. The sizes differ by 1 at most.

    >>> [len(part) for part in even_partition(10, 4)]
    [3, 3, 2, 2]
    """
    owner = "even_partition"
    samples, clients = _checks.integer(owner, "samples", samples), _checks.integer(owner, "clients", clients)
    if clients > samples:
        raise ValueError(f"{owner}: {samples} samples are too few for {clients} clients. Use fewer clients.")
    return np.array_split(_random(owner, seed).permutation(samples), clients)


def dirichlet_partition(
    labels: Any, clients: int, alpha: float, seed: int = 2020, min_size: int = 10
) -> list[np.ndarray]:
    """Each client's indices into `labels`, with each class cut by shares that are drawn from Dirichlet(`alpha`).

    A client that already has an even part of all samples gets none of the later classes.

    Args:
        alpha: The smaller it is, the fewer clients share a class.
        min_size: All is drawn again, up to 1,000 times, while a client has fewer samples than this.
    """
    owner, labels = "dirichlet_partition", np.asarray(labels)
    clients, min_size = _checks.integer(owner, "clients", clients), _checks.integer(owner, "min_size", min_size, 0)
    if not _checks.number(owner, "alpha", alpha):
        raise ValueError(f"{owner}: alpha must be above 0, but got {alpha}.")
    if labels.ndim != 1 or labels.dtype.kind not in "iubUS":
        raise ValueError(
            f"{owner}: labels must hold one integer or string for each sample, but got {labels.dtype} of shape "
            f"{labels.shape}."
        )
    if len(labels) < max(clients * min_size, 1):
        raise ValueError(
            f"{owner}: {len(labels)} samples are too few for {clients} clients with {min_size} each. Use fewer clients."
        )
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    random = _random(owner, seed)
    for _ in range(_ATTEMPTS):
        parts = _deal(classes, clients, alpha, random)
        if parts and min(map(len, parts)) >= min_size:
            return parts
    raise ValueError(
        f"{owner}: none of {_ATTEMPTS} draws gave each of {clients} clients {min_size} samples at alpha {alpha}. "
        "Raise alpha, or use fewer clients."
    )


def _deal(classes: list[np.ndarray], clients: int, alpha: float, random: np.random.RandomState) -> list[np.ndarray]:
    """One draw, or no parts if it has failed."""
    even = sum(map(len, classes)) / clients
    parts = [np.empty(0, np.int64)] * clients
    for members in map(random.permutation, classes):
        shares = np.where([len(part) < even for part in parts], random.dirichlet([alpha] * clients), 0)
        if not 0 < shares.sum() < np.inf:  # At a tiny alpha the shares underflow.
            return []
        cuts = (np.cumsum(shares / shares.sum()) * len(members)).astype(int)[:-1]
        parts = [np.concatenate(pair) for pair in zip(parts, np.split(members, cuts), strict=True)]
    return parts


def _random(owner: str, seed: int) -> np.random.RandomState:
    # Unlike NumPy's newer generators, this one is promised to give the same numbers in every version.
    return np.random.RandomState(_checks.integer(owner, "seed", seed, minimum=0))
