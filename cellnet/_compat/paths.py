"""MindSpore's import paths for what lives elsewhere in cellnet. Real modules and names always come first.

A path is written without ``cellnet.``. A module that is named here and has no file is made when it is imported, and
what it offers loads on first use. None of this is in an ``__all__``.
"""

import functools
import importlib.machinery
import sys
from typing import Any

from cellnet._compat import refused

#: Single names, as ``module:name``. A target with no colon is a module.
_ALIASES = {
    "Symbol": "_compat.hints:ignore",  # It gives None, which also stands for a size that may vary.
    "_c_expression.MSContext": "_compat.internals:MSContext",
    "_c_expression.Tensor": "common:Tensor",
    "_c_expression._framework_profiler_step_end": "_compat.hints:ignore",
    "_c_expression._framework_profiler_step_start": "_compat.hints:ignore",
    "_checkparam.Rel": "_compat.checkparam",  # In MindSpore 1.x, two classes held that module's names.
    "_checkparam.Validator": "_compat.checkparam",
    **{f"_c_expression.typing.{name}": f"common.dtype:{name}" for name in ("BFloat", "Bool", "Float", "Int", "UInt")},
    "_extends.cell_attr_register": "_compat.hints:lazy_inline",
    "_no_grad": "_compat.internals:no_grad",
    "common.JitConfig": "_compat.hints:JitConfig",
    "common.api._no_grad": "_compat.internals:no_grad",
    "common.api._pynative_executor": "_compat.internals:pynative_executor",
    "common.api.jit_class": "_compat.hints:jit_class",
    **{
        f"common.dtype.{name}": f"_compat.value_types:{name}" for name in ("List", "TensorType", "Tuple", "tensor_type")
    },
    "common.dtype.bool": "common:bool_",
    "common.dtype.float": "common:float32",
    "common.dtype.int": "common:int32",
    "common.initializer._INITIALIZER_ALIAS": "common.initializer:_BY_NAME",
    "common.initializer._assignment": "_compat.initializer_internals:assignment",
    "common.initializer._calculate_correct_fan": "_compat.initializer_internals:correct_fan",
    "common.initializer._calculate_fan_in_and_fan_out": "common.initializer:_fans",
    "common.initializer._calculate_gain": "_compat.initializer_internals:calculate_gain",
    "common.initializer._init_random_normal": "_compat.initializer_internals:random_normal",
    "common.initializer._init_random_uniform": "_compat.initializer_internals:random_uniform",
    "common.initializer._register": "_compat.initializer_internals:register",
    "common.jit": "compiler:jit",
    "common.lazy_inline": "_compat.hints:lazy_inline",
    "common.mutable": "_compat.hints:mutable",
    "dataset.context": "context",
    "dataset.engine.datasets._set_training_dataset": "_compat.hints:ignore",
    # Ascend's settings have no effect on other devices, in MindSpore too.
    "device_context.ascend.op_precision.precision_mode": "_compat.hints:ignore",
    "device_context.cpu.op_tuning.threads_num": "_compat.hints:ignore",
    "device_context.gpu.op_precision.conv_allow_tf32": "_compat.devices:conv_allow_tf32",
    "device_context.gpu.op_precision.matmul_allow_tf32": "_compat.devices:matmul_allow_tf32",
    "float": "common:float32",
    "int": "common:int32",
    "ms_memory_recycle": "_compat.devices:empty_cache",
    "ops.Tensor": "common:Tensor",
    "ops._primitive_cache._get_cache_prim": "_compat.hints:jit_class",
    "ops.functional.typeof": "_compat.value_types:typeof",
    "ops.typeof": "_compat.value_types:typeof",
    "parallel._auto_parallel_context.auto_parallel_context": "_compat.parallel_settings:AutoParallelContext",
    # These steer only the search for an automatic split, which is refused where it is switched on.
    "parallel._cost_model_context._set_multi_subgraphs": "_compat.hints:ignore",
    "parallel._cost_model_context.set_cost_model_context": "_compat.hints:ignore",
    "parallel.reset_algo_parameters": "_compat.hints:ignore",
    "parallel.set_algo_parameters": "_compat.hints:ignore",
    "scipy.linalg.inv": "_compat.internals:inv",
    "set_algo_parameters": "_compat.hints:ignore",
    "set_recursion_limit": "_compat.hints:ignore",
    "train._utils._make_directory": "_compat.internals:make_directory",
    "train.callback._callback._handle_loss": "_compat.internals:handle_loss",
    "train.callback._set_cur_net": "_compat.hints:ignore",
    "train.model.ParallelMode": "context:ParallelMode",
    "train.serialization._load_dismatch_prefix_params": "_compat.internals:load_under_prefixes",
    "train.serialization._update_param": "_compat.internals:update_param",
    "train.serialization.context": "context",
    "version.__version__": "_compat.old_spellings:MINDSPORE_VERSION",
}

