"""Reads CelebA's lists of images."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cellnet._io import image_files, text_files
from cellnet._io.data_error import DataError

_PARTITIONS = {"train": "0", "valid": "1", "test": "2"}


def read_split(folder: Path, usage: str, extensions: Sequence[str] | None) -> tuple[list[Path], np.ndarray]:
    """The images that have one of `extensions`, and a row of 0s and 1s for the attributes of each."""
    lines = _words(path := folder / "list_attr_celeba.txt")
    count, attributes = next(lines, []), next(lines, [])
    endings, wanted = image_files.endings_of(extensions), None
    if usage != "all":
        wanted = {words[0] for words in _words(folder / "list_eval_partition.txt") if words[1:] == [_PARTITIONS[usage]]}
    images, marks, listed = [], bytearray(), 0
    for listed, (name, *values) in enumerate(lines, 1):
        if len(values) != len(attributes) or not set(values) <= {"1", "-1", "0"}:
            raise DataError(f"{path}: image {listed}, {name}, must have 1 or -1 for {len(attributes)} attributes.")
        if (wanted is None or name in wanted) and name.lower().endswith(endings):
            images.append(folder / name)
            marks += bytes(value == "1" for value in values)
    if count != [str(listed)]:
        raise DataError(f"{path} lists {listed} images, but its first line is {' '.join(count)!r:.40}. Is it cut off?")
    if not images:
        raise DataError(f"{path} lists no image for usage={usage!r} and these extensions.")
    return images, np.array(marks).reshape(len(images), len(attributes)).astype(np.uint32)


def _words(path: Path) -> Iterator[list[str]]:
    return filter(None, map(str.split, text_files.Lines(path)))
