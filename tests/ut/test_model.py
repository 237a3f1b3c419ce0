"""`Model`'s loops, in one process. The orders of events and the counts are MindSpore 2.10's."""

import numpy as np
import pytest
import torch

import cellnet
from cellnet import Model, Tensor, compiler, dataset, nn
from cellnet.train import Accuracy, Callback, Metric
from tests.training import Calls, X, Y, batches, classifier, model_of


def test_training_equals_torchs_and_is_one_graph(each_mode):
    net = classifier()
    twin = torch.nn.Linear(3, 2)
    twin.load_state_dict({name: p.to_torch().clone() for name, p in net.parameters_and_names()})
    optimizer = torch.optim.SGD(twin.parameters(), 0.1, 0.9)
    for x, y in batches(5) * 3:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(twin(torch.tensor(x)), torch.tensor(y)).backward()
        optimizer.step()
    model = model_of(net)
    model.fit(3, batches(5), batches(5))
    np.testing.assert_allclose(net.weight.asnumpy(), twin.weight.detach(), atol=1e-6)
    assert compiler.stats(model.train_network).traces == (each_mode == "traced")


def test_eval_counts_each_sample_once_and_builds_no_graph_for_a_short_last_batch(each_mode):
    net = classifier()
    logits = torch.tensor(X @ net.weight.asnumpy().T + net.bias.asnumpy())
    model = model_of(net)
    assert model.eval(batches(4)) == pytest.approx(
        {
            "acc": (logits.argmax(1).numpy() == Y).mean(),
            "loss": torch.nn.functional.cross_entropy(logits, torch.tensor(Y)).item(),
        }
    )
    assert compiler.stats(model.eval_network).traces == (each_mode == "traced")
    np.testing.assert_allclose(model.predict(X).asnumpy(), logits, atol=1e-6)


def test_a_network_that_returns_its_loss_is_validated_by_that(each_mode):
    net = nn.WithLossCell(classifier(), nn.CrossEntropyLoss())
    model = Model(net, optimizer=nn.SGD(net.trainable_params()), metrics={"loss"})
    calls = Calls(on_eval_end=lambda p: p.eval_results)
    model.fit(1, batches(5), batches(4), callbacks=calls)
    logits = torch.tensor(net.backbone_network(X).asnumpy())
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(Y)).item()
    assert calls.seen == [pytest.approx({"loss": expected, "eval_loss": expected})]
    with pytest.raises(ValueError, match="takes only metrics="):
        Model(net, optimizer=nn.SGD(net.trainable_params()), metrics={"loss", "accuracy"})


def test_fit_calls_the_callbacks_in_mindspores_order():
    seen = []

    def noting(name):
        return lambda self, context: seen.append((name, (p := context.original_args()).cur_step_num, p.batch_num))

    hooks = {name: noting(name[3:]) for name in dir(Callback) if name.startswith("on_")}
    model_of().fit(1, batches(5), batches(10), callbacks=type("All", (Callback,), hooks)())
    assert seen == [
        ("train_begin", 0, 2), ("train_epoch_begin", 0, 2), ("train_step_begin", 1, 2), ("train_step_end", 1, 2),
        ("train_step_begin", 2, 2), ("train_step_end", 2, 2), ("eval_begin", 0, 1), ("eval_epoch_begin", 0, 1),
        ("eval_step_begin", 1, 1), ("eval_step_end", 1, 1), ("eval_epoch_end", 1, 1), ("eval_end", 1, 1),
        ("train_epoch_end", 2, 2), ("train_end", 2, 2),
    ]  # fmt: skip


def test_the_plain_method_names_serve_train_and_eval_but_not_the_eval_inside_fit():
    calls = Calls(step_end=lambda p: p.mode)
    model = model_of()
    model.fit(1, batches(5), batches(5), callbacks=calls)
    model.eval(batches(10), calls)
    assert calls.seen == ["train", "train", "eval"]


