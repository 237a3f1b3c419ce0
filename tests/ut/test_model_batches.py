"""The batches and epochs that `Model` takes, and predictions over a dataset, in one process."""

import itertools
from collections import UserDict, namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Sampler, TensorDataset

from cellnet import CellnetWarning, Model, compiler, dataset, nn
from cellnet.dataset._columns import samples_in
from cellnet.dataset._feed import feed
from cellnet.train import Metric, Snapshot
from tests.training import Calls, X, Y, classifier, model_of

VALUES = {"a": 1.0, "b": 2.0, "c": 3.0, "labels": 4.0, "y": 5.0}


class Digits(nn.Cell):
    """Each argument decides one digit of the result."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Dense(1, 1, weight_init="ones", has_bias=False)

    def construct(self, a, b=0, c=0):
        return self.scale(100 * a + 10 * b + c)


class KeywordOnly(Digits):
    def construct(self, *, a, b):
        return super().construct(a, b)


class AnyKeywords(Digits):
    def construct(self, **fields):
        return super().construct(**fields)


class Whole(Digits):
    def construct(self, batch):
        return super().construct(batch["a"], batch["b"])


class OwnLoss(Digits):
    def construct(self, a, labels=None, b=0):
        return super().construct(a, b, 0 if labels is None else labels)


def batch_of(keys):
    return UserDict({key: np.float32([[VALUES[key]]]) for key in keys})


def with_labels(output, labels):
    return (output + 1000 * labels).sum()


def first_loss(net, batch, loss_fn=None):
    calls = Calls(step_end=lambda p: p.net_outputs.item())
    Model(net, loss_fn, nn.SGD(net.trainable_params(), 0.0)).train(1, [batch], calls)
    return calls.seen[0]


@pytest.mark.parametrize(
    ("kind", "keys", "loss_fn", "expected"),
    [
        (Digits, "a b c", None, 123),
        (Digits, "a c", None, 103),
        (KeywordOnly, "a b", None, 120),
        (AnyKeywords, "a c", None, 103),
        (Whole, "a b", None, 120),
        (OwnLoss, "a b labels", None, 124),
        (Digits, "a b y", with_labels, 5120),
        (Digits, "a c labels", with_labels, 4103),
        (AnyKeywords, "a b labels", with_labels, 4120),
        (OwnLoss, "a b labels", with_labels, 4120),
    ],
)
def test_a_dict_whose_keys_fit_is_bound_by_name_in_any_order(kind, keys, loss_fn, expected):
    for order in itertools.permutations(keys.split()):
        assert first_loss(kind(), batch_of(order), loss_fn) == expected
        if loss_fn:
            assert Model(kind(), loss_fn, metrics={"loss"}).eval([batch_of(order)]) == {"loss": expected}


def test_keywords_reach_the_network_through_a_step_of_ones_own_in_one_graph(graph_mode):
    net, calls = AnyKeywords(), Calls(step_end=lambda p: p.net_outputs.item())
    step = nn.TrainOneStepCell(nn.WithLossCell(net, with_labels), nn.SGD(net.trainable_params(), 0.0))
    Model(step).train(2, [batch_of(["labels", "c", "a"])] * 2, calls)
    assert (calls.seen, compiler.stats(step).traces, compiler.stats(step).op_by_op_calls) == ([4103] * 4, 1, 0)


def test_keys_that_half_fit_stay_in_order_with_a_warning_and_those_that_do_not_fit_with_none():
    with pytest.warns(CellnetWarning, match=r"keys \['y', 'a'\] do not all fit the arguments \['a', 'b', 'c'\]"):
        assert first_loss(Digits(), batch_of(["y", "a"])) == 510
    assert first_loss(Digits(), batch_of(["y", "labels"])) == 540


def test_a_named_tuple_is_bound_by_name_and_a_datasets_columns_in_another_order_get_a_warning():
    batch = batch_of("acb")
    assert first_loss(Digits(), namedtuple("Batch", batch)(**batch)) == 123
    data = dataset.NumpySlicesDataset(batch).batch(1)
    with pytest.warns(CellnetWarning, match="'c' becomes the argument 'b'"):
        assert Model(Digits()).predict(data).item() == 132
    assert Model(Digits()).predict(data.project(["a", "b", "c"])).item() == 123


def test_lists_with_an_item_for_each_sample_are_counted():
    images, boxes = [torch.ones(3, 4), torch.ones(3, 5)], [{"boxes": torch.ones(n, 4)} for n in (3, 7)]
    paths = [Path("a.png"), Path("b.png")]
    steps = list(feed([(images, boxes), (paths,), ({"x": torch.ones(2)}, paths)]).epoch(0))
    assert (list(map(samples_in, steps)), steps[1]) == ([2, 2, 2], (paths,))


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("pack", [lambda x: {"u": x, "v": [x, x]}, lambda x: (x, x), lambda x: [x, x[:1], "name"]])
def test_nested_columns_keep_their_form_and_their_samples_are_counted(pack, size):
    class First(nn.Cell):
        def construct(self, fields):
            assert isinstance(fields, list | dict)
            return fields["v"][1] if isinstance(fields, dict) else fields[0]

    loader = DataLoader([(pack(torch.tensor(x)), np.zeros(3, "f")) for x in X[:7]], size)
    assert Model(First(), nn.MSELoss(), metrics={"loss"}).eval(loader)["loss"] == pytest.approx((X[:7] ** 2).mean())


def test_lists_of_rows_are_still_one_tensor():
    for rows in list(X[:3]), X[:3].tolist(), tuple(X[:3]), list(torch.tensor(X[:4])), list(torch.tensor(X[:3])):
        labels = Y[: len(rows)]
        for x, y in feed([(rows, labels.tolist()), (rows, list(torch.tensor(labels)))]).epoch(0):
            assert (x.tolist(), y.tolist()) == (X[: len(rows)].tolist(), labels.tolist())


class Names(Metric):
    def clear(self):
        self.names = []

    def update(self, x, names):
        self.names.append(names)

    def eval(self):
        return [name for names in self.names for name in names]


@pytest.mark.parametrize("kind", ["loader", "dataset"])
def test_strings_pass_through_one_graph_and_can_be_read_op_by_op(kind, graph_mode):
    class Passes(nn.Cell):
        def construct(self, x, names):
            return 2 * x, names

    class Reads(nn.Cell):
        def construct(self, x, names):
            return x, [name.upper() for name in names]

    names = [f"{n}.png" for n in range(10)]
    data = dataset.NumpySlicesDataset((X, names), shuffle=False).batch(2)
    data = data if kind == "dataset" else DataLoader(list(zip(X, names, strict=True)), 2)
    model = Model(classifier(), eval_network=Passes(), metrics={"names": Names()})
    assert model.eval(data) == model.eval(data) == {"names": names}
    assert (compiler.stats(model.eval_network).traces, compiler.stats(model.eval_network).op_by_op_calls) == (1, 0)
    with pytest.warns(CellnetWarning, match="reads a batch's strings"):
        scores = Model(classifier(), eval_network=Reads(), metrics={"names": Names()}).eval(data)
    assert scores == {"names": [name.upper() for name in names]}


class Endless(Sampler):
    def __iter__(self):
        while True:
            yield from torch.randperm(10).tolist()


def test_an_endless_sampler_gives_the_same_steps_from_any_start():
    steps = feed(DataLoader(range(10), 2, sampler=Endless()))
    whole = [x.tolist() for (x,) in itertools.islice(steps.epoch(0), 600)]
    rounds = np.reshape(whole, (-1, 10))
    assert (np.sort(rounds) == np.arange(10)).all()
    assert len(np.unique(rounds, axis=0)) > 110
    assert [x.tolist() for (x,) in itertools.islice(steps.epoch(0, 590), 10)] == whole[590:]


def test_an_endless_sampler_trains_for_epochs_of_a_sink_size():
    loader, calls = DataLoader(list(zip(X, Y, strict=True)), 2, sampler=Endless()), Calls(end=lambda p: p.cur_step_num)
    model_of().train(3, loader, calls, dataset_sink_mode=True, sink_size=7)
    assert calls.seen == [21]


class Shuffles:
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(np.random.permutation(len(self.samples)))


@pytest.mark.parametrize("sampler", [lambda _: None, lambda _: dataset.RandomSampler(replacement=True), Shuffles])
def test_data_that_grows_as_each_epoch_begins_resumes_where_it_stopped(sampler, tmp_path):
    def run(folder, stop_at=None):
        samples = [(X[0], Y[0])]

        def grow(params):
            samples[:] = list(zip(X, Y, strict=True))[: 3 * params.cur_epoch_num]

        calls = Calls(stop_at, step_end=lambda p: (p.batch_num, p.train_dataset_element[0].tolist()))
        data = dataset.GeneratorDataset(samples, ["x", "y"], sampler=sampler(samples)).batch(1)
        model_of().train(3, data, [Calls(epoch_begin=grow), calls, Snapshot(folder)])
        return calls.seen

    whole = run(tmp_path / "whole")
    assert [length for length, _ in whole] == [3] * 3 + [6] * 6 + [9] * 9
    run(tmp_path / "cut", stop_at=5)
    assert run(tmp_path / "cut") == whole


def test_an_epoch_has_the_length_that_a_sampler_or_a_stream_has_by_then():
    indices, pairs = [0], list(zip(X, Y, strict=True))
    for data in (
        dataset.NumpySlicesDataset((X, Y), sampler=indices),
        dataset.GeneratorDataset(lambda: (pairs[n] for n in indices), ["x", "y"]),
    ):
        change = Calls(epoch_begin=lambda p: indices.__setitem__(slice(None), range([4, 8, 2][p.cur_epoch_num - 1])))
        calls = Calls(epoch_end=lambda p: (p.batch_num, p.cur_step_num))
        model_of().train(3, data.batch(2), [change, calls])
        assert calls.seen == [(2, 2), (4, 6), (1, 7)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: dataset.NumpySlicesDataset((X, Y)).batch(4, drop_remainder=True),
        lambda: dataset.NumpySlicesDataset(X, shuffle=False).shuffle(5).batch(4).map(lambda x: x),
        lambda: dataset.GeneratorDataset(lambda: iter(X), "x").batch(4),
        lambda: dataset.NumpySlicesDataset(X).batch(lambda info: 4, drop_remainder=True),
        lambda: DataLoader(TensorDataset(torch.tensor(X), torch.tensor(Y)), 4, shuffle=True, drop_last=True),
        lambda: dataset.NumpySlicesDataset(X[:5]).batch(4, True) + dataset.NumpySlicesDataset(X[5:]).batch(4, True),
        lambda: DataLoader(X, 4, sampler=range(10), drop_last=True),
        lambda: DataLoader([{"label": y, "x": x} for x, y in zip(X, Y, strict=True)], 4),
    ],
)
def test_predict_gives_a_row_for_each_sample_in_the_stored_order(make, each_mode):
    net = classifier()
    expected = X @ net.weight.asnumpy().T + net.bias.asnumpy()
    np.testing.assert_allclose(model_of(net).predict(make()).asnumpy(), expected, atol=1e-6)


def test_predict_joins_each_of_several_outputs():
    class Several(nn.Cell):
        def construct(self, x):
            return {"sum": x.sum(1), "parts": (x[:, :1], None)}

    result = Model(Several()).predict(dataset.NumpySlicesDataset(X).batch(3))
    np.testing.assert_allclose(result["sum"].asnumpy(), X.sum(1), atol=1e-6)
    assert (result["parts"][0].tolist(), result["parts"][1]) == (X[:, :1].tolist(), None)


@pytest.mark.parametrize("loss_fn", [with_labels, None])
def test_predict_does_not_guess_whether_an_optional_input_is_the_labels(loss_fn):
    model, data = Model(Digits(), loss_fn), dataset.NumpySlicesDataset(tuple(batch_of("ab").values())).batch(1)
    with pytest.raises(ValueError, match="has_labels"):
        model.predict(data)
    assert [model.predict(data, has_labels=flag).item() for flag in (True, False)] == [100, 120]
    assert model.predict(dataset.NumpySlicesDataset(dict(batch_of("ab"))).batch(1)).item() == 120


def test_predict_refuses_buckets_which_would_change_the_order():
    rows = dataset.NumpySlicesDataset([[1, 1, 1], [2], [3, 3, 3]], ["ids"])
    with pytest.raises(ValueError, match="Use padded_batch"):
        Model(nn.Identity()).predict(rows.bucket_batch_by_length(["ids"], [2], [2, 2]))


def test_predict_refuses_outputs_that_it_cannot_join():
    ragged = dataset.NumpySlicesDataset([[1], [2, 3]], shuffle=False).batch(1)
    with pytest.raises(ValueError, match="Pad all batches"):
        Model(nn.Identity()).predict(ragged)
    with pytest.raises(ValueError, match="Batch the dataset"):
        model_of().predict(dataset.NumpySlicesDataset(X))
