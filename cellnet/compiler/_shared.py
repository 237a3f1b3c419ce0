"""All that other packages use of the compiler, apart from its public names."""

from cellnet.compiler._backends.pipeline import enabled as enabled_passes
from cellnet.compiler._census import Census
from cellnet.compiler._explain import Report, recording
from cellnet.compiler._guards.read_set import Fixed, Opaque
from cellnet.compiler._jit import CACHES, Caches, GraphCache, Jitted, cache_for
from cellnet.compiler._kernels.launch import INSTALL_COMPILER, compiler_works, cpp_compiler
from cellnet.compiler._split_backward import TwoPassCache
from cellnet.compiler._support import timing
from cellnet.compiler._support.error_sites import first_line, locate, runs_a_cell
from cellnet.compiler._support.graph_writes import sources
from cellnet.compiler._support.nan_search import find_nan
from cellnet.compiler._support.origins import Origin, origin, origin_of_class
from cellnet.compiler._support.timing import Recorder
from cellnet.compiler._trace.branch_splitting import Stage
from cellnet.compiler._trace.inspection import NoGraph, traced
from cellnet.compiler._trace.tracer import Graph

__all__ = [
    "CACHES", "INSTALL_COMPILER", "Caches", "Census", "Fixed", "Graph", "GraphCache", "Jitted", "NoGraph", "Opaque",
    "Origin", "Recorder", "Report", "Stage", "TwoPassCache", "cache_for", "compiler_works", "cpp_compiler",
    "enabled_passes", "find_nan", "first_line", "locate", "origin", "origin_of_class", "recording", "runs_a_cell",
    "sources", "timing", "traced",
]  # fmt: skip
