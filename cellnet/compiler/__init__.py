"""Graph mode: trace a function once, guard what the trace read, and compile the graph."""

from cellnet.compiler._explain import Report, explain
from cellnet.compiler._jit import JitStats, jit, stats

__all__ = ["JitStats", "Report", "explain", "jit", "stats"]
