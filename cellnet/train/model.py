"""`Model`: a network with its loss, optimizer and metrics, and the loops that train and score it."""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from torch.utils import data

from cellnet import _checks, context, nn
from cellnet._metrics import Loss, get_metrics
from cellnet.dataset import Dataset
from cellnet.dataset._shared import Feed, feed
from cellnet.nn._shared import ema_weights
from cellnet.train import amp
from cellnet.train._callback_protocol import Callback, Hooks, Params, RunContext, entered
from cellnet.train._evaluation import evaluate
from cellnet.train._position import Position
from cellnet.train._prediction import predict
from cellnet.train._train_accuracy import CountingLoss
from cellnet.train._training import Training

__all__ = ["Model"]

Callbacks = Callback | Sequence[Callback] | None

# The training runs that are under way. A callback may evaluate through another Model of the same network.
_runs: list[Training] = []
# The ids of the networks that have been trained, whose Parameters are newer than any checkpoint of an earlier process.
_trained: "weakref.WeakValueDictionary[int, nn.Cell]" = weakref.WeakValueDictionary()


class Model:
    """Trains, scores and runs `network`. In graph mode each step is one compiled graph.

    A dataset is one of `cellnet.dataset`, a torch ``Dataset`` or ``DataLoader``, or anything that gives its batches
    each time that it is iterated.

    Args:
        network: Without `loss_fn` it takes all columns and returns the loss. Without `optimizer` too, it is the whole
            train step, such as a `nn.TrainOneStepCell`.
        loss_fn: It gets the network's output and the labels, which are a batch's last column.
        metrics: Names such as ``{"accuracy", "loss"}``, or a dict of `Metric` objects.
        eval_network: It takes a batch. By default it is ``WithEvalCell(network, loss_fn)``, or a `network` that
            returns the loss.
        eval_indexes: The places of the loss, the prediction and the label in `eval_network`'s result. Without them
            each metric gets all of it.
        amp_level: As for `amp.build_train_network`, which also gets the keywords, such as ``loss_scale_manager``.
        kwargs: Also ``accumulate_steps``, ``clip_norm`` and ``ema_decay``, as for `nn.TrainOneStepCell`.

    >>> import numpy as np
    >>> net = nn.Dense(1, 1)
    >>> model = Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.2), metrics={"mae"})
    >>> x = np.float32([[-1], [0], [1]])
    >>> model.train(50, [(x, 2 * x + 1)])
    >>> bool(model.eval([(x, 2 * x + 1)])["mae"] < 0.001)
    True
    """

    def __init__(
        self,
        network: nn.Cell,
        loss_fn: Any = None,
        optimizer: nn.Optimizer | None = None,
        metrics: Any = None,
        eval_network: nn.Cell | None = None,
        eval_indexes: Sequence[int] | None = None,
        amp_level: str = "O0",
        boost_level: str = "O0",
        **kwargs: Any,
    ) -> None:
        for name, cell in ("network", network), ("eval_network", network if eval_network is None else eval_network):
            if not isinstance(cell, nn.Cell):
                raise TypeError(f"Model: {name} must be a Cell, but got {cell!r}. A Cell can hold a torch module.")
        _checks.only("Model", "boost_level", boost_level, "O0")
        _check_loss(loss_fn)
        self._network, self._loss_fn, self._optimizer = network, loss_fn, optimizer
        self._metrics = get_metrics(set(metrics) if isinstance(metrics, list | tuple) else metrics) or {}
        self._eval_network, self._eval_indexes = eval_network, _checked_indexes(eval_indexes)
        if eval_network is None and loss_fn is not None:
            self._eval_network = nn.WithEvalCell(network, loss_fn, amp_level in ("O2", "O3", "auto"))
            self._eval_indexes = [0, 1, 2]
        if self._metrics and self._eval_network is None:
            if optimizer is None or not all(isinstance(metric, Loss) for metric in self._metrics.values()):
                raise ValueError(
                    "A Model with metrics needs a loss_fn or an eval_network. With only an optimizer, its network "
                    "returns the loss, so it takes only metrics={'loss'}."
                )
            self._eval_network, self._eval_indexes = network, [0, 0, 0]
        self._counting_loss = None if loss_fn is None else CountingLoss(loss_fn)
        self._train_network = self._build_step(amp_level, kwargs)
        self._data_passes = 0

    @property
    def train_network(self) -> nn.Cell:
        """The train step."""
        return self._train_network

    @property
    def eval_network(self) -> nn.Cell | None:
        return self._eval_network

    @property
    def predict_network(self) -> nn.Cell:
        return self._network

    def train(
        self,
        epoch: int,
        train_dataset: Any,
        callbacks: Callbacks = None,
        dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
    ) -> None:
        """Train up to the end of epoch number `epoch`. In a data-parallel job every rank calls it, with its own data.

        Args:
            dataset_sink_mode: Its only effect is to make `sink_size` count.
            sink_size: The steps in an epoch, each of which goes on in the data where the last one ended. With -1 an
                epoch is one pass.
            initial_epoch: The epochs that were trained before. The data comes in the order of the next one.
        """
        self.fit(epoch, train_dataset, None, 1, callbacks, dataset_sink_mode, False, sink_size, initial_epoch)

    def fit(
        self,
        epoch: int,
        train_dataset: Any,
        valid_dataset: Any = None,
        valid_frequency: int | Sequence[int] = 1,
        callbacks: Callbacks = None,
        dataset_sink_mode: bool = False,
        valid_dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
        *,
        use_ema: bool = False,
    ) -> None:
        """`train`, with an `eval` of `valid_dataset` after every `valid_frequency` epochs, or after those in a list.

        With `use_ema` it evaluates the EMA weights.
        """
        self._weights(use_ema)
        if self._optimizer is None and self._loss_fn is not None:
            raise ValueError("This Model has a loss_fn but no optimizer, so it cannot train. Give it an optimizer.")
        if _checks.integer("Model", "initial_epoch", initial_epoch, 0) >= _checks.integer("Model", "epoch", epoch):
            raise ValueError(
                f"Model: epoch is the number of the last epoch, so it must be above initial_epoch, but they are "
                f"{epoch} and {initial_epoch}."
            )
        _checks.flag("Model", "valid_dataset_sink_mode", valid_dataset_sink_mode)
        steps = None if sink_size == -1 else _checks.integer("Model", "sink_size, unless it is -1,", sink_size)
        validated = _validated_epochs(valid_frequency, epoch)
        valid_feed = None if valid_dataset is None else self._valid_feed(valid_dataset)
        # A later call goes on with new orders of the data, so that a loop around train(1, ...) reshuffles too.
        position = Position(epoch=initial_epoch, data_pass=initial_epoch or self._data_passes)
        params = self._params(callbacks, dataset_sink_mode, valid_dataset)
        params.update(
            mode="train",
            epoch_num=epoch - initial_epoch,
            train_dataset=train_dataset,
            train_dataset_element=None,
            latest_ckpt_file=None,
            _position=position,
            _first_epoch=initial_epoch,
            _last_epoch=epoch,
            _counting_loss=self._counting_loss,
            _in_fit=True,
        )
        run_context = RunContext(params)
        eval_hooks = Hooks(params.list_callback, "eval", plain_names=False)

        def validate() -> None:
            if valid_feed is not None and params.cur_epoch_num in validated:
                training = {key: params.get(key) for key in ("mode", "batch_num", "cur_step_num", "net_outputs")}
                with self._weights(use_ema):
                    self._evaluate(run_context, valid_feed, eval_hooks)
                params.update(training)

        run = Training(run_context, feed(train_dataset), epoch, steps if dataset_sink_mode else None, validate)
        _runs.append(run)
        try:
            with entered(params.list_callback):
                run.run()
        finally:
            _runs.remove(run)
            if position.steps:
                _trained[id(self._network)] = self._network
            self._data_passes = position.data_pass + (position.batch > 0)

    def eval(
        self, valid_dataset: Any, callbacks: Callbacks = None, dataset_sink_mode: bool = False, *, use_ema: bool = False
    ) -> dict[str, Any]:
        """The value of each metric, by its name. With `use_ema` it is that of the EMA weights.

        Every rank calls it for a sharded dataset. Each then gets the score of rank 0's model on the whole set, each
        sample counted once. For an unsharded one it needs no other rank.
        """
        valid_feed = self._valid_feed(valid_dataset)
        params = self._params(callbacks, dataset_sink_mode, valid_dataset)
        with entered(params.list_callback), self._weights(use_ema):
            return self._evaluate(RunContext(params), valid_feed, Hooks(params.list_callback, "eval"))

    def predict(
        self, *predict_data: Any, backend: None = None, config: None = None, has_labels: bool | None = None
    ) -> Any:
        """The network's output, out of training mode, for the inputs of one batch or for a dataset or ``DataLoader``.

        The latter gives a row for each sample, in their stored order even if the dataset shuffles. Every rank calls it
        for a sharded one, and gets all rows.

        Args:
            has_labels: Whether the dataset's batches hold labels, which are left out. By default the network's
                arguments decide.
        """
        _checks.only("Model.predict", "backend", backend, None)
        _checks.only("Model.predict", "config", config, None)
        if isinstance(self._network, nn.TrainOneStepCell):
            raise TypeError("This Model's network is a train step, which would train. Predict with Model(net).")
        with _out_of_training(self._network):
            if len(predict_data) == 1 and isinstance(predict_data[0], Dataset | data.DataLoader | data.Dataset):
                return predict(self._network, predict_data[0], self._loss_fn is not None, has_labels)
            return self._network(*predict_data)

    def ema_weights(self) -> contextlib.AbstractContextManager[None]:
        """A ``with`` block in which the network has the EMA of its weights, to predict with, save or export."""
        return ema_weights("Model.ema_weights", self._train_network)

    def build(
        self,
        train_dataset: Any = None,
        valid_dataset: Any = None,
        sink_size: int = -1,
        epoch: int = 1,
        sink_mode: bool = True,
    ) -> None:
        """Do nothing: in graph mode the first step compiles."""

    def _build_step(self, amp_level: str, options: dict[str, Any]) -> nn.Cell:
        if self._optimizer is not None:
            return amp.build_train_network(self._network, self._optimizer, self._counting_loss, amp_level, **options)
        for name, value in options.items():
            _checks.choice("Model", "each further keyword", name, amp._OPTIONS)
            if value is not None and (name, value) not in (
                ("keep_batchnorm_fp32", amp_level == "O2"),
                ("accumulate_steps", 1),
            ):
                raise ValueError(f"Model: {name}={value!r} shapes the train step, so it needs an optimizer.")
        amp.auto_mixed_precision(self._network, amp_level)
        return self._network if self._loss_fn is None else nn.WithLossCell(self._network, self._loss_fn)

    def _weights(self, use_ema: bool) -> contextlib.AbstractContextManager[None]:
        if _checks.flag("Model", "use_ema", use_ema):
            return ema_weights("use_ema", self._train_network)
        return contextlib.nullcontext()

    def _valid_feed(self, dataset: Any) -> Feed:
        if not self._metrics:
            raise ValueError("This Model has no metrics to evaluate. Build it with metrics={'accuracy'}, for example.")
        return feed(dataset)

    def _evaluate(self, run_context: RunContext, valid_feed: Feed, hooks: Hooks) -> dict[str, Any]:
        assert self._eval_network is not None
        with _out_of_training(self._eval_network):
            return evaluate(run_context, valid_feed, self._metrics, self._eval_indexes, hooks)

    def _params(self, callbacks: Callbacks, sink_mode: bool, valid_dataset: Any) -> Params:
        listed = [] if callbacks is None else list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
        for callback in listed:
            if not isinstance(callback, Callback):
                raise TypeError(
                    f"Model: callbacks must be Callback objects, such as LossMonitor(), but got {callback!r}."
                )
        return Params(
            network=self._network,
            train_network=self._train_network,
            eval_network=self._eval_network,
            loss_fn=self._loss_fn,
            optimizer=getattr(self._train_network, "optimizer", None),
            valid_dataset=valid_dataset,
            list_callback=listed,
            dataset_sink_mode=_checks.flag("Model", "dataset_sink_mode", sink_mode),
            parallel_mode=context.get_auto_parallel_context("parallel_mode"),
            device_number=context.get_auto_parallel_context("device_num"),
            cur_step_num=0,
            _in_fit=False,
            _has_trained=bool(_runs) or id(self._network) in _trained,
        )