@pytest.mark.parametrize(("frequency", "epochs"), [(2, [2, 4]), ([1, 4], [1, 4])])
def test_fit_evaluates_after_the_epochs_that_it_is_told(frequency, epochs):
    calls = Calls(epoch_end=lambda p: p.cur_epoch_num if "metrics" in p else None)
    model_of().fit(4, batches(10), batches(10), frequency, calls)
    assert list(filter(None, calls.seen)) == epochs


def labels_of_each_step(*runs, **options):
    data = dataset.NumpySlicesDataset((X, np.arange(10)), ["x", "index"], shuffle=True).batch(2)
    calls = Calls(step_end=lambda p: p.train_dataset_element[1].tolist())
    model = model_of(nn.Dense(3, 10))
    for epoch, initial_epoch in runs:
        model.train(epoch, data, calls, initial_epoch=initial_epoch, **options)
    return calls.seen


def test_every_epoch_has_its_own_order_however_the_run_is_cut_up():
    whole = labels_of_each_step((3, 0))
    assert whole[:5] != whole[5:10] != whole[10:]
    assert labels_of_each_step((1, 0), (1, 0), (1, 0)) == whole
    assert labels_of_each_step((3, 1)) == whole[5:]


def test_with_a_sink_size_an_epoch_goes_on_where_the_last_one_ended():
    whole = labels_of_each_step((3, 0))
    assert labels_of_each_step((4, 0), dataset_sink_mode=True, sink_size=3) == whole[:12]
    assert labels_of_each_step((4, 2), dataset_sink_mode=True, sink_size=3) == whole[6:12]
    assert labels_of_each_step((3, 0), sink_size=3) == whole


def test_a_run_starts_from_the_position_that_a_callback_sets():
    calls = Calls(
        begin=lambda p: vars(p._position).update(epoch=1, step=3, steps=8, data_pass=1, batch=3),
        step_end=lambda p: (p.cur_epoch_num, p.cur_step_num, p.train_dataset_element[1].tolist()),
    )
    model_of().train(2, batches(2), calls)
    assert calls.seen[1:] == [(2, 9, Y[6:8].tolist()), (2, 10, Y[8:].tolist())]


def test_a_stop_ends_the_run_after_that_step_and_closes_the_epoch():
    calls = Calls(stop_at=3, epoch_end=lambda p: p.cur_step_num, end=lambda p: "end")
    model_of().train(5, batches(5), calls)
    assert calls.seen == [2, 3, "end"]


def test_an_evaluation_in_a_callback_leaves_the_training_modes_as_they_were():
    net = nn.SequentialCell(nn.BatchNorm1d(3), nn.BatchNorm1d(3), classifier())
    scorer = Model(net, nn.CrossEntropyLoss(), metrics={"acc"})
    calls = Calls(
        begin=lambda p: net[0].set_train(False) and None,
        step_end=lambda p: scorer.eval(batches(10)) and (net[0].training, net[1].training),
    )
    with_loss = nn.WithLossCell(net, nn.CrossEntropyLoss())
    Model(with_loss, optimizer=nn.SGD(net.trainable_params())).train(1, batches(5), calls)
    assert calls.seen == [None, (False, True), (False, True)]
    scorer.eval(batches(10))
    assert not net[1].training


def test_a_train_step_can_be_the_network_and_a_torch_loader_the_data():
    first, second = classifier(), classifier()
    model_of(first).train(2, batches(5))
    step = nn.TrainOneStepCell(
        nn.WithLossCell(second, nn.CrossEntropyLoss()), nn.Momentum(second.trainable_params(), 0.1, 0.9)
    )
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y)), 5)
    Model(step).train(2, loader)
    np.testing.assert_array_equal(first.weight.asnumpy(), second.weight.asnumpy())


