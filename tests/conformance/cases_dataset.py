"""Datasets and their transforms. Random transforms have settings that leave them no choice."""

import io

import numpy as np

from tests.conformance.harness import options, random

exact = options(rtol=1e-6, atol=1e-6, traced=False)


def _image(*shape, dtype=np.uint8):
    return random.randint(0, 256, shape).astype(dtype)


def _rows(dataset):
    return [dataset.get_col_names(), dataset.get_dataset_size(), list(dataset.create_tuple_iterator(num_epochs=1))]


def _numbers(ms, count=10, **settings):
    return ms.dataset.NumpySlicesDataset(np.arange(count), shuffle=False, **settings)


@exact
def resize_bytes(ms):
    vision = ms.dataset.vision
    sizes = [((7, 7, 1), (8, 8)), ((5, 7, 3), (3, 4)), ((4, 6, 3), (2, 3)), ((5, 3), (7, 2)), ((7, 11), 5), ((5, 4), 3)]
    modes = (vision.Inter.LINEAR, vision.Inter.NEAREST)
    return [vision.Resize(size, mode)(_image(*shape)) for shape, size in sizes for mode in modes]


@options(atol=1e-3, traced=False)
def resize_floats(ms):
    vision = ms.dataset.vision
    modes = (vision.Inter.BILINEAR, vision.Inter.BICUBIC, vision.Inter.AREA)
    return [vision.Resize(size, m)(_image(5, 7, 1, dtype=np.float32)) for size in ((3, 4), (6, 8)) for m in modes]


@exact
def resize_with_pillow(ms):
    vision, image = ms.dataset.vision, _image(7, 9, 3)
    smooth = np.array(vision.Resize((3, 4))(vision.ToPIL()(image)))
    return smooth, vision.Resize((3, 4), vision.Inter.PILCUBIC)(image)


@exact
def values_and_layout(ms):
    vision = ms.dataset.vision
    both = [vision.Rescale(1 / 255, -0.5), vision.Normalize([33.3], [78.5]), vision.HWC2CHW(), vision.ToTensor()]
    mean, std = [120.0, 110.0, 100.0], [60.0, 50.0, 70.0]
    return (
        [transform(_image(*shape)) for transform in both for shape in ((2, 3), (2, 3, 1), (2, 2, 3))],
        vision.Normalize(mean, std)(_image(2, 2, 3)),
        vision.Normalize(mean, std, is_hwc=False)(_image(3, 2, 2)),
    )


@exact
def crops_and_flips(ms):
    vision, grey = ms.dataset.vision, _image(3, 4)
    return (
        [vision.CenterCrop(size)(grey) for size in (2, (2, 1), (6, 7), (2, 7))],
        [vision.RandomCrop((7, 6), (1, 2), padding_mode=mode)(grey) for mode in vision.Border],
        vision.RandomCrop(3, (1, 0, 0, 1), fill_value=(1, 2, 3))(_image(2, 2, 3)),
        vision.Pad((1, 2, 3, 0), 7)(grey),
        [vision.RandomHorizontalFlip(prob)(_image(2, 3, 3)) for prob in (0.0, 1.0)],
        vision.RandomVerticalFlip(1.0)(grey),
        vision.RandomResizedCrop(3, scale=(1.0, 1.0), ratio=(1.0, 1.0))(_image(5, 5, 3)),
    )


@options(rtol=0, atol=1.01, traced=False)
def colours(ms):
    adjust, image = ms.dataset.vision.RandomColorAdjust, _image(3, 3, 3)
    amounts = {"brightness": 1.3, "contrast": 0.6, "saturation": 1.4}
    return [adjust(**{name: (amount, amount)})(image).astype(np.float32) for name, amount in amounts.items()]


@exact
def decode(ms):
    from PIL import Image

    files = []
    for shape in ((2, 3), (2, 3, 3), (2, 3, 4)):
        Image.fromarray(_image(*shape)).save(file := io.BytesIO(), "png")
        files.append(np.frombuffer(file.getvalue(), np.uint8))
    return [ms.dataset.vision.Decode()(file) for file in files]


@exact
def labels(ms):
    transforms = ms.dataset.transforms
    # With smoothing and several labels MindSpore marks the last alone.
    cases = [(1, 0.0), (1, 0.1), ([1], 0.0), ([1], 0.1), ([1, 2], 0.0)]
    hot = [transforms.OneHot(3, rate)(np.array(x, np.int32)) for x, rate in cases]
    return hot, transforms.TypeCast(ms.int32)(np.array([1.7, -1.7], np.float32))


@exact
def tutorial_pipeline(ms):
    vision, transforms = ms.dataset.vision, ms.dataset.transforms
    data = {"image": _image(3, 7, 7, 1), "label": np.arange(3, dtype=np.uint32)}
    steps = [vision.Resize((8, 8)), vision.Rescale(1 / 255, 0), vision.Normalize((0.13,), (0.3,)), vision.HWC2CHW()]
    dataset = ms.dataset.NumpySlicesDataset(data, shuffle=False).map(transforms.Compose(steps), "image")
    return _rows(dataset.map(transforms.TypeCast(ms.int32), "label").batch(2))


@exact
def shards(ms):
    capped = _numbers(ms, num_shards=4, shard_id=2, num_samples=2)
    return [_rows(_numbers(ms, num_shards=4, shard_id=n).batch(3)) for n in range(4)], _rows(capped)


@exact
def batch_repeat_take_skip(ms):
    return (
        _rows(_numbers(ms, 3).repeat(2).batch(4)),
        _rows(_numbers(ms, 3).batch(2).repeat(2)),
        _rows(_numbers(ms).batch(4, drop_remainder=True)),
        _rows(_numbers(ms).skip(3).take(4).batch(3)),
        _rows(_numbers(ms).batch(4).map(lambda batch: batch.sum())),
        _numbers(ms, 3).repeat().get_dataset_size(),
    )


@exact
def split(ms):
    sizes = ([0.33, 0.33, 0.34], [0.25, 0.25, 0.5], [0.35, 0.35, 0.3], [7, 3])
    return [[_rows(part.batch(10)) for part in _numbers(ms).split(size, randomize=False)] for size in sizes]


@exact
def columns(ms):
    def table():
        return ms.dataset.NumpySlicesDataset({"a": [1], "b": [2.0], "c": [True]})

    return (
        _rows(table().map(lambda x: x + 10)),
        _rows(table().map(lambda x: (x, -x), "b", ["x", "y"])),
        _rows(table().map(lambda x, y: (y, x), ["c", "a"], ["x", "y"])),
        _rows(table().rename("a", "z").project(["c", "z"])),
        _rows(ms.dataset.GeneratorDataset(lambda: ((n, [0.5, n]) for n in range(3)), ["n", "pair"]).batch(2)),
    )