#: Modules that offer all that is in the ``__all__`` of others. A module that is not listed borrows as its package does.
_BORROWS = {
    "": ("common", "train"),
    "_c_expression.typing": ("common.dtype",),
    "_checkparam": ("_compat.checkparam",),
    "boost": ("boost",),
    **{
        f"dataset.engine.datasets{part}": ("dataset",)
        for part in ("", "_standard_format", "_text", "_user_defined", "_vision")
    },
    "dataset.engine.samplers": ("dataset.samplers",),
    "hal": ("_compat.devices",),
    "nn": ("nn",),
    "ops": ("ops",),
    "ops.auto_generate": ("ops", "ops.operations._inner_ops"),
    "parallel._utils": ("_compat.parallel_settings",),
    "profiler": ("profiler",),
    "runtime": ("_compat.devices",),
    "train": ("train",),
}

#: MindSpore's modules within a package, where cellnet divides the same names into other files.
_FILES = {
    "boost": "boost_cell_wrapper grad_accumulation",
    "nn.layer": "channel_shuffle dense",
    "nn.metrics": "metric",
    "nn.optim": "lazyadam",
    "ops.composite": "base math_ops",
    "ops.function": "debug_func other_func parameter_func",
    "ops.operations": "control_ops inner_ops linalg_ops random_ops",
    "profiler": "profiler profiling",
    "train": "dataset_helper summary.summary_record",
    "train.callback": "_early_stop _loss_monitor _lr_scheduler_callback _reduce_lr_on_plateau _time_monitor",
    "train.metrics": "accuracy confusion_matrix fbeta loss precision recall topk",
}


def find(module: str, name: str) -> Any:
    """What MindSpore has as `name` in `module`, which lacks it. None if cellnet has nothing for it."""
    if not name.isidentifier():
        return None
    owner = _short(module)
    path = f"{owner}.{name}".lstrip(".")
    is_made = "__file__" not in vars(sys.modules[module])
    if name == "__path__":  # An import from a module needs this of it.
        return [] if owner in _packages() else None
    if name == "__all__" and is_made:
        return [name for home in _homes(owner) for name in home.__all__] or None
    if path in _ALIASES:
        place, _, member = _ALIASES[path].partition(":")
        home = importlib.import_module(f"cellnet.{place}")
        return getattr(home, member) if member else home
    if path in _modules() or (name[0] != "_" and _has_file(module, name)):
        return importlib.import_module(f"{module}.{name}")
    if name[0] != "_" or (is_made and name[1:2] != "_"):
        for home in _homes(owner):
            if name in vars(home).get("__all__", ()) and (home.__name__ != module):
                return getattr(home, name)
    return refused.stand_in(owner, name)


def is_module(module: str) -> bool:
    """Whether `module` can be imported even if it has no file."""
    return _short(module) in _modules() or refused.whole_module(_short(module)) is not None


def _short(module: str) -> str:
    return module.partition(".")[2]


def _has_file(module: str, name: str) -> bool:
    folders = vars(sys.modules[module]).get("__path__")
    return bool(folders) and importlib.machinery.PathFinder.find_spec(f"{module}.{name}", folders) is not None


def _homes(owner: str) -> list[Any]:
    homes = _BORROWS.get(owner) or _BORROWS.get(owner.partition(".")[0], ())
    return [importlib.import_module(f"cellnet.{home}") for home in homes]


def _above(path: str) -> list[str]:
    return [path[:end] for end, letter in enumerate(path) if letter == "."]


@functools.cache
def _modules() -> set[str]:
    listed = [*_BORROWS, *(f"{package}.{name}" for package, names in _FILES.items() for name in names.split())]
    return {*listed, *(module for path in (*listed, *_ALIASES, *refused.PATHS) for module in _above(path))}


@functools.cache
def _packages() -> set[str]:
    return {package for module in _modules() for package in _above(module)}
