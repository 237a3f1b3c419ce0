"""Random tensors. They draw from the stream that `set_seed` seeds, anew in each run of a graph.

A function that is given a `seed` draws from that seed's own stream instead, and a step that does so runs op by op.
"""

from collections.abc import Sequence
from typing import Any

import torch

from cellnet import _checks, _config
from cellnet.common import Tensor, _tracing, float32, int64
from cellnet.common._wrapping import optional_dtype, sizes, torch_dtype, unwrap, wrap
from cellnet.ops._declaration import op

_streams: dict[tuple[int, torch.device], torch.Generator] = {}


def _stream(seed: int | None) -> dict[str, Any]:
    """The keyword arguments that make a torch function draw from the right stream."""
    if seed is None:
        return {}
    key = _checks.integer("A random function", "seed", seed, minimum=0), _config.device()
    _tracing.refuse("draws random numbers with a seed of its own, in place of set_seed")
    if key not in _streams:
        _streams[key] = torch.Generator(key[1]).manual_seed(seed)
    return {"generator": _streams[key]}


def _draw(function: Any, *args: Any, dtype: Any, seed: int | None) -> Tensor:
    return wrap(function(*args, dtype=optional_dtype(dtype), device=_config.device(), **_stream(seed)))


@op()
def rand(*size: Any, dtype: Any = None, seed: int | None = None) -> Tensor:
    """Uniform from 0 up to but without 1."""
    return _draw(torch.rand, sizes(*size), dtype=dtype, seed=seed)


@op()
def randn(*size: Any, dtype: Any = None, seed: int | None = None) -> Tensor:
    """Standard normal."""
    return _draw(torch.randn, sizes(*size), dtype=dtype, seed=seed)


@op()
def randint(low: int, high: int, size: Sequence[int], seed: int | None = None, *, dtype: Any = None) -> Tensor:
    """Integers from `low` to ``high - 1``, by default in int64."""
    return _draw(torch.randint, low, high, sizes(size), dtype=dtype or int64, seed=seed)


@op()
def rand_like(input: Tensor, seed: int | None = None, *, dtype: Any = None) -> Tensor:
    """`rand` with the shape of `input`, and by default its dtype."""
    return rand(input.shape, dtype=dtype or input.dtype, seed=seed)


@op()
def randn_like(input: Tensor, seed: int | None = None, *, dtype: Any = None) -> Tensor:
    """`randn` with the shape of `input`, by default in float32."""
    return randn(input.shape, dtype=dtype, seed=seed)


@op()
def standard_normal(shape: Sequence[int], seed: int | None = None) -> Tensor:
    """Standard normal, in float32."""
    return randn(shape, seed=seed)


@op()
def normal(shape: Sequence[int], mean: Any, stddev: Any, seed: int | None = None) -> Tensor:
    """Normal with the given mean and standard deviation."""
    return randn(shape, seed=seed) * stddev + mean


@op()
def uniform(shape: Sequence[int], minval: Any, maxval: Any, seed: int | None = None, dtype: Any = float32) -> Tensor:
    """Uniform from `minval` up to but without `maxval`, over the integers if `dtype` holds those."""
    if torch_dtype(dtype).is_floating_point:
        return (rand(shape, seed=seed) * (maxval - minval) + minval).to(dtype)
    return (randint(0, 2**62, shape, seed) % (maxval - minval) + minval).to(dtype)


@op(method=True, in_place=True)
def bernoulli(input: Tensor, p: Any = 0.5, seed: int | None = None) -> Tensor:
    """Like `input`, with each element 1 at the probability `p`, and otherwise 0."""
    if not isinstance(p, Tensor):
        _checks.number("bernoulli", "p", p, maximum=1.0)
    return (rand(input.shape, seed=seed) < p).to(input.dtype)


@op(method=True)
def multinomial(input: Tensor, num_samples: int, replacement: bool = True, seed: int | None = None) -> Tensor:
    """int32 indices into the last axis, drawn in proportion to the weights in `input`."""
    return wrap(torch.multinomial(unwrap(input), num_samples, replacement, **_stream(seed)).int())


@op()
def randperm(n: int, seed: int = 0, offset: int = 0, dtype: Any = int64) -> Tensor:
    """The numbers from 0 to ``n - 1`` in a random order. A `seed` of 0 or -1 means none."""
    _checks.only("randperm", "offset", offset, 0)
    return _draw(torch.randperm, int(n), dtype=dtype, seed=seed if seed > 0 else None)


@op()
def shuffle(x: Tensor, seed: int | None = None) -> Tensor:
    """The rows of `x` in a random order."""
    return x[_draw(torch.randperm, len(x), dtype=int64, seed=seed)]


@op(synonyms=True)
def gumbel_softmax(logits: Tensor, tau: float = 1.0, hard: bool = False, dim: int = -1) -> Tensor:
    """A softmax at temperature `tau` with Gumbel noise. With `hard` it is one-hot, and keeps the gradient."""
    noise = -(-rand(logits.shape)._data.clamp(min=1e-20).log()).log()
    soft = ((unwrap(logits) + noise) / _checks.number("gumbel_softmax", "tau", tau, minimum=1e-30)).softmax(dim)
    if hard:
        soft = torch.zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1) + (soft - soft.detach())
    return wrap(soft).to(logits.dtype)
