"""The names that the top-level package offers."""

from cellnet._compat.devices import run_check, set_deterministic
from cellnet._compat.hints import COMPATIBLE, LAX, STRICT, JitConfig, jit_class, lazy_inline, mutable
from cellnet.common import Parameter, ParameterTuple, Tensor, dtype, get_seed, set_seed
from cellnet.common.dtype import *  # noqa: F403
from cellnet.common.generator import get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from cellnet.common.tensor import tensor
from cellnet.compiler import jit
from cellnet.compiler import jit as ms_function
from cellnet.context import (
    GRAPH_MODE,
    PYNATIVE_MODE,
    ParallelMode,
    get_auto_parallel_context,
    get_context,
    reset_auto_parallel_context,
    set_auto_parallel_context,
    set_context,
    set_device,
    set_ps_context,
)
from cellnet.nn._shared import recompute
from cellnet.ops import constexpr, grad, jvp, value_and_grad, vjp, vmap
from cellnet.profiler import Profiler
from cellnet.train import (
    Callback,
    CheckpointConfig,
    DatasetHelper,
    DynamicLossScaleManager,
    EarlyStopping,
    FixedLossScaleManager,
    LearningRateScheduler,
    LossMonitor,
    LossScaleManager,
    Model,
    ModelCheckpoint,
    RunContext,
    SummaryCollector,
    SummaryRecord,
    TimeMonitor,
    build_train_network,
    connect_network_with_dataset,
    data_sink,
)
from cellnet.train.serialization import export, load_checkpoint, load_param_into_net, save_checkpoint

__all__ = [
    "COMPATIBLE", "GRAPH_MODE", "LAX", "PYNATIVE_MODE", "STRICT", "Callback", "CheckpointConfig", "DatasetHelper",
    "DynamicLossScaleManager", "EarlyStopping", "FixedLossScaleManager", "JitConfig", "LearningRateScheduler",
    "LossMonitor", "LossScaleManager", "Model", "ModelCheckpoint", "ParallelMode", "Parameter", "ParameterTuple",
    "Profiler", "RunContext", "SummaryCollector", "SummaryRecord", "Tensor", "TimeMonitor", "bfloat16", "bool_",
    "build_train_network", "connect_network_with_dataset", "constexpr", "data_sink", "double", "dtype",
    "dtype_to_nptype", "export", "float16", "float32", "float64", "get_auto_parallel_context", "get_context",
    "get_rng_state", "get_seed", "grad", "half", "initial_seed", "int8", "int16", "int32", "int64", "jit", "jit_class",
    "jvp", "lazy_inline", "load_checkpoint", "load_param_into_net", "manual_seed", "ms_function", "mutable",
    "pytype_to_dtype", "recompute", "reset_auto_parallel_context", "run_check", "save_checkpoint", "seed",
    "set_auto_parallel_context", "set_context", "set_deterministic", "set_device", "set_ps_context", "set_rng_state",
    "set_seed", "single", "tensor", "uint8", "uint16", "uint32", "uint64", "value_and_grad", "vjp", "vmap",
]  # fmt: skip
