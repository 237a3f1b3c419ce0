"""Pipelines: their rows, their order, their randomness and their errors."""

import importlib
import itertools
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cellnet
from cellnet import dataset as ds
from cellnet.dataset import _loading, config, transforms, vision
from cellnet.dataset._feed import feed

IMAGES = np.random.default_rng(0).integers(0, 256, (70, 8, 8, 3), np.uint8)


def numbers(count=10, **settings):
    return ds.NumpySlicesDataset(np.arange(count), **settings)


def first_column(rows):
    return [row[0].tolist() for row in rows]


def noisy(image):
    return image + np.float32(np.random.rand() + random.random() + torch.rand(()).item())


def augmented(batch_size, workers=None, **settings):
    steps = [vision.RandomCrop(8, 2), vision.RandomHorizontalFlip(), vision.RandomColorAdjust(0.4, 0.4, 0.4, 0.1)]
    steps += [vision.RandomResizedCrop(6), vision.CutOut(2), noisy]
    source = ds.NumpySlicesDataset((IMAGES, np.arange(len(IMAGES))), **settings)
    return source.map(steps, num_parallel_workers=workers).batch(batch_size)


def samples(steps):
    return [(n, image.tobytes()) for x, y in steps for image, n in zip(x.asnumpy(), y.tolist(), strict=True)]


@pytest.fixture
def no_seed(monkeypatch):
    monkeypatch.setattr("cellnet._config.seed", None)


@pytest.fixture
def spare_cores(monkeypatch):
    monkeypatch.setattr(_loading, "_spare_cores", lambda: 2)


@pytest.fixture
def workers_pay(monkeypatch, spare_cores):
    for name in ("_SECONDS_A_CHUNK", "_SECONDS_AN_EPOCH", "_CHUNK_BYTES"):
        monkeypatch.setattr(_loading, name, 0)


OPERATIONS = st.lists(
    st.tuples(st.sampled_from(["batch", "drop", "repeat", "take", "skip"]), st.integers(1, 4)), max_size=4
)


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.integers(1, 140), OPERATIONS, st.booleans(), st.integers(0, 6))
def test_any_chain_gives_what_lists_give_from_any_start(count, operations, streamed, start):
    rows = list(range(count))
    data = ds.GeneratorDataset(lambda: iter(range(count)), "n") if streamed else numbers(count, shuffle=False)
    for name, n in operations:
        if name in ("batch", "drop"):
            data = data.batch(n, name == "drop").map(lambda batch: (batch * np.arange(1, len(batch) + 1)).sum())
            batches = [rows[k : k + n] for k in range(0, len(rows) - (n - 1) * (name == "drop"), n)]
            rows = [sum(k * value for k, value in enumerate(batch, 1)) for batch in batches]
        else:
            data, rows = getattr(data, name)(n), {"repeat": rows * n, "take": rows[:n], "skip": rows[n:]}[name]
    assert first_column(feed(data).epoch(0, start)) == rows[start:]
    assert data.get_dataset_size() == len(rows)


@pytest.mark.parametrize("streamed", [False, True])
def test_shuffle_moves_no_row_further_ahead_than_its_buffer(streamed):
    source = ds.GeneratorDataset(lambda: iter(range(500)), "n") if streamed else numbers(500, shuffle=False)
    data = source.shuffle(20)
    first, second = first_column(data), first_column(data)
    assert sorted(first) == sorted(second) == list(range(500))
    assert first != second
    assert max(value - place for place, value in enumerate(first)) == 19


def test_shuffled_batches_and_repeats_keep_every_row():
    batches = first_column(numbers(11, shuffle=False).batch(3).repeat(3).shuffle(100))
    expected = [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10]] * 3
    assert batches != expected
    assert sorted(batches) == sorted(expected)


def test_each_loop_and_each_repeat_has_a_new_order():
    source = numbers(30)
    iterator = source.create_tuple_iterator(num_epochs=2)
    endless = first_column(itertools.islice(source.repeat(), 60))
    orders = [first_column(iterator), first_column(iterator), first_column(source), endless[:30], endless[30:]]
    orders += [first_column(source.batch(30))[0] for _ in range(2)]
    assert all(sorted(order) == list(range(30)) for order in orders)
    assert len(set(map(tuple, orders))) == len(orders)
    with pytest.raises(RuntimeError, match="has given its 2 epoch"):
        next(iterator)


def test_questions_about_a_dataset_do_not_change_its_order():
    data = numbers().batch(4).repeat(3)
    assert (data.output_shapes(), data.output_types(), len(data)) == ([[4]], [np.int64], 9)
    assert (data.get_batch_size(), data.get_repeat_count(), data.num_classes()) == (4, 3, None)
    assert first_column(data) == first_column(numbers().batch(4).repeat(3))


def test_seed_of_the_datasets_overrides_the_global_one(monkeypatch):
    monkeypatch.setattr(config, "_seed", None)
    cellnet.set_seed(7)
    seven = first_column(numbers(30))
    cellnet.set_seed(8)
    assert first_column(numbers(30)) != seven
    config.set_seed(7)
    assert first_column(numbers(30)) == seven


