"""What ``cellnet train`` reads, and how it shares it out."""

import contextlib
import gzip
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cellnet import cli
from cellnet._launcher import Placement
from cellnet.cli import _images, _train_lenet
from cellnet.dataset._mnist import DataError, read_idx
from tests import idx

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize("joint", "-.")
@pytest.mark.parametrize("form", ["plain", "zipped", "unpacked but named .gz", "each in a folder"])
def test_every_usual_form_of_the_files_gives_the_same_data(joint, form, tmp_path):
    arrays = idx.write_folder(tmp_path, joint, zipped=form == "zipped")
    for file in list(tmp_path.iterdir()):
        if form == "unpacked but named .gz":
            file.rename(f"{file}.gz")
        elif form == "each in a folder":
            content = file.read_bytes()
            file.unlink()
            file.mkdir()
            (file / file.name).write_bytes(content)
    train, test = _images.load(tmp_path)
    np.testing.assert_array_equal(train.images, arrays["train-images"])
    np.testing.assert_array_equal(test.labels, arrays["t10k-labels"])


DAMAGE = {
    "missing": (IMAGES, None, "is missing"),
    "empty": (IMAGES, lambda content: b"", "cut off"),
    "cut off": (IMAGES, lambda content: content[:-1], "cut off"),
    "cut-off gzip": (IMAGES, lambda content: gzip.compress(content)[:-4], "cut off"),
    "too long": (LABELS, lambda content: content + b"\0", "longer"),
    "a web page": (IMAGES, lambda content: b"<!DOCTYPE html>" * 9, "not an MNIST-format file"),
    "labels as images": (IMAGES, lambda content: idx.encode(np.zeros(70)), "not an MNIST-format file of images"),
    "fewer labels": (LABELS, lambda content: idx.encode(np.zeros(69)), "70 images"),
    "other image size": (IMAGES, lambda content: idx.encode(np.zeros((70, 9, 9))), "(9, 9)"),
    "no samples": (IMAGES, lambda content: idx.encode(np.zeros((0, 28, 28))), "holds no images"),
    "huge claim": (
        IMAGES,
        lambda content: content[:4] + struct.pack(">3I", *[2**32 - 1] * 3) + content[16:],
        "cut off",
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_gets_one_line_that_names_it(damage, tmp_path, capsys):
    name, spoil, words = DAMAGE[damage]
    idx.write_folder(tmp_path)
    if spoil:
        (tmp_path / name).write_bytes(spoil((tmp_path / name).read_bytes()))
    else:
        (tmp_path / name).unlink()
    assert cli.main(["train", "--data", str(tmp_path), "--out", str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert name in line
    assert words in line
    assert not (tmp_path / "out").exists()


@seeded
@given(place=st.integers(0, 10_000), flip=st.integers(1, 255))
def test_a_flipped_byte_in_a_gzipped_file_never_gives_other_data(tmp_path_factory, place, flip):
    labels = np.arange(200) % 10
    content = bytearray(gzip.compress(idx.encode(labels), mtime=0))
    content[place % len(content)] ^= flip
    path = tmp_path_factory.getbasetemp() / "flipped.gz"
    path.write_bytes(content)
    with contextlib.suppress(DataError):
        np.testing.assert_array_equal(read_idx(path, 1), labels)


@seeded
@given(count=st.integers(1, 99), size=st.integers(1, 9), ranks=st.integers(1, 5))
def test_the_ranks_shards_cover_an_epoch_in_equal_batches(count, size, ranks):
    shards = np.array([list(_train_lenet._batches(count, 1, size, 3, Placement(None, r, ranks))) for r in range(ranks)])
    assert shards.shape == (ranks, -(-count // (size * ranks)), size)
    seen = np.bincount(shards.ravel(), minlength=count)
    assert seen.min() >= 1
    assert seen.max() - seen.min() <= 1