def _check_loss(loss_fn: Any) -> None:
    if isinstance(loss_fn, type):
        raise TypeError(f"Model: loss_fn is a class. Pass an object of it: {loss_fn.__name__}().")
    if getattr(loss_fn, "__module__", None) == "torch.nn.functional":
        raise TypeError(
            f"Model: loss_fn gets cellnet's Tensors, which torch's {loss_fn.__name__} does not take. "
            "Pass a loss of cellnet.nn, or a module such as torch.nn.MSELoss()."
        )


def _checked_indexes(indexes: Sequence[int] | None) -> list[int] | None:
    if indexes is None:
        return None
    if not isinstance(indexes, list | tuple) or len(indexes) != 3:
        raise ValueError(f"Model: eval_indexes must be the places of loss, prediction and label, but got {indexes!r}.")
    return [_checks.integer("Model", "each of eval_indexes", index, minimum=0) for index in indexes]


def _validated_epochs(frequency: int | Sequence[int], last: int) -> Sequence[int]:
    if isinstance(frequency, list | tuple):
        return [_checks.integer("Model", "each of valid_frequency", epoch) for epoch in frequency]
    return range(0, last + 1, _checks.integer("Model", "valid_frequency", frequency))


@contextlib.contextmanager
def _out_of_training(network: nn.Cell) -> Iterator[None]:
    """Leave training mode: for good, as in MindSpore, or only for this block in the middle of a training run."""
    idle = [cell for _, cell in network.cells_and_names() if not cell.training]
    network.set_train(False)
    try:
        yield
    finally:
        if _runs:
            network.set_train()
            for cell in idle:
                cell._enter_mode(False)
