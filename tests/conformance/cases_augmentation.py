"""Augmentation of images. Random transforms have settings that leave them no choice."""

import tempfile

import numpy as np

from tests.conformance.cases_dataset import _image, exact
from tests.conformance.harness import options

within_one = options(rtol=0, atol=1.01, traced=False)


def _results(transforms, image, dtype=None):
    """Whether each result is an array, and its values."""
    results = [transform(image.copy()) for transform in transforms]
    return [(isinstance(result, np.ndarray), np.array(result, dtype)) for result in results]


def _picture(*shape):
    from PIL import Image

    return Image.fromarray(_image(*shape))


def _warps(vision, mode):
    return [
        vision.Rotate(-33, mode, True, None, 9),
        vision.RandomRotation((20, 20), mode, False, (1, 2)),
        vision.Affine(20, [0.1, -0.2], 1.2, [10, 15], mode, (1, 2, 3)),
        vision.RandomAffine((-20, -20), (0, 0, 0.2, 0.2), (0.9, 0.9), (10, 10, 15, 15), mode),
    ]


@exact
def nearest_warps(ms):
    warps = _warps(ms.dataset.vision, ms.dataset.vision.Inter.NEAREST)
    return _results(warps, _image(4, 5, 3)), _results(warps, _image(6, 7)), _results(warps, _picture(4, 5, 3))


@within_one
def smooth_warps(ms):
    vision = ms.dataset.vision
    warps = _warps(vision, vision.Inter.BILINEAR) + _warps(vision, vision.Inter.BICUBIC)
    return [_results(warps, x, np.float32) for x in (_image(4, 5), _image(4, 5, dtype=np.float32), _picture(3, 4, 3))]


@exact
def levels(ms):
    vision = ms.dataset.vision
    steps = [vision.Equalize(), vision.Invert(), vision.Posterize(3), vision.RandomPosterize(2), vision.Solarize(100)]
    steps += [vision.Solarize((80, 160.5)), vision.RandomSolarize((100, 100)), vision.Crop((1, 2), (2, 1))]
    steps += [vision.HorizontalFlip(), vision.VerticalFlip(), vision.ToNumpy(), vision.ToType(np.float32)]
    chancy = [vision.RandomInvert(1.0), vision.RandomEqualize(1.0), vision.RandomInvert(0.0)]
    chancy += [vision.RandomSelectSubpolicy([[(vision.Invert(), 1.0), (vision.Posterize(1), 0.0)]])]
    return _results(steps + chancy, _image(3, 3, 3)), _results(steps, _picture(3, 3, 3))


@within_one
def enhancements(ms):
    vision = ms.dataset.vision
    steps = [vision.AutoContrast(), vision.AutoContrast(10.0, [47]), vision.RandomColor((1.8, 1.8))]
    steps += [vision.RandomSharpness((0.3, 0.3)), vision.AdjustSharpness(2.5), vision.AdjustBrightness(1.7)]
    steps += [vision.AdjustContrast(0.6), vision.AdjustSaturation(0.4), vision.GaussianBlur((3, 5))]
    for_arrays = [
        vision.RandomAutoContrast(prob=1.0),
        vision.RandomAdjustSharpness(2.0, 1.0),
        vision.GaussianBlur(3, 1.3),
    ]
    for_pictures = [vision.Grayscale(), vision.Grayscale(3), vision.RandomGrayscale(1.0)]
    return (
        _results(steps + for_arrays, _image(3, 4, 3), np.float32),
        _results(steps + for_pictures, _picture(3, 4, 3), np.float32),
    )


@within_one
def channels(ms):
    vision, results = ms.dataset.vision, []
    for name, mode in sorted(vision.ConvertMode.__members__.items()):
        old = name.removeprefix("COLOR_").split("2")[0]
        results += _results([vision.ConvertColor(mode)], _image(1, 2, 1 if old == "GRAY" else len(old)), np.float32)
    for shape in ((2, 3), (2, 3, 3), (2, 3, 4)):
        with tempfile.NamedTemporaryFile(suffix=".png") as file:
            _picture(*shape).save(file.name)
            results += [vision.read_image(file.name, mode).astype(np.float32) for mode in vision.ImageReadMode]
    return results


@exact
def mixing_equal_samples(ms):
    vision, results = ms.dataset.vision, []
    data = _image(1, 2, 2, 3, dtype=np.float32).repeat(2, 0), np.int32([[0, 1], [0, 1]])
    for mix in (vision.MixUpBatch(), vision.CutMixBatch(vision.ImageBatchFormat.NHWC), vision.MixUp(2, 1.0)):
        batches = ms.dataset.NumpySlicesDataset(data, ["image", "label"]).batch(2).map(mix, ["image", "label"])
        results += list(batches.create_tuple_iterator(num_epochs=1, output_numpy=True))
    return results
