"""Shuffles, epochs and predictions over ranks. Each test is one rank."""

import json
import random
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, Sampler

from cellnet import Model, dataset, nn, parallel
from cellnet.train import Snapshot
from tests.snapshot_draws import program
from tests.st.ranks import data_parallel, gather
from tests.training import Calls, X, Y, classifier, model_of

pytestmark = pytest.mark.usefixtures("job")

GENERATORS = {
    "python": (random.seed, lambda: random.sample(range(24), 24)),
    "numpy": (np.random.seed, lambda: np.random.permutation(24).tolist()),
    "torch": (torch.manual_seed, lambda: torch.randperm(24).tolist()),
}


class Picks(Sampler):
    def __init__(self, indices):
        self.indices = indices

    def __iter__(self):
        return iter(self.indices())


class Noisy:
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return np.float32([index]), np.float32([random.random() + np.random.rand() + torch.rand(()).item()])


SOURCES = {
    "stream": lambda order: dataset.GeneratorDataset(
        lambda: ((np.float32([n]),) * 2 for n in order()), ["x", "y"]
    ).batch(2),
    "sampler": lambda order: dataset.GeneratorDataset(Noisy(), ["x", "y"], sampler=Picks(order)).batch(2),
    "loader": lambda order: DataLoader(Noisy(), 2, sampler=Picks(order)),
}


def train(data, epochs=2):
    """Each epoch's values of the first column, and all of the second."""
    net, calls = nn.Dense(1, 1), Calls(step_end=lambda p: [x.tolist() for x in p.train_dataset_element])
    Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.0)).train(epochs, data, calls)
    return np.array(calls.seen)[:, 0].reshape(epochs, -1), np.array(calls.seen)[:, 1].ravel()


def seed_only(name, seed, monkeypatch):
    monkeypatch.setattr("cellnet._config.seed", None)
    for other, (set_seed, _) in GENERATORS.items():
        set_seed(seed if other == name else 100 + data_parallel()[0])


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", GENERATORS)
def test_ranks_that_seed_alike_shuffle_and_take_every_nth_see_each_sample_once(name, source, monkeypatch):
    rank, size = data_parallel()
    seed_only(name, 5, monkeypatch)
    data = SOURCES[source](lambda: GENERATORS[name][1]()[rank::size])
    epochs, noise = train(data)
    assert not np.array_equal(*epochs)
    assert np.sort(np.hstack(gather(epochs))).tolist() == [list(range(24))] * 2
    if source != "stream":
        assert len(set(np.hstack(gather(noise)))) == 48
    if source != "loader":
        by_hand = [[x.tolist() for x, _ in data] for _ in range(2)]
        assert np.sort(np.hstack(gather(np.reshape(by_hand, (2, -1))))).tolist() == [list(range(24))] * 2


@pytest.mark.usefixtures("peers")
@pytest.mark.parametrize("name", GENERATORS)
def test_identical_batches_get_a_warning_and_ranks_that_seed_apart_draw_apart(name, monkeypatch):
    rank, size = data_parallel()
    for seed, orders in (5, 1), (rank, size):
        seed_only(name, seed, monkeypatch)
        with warnings.catch_warnings(record=True, action="always") as caught:
            epochs, _ = train(SOURCES["stream"](GENERATORS[name][1]))
        assert len(set(gather(epochs.tobytes()))) == orders
        assert ["identical batches" in str(w.message) for w in caught] == [True] * (orders == 1 and rank == 0)


@pytest.mark.usefixtures("peers")
def test_the_same_samples_get_the_warning_even_if_each_rank_augments_them_in_its_own_way():
    rank, _ = data_parallel()
    torch.manual_seed(0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        train(DataLoader(Noisy(), 24, shuffle=True))
    assert ["identical batches" in str(w.message) for w in caught] == [True] * (rank == 0)


@pytest.mark.parametrize("name", ["own", "shared"])
def test_a_kept_snapshot_goes_on_in_the_order_of_the_run_that_took_it(name, tmp_path):
    rank, size = data_parallel()
    if size != 2:
        pytest.skip("needs two ranks")
    kept, folder = Path(program.__file__).parent / name, gather(tmp_path)[0] / name
    if rank == 0:
        shutil.copytree(kept, folder)
    gather(None)
    assert gather(program.run(folder)) == json.loads((kept / "rest.json").read_text())


def test_the_number_of_batches_may_change_between_epochs(tmp_path):
    class Batches(Sampler):
        def set_epoch(self, epoch):
            self.length = [3, 5, 2][epoch]

        def __len__(self):
            return getattr(self, "length", 3)

        def __iter__(self):
            return ([n + rank] for n in range(len(self)))

    rank, _ = data_parallel()
    folder = gather(tmp_path)[0]
    for stop_at in 5, None:
        calls = Calls(stop_at, step_end=lambda p: (p.batch_num, p.train_dataset_element[0].tolist()))
        loader = DataLoader(list(zip(X, Y, strict=True)), batch_sampler=Batches())
        model_of().train(3, loader, [calls, Snapshot(folder)])
    assert calls.seen == [(length, [X[n + rank].tolist()]) for length in (3, 5, 2) for n in range(length)]


@pytest.mark.parametrize("count", [1, 7, 8])
def test_predict_over_shards_gives_every_rank_rank_0s_outputs_in_the_stored_order(count, tmp_path):
    rank, size = data_parallel()
    net, x, comm = classifier(), X[:count], parallel.create_communicator()
    expected = x @ net.weight.asnumpy().T + gather(net.bias.asnumpy())[0]
    net.bias.set_data(net.bias + rank)
    np.savetxt(tmp_path / "x.csv", x, delimiter=",", header="a,b,c", comments="")
    shard = {"num_shards": size, "shard_id": size - 1 - rank}
    table = dataset.CSVDataset(tmp_path / "x.csv", column_defaults=[0.0] * 3, shuffle=False, **shard)
    for data in (
        dataset.NumpySlicesDataset((x, Y[:count]), **shard).batch(3, drop_remainder=True),
        table.map(lambda *values: np.stack(values), ["a", "b", "c"], "x").batch(3),
        parallel.scatter_dataset(dataset.NumpySlicesDataset(x, shuffle=False), comm).batch(3),
        DataLoader(x, 3, sampler=DistributedSampler(x, size, rank)),
        DataLoader(parallel.scatter_dataset(list(x), comm), 3, shuffle=True),
    ):
        np.testing.assert_allclose(model_of(net).predict(data).asnumpy(), expected, atol=1e-6)
