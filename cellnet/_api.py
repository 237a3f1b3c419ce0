"""The names that the top-level package offers."""

from cellnet.common import Parameter, ParameterTuple, Tensor, dtype, get_seed, set_seed
from cellnet.common.dtype import (
    bfloat16,
    bool_,
    double,
    dtype_to_nptype,
    float16,
    float32,
    float64,
    half,
    int8,
    int16,
    int32,
    int64,
    pytype_to_dtype,
    single,
    uint8,
    uint16,
    uint32,
    uint64,
)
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
from cellnet.ops import grad, value_and_grad

__all__ = [
    "GRAPH_MODE", "PYNATIVE_MODE", "ParallelMode", "Parameter", "ParameterTuple", "Tensor", "bfloat16", "bool_",
    "double", "dtype", "dtype_to_nptype", "float16", "float32", "float64", "get_auto_parallel_context", "get_context",
    "get_seed", "grad", "half", "int8", "int16", "int32", "int64", "jit", "ms_function", "pytype_to_dtype",
    "reset_auto_parallel_context", "set_auto_parallel_context", "set_context", "set_device", "set_ps_context",
    "set_seed", "single", "uint8", "uint16", "uint32", "uint64", "value_and_grad",
]  # fmt: skip
