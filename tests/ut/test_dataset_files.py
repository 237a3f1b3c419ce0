"""Data files as users have them: sound, untidy, cut off and of the wrong kind."""

import gzip
import io
import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from cellnet import dataset as ds
from cellnet.dataset import vision
from tests import idx
from tests.damage import assert_read_or_refused_by_name, memory_cap

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def rows(dataset):
    return list(dataset.create_tuple_iterator(output_numpy=True))


def encoded(image, kind, **settings):
    image.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def cifar(*labels):
    """Pictures whose red plane is their label, whose green one counts rows and whose blue one columns."""
    return b"".join(bytes([n] * 1025) + np.mgrid[:32, :32].astype(np.uint8).tobytes() for n in labels)


@pytest.mark.parametrize("zipped", [False, True])
def test_mnist_gives_its_splits(tmp_path, zipped):
    arrays = idx.write_folder(tmp_path, zipped=zipped)
    ((images, labels),) = rows(ds.FashionMnistDataset(str(tmp_path), "test", shuffle=False).batch(100))
    assert (images.dtype, labels.dtype) == (np.uint8, np.uint32)
    np.testing.assert_array_equal(images, arrays["t10k-images"][..., None])
    np.testing.assert_array_equal(labels, arrays["t10k-labels"])
    assert [len(ds.MnistDataset(tmp_path, usage)) for usage in ("train", "all", None)] == [70, 91, 91]
    for path in tmp_path.glob("t10k*"):
        path.unlink()
    assert len(ds.MnistDataset(tmp_path)) == 70
    with pytest.raises(ValueError, match="t10k-images-idx3-ubyte is missing"):
        ds.MnistDataset(tmp_path, "test")


def test_cifar_gives_its_splits_from_the_folder_that_its_archive_makes(tmp_path):
    files = {
        "data_batch_2.bin": (3,),
        "data_batch_1.bin": (1, 2),
        "data_batch_1 (1).bin": (1, 2),
        "test_batch.bin": (9,),
    }
    for name, labels in files.items():
        write(tmp_path / "cifar-10-batches-bin" / name, cifar(*labels))
    ((images, labels),) = rows(ds.Cifar10Dataset(tmp_path, shuffle=False).batch(9))
    assert (images.shape, images.dtype, labels.dtype) == ((4, 32, 32, 3), np.uint8, np.uint32)
    assert (labels.tolist(), images[2, 5, 7].tolist()) == ([1, 2, 3, 9], [3, 5, 7])
    assert [len(ds.Cifar10Dataset(tmp_path, usage)) for usage in ("train", "test")] == [3, 1]


@pytest.mark.parametrize("name", ["data_batch_1", "cifar-10-batches-py/data_batch_1", "data_batch_1.bin"])
def test_pickled_cifar_is_not_loaded_and_the_error_says_which_to_get(tmp_path, name):
    class Telltale:
        def __reduce__(self):
            return open, (str(tmp_path / "loaded"), "w")

    write(tmp_path / name, pickle.dumps(Telltale(), 2))
    with pytest.raises(ValueError, match=r"Python version.*cifar-10-binary\.tar\.gz"):
        ds.Cifar10Dataset(tmp_path)
    assert not (tmp_path / "loaded").exists()


def test_untidy_image_folder_gives_what_a_clean_one_would(tmp_path):
    picture, grey = Image.fromarray(PIXELS), PIXELS[..., 0]
    as_rgb, turned = np.dstack([grey] * 3), Image.Exif()
    turned[0x0112] = 6
    palette = picture.quantize(256)
    files = {
        "Cat/1.PNG": (encoded(picture, "png"), PIXELS),
        "Cat/2 really a png.JPG": (encoded(picture, "png"), PIXELS),
        "Cat/3 grey.png": (encoded(Image.fromarray(grey), "png"), as_rgb),
        "Cat/4 rgba.png": (encoded(picture.convert("RGBA"), "png"), PIXELS),
        "Cat/5 sixteen bits.png": (encoded(Image.fromarray(grey * np.uint16(257)), "png"), as_rgb),
        "Cat/6 on its side.png": (encoded(Image.fromarray(np.rot90(PIXELS)), "png", exif=turned), PIXELS),
        "Cat/7 palette.gif": (encoded(palette, "gif"), np.array(palette.convert("RGB"))),
        "chien é/cmyk.JPEG": (encoded(Image.new("CMYK", (8, 6), (0, 255, 255, 0)), "jpeg"), [[(255, 0, 0)] * 8] * 6),
        "chien é/more/deep.Bmp": (encoded(picture, "bmp"), PIXELS),
    }
    litter = [".DS_Store", "labels.csv", "Cat/.DS_Store", "Cat/._1.PNG", "Cat/Thumbs.db", "Cat/notes.txt"]
    for name in [*litter, "__MACOSX/Cat/1.PNG", ".ipynb_checkpoints/a.png", "Cat/.ipynb_checkpoints/a.png"]:
        write(tmp_path / name, b"litter")
    for name, (content, _) in files.items():
        write(tmp_path / name, content)
    (tmp_path / "Cat" / "up").symlink_to(tmp_path)
    for data in (
        ds.ImageFolderDataset(tmp_path, shuffle=False, decode=True).batch(9),
        ds.ImageFolderDataset(tmp_path, shuffle=False).map(vision.Decode()).batch(9),
    ):
        ((images, labels),) = rows(data)
        np.testing.assert_array_equal(images, [expected for _, expected in files.values()])
        assert (labels.tolist(), labels.dtype) == ([0] * 7 + [1] * 2, np.int32)
        assert (data.get_class_indexing(), data.num_classes()) == ({"Cat": 0, "chien é": 1}, 2)
    ((content, label),) = rows(ds.ImageFolderDataset(tmp_path, extensions=[".jpg"], class_indexing={"Cat": 5}))
    assert (content.tobytes(), label) == (encoded(picture, "png"), 5)


