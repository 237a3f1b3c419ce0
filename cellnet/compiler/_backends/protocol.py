"""What a backend is given, and what it must do."""

import functools
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

from cellnet.compiler._backends import pipeline
from cellnet.compiler._kernels import launch
from cellnet.compiler._support import disk_cache, graph_writes

_LONGEST_CAUSE = 400


@dataclass
class Request:
    """A graph to build, with the inputs of its first call. Those from number `moving` on are the same in every call."""

    module: torch.fx.GraphModule
    inputs: Sequence[torch.Tensor]
    moving: int
    with_passes: bool = True

    def optimized(self) -> torch.fx.GraphModule:
        return pipeline.optimized(self.module) if self.with_passes else self.module

    @functools.cached_property
    def written(self) -> list[int]:
        """The positions of the inputs that the graph writes."""
        return graph_writes.written_inputs(self.module.graph)

    @functools.cached_property
    def values(self) -> list[torch.Tensor]:
        """An example of each tensor in the graph."""
        found = [node.meta.get("val") for node in self.module.graph.nodes]
        members = (item for value in found for item in (value if isinstance(value, list | tuple) else [value]))
        return [item for item in members if isinstance(item, torch.Tensor)]

    @functools.cached_property
    def key(self) -> str:
        """Graphs with the same key can share their compiled code, across Cells and runs."""
        # A collective's shape depends on its group's size, which the code does not show.
        return disk_cache.key(self.module.code, layouts(self.inputs), layouts(self.values), tools())


class Backend(ABC):
    """One way to run a graph. An instance runs the graph that it was built for."""

    #: What `stats`, `explain` and warnings call it.
    name: str
    #: The calls that replayed a CUDA graph.
    replays = 0

    @staticmethod
    def suits(request: Request) -> bool:
        """Whether to try it. One that does not suit is passed over with no warning."""
        return True

    @classmethod
    @abstractmethod
    def build(cls, request: Request) -> Self:
        """Build the graph, or raise. Nothing may run, since the graph may hold collectives."""

    @abstractmethod
    def __call__(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        """Run the graph once: write to the inputs that it writes, and return outputs that no later call changes."""

    def is_stale(self) -> bool:
        """Whether the graph must be built anew before the next call."""
        return False


class Unsuited(Exception):
    """A backend cannot take what the compiler made of a sound graph, so the passes are not to blame."""


def tools() -> tuple[object, ...]:
    """What compiled code depends on besides its graph."""
    switches = sorted(item for item in os.environ.items() if re.match("TORCHINDUCTOR_(?!.*CACHE)", item[0]))
    # Dynamo would apply it to a graph that was traced without it.
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    return launch.compiler_identity(), pipeline.enabled(), switches, autocast


def layouts(tensors: Sequence[torch.Tensor]) -> tuple[tuple[Any, ...], ...]:
    """All that compiled code assumes about `tensors`."""
    return tuple((data.shape, data.stride(), data.dtype, data.device) for data in tensors)


def cause(error: Exception) -> str:
    """What went wrong, in one line. A C++ compiler's own complaint is far down in Inductor's message."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    complaints = [line for line in lines if re.search(r"\berror: |\bld: ", line)]
    wrapped = lines[0].endswith("raised:") and lines[1:]
    text = (complaints or wrapped or lines)[0][:_LONGEST_CAUSE].rstrip(".:")
    return text if isinstance(error, Unsuited | launch.BuildError) else f"{type(error).__name__}: {text}"
