"""The random transforms, and resizing at many sizes. tests/conformance has MindSpore's values."""

import colorsys
import io
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from cellnet import dataset as ds
from cellnet.dataset import vision


def outcomes(transform, image, count=2000):
    (batch,) = next(ds.NumpySlicesDataset([image] * count).map(transform).batch(count).create_tuple_iterator())
    return batch.asnumpy()


def assert_shares(counter, expected):
    assert counter.keys() == expected.keys()
    np.testing.assert_allclose([counter[key] / counter.total() for key in expected], list(expected.values()), atol=0.04)


def test_bilinear_resize_is_within_one_of_torch_and_the_same_for_one_image_as_for_many():
    random = np.random.default_rng(0)
    for _ in range(60):
        height, width, *size = random.choice([1, 2, 3, 4, 7, 8, 14, 16, 19], 4).tolist()
        images = random.choice(np.uint8([0, 77, 255]), (9, height, width, random.choice([1, 3])))
        ((many,),) = ds.NumpySlicesDataset(images, shuffle=False).map(vision.Resize(size)).batch(9)
        expected = torch.nn.functional.interpolate(
            torch.tensor(images).permute(0, 3, 1, 2).float(), size, None, "bilinear"
        )
        np.testing.assert_allclose(many.asnumpy(), expected.permute(0, 2, 3, 1), atol=1)
        np.testing.assert_array_equal(vision.Resize(size)(images[4]), many.asnumpy()[4])


def test_narrow_and_wide_images_are_resized_to_the_same_values():
    random = np.random.default_rng(0)
    for _ in range(30):
        height, width, *size = random.choice([1, 3, 7, 8, 14, 28, 32], 4).tolist()
        plane = random.integers(0, 256, (height, width, 1), np.uint8)
        # So many channels make a line too long for the matrix that resizes one channel.
        wide = vision.Resize(size)(plane.repeat(48, 2))
        np.testing.assert_array_equal(wide, vision.Resize(size)(plane).repeat(48, 2))


def test_two_flips_are_independent_and_have_their_probabilities():
    flips = [vision.RandomHorizontalFlip(0.25), vision.RandomVerticalFlip()]
    corners = Counter(outcomes(flips, np.arange(4).reshape(2, 2))[:, 0, 0].tolist())
    assert_shares(corners, {0: 0.375, 1: 0.125, 2: 0.375, 3: 0.125})


def test_random_crop_takes_each_window_equally_often():
    crops = outcomes(vision.RandomCrop(2), np.arange(12).reshape(3, 4))
    assert (crops - crops[:, :1, :1] == [[0, 1], [4, 5]]).all()
    assert_shares(Counter(crops[:, 0, 0].tolist()), dict.fromkeys([0, 1, 2, 4, 5, 6], 1 / 6))


def test_image_and_mask_get_the_same_draws():
    images = np.tile(np.arange(64, dtype=np.uint8).reshape(8, 8), (20, 1, 1))
    steps = [vision.RandomCrop(6), vision.RandomHorizontalFlip(), vision.RandomResizedCrop(5)]
    data = ds.NumpySlicesDataset({"image": images[..., None], "mask": images}).map(steps, ["image", "mask"])
    ((image, mask),) = data.batch(20).create_tuple_iterator(output_numpy=True)
    np.testing.assert_array_equal(image[..., 0], mask)
    assert len(np.unique(mask, axis=0)) > 15


def test_cut_out_covers_lines_as_often_as_mindspore_does():
    # In 3000 calls MindSpore 2.10 cut nothing 1119 times, and each of these between 209 and 258 times.
    lines = [(0,), (0, 1), (0, 1, 2), (1, 2, 3), (2, 3, 4), (3, 4, 5), (4, 5), (5,)]
    for transform, shape, others in (
        (vision.CutOut(3), (6, 6, 2), (1, 2)),
        (vision.CutOut(3, 1, False), (2, 6, 6), (0, 2)),
    ):
        cut = Counter(tuple(np.flatnonzero((x == 0).any(others))) for x in outcomes(transform, np.ones(shape)))
        assert_shares(cut, {(): 0.36} | dict.fromkeys(lines, 0.08))


def test_random_resized_crop_keeps_to_its_scale_and_ratio():
    places = np.stack(np.mgrid[:100, :100], axis=2).astype(np.uint8)
    crop = vision.RandomResizedCrop(100, (0.2, 0.4), (1.0, 2.0), vision.Inter.NEAREST)
    height, width = (np.ptp(outcomes(crop, places, 200), axis=(1, 2)) + 1.0).T
    np.testing.assert_allclose(np.percentile(height * width / 1e4, [0, 100]), [0.2, 0.4], atol=0.015)
    np.testing.assert_allclose(np.percentile(width / height, [0, 100]), [1, 2], atol=0.06)


def test_crop_decode_resize_is_decode_and_then_the_crop():
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)).save(file := io.BytesIO(), "png")
    content = np.frombuffer(file.getvalue(), np.uint8)
    expected = outcomes([vision.Decode(), vision.RandomResizedCrop(8)], content, 9)
    np.testing.assert_array_equal(outcomes(vision.RandomCropDecodeResize(8), content, 9), expected)


def test_hue_turns_as_in_colorsys_and_brightness_spans_its_range():
    pixels = np.random.default_rng(0).integers(0, 256, (50, 3), np.uint8)
    turned = [colorsys.hsv_to_rgb((h - 0.3) % 1, s, v) for h, s, v in (colorsys.rgb_to_hsv(*p) for p in pixels * 1.0)]
    np.testing.assert_allclose(vision.RandomColorAdjust(hue=(-0.3, -0.3))(pixels[None])[0], turned, atol=0.501)
    bright = outcomes(vision.RandomColorAdjust(0.4), np.full((1, 1, 3), 100, np.uint8))
    assert (bright.min(), bright.max()) == (60, 140)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: vision.Resize(0), "size must be at least 1"),
        (lambda: vision.Resize(4, "bilinear"), "Inter.BILINEAR"),
        (lambda: vision.Resize(4)(np.zeros(90, np.uint8)), r"put Decode\(\) first"),
        (lambda: vision.Decode()(np.zeros((4, 4, 3), np.uint8)), "decoded already"),
        (lambda: vision.RandomCrop(5)(np.zeros((4, 6))), "pad_if_needed=True"),
        (lambda: vision.Normalize([1], [0]), "positive std"),
        (lambda: vision.Normalize([1] * 3, [1] * 3)(np.zeros((3, 4, 4))), "is_hwc=False"),
        (lambda: vision.RandomColorAdjust(hue=0.6), "hue must be"),
    ],
)
def test_mistake_gets_an_error_that_names_it(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake()
