"""Normalization. It is computed in float32 at least, and the result has the input's dtype."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from cellnet import _checks, ops
from cellnet.common import Tensor, float32
from cellnet.common._wrapping import wrap
from cellnet.nn.cell import Cell
from cellnet.nn.layer import _weights

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d",
    "LayerNorm",
]  # fmt: skip


class _BatchNorm(Cell):
    """``gamma * (x - mean) / sqrt(variance + eps) + beta``, with statistics for each channel, which is axis 1."""

    #: The numbers of axes that the input may have.
    _ranks: Sequence[int] = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        data_format: str = "NCHW",
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        owner = type(self).__name__
        _checks.only(owner, "data_format", data_format, "NCHW")
        self.num_features = _checks.integer(owner, "num_features", num_features)
        self.eps = _checks.number(owner, "eps", eps)
        #: The batch's share, as in MindSpore, though the argument is the share of the moving statistics.
        self.momentum = 1 - _checks.number(owner, "momentum", momentum, maximum=1.0)
        self.affine = _checks.flag(owner, "affine", affine)
        self.use_batch_statistics = _checks.choice(
            owner, "use_batch_statistics", use_batch_statistics, (None, True, False)
        )
        shape = (self.num_features,)
        self.moving_mean = _weights.parameter(owner, "mean", moving_mean_init, shape, dtype, trainable=False)
        self.moving_variance = _weights.parameter(owner, "variance", moving_var_init, shape, dtype, trainable=False)
        self.gamma = _weights.parameter(owner, "gamma", gamma_init, shape, dtype, trainable=affine)
        self.beta = _weights.parameter(owner, "beta", beta_init, shape, dtype, trainable=affine)

    def construct(self, x: Tensor) -> Tensor:
        data, gamma, beta = _widened(self, x, self.gamma, self.beta)
        if x.ndim not in self._ranks:
            raise ValueError(
                f"{self._describe()} expects {' or '.join(map(str, self._ranks))} axes but got shape {x.shape}. "
                "BatchNorm1d takes (batch, channels) and (batch, channels, length), and BatchNorm2d takes images."
            )
        _weights.check_channels(self, x, self.num_features, "num_features")
        if self.training if self.use_batch_statistics is None else self.use_batch_statistics:
            result, mean, variance = self._normalize_by_batch(data, gamma, beta)
            self._update_statistics(mean.detach(), variance.detach())
        else:
            # Copies, since the backward pass needs these values and another call may update the statistics first.
            mean, variance = (p._storage.to(data.dtype, copy=True) for p in (self.moving_mean, self.moving_variance))
            result = torch.native_batch_norm(data, gamma, beta, mean, variance, False, 0.0, self.eps)[0]
        return wrap(result.to(x._data.dtype))

    def _normalize_by_batch(
        self, x: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The output, and each channel's mean and unbiased variance. All have one dtype, float32 or wider."""
        result, mean, inverse_deviation = torch.native_batch_norm(x, gamma, beta, None, None, True, 0.0, self.eps)
        count = x.numel() // self.num_features
        # A single value has no unbiased variance, and so leaves the moving statistics alone.
        correction = count / (count - 1) if count > 1 else math.nan
        return result, mean, (inverse_deviation.pow(-2) - self.eps).clamp(min=0) * correction

    def _update_statistics(self, mean: torch.Tensor, variance: torch.Tensor) -> None:
        """Move the statistics towards a batch's, unless any of those is not finite."""
        old_mean, old_variance = self.moving_mean._storage, self.moving_variance._storage
        new_mean = ((1 - self.momentum) * old_mean + self.momentum * mean).to(old_mean.dtype)
        new_variance = ((1 - self.momentum) * old_variance + self.momentum * variance).to(old_variance.dtype)
        # In float32 too: mixed precision hands this layer a float32 copy of what overflowed in float16.
        finite = (new_mean.isfinite() & new_variance.isfinite()).all()
        self.moving_mean.set_data(wrap(torch.where(finite, new_mean, old_mean)))
        self.moving_variance.set_data(wrap(torch.where(finite, new_variance, old_variance)))

    def extend_repr(self) -> str:
        return f"num_features={self.num_features}, eps={self.eps}, momentum={self.momentum}"


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for shape (batch, channels) or (batch, channels, length).

    >>> norm = BatchNorm1d(1).set_train()
    >>> _ = norm(Tensor([[1.0], [2.0], [3.0], [6.0]]))
    >>> round(norm.moving_mean.item(), 4), round(norm.moving_variance.item(), 4)
    (0.3, 1.3667)
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """``gamma * (x - mean) / sqrt(variance + eps) + beta`` for each channel of (batch, channels, height, width).

    In training the statistics are the batch's, and ``moving = momentum * moving + (1 - momentum) * batch`` with the
    unbiased variance. A batch whose statistics are not finite is left out of that. Otherwise the moving ones are used.

    Args:
        momentum: The attribute of this name holds ``1 - momentum``, as in MindSpore.
        affine: With False, `gamma` and `beta` are not trained.
        use_batch_statistics: True or False behaves as in training or in evaluation, whatever `set_train` says.
    """

    _ranks = (4,)


