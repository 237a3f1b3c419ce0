"""The workloads in PyTorch, with DistributedDataParallel, the fused optimizers and fused attention."""

import itertools
import math
import warnings
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import layers
from benchmarks.workload import ADAM_EPSILON, BETA1, BETA2, MOMENTUM, Batch, Step, Workload


class Residual(nn.Module):
    def __init__(self, layer: layers.Residual) -> None:
        super().__init__()
        self.body, self.shortcut = network(layer.body), network(layer.shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class Embedding(nn.Module):
    def __init__(self, layer: layers.Embedding) -> None:
        super().__init__()
        self.table = _parameter(layer.table)
        self.positions = None if layer.positions is None else _parameter(layer.positions)

    def forward(self, ids: Tensor) -> Tensor:
        rows = F.embedding(ids, self.table)
        return rows if self.positions is None else rows + self.positions


class Recurrent(nn.Module):
    def __init__(self, layer: layers.Recurrent) -> None:
        super().__init__()
        self.rnn = getattr(nn, layer.kind)(layer.input_weight.shape[1], layer.width, batch_first=True)
        self.rnn.weight_ih_l0, self.rnn.weight_hh_l0 = _parameter(layer.input_weight), _parameter(layer.hidden_weight)
        for bias in self.rnn.bias_ih_l0, self.rnn.bias_hh_l0:
            nn.init.zeros_(bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.rnn(x)[0]


class TimeMean(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1)


class Attention(nn.Module):
    def __init__(self, layer: layers.Attention) -> None:
        super().__init__()
        self.inward, self.outward, self.heads = _module(layer.inward), _module(layer.outward), layer.heads

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.inward(x).chunk(3, 2))
        return self.outward(self.attend(q, k, v).transpose(1, 2).flatten(2))

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v)


class CausalAttention(Attention):
    def __init__(self, layer: layers.CausalAttention) -> None:
        super().__init__(layer)
        self.mask = nn.Buffer(torch.from_numpy(layer.mask))

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = q @ k.transpose(2, 3) * q.shape[-1] ** -0.5
        return (scores + self.mask.to(scores.dtype)).softmax(-1) @ v


class WithLoss(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.network = network(workload.layers)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.network(x), labels)


def _parameter(weight: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(weight))


def _loaded(module: nn.Conv2d | nn.Linear, weight: np.ndarray) -> nn.Module:
    module.weight = _parameter(weight)
    if module.bias is not None:
        nn.init.zeros_(module.bias)
    return module


def _module(layer: layers.Layer) -> nn.Module:
    match layer:
        case layers.Conv(weight, stride, padding, has_bias, groups):
            outputs, inputs, kernel, _ = weight.shape
            return _loaded(nn.Conv2d(inputs * groups, outputs, kernel, stride, padding, 1, groups, has_bias), weight)
        case layers.Dense(weight):
            return _loaded(nn.Linear(weight.shape[1], len(weight)), weight)
        case layers.BatchNorm(channels):
            return nn.BatchNorm2d(channels, layers.NORM_EPSILON)
        case layers.LayerNorm(width):
            return nn.LayerNorm(width, layers.NORM_EPSILON)
        case layers.Embedding():
            return Embedding(layer)
        case layers.CausalAttention():
            return CausalAttention(layer)
        case layers.Attention():
            return Attention(layer)
        case layers.Recurrent():
            return Recurrent(layer)
        case layers.Residual():
            return Residual(layer)
    return {
        "relu": nn.ReLU(inplace=True),
        "relu6": nn.ReLU6(inplace=True),
        "silu": nn.SiLU(),
        "gelu": nn.GELU(),
        "max_pool": nn.MaxPool2d(2),
        "mean_pool": nn.AvgPool2d(2),
        "global_mean": nn.AdaptiveAvgPool2d(1),
        "time_mean": TimeMean(),
        "flatten": nn.Flatten(),
        "tokens": nn.Flatten(0, 1),
    }[layer]


def network(described: list[layers.Layer]) -> nn.Module:
    return nn.Sequential(*map(_module, described))


def build(
    workload: Workload,
    batches: list[Batch],
    device: torch.device | str = "cpu",
    compile_mode: str | None = None,
    channels_last: bool = False,
) -> Step:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = WithLoss(workload).to(device, memory_format=layout)  # type: ignore[call-overload]
    rate, adam = workload.learning_rate, workload.optimizer == "adam"
    optimizer: torch.optim.Optimizer
    if adam:
        optimizer = torch.optim.Adam(model.parameters(), rate, (BETA1, BETA2), fused=True)
    else:
        optimizer = torch.optim.SGD(model.parameters(), rate, MOMENTUM * (workload.optimizer == "momentum"), fused=True)
    if dist.is_initialized() and dist.get_world_size() > 1:
        # In cellnet too each rank keeps its own BatchNorm statistics. torch 2.11 has no other name for this setting.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
        model = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False, gradient_as_bucket_view=True)
    if compile_mode:
        model = torch.compile(model, mode=compile_mode, dynamic=False)
    data = [
        (torch.from_numpy(inputs).to(device, memory_format=layout), torch.from_numpy(labels).to(device, torch.int64))
        for inputs, labels in batches
    ]
    counter = itertools.count(1)
    dtype = getattr(torch, workload.dtype)
    precision = nullcontext() if dtype == torch.float32 else torch.autocast(data[0][0].device.type, dtype)

    def step(index: int) -> float:
        if adam:  # MindSpore adds epsilon before the second moment's correction, and PyTorch after it.
            optimizer.param_groups[0]["eps"] = ADAM_EPSILON / math.sqrt(1 - BETA2 ** next(counter))
        optimizer.zero_grad()
        with precision:
            loss = model(*data[index])
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def flops(workload: Workload, batch: Batch) -> int:
    """Those of a step's convolutions and matrix products, forward and backward, with a multiply-add as two."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    def convolution_backward(dy: torch.Size, _: torch.Size, weight: torch.Size, *rest: Any, **__: Any) -> int:
        """torch's own formula overlooks the groups."""
        return 2 * dy.numel() * weight[1:].numel() * sum(rest[-1][:2])

    inputs, labels = (torch.from_numpy(array).to("meta") for array in batch)
    own = {torch.ops.aten.convolution_backward: convolution_backward}
    with FlopCounterMode(display=False, custom_mapping=own) as counter, sdpa_kernel(SDPBackend.MATH):
        WithLoss(workload).to("meta")(inputs, labels.long()).backward()
    return counter.get_total_flops()
