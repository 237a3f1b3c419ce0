"""The draws of the augmentations. tests/conformance has MindSpore's values for fixed amounts."""

from collections import Counter

import numpy as np
import pytest

from cellnet import dataset as ds
from cellnet.dataset import _loading, transforms, vision
from tests.ut.test_dataset import IMAGES, first_column
from tests.ut.test_dataset_vision import assert_shares, outcomes

RANDOM = [
    vision.RandomRotation(30, vision.Inter.BICUBIC), vision.RandomAffine(30, (-0.2, 0.2), (0.8, 1.2), 10),
    vision.RandomColor(), vision.RandomSharpness(), vision.RandomPosterize((1, 8)), vision.RandomSolarize(),
    vision.RandomGrayscale(0.5), vision.RandomResize(5), vision.RandomInvert(), vision.RandomAutoContrast(9),
    vision.RandAugment(), vision.AutoAugment(), vision.TrivialAugmentWide(),
    vision.UniformAugment([vision.Invert(), vision.RandomColor()], 1),
    transforms.Compose([vision.HWC2CHW(), vision.RandomErasing(value="random")]),
]  # fmt: skip


@pytest.mark.parametrize("transform", RANDOM, ids=lambda transform: type(transform).__name__)
@pytest.mark.parametrize("before", [vision.ToNumpy(), vision.ToPIL()], ids=["array", "picture"])
def test_draws_follow_the_sample_and_the_epoch_but_not_the_chunks(transform, before, monkeypatch):
    def pipeline():
        return ds.NumpySlicesDataset((IMAGES[:12],) * 2, shuffle=False).map(
            [before, transform], ["column_0", "column_1"]
        )

    data = pipeline()
    first = first_column(data)
    assert first != first_column(data)
    monkeypatch.setattr(_loading, "_CHUNK_BYTES", 1)
    assert first_column(pipeline().project("column_1")) == first


def test_rotation_and_shift_span_their_ranges():
    places = np.stack(np.mgrid[-10:11, -10:11], axis=2).astype(np.float32)
    down, right = outcomes(vision.RandomRotation((10, 40), vision.Inter.BILINEAR), places, 300)[:, 10, 18].T
    np.testing.assert_allclose(np.percentile(np.degrees(np.arctan2(down, right)), [0, 50, 100]), [10, 25, 40], atol=2)
    shift = vision.RandomAffine(0, (0.1, 0.2, -0.3, 0), resample=vision.Inter.BILINEAR)
    shifts = -outcomes(shift, places, 300)[:, 10, 10] / 21
    np.testing.assert_allclose([shifts.min(0), shifts.max(0)], [[-0.3, 0.1], [0, 0.2]], atol=0.01)
    sizes = ds.NumpySlicesDataset(IMAGES[:9]).map(vision.RandomRotation(45, expand=True))
    assert len({image.shape for (image,) in sizes}) > 1


def test_posterize_and_solarize_draw_whole_levels():
    white = np.full((1, 1), 255, np.uint8)
    assert_shares(Counter(outcomes(vision.RandomPosterize((1, 3)), white).flat), dict.fromkeys([128, 192, 224], 1 / 3))
    inverted = Counter(map(tuple, outcomes(vision.RandomSolarize((1, 2)), np.uint8([[0, 1, 2, 3]]))[:, 0] > 9))
    assert_shares(inverted, {(0, 1, 1, 0): 0.5, (0, 1, 1, 1): 0.25, (0, 0, 1, 1): 0.25})


def test_erasing_keeps_to_its_probability_scale_and_ratio():
    boxes = outcomes(vision.RandomErasing(0.7, (0.1, 0.2), (1, 3), (1, 2)), np.zeros((2, 60, 60), np.uint8), 500)
    assert (boxes[:, 1] == 2 * boxes[:, 0]).all()
    height, width = (boxes[boxes.any((1, 2, 3)), 0].any(axis).sum(1) for axis in (2, 1))
    assert len(height) == pytest.approx(350, abs=30)
    np.testing.assert_allclose(np.percentile(height * width / 3600, [0, 100]), [0.1, 0.2], atol=0.01)
    np.testing.assert_allclose(np.percentile(width / height, [0, 50, 100]), [1, 2, 3], atol=0.15)


