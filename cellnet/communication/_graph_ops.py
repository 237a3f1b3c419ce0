"""Collectives as torch operators, so that a graph can hold them. Op-by-op steps call the same ones."""

import torch

from cellnet.communication import _world
from cellnet.communication._communicator import Communicator

_library = torch.library.Library("cellnet", "FRAGMENT")
_library.define("all_reduce(Tensor x, str group, Tensor(a!) order) -> Tensor")


def _all_reduce(x: torch.Tensor, group: str, order: torch.Tensor) -> torch.Tensor:
    return _world.communicator(group).all_reduce(x)


def _like_input(x: torch.Tensor, group: str, order: torch.Tensor) -> torch.Tensor:
    return x.new_empty(x.shape)


_library.impl("all_reduce", _all_reduce, "CompositeExplicitAutograd")
torch.library.register_fake("cellnet::all_reduce", _like_input, lib=_library)


def all_reduce(x: torch.Tensor, communicator: Communicator) -> torch.Tensor:
    """The sum of `x` over the ranks."""
    return torch.ops.cellnet.all_reduce(x, communicator.name, communicator.order)
