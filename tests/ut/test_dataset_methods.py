"""Joined, filtered and specially batched datasets, and samplers. tests/conformance has MindSpore's rows."""

import itertools
import os
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cellnet
from cellnet import dataset as ds
from cellnet.dataset import _resharding, _shards, transforms
from cellnet.dataset._feed import feed
from tests.ut.test_dataset import first_column, no_seed, numbers, spare_cores, workers_pay  # noqa: F401


def with_noise(n):
    return n + np.random.rand() / 2


def rows(steps):
    return [[column.tolist() for column in row] for row in steps]


class Counting:
    """Like the samplers of real programs, it counts its epochs, keeps a generator and draws from a global one."""

    def __init__(self):
        self.epoch, self.random = 0, np.random.RandomState(0)

    def __iter__(self):
        self.epoch += 1
        return iter([self.epoch % 10, self.random.randint(10), random.randrange(10), 3, 3])


STEPS = {
    "concat": (lambda data, n: data + numbers(n, shuffle=False), lambda x, n: x + list(range(n))),
    "twice": (lambda data, n: data.concat([data]), lambda x, n: x + x),
    "filter": (lambda data, n: data.filter(lambda x: x % (n + 1) > 0), lambda x, n: [v for v in x if v % (n + 1)]),
    "zip": (
        lambda data, n: data.zip(numbers(9 * n, column_names="b", shuffle=False)).map(
            np.add, ["column_0", "b"], "column_0"
        ),
        lambda x, n: [value + place for place, value in enumerate(x[: 9 * n])],
    ),
    "batch": (
        lambda data, n: data.batch(n, per_batch_map=lambda x, info: (np.sum(x) + info.get_batch_num(),)),
        lambda x, n: [sum(x[k : k + n]) + k // n for k in range(0, len(x), n)],
    ),
    "sized": (
        lambda data, n: data.batch(lambda info: n, True).map(np.sum),
        lambda x, n: [sum(x[k : k + n]) for k in range(0, len(x) - n + 1, n)],
    ),
    "repeat": (lambda data, n: data.repeat(n), lambda x, n: x * n),
    "skip": (lambda data, n: data.skip(n), lambda x, n: x[n:]),
}


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(
    st.integers(1, 30),
    st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(1, 3)), max_size=4),
    st.integers(0, 6),
)
def test_any_chain_gives_what_lists_give_from_any_start(count, steps, start):
    data, expected = numbers(count, shuffle=False), list(range(count))
    for name, n in steps:
        data, expected = STEPS[name][0](data, n), STEPS[name][1](expected, n)
    assert first_column(feed(data).epoch(0, start)) == expected[start:]
    assert data.get_dataset_size() == len(expected)


def noisy_batch(values, info):
    return ([value + random.random() for value in values],)


RANDOM_PIPELINES = {
    "concat": lambda w: (numbers(9) + numbers(9)).map(with_noise, num_parallel_workers=w).shuffle(9),
    "zip": lambda w: numbers(12).zip(numbers(15, column_names="b").map(with_noise, num_parallel_workers=w)),
    "filter": lambda w: numbers(30).map(with_noise, num_parallel_workers=w).filter(lambda n: random.random() < 0.7),
    "per_batch_map": lambda w: numbers(20).batch(2, False, w, per_batch_map=noisy_batch),
    "sized": lambda w: numbers(30).batch(lambda info: random.randint(1, 3), False, w, per_batch_map=noisy_batch),
    "buckets": lambda w: numbers(20).map(np.arange, None, None, w).bucket_batch_by_length("column_0", [9], [2, 3]),
    "weighted": lambda w: numbers(sampler=ds.WeightedRandomSampler([1, 5])).map(with_noise, num_parallel_workers=w),
    "own sampler": lambda w: numbers(sampler=Counting()).map(with_noise, None, None, w).repeat(3).shuffle(9),
    "choice": lambda w: numbers().map(transforms.RandomChoice([with_noise, np.negative]), num_parallel_workers=w),
}  # fmt: skip


@pytest.mark.parametrize("build", RANDOM_PIPELINES.values(), ids=RANDOM_PIPELINES)
def test_new_job_with_workers_continues_where_another_stopped(build, request):
    steps = feed(build(None))
    epochs = [rows(steps.epoch(number)) for number in range(4)]
    assert epochs[2] != epochs[3]
    request.getfixturevalue("workers_pay")
    data = build(2)
    data.output_shapes(), data.get_dataset_size()
    resumed = feed(data)
    assert [rows(resumed.epoch(2, 3)), rows(resumed.epoch(3))] == [epochs[2][3:], epochs[3]]