def test_rand_augment_gives_each_of_its_changes_equally_often():
    # At a third of the range. The shifts are 150 / 331 of a side at the top.
    image, expected = np.tile(IMAGES[0] // 2 + 60, (2, 2, 1)), Counter()
    signed = [
        lambda s: vision.Affine(0, (0, 0), 1, (np.degrees(0.1) * s, 0)),
        lambda s: vision.Affine(0, (0, 0), 1, (0, np.degrees(0.1) * s)),
        lambda s: vision.Affine(0, (s / 8, 0), 1, 0),
        lambda s: vision.Affine(0, (0, s / 8), 1, 0),
        lambda s: vision.Rotate(10 * s),
        lambda s: vision.AdjustBrightness(1 + 0.3 * s),
        lambda s: vision.AdjustSaturation(1 + 0.3 * s),
        lambda s: vision.AdjustContrast(1 + 0.3 * s),
        lambda s: vision.AdjustSharpness(1 + 0.3 * s),
    ]
    plain = [vision.ToNumpy(), vision.Posterize(7), vision.Solarize(170), vision.AutoContrast(), vision.Equalize()]
    for change in [make(sign) for make in signed for sign in (1, -1)] + 2 * plain:
        expected[change(image).tobytes()] += 1 / 28
    assert_shares(Counter(x.tobytes() for x in outcomes(vision.RandAugment(1, 10), image, 600)), expected)


@pytest.mark.parametrize(
    "mix",
    [
        vision.MixUpBatch(0.4),
        vision.MixUp(6, 0.4),
        vision.CutMixBatch(vision.ImageBatchFormat.NHWC),
        vision.CutMixBatch(vision.ImageBatchFormat.NCHW, prob=0.5),
    ],
)
def test_mixed_labels_are_the_shares_of_the_mixed_images(mix):
    classes = np.arange(30) % 3
    images = np.broadcast_to(np.eye(3, dtype=np.float32)[classes, None, None], (30, 9, 7, 3))
    first = getattr(mix, "_format", None) is vision.ImageBatchFormat.NCHW
    data = ds.NumpySlicesDataset({"image": np.moveaxis(images, 3, 1) if first else images, "label": classes})
    batches = data.map(transforms.OneHot(3), "label").batch(6).map(mix, ["image", "label"])
    mixed, labels = map(np.concatenate, zip(*batches.create_tuple_iterator(output_numpy=True), strict=True))
    np.testing.assert_allclose(mixed.mean((2, 3) if first else (1, 2)), labels, atol=1e-6)
    assert len(np.unique(labels)) > 6


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: vision.RandomRotation((30, 10)), r"\(least, most\)"),
        (lambda: vision.RandomAffine(0, (1, 2, 3)), "two numbers for x"),
        (lambda: vision.Equalize()(np.zeros((2, 2))), "uint8.*before you rescale"),
        (lambda: vision.RandAugment(2, 31), "magnitude must be"),
        (lambda: vision.RandAugment()(np.zeros((3, 4, 4), np.uint8)), r"uint8 RGB.*\(3, 4, 4\)"),
        (lambda: vision.RandomSelectSubpolicy([[vision.Invert()]]), r"\(transform, probability\)"),
        (lambda: vision.GaussianBlur(4), "odd kernel_size"),
        (lambda: vision.Crop((1, 1), 8)(IMAGES[0]), "cannot cut"),
        (lambda: vision.MixUpBatch()(IMAGES[:2], [0, 1]), "OneHot"),
        (lambda: vision.MixUpBatch()(IMAGES[:2]), "two columns"),
        (lambda: vision.CutMixBatch(vision.ImageBatchFormat.NCHW)(IMAGES[:2], np.eye(2)), "image_batch_format"),
        (lambda: vision.read_image("missing.png"), "missing.png cannot be read"),
    ],
)
def test_mistake_gets_an_error_that_names_it(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake()