class BatchNorm3d(Cell):
    """`BatchNorm2d` for shape (batch, channels, depth, height, width). The Parameters are in its child `bn2d`."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        initializers = gamma_init, beta_init, moving_mean_init, moving_var_init
        self.bn2d = BatchNorm2d(num_features, eps, momentum, affine, *initializers, use_batch_statistics, dtype=dtype)

    def construct(self, x: Tensor) -> Tensor:
        _check_rank(self, x, 5)
        _weights.check_channels(self, x, self.bn2d.num_features, "num_features")
        return self.bn2d(wrap(x._data.flatten(2, 3))).reshape(x.shape)


class _InstanceNorm(Cell):
    _rank: int

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        owner = type(self).__name__
        self.num_features = _checks.integer(owner, "num_features", num_features)
        self.eps = _checks.number(owner, "eps", eps)
        self.momentum = _checks.number(owner, "momentum", momentum, maximum=1.0)
        self.affine = _checks.flag(owner, "affine", affine)
        shape = (self.num_features,)
        self.moving_mean = _weights.parameter(owner, "mean", "zeros", shape, dtype, trainable=False)
        self.moving_variance = _weights.parameter(owner, "variance", "ones", shape, dtype, trainable=False)
        self.gamma = _weights.parameter(owner, "gamma", gamma_init, shape, dtype, trainable=affine)
        self.beta = _weights.parameter(owner, "beta", beta_init, shape, dtype, trainable=affine)

    def construct(self, x: Tensor) -> Tensor:
        data, gamma, beta = _widened(self, x, self.gamma, self.beta)
        _check_rank(self, x, self._rank)
        _weights.check_channels(self, x, self.num_features, "num_features")
        return wrap(torch.group_norm(data, self.num_features, gamma, beta, self.eps).to(x._data.dtype))

    def extend_repr(self) -> str:
        return f"num_features={self.num_features}, eps={self.eps}"


class InstanceNorm1d(_InstanceNorm):
    """`InstanceNorm2d` for shape (batch, channels, length)."""

    _rank = 3


class InstanceNorm2d(_InstanceNorm):
    """`GroupNorm` of images with a group for each channel, in training and in evaluation.

    `moving_mean` and `moving_variance` are there for MindSpore's checkpoints. They are neither read nor updated, so
    `momentum` has no effect.
    """

    _rank = 4


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm2d` for shape (batch, channels, depth, height, width)."""

    _rank = 5