@pytest.mark.usefixtures("workers_pay")
def test_maps_before_a_filter_use_workers_and_functions_that_were_given_none_do_not():
    def processes(data):
        return set(np.ravel(first_column(data)).tolist())

    def pid(*_):
        return os.getpid()

    assert len(processes(numbers().map(pid, num_parallel_workers=2).filter(bool))) == 3
    assert processes(numbers().map(transforms.RandomApply([pid], 1.0))) == {os.getpid()}
    assert processes(numbers().batch(1, per_batch_map=pid)) == {os.getpid()}


@pytest.mark.parametrize("sampler", [[3] * 10, ds.SubsetSampler([3] * 10), ds.RandomSampler(True)])
def test_sample_that_comes_again_gets_new_draws(sampler):
    class Noisy:
        def __len__(self):
            return 10

        def __getitem__(self, index):
            return np.random.rand()

    for data in (ds.GeneratorDataset(Noisy(), "x", sampler=sampler), numbers(sampler=sampler).map(with_noise)):
        assert len(set(first_column(data))) == 10


def test_own_sampler_sees_each_epoch_once_and_a_program_may_set_its_state():
    sampler = Counting()
    data = numbers(sampler=sampler)
    data.output_types(), len(data), list(feed(data).once())
    assert [first_column(data)[0] for _ in range(3)] == [1, 2, 3]
    sampler.epoch = 6
    assert first_column(feed(data).epoch(6))[0] == 7
    assert first_column(itertools.islice(numbers(sampler=Counting()).repeat(), 0, 15, 5)) == [1, 2, 3]


def test_own_sampler_keeps_the_length_of_its_first_epoch_unless_it_tells_another():
    class Unsized:
        def __iter__(self):
            return iter(indices)

    indices = [1, 2, 3]
    data, sized = numbers(sampler=Unsized()), numbers(sampler=indices)
    indices.pop()
    assert first_column(sized) == [1, 2]
    with pytest.warns(cellnet.CellnetWarning, match="than the 3 that it gave at first"):
        assert first_column(data) == [1, 2, 1]


def test_random_samplers_keep_to_their_weights_and_subsets():
    drawn = Counter(first_column(numbers(2000, sampler=ds.WeightedRandomSampler([1, 0, 3])).batch(2000))[0])
    assert drawn.keys() == {0, 2} and abs(drawn[2] - 1500) < 60
    assert sorted(first_column(numbers(sampler=ds.WeightedRandomSampler([1, 0, 3, 9], 3, False)))) == [0, 2, 3]
    subset = numbers(40, sampler=ds.SubsetRandomSampler(range(0, 40, 2)))
    first, second = first_column(subset), first_column(subset)
    assert first != second and sorted(first) == sorted(second) == list(range(0, 40, 2))


@pytest.mark.usefixtures("no_seed")
def test_shards_of_a_concat_partition_it_and_are_resharded_only_if_one_sampler_deals_them():
    def shard(n):
        data = numbers(7) + numbers(4).map(lambda x: x + 7)
        data.use_sampler(ds.DistributedSampler(3, n))
        return data

    assert sorted(value for n in range(3) for value in first_column(feed(shard(n)).once())) == list(range(11))
    assert _resharding.layout(feed(shard(0).batch(2)))["samples"] == 11
    assert _resharding.layout(feed((shard(0) + shard(0)).batch(2))) == {"steps": 4}
    assert _resharding.layout(feed(numbers(sampler=[1, 1]).batch(2))) == {"steps": 1}


def test_zipped_datasets_are_in_step_with_a_seed_and_apart_with_none(request):
    def in_step():
        pair = ds.zip((numbers(30).map(with_noise), numbers(30, column_names="b").map(with_noise)))
        return all(a == b for a, b in rows(pair))

    assert in_step()
    request.getfixturevalue("no_seed")
    assert not in_step()


@pytest.mark.parametrize("shuffle", [False, True])
def test_scattering_a_filtered_dataset_shuffles_only_if_that_did(shuffle):
    count, pick = _shards.read_pipeline(numbers(shuffle=shuffle).filter(bool))
    assert (count, pick(np.arange(count)).shuffled) == (9, shuffle)


