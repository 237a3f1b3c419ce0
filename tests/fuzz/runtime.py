"""What a generated program runs in: its state, its arguments and its helpers."""

import types
import zlib

import numpy as np
import torch
import torch.nn.functional as F

import cellnet
from cellnet import Parameter, Tensor, nn, ops

#: In each call, the size of the axis that changes.
LENGTHS = (7, 6, 19, 9)


class Program:
    """A fresh copy of the program in `source`.

    Args:
        plain: Layers get their inputs and gradients in C order, so that no fault of a layout is in the reference.
        noise: The relative change of all data, which shows whether the program sits on a tie.
    """

    def __init__(self, source, dtype=torch.float32, plain=False, noise=0.0):
        self.dtype, self.noise = dtype, noise
        self.names = {"torch": torch, "F": F, "cellnet": cellnet, "nn": nn, "ops": ops, "Tensor": Tensor, "GAIN": 1.5}
        self.names |= {"DTYPE": cellnet.pytype_to_dtype(dtype), "layer": plain_layer if plain else layer}
        self.names |= {
            function.__name__: function for function in (self.draw, strided, score, tensors, training, First)
        }
        exec(compile(f"{source}helper = lambda s: s.scale", "<fuzzed program>", "exec"), self.names)
        self.shape, self.random = self.names["SHAPE"], np.random.default_rng(self.names["SEED"])
        self.state = s = self._state()
        self.names.get("setup", id)(s)
        for name, parameter in s.parameters_and_names():
            if name.startswith("layer") and parameter.dtype is not cellnet.int64:
                self._redraw(name, parameter)
        s.weights = tuple(s.trainable_params())
        s.optimizer = nn.Momentum(s.weights, 0.0625, 0.5)

    def draw(self, shape):
        values = self.random.standard_normal(shape, np.float32)
        # The sign of the noise turns each element's change round.
        jitter = np.random.default_rng(zlib.crc32(repr(abs(self.noise)).encode())).standard_normal(shape)
        return torch.from_numpy(values * (1 + self.noise * jitter)).to(self.dtype)

    def arguments(self, call, aliased=False):
        shape = [LENGTHS[call] if axis == self.names.get("AXIS") else size for axis, size in enumerate(self.shape)]
        x, y = (strided(self.draw(shape), self.names["SEED"] + 5 * call + n) for n in range(2))
        return x, self.state.p0.to_torch()[:] if aliased else y

    def values(self):
        """All state, by name."""
        s = self.state
        held = {name: parameter.to_torch() for name, parameter in s.parameters_and_names()}
        return held | {"table": s.table.to_torch(), "buffer": s.buffer}

    def _state(self):
        s = type("State", (type("Base", (nn.Cell,), {"gain": 2.0}),), {})()
        s.p0, s.p1, s.p2 = (Parameter(self.draw(self.shape), requires_grad=n < 2) for n in range(3))
        s.count, s.ids = Parameter(0, requires_grad=False), torch.tensor([7, 2, 4])
        s.table = Tensor.from_torch(strided(self.draw(self.shape), self.names["SEED"] // 3))
        s.buffer, s.alias = self.draw(self.shape), s.p2.T
        s.scale, s.flag, s.factors, s.config = 1.25, True, [1.0, -0.5], {"shift": 0.25, "unread": np.zeros(3)}
        s.options, s.array = types.SimpleNamespace(rate=0.75), np.array([1.5])
        return s

    def _redraw(self, name, parameter):
        values = self.draw(parameter.shape)
        parameter.set_data(values.abs() + 0.5 if "var" in name else values * 0.4)


def strided(data, kind):
    """`data` in one of many layouts."""
    if kind % 3 == 0 and kind % 2 == 0:
        return data
    order = np.random.default_rng(kind).permutation(data.ndim).tolist()
    step, offset = (2, 1) if kind % 4 == 1 else (1, 0)
    memory = data.new_empty([data.shape[axis] * step for axis in order])
    return memory[(slice(offset, None, step),) * data.ndim].permute(np.argsort(order).tolist()).copy_(data)


def tensors(s):
    return s.p0.to_torch(), s.p1.to_torch(), s.p2.to_torch(), s.table.to_torch(), s.alias.to_torch(), s.buffer


def score(data):
    """A number that depends on each element in another way."""
    if isinstance(count := data.numel(), torch.SymInt):
        return (data * (torch.arange(count) * 7 % 11 - 4.5).reshape(data.shape)).sum() / (3 * count**0.5)
    weights = (np.arange(count) * 7 % 11 - 4.5) / (3 * count**0.5)
    return (data * Tensor(weights.reshape(data.shape), cellnet.pytype_to_dtype(data.dtype)).to_torch()).sum()


def training(module):
    return nn.SequentialCell(module).set_train()


class First(nn.Cell):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def construct(self, x):
        return self.cell(x)[0]


def layer(cell, data):
    return cell(Tensor.from_torch(data)).to_torch()


def plain_layer(cell, data):
    result = layer(cell, _in_c_order(data))
    if result.requires_grad:
        result.register_hook(_in_c_order)
    return result


def _in_c_order(data):
    return data.flatten().clone().view(data.shape)
