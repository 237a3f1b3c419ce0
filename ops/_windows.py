"""Padding for the sliding windows of convolution and pooling."""

from collections.abc import Sequence
from typing import Any

from cellnet import _checks
from cellnet._compat import old_spellings


def pad_mode(owner: str, mode: Any, padding: Sequence[int]) -> str:
    """The checked pad mode, which must be ``'pad'`` if there is `padding`."""
    mode = _checks.choice(owner, "pad_mode", old_spellings.pad_mode(mode), ("same", "valid", "pad"))
    if mode != "pad" and any(padding):
        raise ValueError(f"{owner}: padding {tuple(padding)} needs pad_mode='pad', but pad_mode is {mode!r}.")
    return mode


def pair(owner: str, name: str, value: Any, rank: int = 2) -> tuple[int, ...]:
    """A size for height and width, or for `rank` axes. MindSpore also writes it as ``(1, 1, height, width)``."""
    if isinstance(value, tuple | list) and len(value) == rank + 2 and tuple(value[:2]) == (1, 1):
        value = value[2:]
    return _checks.integers(owner, name, value, rank)


def sides(owner: str, padding: Any, rank: int = 2) -> tuple[int, ...]:
    """The padding before and after each axis, such as top, bottom, left, right. One number may stand for several."""
    if isinstance(padding, tuple | list) and len(padding) == rank:
        padding = [side for side in padding for _ in range(2)]
    return _checks.integers(owner, "padding", padding, 2 * rank, minimum=0)


def last_first(sides: Sequence[int]) -> list[int]:
    """`sides` in the order of torch's ``pad``."""
    return [side for axis in reversed(range(0, len(sides), 2)) for side in sides[axis : axis + 2]]


def same_padding(
    image: Sequence[int], kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> tuple[int, ...]:
    """The padding before and after each axis that gives ``ceil(size / stride)`` windows. An odd cell goes after."""
    result: list[int] = []
    for size, width, step, gap in zip(image, kernel, stride, dilation, strict=True):
        # For a size that is a symbol, `int` fixes only the remainder. Padding by a symbol takes minutes to compile.
        total = max(0, (width - 1) * gap - int((size - 1) % step))
        result += [total // 2, total - total // 2]
    return tuple(result)
