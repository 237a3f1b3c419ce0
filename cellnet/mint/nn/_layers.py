"""The layers that have Parameters."""

import math
from typing import Any

import torch

from cellnet import _checks, nn, ops
from cellnet.common import Parameter, Tensor, float32, int64
from cellnet.common._wrapping import sizes, wrap
from cellnet.common.initializer import Normal, Uniform
from cellnet.communication import GlobalComm, get_group_size
from cellnet.mint.nn import functional as F
from cellnet.mint.nn._base import Layer
from cellnet.nn import Identity as Identity
from cellnet.nn._shared import _BatchNorm
from cellnet.nn.layer import _weights
from cellnet.ops._shared import _wide

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "Conv1d", "Conv2d", "Conv3d", "ConvTranspose2d", "Embedding",
    "GroupNorm", "Identity", "LayerNorm", "Linear", "PReLU", "SyncBatchNorm",
]  # fmt: skip


def _parameter(layer: nn.Cell, name: str, init: Any, shape: tuple[int, ...], dtype: Any, trained: bool = True) -> Any:
    return _weights.parameter(layer.cls_name, name, init, shape, dtype or float32, trained)


def _weight_and_bias(
    layer: nn.Cell, shape: tuple[int, ...], biases: int, dtype: Any, weight_init: Any = None, bias_init: Any = None
) -> tuple[Parameter, Parameter | None]:
    # Unlike in nn, the bias is random beside a weight that is given as an array too.
    bias_init = Uniform(math.prod(shape[1:]) ** -0.5) if bias_init is None else bias_init
    return _weights.weight_and_bias(layer.cls_name, shape, weight_init, bias_init, biases, dtype or float32)


class Linear(Layer):
    """``x @ weight.T + bias``. By default both start uniform within ``1 / sqrt(in_features)``."""

    _cellnet_like = nn.Dense

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_features = _checks.integer("Linear", "in_features", in_features)
        self.out_features = _checks.integer("Linear", "out_features", out_features)
        self.has_bias = _checks.flag("Linear", "bias", bias)
        shape, biases = (self.out_features, self.in_features), self.out_features * bias
        self.weight, self.bias = _weight_and_bias(self, shape, biases, dtype, weight_init, bias_init)

    def construct(self, x: Tensor) -> Tensor:
        weight, bias = _weights.for_input(self, x, self.weight, self.bias)
        _weights.check_features(self, x, weight.shape[1], "in_features")
        return ops.dense(x, weight, bias)