def test_folder_with_no_classes_says_how_to_lay_it_out(tmp_path):
    write(tmp_path / "1.png", encoded(Image.fromarray(PIXELS), "png"))
    with pytest.raises(ValueError, match="Put each class in one"):
        ds.ImageFolderDataset(tmp_path)
    with pytest.raises(ValueError, match="cat is missing"):
        ds.ImageFolderDataset(tmp_path, class_indexing={"cat": 0})
    for source in (ds.ImageFolderDataset, ds.MnistDataset, ds.Cifar10Dataset):
        with pytest.raises(ValueError, match="nowhere is not a folder"):
            source(tmp_path / "nowhere")


def test_image_that_claims_more_pixels_than_it_can_hold_is_refused_before_they_are_allocated(tmp_path):
    content = bytearray(encoded(Image.fromarray(PIXELS), "png"))
    content[16:24] = struct.pack(">II", 9000, 9000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    write(tmp_path / "a" / "huge.png", content)
    with memory_cap(), pytest.raises(ValueError, match=r"huge\.png.*claims 9000 x 9000 pixels"):
        rows(ds.ImageFolderDataset(tmp_path).map(vision.RandomCropDecodeResize(4)))


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("stem", ["train-images", "train-labels"])
def test_damaged_mnist_is_read_or_refused_by_name(tmp_path, stem, zipped):
    idx.write_folder(tmp_path, zipped=zipped, counts=(9, 1))
    assert_read_or_refused_by_name(next(tmp_path.glob(f"{stem}*")), lambda: rows(ds.MnistDataset(tmp_path, "train")))


def test_damaged_cifar_is_read_or_refused_by_name(tmp_path):
    write(path := tmp_path / "test_batch.bin", cifar(1, 2))
    assert_read_or_refused_by_name(path, lambda: rows(ds.Cifar10Dataset(tmp_path)))
    for wrong in (b"", gzip.compress(cifar(1)), cifar(1, 10)):
        path.write_bytes(wrong)
        with pytest.raises(ValueError, match=r"test_batch\.bin.*is no CIFAR-10 file"):
            ds.Cifar10Dataset(tmp_path)


@pytest.mark.parametrize("kind", ["png", "jpeg", "bmp", "gif", "ppm", "tiff", "webp"])
def test_damaged_image_is_read_or_refused_by_name(tmp_path, kind):
    write(path := tmp_path / "a" / f"1.{kind}", encoded(Image.fromarray(PIXELS), kind))
    data = ds.ImageFolderDataset(tmp_path).map(vision.Decode())
    assert_read_or_refused_by_name(path, lambda: rows(data), 200)


RAMP = np.arange(256).reshape(16, 16)


def decoded_tiff(pixels):
    return vision.Decode()(np.frombuffer(encoded(Image.fromarray(pixels), "tiff"), np.uint8))


@pytest.mark.parametrize("pixels", [np.float32(RAMP / 255), np.float32(RAMP), np.int32(RAMP), np.uint16(RAMP * 257)])
def test_tiffs_of_16_and_32_bits_decode_to_their_greys(pixels):
    np.testing.assert_array_equal(decoded_tiff(pixels), np.dstack([RAMP] * 3))


def test_tiffs_whose_white_is_not_clear_never_decode_silently(monkeypatch):
    for pixels in np.float32(RAMP / 200), np.float32(RAMP - 9), np.float32(RAMP * np.nan), np.int32(RAMP * 4):
        with pytest.raises(ValueError, match="not clear which value is white"):
            decoded_tiff(pixels)
    monkeypatch.setattr("cellnet._messages._warned", set())
    with pytest.warns(UserWarning, match="decodes to black"):
        decoded_tiff(np.uint16(RAMP))
