"""Private and rare helpers of MindSpore that programs call. `paths` says under which names."""

import os
from typing import Any, Self

import numpy as np
import torch

from cellnet._compat import devices
from cellnet.common import Parameter, Tensor, _tracing
from cellnet.common._wrapping import unwrap, wrap

no_grad = torch.no_grad


class MSContext:
    """Programs ask it which Ascend chip they run on."""

    @classmethod
    def get_instance(cls) -> Self:
        return cls()

    def get_ascend_soc_version(self) -> str:
        return ""


class _Executor:
    sync = staticmethod(devices.synchronize)

    def grad_flag(self) -> bool:
        """Whether a gradient is being taken."""
        return _tracing.state.differentiating

    requires_grad = grad_flag


pynative_executor = _Executor()


def handle_loss(loss: Any) -> Any:
    """The first of a step's several results as it is, or the mean of its only one."""
    if isinstance(loss, tuple | list) and isinstance(loss[0], Tensor):
        return loss[0]
    return float(np.mean(loss.asnumpy())) if isinstance(loss, Tensor) else loss


def update_param(param: Parameter, new_param: Tensor, strict_load: bool = False) -> None:
    """Give `param` a checkpoint's value."""
    if strict_load and new_param.dtype != param.dtype:
        raise RuntimeError(f"{param.name!r} is {param.dtype}, but its value is {new_param.dtype}. Cast it first.")
    param.set_data(new_param)


def load_under_prefixes(net: Any, parameter_dict: dict[str, Any], param_not_load: list[str], strict_load: bool) -> None:
    """Load the Parameters named in `param_not_load` from keys with a prefix, and take those names off the list."""
    parameters = {parameter.name: parameter for parameter in net.get_parameters()}
    for name in list(param_not_load):
        key = next((key for key in parameter_dict if key.endswith(f".{name}")), None)
        if key and name in param_not_load:
            prefix = key.removesuffix(name)
            for other in [other for other in param_not_load if prefix + other in parameter_dict]:
                update_param(parameters[other], parameter_dict[prefix + other], strict_load)
                param_not_load.remove(other)


def inv(a: Tensor, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """``scipy.linalg.inv``. Integers become float32."""
    data = unwrap(a)
    return wrap(torch.linalg.inv(data if data.is_floating_point() or data.is_complex() else data.float()))


def make_directory(path: str, arg_name: str = "path") -> str:
    """Create the folder if need be, and return its absolute path."""
    if not isinstance(path, str) or not path.strip():
        raise ValueError(f"{arg_name} must name a folder, but got {path!r}.")
    os.makedirs(path, exist_ok=True)
    return os.path.realpath(path)
