"""What ``cellnet train`` reads, and how it shares it out."""

import contextlib
import gzip
import shutil
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cellnet import cli, communication
from cellnet._io.mnist import DataError, read_idx
from cellnet._job.launchers import Placement
from cellnet.cli import _images, _train_rank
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


@settings(seeded, max_examples=20)
@given(count=st.integers(1, 99), size=st.integers(1, 9), ranks=st.integers(1, 5))
def test_the_ranks_shards_cover_an_epoch_in_equal_batches_but_for_less_than_one(count, size, ranks):
    split = _images.Split(np.zeros((count, 28, 28), np.uint8), np.arange(count))
    sets = [_train_rank._datasets(split, split, size, Placement(None, rank, ranks))[0] for rank in range(ranks)]
    shards = np.array([[labels.asnumpy() for _, labels in shard.create_tuple_iterator(num_epochs=1)] for shard in sets])
    assert count - size * ranks < len(np.unique(shards)) > shards.size - ranks


def write_cifar(folder):
    """Red images of class 0 and blue ones of class 1."""
    records = np.zeros((2, 3073), np.uint8)
    records[0, 1:1025], records[1, 0], records[1, 2049:] = 200, 1, 200
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        (folder / f"{name}.bin").write_bytes(records.tobytes() * 2)


def write_images(folder, count=5, classes=("red", "blue")):
    for name in classes:
        (folder / name).mkdir(parents=True)
        (folder / name / ".DS_Store").write_bytes(b"\0")
        for index in range(count):
            mode, ending = [("RGB", "JPG"), ("RGBA", "png")][index % 2]
            Image.new(mode, (40 + index, 50), name).save(folder / name / f"{index}.{ending}")


def write_split_images(folder):
    write_images(folder / "train")
    write_images(folder / "val", 3, ["red"])


@pytest.mark.parametrize(
    ("write", "model", "count"),
    [(write_cifar, "LeNet", 20), (write_images, "MLP", 8), (write_split_images, "LeNet", 10)],
)
def test_cifar_and_image_folders_are_learned(write, model, count, tmp_path, capsys):
    write(tmp_path)
    options = ["--model", model, "--epochs", "8", "--lr", "0.005", "--device", "cpu"]
    try:
        assert cli.main(["train", "--data", str(tmp_path), "--out", str(tmp_path / "out"), *options]) == 0
    finally:
        communication.release()
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0].split(" for ")[0], lines[-1]) == (f"Training {model} on {count} images", "test accuracy: 1.0000")
    # The folder of results, which holds a picture, is no class.
    assert _images.load(tmp_path, tmp_path / "out")[0].labels.max() == 1


@pytest.mark.parametrize("model", cli._MODELS)
def test_every_model_takes_the_commands_images(model):
    assert _train_rank._network(model, 7, 3)(np.zeros((2, 3, 32, 32), np.float32)).shape == (2, 7)


@pytest.mark.parametrize(
    ("write", "spoil", "name"),
    [
        (write_cifar, lambda path: path.unlink(), "data_batch_3.bin"),
        (write_cifar, lambda path: path.write_bytes(b"\0" * 99), "test_batch.bin"),
        (write_images, lambda path: path.write_text("no image"), "red/1.png"),
        (write_split_images, lambda path: write_images(path.parent, 1, [path.name]), "val/green"),
        (write_split_images, lambda path: shutil.rmtree(path), "train/blue"),
    ],
)
def test_bad_cifar_files_and_image_folders_get_one_line_that_names_the_place(write, spoil, name, tmp_path, capsys):
    write(tmp_path)
    spoil(tmp_path / name)
    assert cli.main(["train", "--data", str(tmp_path), "--out", str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert name.removesuffix("/blue") in line


@pytest.mark.parametrize(
    "names",
    [
        "Training Testing",
        "seg_train seg_test seg_pred",
        "TrainSet ValSet",
        "train_images Test valid",
        "TRAIN",
        "seg_train/seg_train seg_test/seg_test",
    ],
)
def test_splits_are_found_under_their_usual_names(names, tmp_path):
    for count, name in enumerate(names.split()):
        write_images(tmp_path / name, 5 - count)
    train, test = _images.load(tmp_path)
    first, *others = (tmp_path / name for name in names.split())
    counts = f"(5), red (5). The test set has 8 images in {others[0]}" if others else "(4), red (4). The test set has 2"
    assert _images.describe(train, test).startswith(f"2 classes in {first}: blue {counts}")


@pytest.mark.parametrize("names", ["test val", "train_a train_b test", "Entrenamiento Prueba"])
def test_splits_that_are_not_clear_are_refused(names, tmp_path):
    for name in names.split():
        write_images(tmp_path / name, 1)
    with pytest.raises(cli.CommandError, match="class folders under train"):
        _images.load(tmp_path)


def test_splits_under_unknown_names_are_refused_even_if_one_lacks_a_class(tmp_path):
    write_images(tmp_path / "learn", 1)
    write_images(tmp_path / "check", 1, classes=["red"])
    with pytest.raises(cli.CommandError, match="not clear which are the classes"):
        _images.load(tmp_path)


def test_a_class_may_have_a_splits_name(tmp_path):
    for name in "car", "test_tube", "train":
        write_images(tmp_path, classes=["red"])
        (tmp_path / "red").rename(tmp_path / name)
    assert _images.load(tmp_path)[0].classes == ["car", "test_tube", "train"]


NAMES = ["COMPILE", "CUDA_GRAPH", "CACHE_MIB", "MAX_TRACES", "VERIFY", "DEVICE", "TIMEOUT", "DISABLE_PASSES"]


@pytest.mark.parametrize("name", NAMES)
def test_a_bad_environment_variable_gets_one_line_before_anything_starts(name, monkeypatch, capsys):
    monkeypatch.setenv(f"CELLNET_{name}", "yes")
    assert cli.main(["run", "-n", "2", "missing.py"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"CELLNET_{name} must be" in line
    assert "'yes'" in line


@pytest.mark.parametrize("rate", ["0", "nan", "1e39", "1e-50", "0,01"])
def test_a_rate_that_float32_cannot_train_with_is_refused(rate, capsys):
    with pytest.raises(SystemExit):
        cli.main(["train", "--lr", rate])
    assert "--lr: must be a number" in capsys.readouterr().err