class LayerNorm(Cell):
    """``gamma * (x - mean) / sqrt(variance + epsilon) + beta``, with statistics for each sample.

    Args:
        normalized_shape: The shape of `gamma` and `beta`, which is the input's from `begin_params_axis` on.
        begin_norm_axis: The statistics are taken over this axis and all after it.
    """

    def __init__(
        self,
        normalized_shape: Sequence[int],
        begin_norm_axis: int = -1,
        begin_params_axis: int = -1,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        epsilon: float = 1e-7,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        if not isinstance(normalized_shape, tuple | list):
            raise TypeError(
                f"LayerNorm: normalized_shape must be a tuple or a list, such as (64,), but got {normalized_shape!r}."
            )
        self.normalized_shape = tuple(_checks.integer("LayerNorm", "normalized_shape", n) for n in normalized_shape)
        self.begin_norm_axis = _checks.integer("LayerNorm", "begin_norm_axis", begin_norm_axis, minimum=-1)
        self.begin_params_axis = _checks.integer("LayerNorm", "begin_params_axis", begin_params_axis, minimum=-1)
        self.epsilon = _checks.number("LayerNorm", "epsilon", epsilon)
        self.gamma = _weights.parameter("LayerNorm", "gamma", gamma_init, self.normalized_shape, dtype)
        self.beta = _weights.parameter("LayerNorm", "beta", beta_init, self.normalized_shape, dtype)
        # Subclasses written for MindSpore call it.
        self.layer_norm: Any = ops.LayerNorm(self.begin_norm_axis, self.begin_params_axis, self.epsilon)

    def construct(self, input_x: Tensor) -> Tensor:
        data, gamma, beta = _widened(self, input_x, self.gamma, self.beta)
        if input_x.shape[self.begin_params_axis :] != self.normalized_shape or self.begin_norm_axis >= data.ndim:
            raise ValueError(
                f"{self._describe()} expects shape {self.normalized_shape} from axis {self.begin_params_axis} on, and "
                f"an axis {self.begin_norm_axis} to normalize from, but got shape {input_x.shape}. "
                "Check normalized_shape, begin_params_axis and begin_norm_axis."
            )
        shape = input_x.shape[self.begin_norm_axis :]
        if shape == self.normalized_shape:
            result = F.layer_norm(data, shape, gamma, beta, self.epsilon)
        else:
            result = F.layer_norm(data, shape, eps=self.epsilon) * gamma + beta
        return wrap(result.to(input_x._data.dtype))

    def extend_repr(self) -> str:
        return f"normalized_shape={self.normalized_shape}, begin_norm_axis={self.begin_norm_axis}"


class GroupNorm(Cell):
    """Like `LayerNorm` over each of `num_groups` groups of channels, with a `gamma` and a `beta` for each channel."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        self.num_groups = _checks.integer("GroupNorm", "num_groups", num_groups)
        self.num_channels = _checks.integer("GroupNorm", "num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: num_groups={num_groups} must divide num_channels={num_channels}.")
        self.eps = _checks.number("GroupNorm", "eps", eps)
        self.affine = _checks.flag("GroupNorm", "affine", affine)
        self.gamma = _weights.parameter("GroupNorm", "gamma", gamma_init, (num_channels,), dtype, trainable=affine)
        self.beta = _weights.parameter("GroupNorm", "beta", beta_init, (num_channels,), dtype, trainable=affine)

    def construct(self, x: Tensor) -> Tensor:
        data, gamma, beta = _widened(self, x, self.gamma, self.beta)
        _weights.check_channels(self, x, self.num_channels, "num_channels")
        return wrap(torch.group_norm(data, self.num_groups, gamma, beta, self.eps).to(x._data.dtype))

    def extend_repr(self) -> str:
        return f"num_groups={self.num_groups}, num_channels={self.num_channels}"


def _check_rank(layer: Cell, x: Tensor, rank: int) -> None:
    if x.ndim != rank:
        raise ValueError(
            f"{layer._describe()} expects {rank} axes, with the batch and the channels first, but got shape {x.shape}. "
            "Reshape the input, or use the layer for its number of axes."
        )


def _widened(layer: Cell, x: Tensor, *weights: Tensor) -> list[torch.Tensor]:
    """`x` and `weights` in the dtype that the statistics are computed in."""
    _weights.check_floating(layer, x)
    dtype = torch.promote_types(x._data.dtype, torch.float32)
    return [tensor._data.to(dtype) for tensor in (x, *weights)]
