"""The loop of `Model.predict` over a dataset."""

import contextlib
from typing import Any

import torch

from cellnet import _checks, nn
from cellnet.common import Tensor, _tracing
from cellnet.common._tree import leaves, map_leaves, tensors_in, with_tensors
from cellnet.common._wrapping import wrap
from cellnet.dataset._shared import feed, in_order, samples_in
from cellnet.train._arguments import Arguments
from cellnet.train._evaluation import _rank_0s_parameters
from cellnet.train._rank_group import RankGroup


def predict(network: nn.Cell, dataset: Any, has_loss: bool, has_labels: bool | None) -> Any:
    """The outputs of `network`, with a row for each sample of `dataset` and of the other ranks' shards."""
    if isinstance(dataset, torch.utils.data.Dataset):
        raise TypeError("Model.predict needs batches. Put the torch Dataset in a DataLoader.")
    _checks.choice("Model.predict", "has_labels", has_labels, (None, True, False))
    data = feed(dataset)
    team = RankGroup.of_job() if data.sharded else RankGroup(None)
    (batches, place), arguments = in_order(data), Arguments(network, data.columns)
    parts: list[list[torch.Tensor]] = []
    outputs, usual = None, 0
    with _rank_0s_parameters(network, team):
        for batch in batches:
            labelled = arguments.has_labels(batch, has_loss) if has_labels is None else has_labels
            if labelled is None:
                raise ValueError(
                    f"Model.predict cannot tell whether the last of a batch's {len(batch)} columns holds labels, since "
                    f"{network.cls_name} could take it as an input. Pass has_labels=True or False."
                )
            inputs, samples = arguments.of(batch, labelled), samples_in(batch)
            usual = usual or samples
            # The one short batch at the end is done long before a graph for it would be compiled.
            with _tracing.scope() if samples < usual else contextlib.nullcontext():
                outputs = arguments.call(inputs[:-1] if labelled else inputs)
            parts.append(_rows(outputs, samples))
    if team.any(not parts):
        raise ValueError(f"The data to predict gave no batch{' on some rank' * bool(team.group)}. Give it samples.")
    columns = [_joined(pieces)[: place.rows] for pieces in zip(*parts, strict=True)]
    if team.group:
        places, shards = zip(*team.gather((tuple(place), [wrap(column) for column in columns])), strict=True)
        order = _order(places)
        columns = [_joined(tensors_in(pieces))[order] for pieces in zip(*shards, strict=True)]
    return with_tensors(map_leaves(lambda leaf: leaf if isinstance(leaf, Tensor) else None, outputs), columns)


def _rows(outputs: Any, samples: int) -> list[torch.Tensor]:
    found = tensors_in(outputs)
    if not found or any(data.shape[:1] != (samples,) for data in found):
        got = [getattr(leaf, "shape", type(leaf).__name__) for leaf in leaves(outputs)]
        raise ValueError(
            f"Model.predict joins Tensors that have a row for each sample, but for a batch of {samples} the network "
            f"returns {got}. Batch the dataset, and return only such outputs."
        )
    return found


def _joined(pieces: Any) -> torch.Tensor:
    if len(shapes := list(dict.fromkeys(tuple(piece.shape[1:]) for piece in pieces))) > 1:
        raise ValueError(
            f"Model.predict cannot join outputs whose rows have shape {shapes[0]} and shape {shapes[1]}. "
            "Pad all batches to one size, or call predict for each batch."
        )
    return torch.cat(list(pieces))


def _order(places: Any) -> torch.Tensor:
    """Which of the ranks' joined rows comes first, second and so on."""
    if sorted(place[:2] for place in places) != [(shard, len(places)) for shard in range(len(places))]:
        raise ValueError(
            f"Model.predict needs one shard for each of the {len(places)} ranks, but they have the (shard_id, "
            f"num_shards) {[place[:2] for place in places]}. Shard by get_rank() and get_group_size()."
        )
    keys = [shard + shards * in_turn * torch.arange(count) for shard, shards, in_turn, count in places]
    return torch.cat(keys).argsort(stable=True)