def test_with_no_seed_shards_still_partition_each_epoch(no_seed):
    shards = [numbers(12, num_shards=3, shard_id=n).shuffle(4) for n in range(3)]
    epochs = [[value for shard in shards for value in first_column(shard)] for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(12))
    assert epochs[0] != epochs[1]
    assert first_column(numbers(30)) != first_column(numbers(30))


def test_order_and_augmentation_depend_on_neither_batches_nor_chunks_nor_shards(monkeypatch):
    expected = samples(feed(augmented(70)).epoch(3))
    monkeypatch.setattr(_loading, "_CHUNK_BYTES", 1)
    assert samples(feed(augmented(3)).epoch(3)) == expected
    assert samples(feed(augmented(3)).epoch(3, 20)) == expected[60:]
    assert samples(feed(augmented(4, num_shards=2, shard_id=1)).epoch(3)) == expected[1::2]
    assert samples(feed(augmented(9, shuffle=False)).epoch(3)) == sorted(expected)
    assert not set(samples(feed(augmented(70)).epoch(4))) & set(expected)


def test_transforms_give_the_same_after_batch_as_before_it():
    steps = [vision.RandomCrop(8, 2), vision.Resize(9), vision.Normalize([1, 2, 3], [4, 5, 6]), vision.HWC2CHW()]
    before = ds.NumpySlicesDataset(IMAGES).map(steps).batch(16)
    assert first_column(ds.NumpySlicesDataset(IMAGES).batch(16).map(steps)) == first_column(before)


@pytest.mark.parametrize("shared_memory", [True, False])
def test_workers_give_the_same_bits_and_leave_the_global_generators_alone(workers_pay, monkeypatch, shared_memory):
    def pipeline(workers):
        with_process = augmented(8, workers).map(lambda n: (n, os.getpid()), "column_1", ["n", "pid"], workers)
        return list(feed(with_process.map(vision.Resize(48), "column_0")).epoch(0))

    monkeypatch.setattr(config, "_shared_memory", shared_memory)
    alone, forked = pipeline(None), pipeline(2)
    assert samples((x, n) for n, _, x in forked) == samples((x, n) for n, _, x in alone)
    assert {pid.item() for _, pid, _ in alone} == {os.getpid()}
    assert len({pid.item() for _, pid, _ in forked} - {os.getpid()}) == 2
    drawn = random.random(), np.random.rand(), torch.rand(()).item()
    cellnet.set_seed(0)
    assert drawn == (random.random(), np.random.rand(), torch.rand(()).item())


def test_error_in_a_worker_reaches_the_user(workers_pay):
    data = numbers(shuffle=False).map(lambda n: {}["late"] if n == 8 else n, num_parallel_workers=2)
    with pytest.raises(KeyError, match=r"(?s)worker process.*late"):
        list(data)


def test_no_worker_starts_for_a_cheap_pipeline(spare_cores, monkeypatch):
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("a worker was started"))
    data = ds.NumpySlicesDataset(np.zeros((6000, 28, 28, 1), np.uint8))
    assert len(list(data.map([vision.Resize(32), vision.Rescale(2, 0)], num_parallel_workers=8).batch(32))) == 188


def test_function_that_draws_only_for_a_late_sample_follows_the_seed_too():
    def rare(n):
        return np.random.rand() if n > 90 else 0.0

    whole = first_column(feed(numbers(100, shuffle=False).map(rare)).epoch(0))
    assert first_column(feed(numbers(100, shuffle=False).map(rare)).epoch(0, 95)) == whole[95:]
    assert len(set(whole[91:])) == 9


def test_draws_of_a_source_do_not_depend_on_those_of_the_loop():
    class Indexed:
        def __len__(self):
            return 200

        def __getitem__(self, index):
            return np.random.rand()

    for source in (Indexed(), lambda: (np.random.rand() for _ in range(200))):
        steps = feed(ds.GeneratorDataset(source, "x"))
        values = first_column(steps.epoch(0))
        assert [x.item() + 0 * np.random.rand() for (x,) in steps.epoch(0, 5)] == values[5:]
        assert len(set(values + first_column(steps.epoch(1)))) == 400


def test_no_change_in_place_reaches_the_source_or_another_row():
    def reuses_its_buffer(buffer=np.zeros(1)):  # noqa: B008
        for buffer[0] in range(3):
            yield buffer

    def doubles(x):
        x *= 2
        return x

    assert first_column(ds.GeneratorDataset(reuses_its_buffer, "x")) == [[0], [1], [2]]
    array = np.ones((3, 2), np.float32)
    for source in (ds.NumpySlicesDataset(array), ds.GeneratorDataset(array, "x")):
        assert first_column(source.map([vision.Rescale(3, 0), doubles]).repeat(2)) == [[6, 6]] * 6
    assert (array == 1).all()


