"""The loop of `Model.eval`."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from cellnet import nn
from cellnet._metrics import Loss, Metric, reduction
from cellnet._metrics.metric import distinct_parts
from cellnet.common import Parameter, _tracing
from cellnet.common._plain_data import NotPlain
from cellnet.common._tree import leaves, map_leaves
from cellnet.communication import _objects, _plain
from cellnet.dataset._shared import Feed, samples_in
from cellnet.nn._shared import _broadcast
from cellnet.train._arguments import Arguments
from cellnet.train._callback_protocol import Hooks, RunContext
from cellnet.train._rank_group import RankGroup


def evaluate(
    run_context: RunContext, feed: Feed, metrics: Mapping[str, Metric], indexes: Sequence[int] | None, hooks: Hooks
) -> dict[str, Any]:
    """The value of each metric over all of `feed`. `indexes` are the places of loss, prediction and label."""
    params = run_context.original_args()
    network = params.eval_network
    team = RankGroup.of_job() if feed.sharded else RankGroup(None)
    # With a loss at hand its mean is always there for `EarlyStopping`.
    scores = _Scores({"eval_loss": Loss(), **metrics} if indexes and params._in_fit else metrics, indexes, team)
    params.update(mode="eval", batch_num=feed.steps, cur_step_num=0)
    with reduction.over_ranks(False):
        hooks.begin(run_context)  # It may load Parameters.
    with reduction.over_ranks(False), _rank_0s_parameters(network, team):
        hooks.epoch_begin(run_context)
        usual, arguments = 0, Arguments(network, feed.columns)
        for batch in feed.once():
            params.eval_dataset_element = arguments.of(batch)
            params.cur_step_num += 1
            hooks.step_begin(run_context)
            samples = samples_in(batch)
            usual = usual or samples
            # The one short batch at the end is done long before a graph for it would be compiled.
            with _tracing.scope() if samples < usual else contextlib.nullcontext():
                params.net_outputs = arguments.call(params.eval_dataset_element)
            scores.update(params.net_outputs, samples)
            hooks.step_end(run_context)
            if run_context._exiting and not (team.group or params._in_fit):
                params._cut_short = True
                break
        hooks.epoch_end(run_context)
        if not team.any(params.cur_step_num > 0):
            raise ValueError("The evaluation data gave no batch. Give it more samples, or use drop_remainder=False.")
        results = scores.results()
    params.metrics = {name: results[name] for name in metrics}
    if params._in_fit:
        params.eval_results = results
    hooks.end(run_context)
    return params.metrics


class _Scores:
    """Feeds the metrics. If one cannot reduce itself over the ranks, all get every rank's outputs at the end."""

    def __init__(self, metrics: Mapping[str, Metric], indexes: Sequence[int] | None, team: RankGroup) -> None:
        self._metrics, self._indexes, self._team = metrics, indexes, team
        self._parts = distinct_parts(metrics.values())
        self._gathers = team.group is not None and not all(map(reduction.reduces, self._parts))
        self._kept: list[tuple[torch.Tensor, bool, int]] = []
        for part in self._parts:
            part.clear()

    def update(self, outputs: Any, samples: int) -> None:
        outputs = outputs if isinstance(outputs, tuple | list) else (outputs,)
        if self._indexes and max(self._indexes) >= len(outputs):
            raise ValueError(f"eval_indexes is {self._indexes}, but eval_network returns {len(outputs)} value(s).")
        if self._gathers:
            self._kept.append((*_packed(outputs), samples))
        else:
            self._feed(outputs, samples)

    def results(self) -> dict[str, Any]:
        if self._gathers:
            batches = itertools.chain(*itertools.zip_longest(*self._team.gather(self._kept)))
            expects_objects = not self._kept or any(is_pickle for _, is_pickle, _ in self._kept)
            for message, is_pickle, samples in filter(None, batches):
                if is_pickle and not expects_objects:
                    raise TypeError(
                        "The evaluation network returns plain data on this rank, but other objects on another. "
                        "Return the same types on every rank."
                    )
                self._feed(_objects.unpack(message) if is_pickle else _plain.decode(message), samples)
        with reduction.over_ranks(self._team.group is not None and not self._gathers):
            # By name, since the ranks must reduce in one order, and a dict that was built from a set has none.
            return {name: self._metrics[name].eval() for name in sorted(self._metrics)}

    def _feed(self, outputs: Sequence[Any], samples: int) -> None:
        for part in self._parts:
            places = self._indexes and (self._indexes[:1] if isinstance(part, Loss) else self._indexes[1:])
            inputs = [outputs[place] for place in places] if places else outputs
            if type(part) is Loss and len(inputs) == 1 and part._output_transform is None:
                part._update_weighted(inputs[0], samples)
            else:
                part.update(*inputs)


def _packed(outputs: Sequence[Any]) -> tuple[torch.Tensor, bool]:
    """A batch's outputs as bytes on the CPU, and whether they hold objects of the program's, which take a pickle."""
    outputs = map_leaves(lambda leaf: leaf.value() if isinstance(leaf, Parameter) else leaf, tuple(outputs))
    # A leaf that is a dict is of a subclass, which plain data would lose.
    if not any(isinstance(leaf, dict) for leaf in leaves(outputs)):
        with contextlib.suppress(NotPlain):
            return _plain.encode(outputs), False
    return _objects.pack(outputs, torch.device("cpu")), True


@contextlib.contextmanager
def _rank_0s_parameters(network: nn.Cell, team: RankGroup) -> Iterator[None]:
    """In this block every rank has the model that rank 0 would save, with its BatchNorm statistics."""
    own = [(parameter, parameter.value()) for parameter in network.get_parameters()] if team.rank else []
    try:
        if team.group:
            _broadcast(network.get_parameters(), team.group)
        yield
    finally:
        for parameter, value in own:
            parameter.set_data(value)