def test_an_eval_network_feeds_the_metrics_by_its_indexes_or_with_all_it_returns():
    class Reversed(nn.Cell):
        def construct(self, x, y):
            return y, x[:, :2], Tensor(0.5)

    class Count(Metric):
        def clear(self):
            self.count = 0

        def update(self, *inputs):
            self.count += len(inputs)

        def eval(self):
            return self.count

    indexed = Model(classifier(), metrics={"acc", "loss"}, eval_network=Reversed(), eval_indexes=[2, 1, 0])
    assert indexed.eval(batches(4)) == {"acc": (X[:, :2].argmax(1) == Y).mean(), "loss": 0.5}
    count = Count()
    whole = Model(classifier(), metrics={"count": count, "twice": count * 2}, eval_network=Reversed())
    assert whole.eval(batches(10)) == {"count": 3, "twice": 6}


def test_mixed_precision_skips_the_steps_that_overflow():
    net = classifier()
    calls = Calls(step_end=lambda p: p.net_outputs[1].item())
    manager = cellnet.DynamicLossScaleManager(2**24, 2**14, 100)
    model = model_of(net, amp_level="O2", loss_scale_manager=manager)
    model.train(1, batches(5), calls)
    assert calls.seen == [True, False]
    assert np.isfinite(model.eval(batches(5))["loss"])


MISTAKES = {
    "no optimizer": lambda: Model(classifier(), nn.MSELoss()).train(1, batches(5)),
    "no metrics": lambda: model_of(metrics=None).fit(1, batches(5), batches(5)),
    "needs a loss_fn or an eval_network": lambda: Model(classifier(), metrics={"acc": Accuracy()}),
    "above initial_epoch": lambda: model_of().train(2, batches(5), initial_epoch=2),
    "sink_size": lambda: model_of().train(1, batches(5), dataset_sink_mode=True, sink_size=0),
    "Callback objects": lambda: model_of().train(1, batches(5), [Callback]),
    "got 3 column": lambda: model_of().train(1, [(X, Y, Y)]),
    r"NumpySlicesDataset\(\(x, y\)\)": lambda: model_of().train(1, (X, Y)),
    "as one tuple": lambda: dataset.NumpySlicesDataset(X, Y),
    r"object of it: MSELoss\(\)": lambda: Model(classifier(), nn.MSELoss),
    "torch's mse_loss": lambda: Model(classifier(), torch.nn.functional.mse_loss),
    "needs a name": lambda: model_of(metrics=[Accuracy()]),
    "Tensor.from_torch": lambda: classifier()(torch.tensor(X)),
    "training data gave no batch": lambda: model_of().train(2, []),
    "evaluation data gave no batch": lambda: model_of().eval([]),
    "needs an optimizer": lambda: Model(classifier(), loss_scale_manager=cellnet.FixedLossScaleManager()),
    "which would train": lambda: Model(model_of().train_network).predict(X, Y),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_an_error_that_names_it(words):
    with pytest.raises((ValueError, TypeError), match=words):
        MISTAKES[words]()


def test_the_columns_before_the_labels_are_the_networks_inputs(each_mode):
    class Difference(nn.Cell):
        def __init__(self):
            super().__init__()
            self.dense = classifier()

        def construct(self, a, b):
            return self.dense(a - b)

    one, two = model_of(), model_of(Difference())
    one.train(2, [(X, Y)])
    two.train(2, [(2 * X, X, Y)])
    assert two.eval([(2 * X, X, Y)]) == pytest.approx(one.eval([(X, Y)]))


def test_labels_that_would_broadcast_against_the_output_give_a_warning(each_mode):
    net = nn.Dense(3, 1)
    model = Model(net, lambda output, y: ((output - y) ** 2).mean(), nn.SGD(net.trainable_params()))
    model.train(1, [(X, X[:, :1])])
    with pytest.warns(cellnet.CellnetWarning, match=r"shape \(10, 1\) and the labels \(10,\)"):
        model.train(1, [(X, X[:, 0])])