def test_parts_of_a_split_never_share_a_row_and_can_be_sharded(no_seed):
    train, held_out = numbers(40).map(lambda n: n).split([0.75, 0.25])
    first, second, rest = first_column(train), first_column(train), first_column(held_out)
    assert first != second
    assert sorted(first + rest) == sorted(second + rest) == list(range(40))
    shards = []
    for n in range(2):
        part, _ = numbers(40).split([30, 10])
        part.use_sampler(ds.DistributedSampler(2, n))
        shards += first_column(part)
    assert sorted(shards) == sorted(first)


def test_samplers_limit_and_offset_an_epoch():
    assert first_column(numbers(sampler=ds.SequentialSampler(7, 2))) == [7, 8]
    assert first_column(numbers(sampler=ds.RandomSampler(num_samples=4))) == first_column(numbers())[:4]
    assert first_column(ds.GeneratorDataset(itertools.count, "n", num_samples=3)) == [0, 1, 2]


def test_sources_take_torch_datasets_ragged_lists_and_strings():
    table = torch.utils.data.TensorDataset(torch.arange(3), torch.ones(3, 2))
    (row,) = ds.GeneratorDataset(table, ["n", "x"], shuffle=False).batch(3).create_dict_iterator()
    assert (row["n"].tolist(), row["x"].shape, row["x"].dtype) == ([0, 1, 2], (3, 2), cellnet.float32)
    assert first_column(ds.NumpySlicesDataset([[1], [2, 3]], shuffle=False)) == [[1], [2, 3]]
    assert first_column(ds.GeneratorDataset(["a", "bcd"], "word", shuffle=False).batch(2)) == [["a", "bcd"]]


def test_batches_have_plain_strides():
    data = ds.NumpySlicesDataset(IMAGES[..., :1]).map([vision.Resize(9), vision.HWC2CHW()]).batch(4, True)
    assert {(x.to_torch().stride(), x.to_torch().storage_offset()) for (x,) in data} == {((81, 81, 9, 1), 0)}


def test_old_spellings_give_the_same_rows():
    def module(path):
        return importlib.import_module(f"cellnet.dataset.{path}")

    source = module("engine").NumpySlicesDataset({"n": range(70), "image": IMAGES}, shuffle=False)
    expected = (IMAGES.transpose(0, 3, 1, 2) / 255 - 0.5) / 0.25
    for root in ("vision", "transforms.vision"):
        c, py = module(f"{root}.c_transforms"), module(f"{root}.py_transforms")
        with_arrays = [c.Rescale(1 / 255, 0), c.Normalize([0.5] * 3, [0.25] * 3), c.HWC2CHW()]
        with_pillow = transforms.py_transforms.Compose([py.ToPIL(), py.ToTensor(), py.Normalize([0.5], [0.25])])
        for data in (
            source.map(input_columns="image", operations=with_arrays, column_order=["image"]),
            source.map("image", with_pillow).project("image"),
        ):
            np.testing.assert_allclose(first_column(data), expected, atol=1e-6)
    assert transforms.c_transforms.TypeCast is transforms.TypeCast


def test_importing_datasets_needs_no_torch():
    code = "import sys, cellnet.dataset; sys.exit('torch' in sys.modules or 'PIL' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: numbers(num_shards=2), "both num_shards and shard_id"),
        (lambda: numbers(num_shards=2, shard_id=2), "from 0 to 1, but got 2"),
        (lambda: numbers().map(abs, "image"), r"no column 'image'.*\['column_0'\]"),
        (lambda: numbers().map(vision.HWC2CHW), r"HWC2CHW\(...\)"),
        (lambda: numbers().map(lambda n: (n, n)), "2 value.*output_columns"),
        (lambda: numbers().map(lambda n: None), "<lambda> gave a NoneType"),
        (lambda: numbers().map(vision.Resize(4)), "Resize takes an image.*input_columns"),
        (lambda: numbers().map(transforms.OneHot(9)), "from 0 to 8, but got 9"),
        (lambda: numbers().batch(0), "batch_size must be at least 1"),
        (lambda: numbers().split([5, 4]), "add up to the dataset's 10 rows"),
        (lambda: numbers().split([0.99, 0.01]), "leaves a part empty"),
        (lambda: numbers(num_shards=2, shard_id=0).split([0.5, 0.5]), "use_sampler"),
        (lambda: numbers().shufle(2), "Did you mean 'shuffle'"),
        (lambda: ds.NumpySlicesDataset(([1, 2], [3])), "same number of samples"),
        (lambda: ds.NumpySlicesDataset([[1], [2, 3]], "x").batch(2), "column 'x' has rows of shape"),
        (lambda: ds.GeneratorDataset([(1, 2)], "x"), "gave 2 value"),
        (lambda: ds.GeneratorDataset([1.0], "x", [cellnet.int32]), "says int32 for 'x', but it is float64"),
        (lambda: ds.GeneratorDataset(itertools.count, "x", num_shards=2, shard_id=0), "__getitem__ and __len__"),
        (lambda: ds.GeneratorDataset((n for n in range(3)), "x").repeat(2), "used up.*generator function"),
    ],
)
def test_mistake_gets_an_error_that_names_it(mistake, words):
    with pytest.raises((TypeError, ValueError, RuntimeError, AttributeError), match=words):
        list(mistake())
