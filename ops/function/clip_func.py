"""Clipping of gradients. Each function takes one tensor or a sequence of them."""

from collections.abc import Callable
from typing import Any

from cellnet import _checks
from cellnet.common import Tensor, float32
from cellnet.common._tree import with_tag_of
from cellnet.ops._declaration import op
from cellnet.ops.function.array_func import stack
from cellnet.ops.function.math_func import addn, maximum, minimum


@op()
def clip_by_value(x: Any, clip_value_min: Any = None, clip_value_max: Any = None) -> Any:
    """Limit each element to a range. One that lies on a limit gets half its gradient."""
    if clip_value_min is None and clip_value_max is None:
        raise ValueError("clip_by_value needs clip_value_min, clip_value_max or both, but both are None.")

    def clip(tensor: Tensor) -> Tensor:
        result = tensor if clip_value_min is None else maximum(tensor, clip_value_min)
        return (result if clip_value_max is None else minimum(result, clip_value_max)).to(tensor.dtype)

    return _each(clip, x)


@op()
def clip_by_global_norm(x: Any, clip_norm: Any = 1.0, use_norm: None = None) -> Any:
    """Scale all tensors by ``clip_norm / max(norm, clip_norm)``, where `norm` is the 2-norm of all their elements.

    >>> clip_by_global_norm((Tensor([3.0]), Tensor([4.0])), 1.0)[1].asnumpy()
    array([0.8], dtype=float32)
    """
    _checks.only("clip_by_global_norm", "use_norm", use_norm, None)
    if not isinstance(clip_norm, Tensor) and not clip_norm > 0:
        raise ValueError(f"clip_by_global_norm: clip_norm must be above 0, but got {clip_norm}.")
    norm = addn([tensor.square().sum() for tensor in _widened(x)]).sqrt()
    return _scaled(x, clip_norm / maximum(norm, clip_norm))


@op()
def clip_by_norm(x: Any, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False) -> Any:
    """Scale all tensors by ``min(1, max_norm / (norm + 1e-6))``, where `norm` is taken over all their elements."""
    norm = stack([tensor.flatten().norm(float(norm_type)) for tensor in _widened(x)]).norm(float(norm_type))
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError(f"clip_by_norm: the norm is {norm}. To scale anyway, pass error_if_nonfinite=False.")
    return _scaled(x, minimum(max_norm / (norm + 1e-6), 1.0))


def _each(function: Callable[[Tensor], Tensor], x: Any) -> Any:
    if isinstance(x, Tensor):
        return with_tag_of(x, function(x))
    return tuple(with_tag_of(tensor, function(tensor)) for tensor in x)


def _scaled(x: Any, factor: Tensor) -> Any:
    return _each(lambda tensor: (tensor * factor.reshape(())).to(tensor.dtype), x)


def _widened(x: Any) -> list[Tensor]:
    """The tensors in float32 at least, since a square overflows float16 from 256 on."""
    return [item if item.itemsize >= 4 else item.to(float32) for item in ([x] if isinstance(x, Tensor) else x)]