def test_endless_datasets_count_as_one_round():
    assert rows(numbers(3, shuffle=False).zip(numbers(2, column_names="b", shuffle=False).repeat())) == [
        [0, 0],
        [1, 1],
        [2, 0],
    ]
    assert (numbers(3) + numbers(2).repeat()).get_dataset_size() == 5
    assert numbers().repeat().filter(lambda n: n < 4).batch(3).get_dataset_size() == 2


def test_choosers_have_their_probabilities_and_draw_independently():
    def shares(transform):
        found = Counter(first_column(ds.NumpySlicesDataset([1] * 1200).map(transform).batch(1200))[0])
        return {value: pytest.approx(count / 1200, abs=0.05) for value, count in found.items()}

    double, plus_one = (lambda n: 2 * n), (lambda n: n + 1)
    assert shares(transforms.RandomOrder([double, plus_one])) == {3: 0.5, 4: 0.5}
    twice = transforms.RandomApply([double], 0.25)
    assert shares([twice, twice]) == {1: 9 / 16, 2: 6 / 16, 4: 1 / 16}
    inner = transforms.RandomChoice([transforms.Fill(5), transforms.Fill(6)])
    assert shares(transforms.RandomChoice([inner, transforms.Fill(7)])) == {5: 0.25, 6: 0.25, 7: 0.5}


def test_paths_and_settings_that_programs_import():
    from cellnet.dataset.engine.datasets import BatchDataset, _set_training_dataset
    from cellnet.dataset.transforms.transforms import PyTensorOperation

    class Double(PyTensorOperation):
        def _execute_py(self, value):
            return 2 * value

    data = numbers(2, shuffle=False).map(Double()).batch(2)
    _set_training_dataset(data), data.reset()
    assert isinstance(data, BatchDataset) and first_column(data) == [[0, 2]]
    assert (ds.engine.zip, ds.engine.samplers.Sampler, ds.context) == (ds.zip, ds.Sampler, cellnet.context)
    for enabled in (True, False):
        ds.config.set_numa_enable(numa_enable=enabled)
        assert ds.config.get_numa_enable() is enabled


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: numbers() + numbers(column_names="b"), r"\['column_0'\] and \['b'\]"),
        (lambda: numbers() + [1], "takes a dataset"),  # noqa: RUF005
        (lambda: numbers().zip(numbers()), "name of its own"),
        (lambda: ds.zip(numbers()), "tuple of two or more"),
        (lambda: numbers().apply(len), "must return a dataset"),
        (lambda: numbers().filter(lambda n: [n, n]), "several values"),
        (lambda: numbers().filter(bool).split([5, 4]), "no filter"),
        (lambda: numbers().batch(2, per_batch_map=lambda n, info: (n, n)), "gave 2 value"),
        (lambda: numbers().batch(2, input_columns="column_0"), "there is none"),
        (lambda: numbers().batch(lambda info: 0), "at least 1"),
        (lambda: numbers().padded_batch(2, pad_info={"ids": None}), r"among \['column_0'\]"),
        (lambda: numbers().padded_batch(2, pad_info={"column_0": ([4], 0)}), r"shape \(\) cannot be padded to \[4\]"),
        (lambda: numbers().bucket_batch_by_length("column_0", [3], [2]), "one more of bucket_batch_sizes"),
        (lambda: numbers().bucket_batch_by_length("column_0", [3], [2, 2], int, None, True), "needs a boundary"),
        (lambda: numbers().map(transforms.Fill("a")), "int64 cannot be filled with 'a'"),
        (lambda: numbers(sampler=[0, 10]), "index 10.*from 0 to 9"),
        (lambda: numbers(sampler=[[0, 1]]), "one integer at a time"),
        (lambda: numbers(sampler=itertools.repeat(0)), "does not end"),
        (lambda: numbers(sampler=(n for n in range(3))), "for each epoch"),
        (lambda: numbers(sampler=iter([1, 2])).repeat(2), "used up"),
        (lambda: numbers(sampler=ds.WeightedRandomSampler([1, -1, 1])), "from 0 up"),
        (lambda: numbers(sampler=ds.WeightedRandomSampler([1, 1], None, False)), "only 2 have a weight"),
        (lambda: ds.GeneratorDataset(itertools.count, "n", sampler=[1]), "__getitem__ and __len__"),
        (lambda: ds.PaddedDataset([{"a": 1}, {"b": 1}]), "same keys"),
    ],
)
def test_mistake_gets_an_error_that_names_it(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        list(mistake())