class _Conv(Layer):
    _cellnet_like = nn.Conv2d
    _axes = 2
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        dtype: Any = None,
    ) -> None:
        super().__init__()
        owner = self.cls_name
        self.in_channels = _checks.integer(owner, "in_channels", in_channels)
        self.out_channels = _checks.integer(owner, "out_channels", out_channels)
        self.groups = _checks.integer(owner, "groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"{owner}: groups={groups} must divide both {in_channels} and {out_channels} channels.")
        self.kernel_size = self._each_axis("kernel_size", kernel_size)
        self.stride, self.dilation = self._each_axis("stride", stride), self._each_axis("dilation", dilation)
        if isinstance(padding, str) and not self.transposed:
            self.padding: Any = _checks.choice(owner, "padding", padding, ("same", "valid"))
            if padding == "same" and max(self.stride) > 1:
                raise ValueError(f"{owner}: padding='same' needs a stride of 1, but got {stride}. Give the padding.")
        else:
            self.padding = self._each_axis("padding", padding, minimum=0)
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        self.padding_mode = _checks.choice(owner, "padding_mode", padding_mode, modes)
        rows, columns = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        shape = (rows, columns // groups, *self.kernel_size)
        self.weight, self.bias = _weight_and_bias(self, shape, out_channels if bias else 0, dtype)

    def _each_axis(self, name: str, value: Any, minimum: int = 1) -> tuple[int, ...]:
        single = isinstance(value, tuple | list) and len(value) == 1
        return _checks.integers(self.cls_name, name, value[0] if single else value, self._axes, minimum)

    def construct(self, input: Tensor) -> Tensor:
        weight, bias = _weights.for_input(self, input, self.weight, self.bias)
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            reach = [gap * (size - 1) for gap, size in zip(self.dilation, self.kernel_size, strict=True)]
            sides = [(n // 2, n - n // 2) for n in reach] if padding == "same" else [(n, n) for n in padding]
            input, padding = F.pad(input, [n for pair in reversed(sides) for n in pair], self.padding_mode), 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._axes - 1]
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(_Conv):
    """See ``torch.nn.Conv1d``."""

    _axes = 1


class Conv2d(_Conv):
    """See ``torch.nn.Conv2d``. Unlike ``nn.Conv2d`` it has a bias and no padding by default."""


class Conv3d(_Conv):
    """See ``torch.nn.Conv3d``."""

    _axes = 3


class ConvTranspose2d(_Conv):
    """See ``torch.nn.ConvTranspose2d``."""

    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Any = 1,
        padding_mode: str = "zeros",
        dtype: Any = None,
    ) -> None:
        sampling = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *sampling, groups, bias, padding_mode, dtype)
        self.output_padding = self._each_axis("output_padding", output_padding, minimum=0)

    def construct(self, input: Tensor, output_size: Any = None) -> Tensor:
        weight, bias = _weights.for_input(self, input, self.weight, self.bias)
        extra = self.output_padding
        if output_size is not None:
            axes = zip(input.shape[-2:], self.stride, self.padding, self.dilation, self.kernel_size, strict=True)
            least = [(n - 1) * step - 2 * pad + gap * (size - 1) + 1 for n, step, pad, gap, size in axes]
            extra = tuple(wanted - n for wanted, n in zip(output_size[-2:], least, strict=True))
            if not all(0 <= n < step for n, step in zip(extra, self.stride, strict=True)):
                raise ValueError(
                    f"{self._describe()} cannot give output_size={output_size} for shape {input.shape}. It must be at "
                    f"least {least}, and larger by less than the stride {self.stride}."
                )
        return F.conv_transpose2d(input, weight, bias, self.stride, self.padding, extra, self.groups, self.dilation)


class Embedding(Layer):
    """See ``torch.nn.Embedding``. The table `weight` starts standard normal, and its row `padding_idx` stays zero."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        _checks.only("Embedding", "sparse", sparse, False)
        self.num_embeddings = rows = _checks.integer("Embedding", "num_embeddings", num_embeddings)
        self.embedding_dim = _checks.integer("Embedding", "embedding_dim", embedding_dim)
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise ValueError(f"Embedding: padding_idx must be below num_embeddings={rows}, but is {padding_idx}.")
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        self.max_norm, self.norm_type, self.scale_grad_by_freq = max_norm, norm_type, scale_grad_by_freq
        init, dtype = (Normal(1.0), dtype) if _weight is None else (_weight, _weight.dtype)
        self.weight = _parameter(self, "weight", init, (rows, self.embedding_dim), dtype, not _freeze)
        if _weight is None and padding_idx is not None:
            self.weight[padding_idx] = 0

    def construct(self, input: Tensor) -> Tensor:
        rows = F.embedding(input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq)
        return rows if self._cellnet_dtype is None else rows.to(self._cellnet_dtype)


class PReLU(Layer):
    """``x`` where it is positive, and ``weight * x`` elsewhere, with one weight or one for each channel."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25, dtype: Any = None) -> None:
        super().__init__()
        self.num_parameters, self.init = _checks.integer("PReLU", "num_parameters", num_parameters), init
        self.weight = _parameter(self, "weight", init, (self.num_parameters,), dtype)

    def construct(self, input: Tensor) -> Tensor:
        return F.prelu(input, *_weights.for_input(self, input, self.weight))


class LayerNorm(Layer):
    """See ``torch.nn.LayerNorm``."""

    _cellnet_like = nn.LayerNorm

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-05,
        elementwise_affine: bool = True,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        shape = tuple(_checks.integer("LayerNorm", "normalized_shape", n) for n in sizes(normalized_shape))
        self.normalized_shape, self.elementwise_affine = shape, elementwise_affine
        self.eps = _checks.number("LayerNorm", "eps", eps)
        self.weight = _parameter(self, "weight", "ones", shape, dtype) if elementwise_affine else None
        self.bias = _parameter(self, "bias", "zeros", shape, dtype) if elementwise_affine and bias else None

    def construct(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class GroupNorm(Layer):
    """See ``torch.nn.GroupNorm``. Without `affine`, `weight` and `bias` exist but are not trained."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-05, affine: bool = True, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_groups = _checks.integer("GroupNorm", "num_groups", num_groups)
        self.num_channels = _checks.integer("GroupNorm", "num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: num_channels={num_channels} is no multiple of num_groups={num_groups}.")
        self.eps, self.affine = _checks.number("GroupNorm", "eps", eps), affine
        self.weight = _parameter(self, "weight", "ones", (num_channels,), dtype, affine)
        self.bias = _parameter(self, "bias", "zeros", (num_channels,), dtype, affine)

    def construct(self, input: Tensor) -> Tensor:
        _weights.check_channels(self, input, self.num_channels, "num_channels")
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _Norm(Layer, _BatchNorm):
    """It shares only the batch's statistics with its base, whose Parameters have other names."""

    momentum: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-05,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        dtype: Any = None,
    ) -> None:
        nn.Cell.__init__(self)
        owner = self.cls_name
        self.num_features = _checks.integer(owner, "num_features", num_features)
        self.eps, self.affine = _checks.number(owner, "eps", eps), affine
        self.momentum = None if momentum is None else _checks.number(owner, "momentum", momentum, maximum=1.0)
        self.track_running_stats = tracks = track_running_stats
        shape = (self.num_features,)
        self.weight = _parameter(self, "weight", "ones", shape, dtype) if affine else None
        self.bias = _parameter(self, "bias", "zeros", shape, dtype) if affine else None
        self.running_mean: Any = _parameter(self, "running_mean", "zeros", shape, dtype, False) if tracks else None
        self.running_var: Any = _parameter(self, "running_var", "ones", shape, dtype, False) if tracks else None
        self.num_batches_tracked: Any = Parameter(Tensor(0, int64), requires_grad=False) if tracks else None

    def reset_running_stats(self) -> None:
        """Forget the batches so far."""
        for statistic, value in (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0):
            if statistic is not None:
                statistic.set_data(value)

    def reset_parameters(self) -> None:
        """Give all Parameters their first values."""
        self.reset_running_stats()
        if self.weight is not None and self.bias is not None:
            self.weight.set_data(1)
            self.bias.set_data(0)

    def construct(self, input: Tensor) -> Tensor:
        _weights.check_floating(self, input)
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ValueError(f"{self._describe()} expects {ranks} axes but got shape {input.shape}.")
        _weights.check_channels(self, input, self.num_features, "num_features")
        if not self.training:
            statistics = self.running_mean, self.running_var
            return F.batch_norm(input, *statistics, self.weight, self.bias, self.running_mean is None, eps=self.eps)
        x = _wide(input._data)
        weight, bias = (
            x.new_full((self.num_features,), default) if held is None else held._data.to(x.dtype)
            for held, default in ((self.weight, 1), (self.bias, 0))
        )
        result, mean, variance = self._normalize_by_batch(x, weight, bias)
        if self.track_running_stats and self.running_mean is not None:
            self.num_batches_tracked.set_data(self.num_batches_tracked + 1)
            share = 1 / self.num_batches_tracked._storage if self.momentum is None else self.momentum
            _track((self.running_mean, self.running_var), (mean, variance), share)
        return wrap(result.to(input._data.dtype))


def _track(running: tuple[Parameter, ...], batch: tuple[torch.Tensor, ...], share: Any) -> None:
    """As in ``nn``, a batch whose statistics are not finite is left out, so a step that overflows does no harm."""
    old = torch.stack([statistic._storage for statistic in running])
    new = ((1 - share) * old + share * torch.stack(batch).detach()).to(old.dtype)
    for statistic, value in zip(running, torch.where(new.isfinite().all(), new, old), strict=True):
        statistic.set_data(wrap(value))


class BatchNorm1d(_Norm):
    """`BatchNorm2d` for shape (batch, channels) or (batch, channels, length)."""

    _ranks = (2, 3)


class BatchNorm2d(_Norm):
    """See ``torch.nn.BatchNorm2d``. `momentum` is the new batch's share, and None averages all batches equally."""

    _ranks = (4,)


class BatchNorm3d(_Norm):
    """`BatchNorm2d` for shape (batch, channels, depth, height, width)."""

    _ranks = (5,)


class SyncBatchNorm(_Norm, nn.SyncBatchNorm):
    """`BatchNorm2d` on the joined batch of `process_group`, by default all ranks. In training each must call it."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-05,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, dtype)
        self.process_group = process_group

    @property
    def group_name(self) -> str | None:  # type: ignore[override]
        """The group that this rank joins its batch with, or None if it is alone."""
        group = self.process_group or GlobalComm.WORLD_COMM_GROUP
        return group if GlobalComm.INITED and get_group_size(group) > 1 else None
