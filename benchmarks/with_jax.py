"""The workloads in JAX: one jitted step with donated state, channels last, and the gradients in one all-reduce."""

import os
import socket
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks import layers
from benchmarks.workload import ADAM_EPSILON, BETA1, BETA2, MOMENTUM, Batch, Step, Workload

#: A layer's output from the parameters, the running statistics (which it updates) and its input.
Apply = Callable[[list[Any], list[Any], Any], Any]


def configure(device: str) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_platforms", "cuda" if device == "gpu" else "cpu")
    jax.config.update("jax_default_matmul_precision", "float32")
    # The loss is read at once, so handing the step to another thread would only cost time.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    # JAX_COMPILATION_CACHE_DIR then holds quick compiles too.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def join(gpu_index: int | None) -> None:
    """Make one JAX job of the ranks of torch's."""
    import torch.distributed as dist

    with socket.create_server(("127.0.0.1", 0)) as probe:
        addresses = [f"127.0.0.1:{probe.getsockname()[1]}"]
    dist.broadcast_object_list(addresses)
    jax.distributed.initialize(
        addresses[0],
        dist.get_world_size(),
        dist.get_rank(),
        local_device_ids=gpu_index,
        coordinator_bind_address=addresses[0],
        cluster_detection_method="deactivate",
    )


def _windows(x: Any) -> Any:
    """The 2 x 2 windows, along axes 2 and 4."""
    count, height, width, channels = x.shape
    return x[:, : height // 2 * 2, : width // 2 * 2].reshape(count, height // 2, 2, width // 2, 2, channels)


def _recurrence(x: Any, inward: Any, hidden: Any, input_bias: Any, hidden_bias: Any) -> Any:
    def lstm(state: Any, inputs: Any) -> Any:
        write, forget, new, read = jnp.split(inputs + state[0] @ hidden + hidden_bias, 4, axis=1)
        cell = jax.nn.sigmoid(forget) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(new)
        output = jax.nn.sigmoid(read) * jnp.tanh(cell)
        return (output, cell), output

    def gru(state: Any, inputs: Any) -> Any:
        given, own = jnp.split(inputs, 3, axis=1), jnp.split(state @ hidden + hidden_bias, 3, axis=1)
        new = jnp.tanh(given[2] + jax.nn.sigmoid(given[0] + own[0]) * own[2])
        output = new + jax.nn.sigmoid(given[1] + own[1]) * (state - new)
        return output, output

    zeros = jnp.zeros((len(x), len(hidden)))
    cell, state = (lstm, (zeros, zeros)) if hidden.shape[1] == 4 * len(hidden) else (gru, zeros)
    return jax.lax.scan(cell, state, x.swapaxes(0, 1) @ inward + input_bias)[1].swapaxes(0, 1)


_PLAIN = {
    "relu": jax.nn.relu,
    "relu6": jax.nn.relu6,
    "silu": jax.nn.silu,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "max_pool": lambda x: _windows(x).max((2, 4)),
    "mean_pool": lambda x: _windows(x).mean((2, 4)),
    "global_mean": lambda x: x.mean((1, 2), keepdims=True),
    "time_mean": lambda x: x.mean(1),
    "flatten": lambda x: (x.transpose(0, 3, 1, 2) if x.ndim == 4 else x).reshape(len(x), -1),
    "tokens": lambda x: x.reshape(-1, x.shape[-1]),
}


class _Builder:
    """Turns layers into functions, and collects the first values of what those read."""

    def __init__(self) -> None:
        self.params: list[Any] = []
        self.statistics: list[Any] = []

    def network(self, described: list[layers.Layer]) -> Apply:
        parts = [self._layer(layer) for layer in described]

        def apply(params: list[Any], statistics: list[Any], x: Any) -> Any:
            for part in parts:
                x = part(params, statistics, x)
            return x

        return apply

    def _holding(self, function: Callable[..., Any], *values: np.ndarray) -> Apply:
        index = len(self.params)
        self.params.append([value.astype(np.float32, order="C") for value in values])
        return lambda params, statistics, x: function(x, *params[index])

    def _layer(self, layer: layers.Layer) -> Apply:
        match layer:
            case layers.Conv(weight, stride, padding, has_bias, groups):

                def convolve(x: Any, kernel: Any, *bias: Any) -> Any:
                    pads, axes = [(padding, padding)] * 2, ("NHWC", "HWIO", "NHWC")
                    y = jax.lax.conv_general_dilated(x, kernel, (stride, stride), pads, None, None, axes, groups)
                    return y + bias[0] if bias else y

                return self._holding(convolve, weight.transpose(2, 3, 1, 0), *[np.zeros(len(weight))] * has_bias)
            case layers.Dense(weight):
                return self._holding(lambda x, matrix, bias: x @ matrix + bias, weight.T, np.zeros(len(weight)))
            case layers.BatchNorm(channels):
                return self._batch_norm(channels)
            case layers.LayerNorm(width):
                return self._holding(
                    lambda x, gamma, beta: jax.nn.standardize(x, epsilon=layers.NORM_EPSILON) * gamma + beta,
                    np.ones(width),
                    np.zeros(width),
                )
            case layers.Recurrent(inward, hidden):
                return self._holding(_recurrence, inward.T, hidden.T, *[np.zeros(len(hidden))] * 2)
            case layers.Embedding(table, positions):
                if positions is None:
                    return self._holding(lambda ids, rows: rows[ids], table)
                return self._holding(lambda ids, rows, places: rows[ids] + places, table, positions)
            case layers.Attention(inward, outward, heads):
                before, after = self._layer(inward), self._layer(outward)

                def attend(params: list[Any], statistics: list[Any], x: Any) -> Any:
                    parts = jnp.split(before(params, statistics, x).reshape(*x.shape[:2], 3 * heads, -1), 3, axis=2)
                    mixed = jax.nn.dot_product_attention(*parts, is_causal=isinstance(layer, layers.CausalAttention))
                    return after(params, statistics, mixed.reshape(x.shape))

                return attend
            case layers.Residual():
                body, shortcut = self.network(layer.body), self.network(layer.shortcut)
                return lambda *arguments: body(*arguments) + shortcut(*arguments)
        return self._holding(_PLAIN[layer])

    def _batch_norm(self, channels: int) -> Apply:
        index = len(self.statistics)
        self.statistics.append(np.array([[0], [1]], np.float32).repeat(channels, 1))
        affine = self._holding(lambda x, gamma, beta: x * gamma + beta, np.ones(channels), np.zeros(channels))

        def apply(params: list[Any], statistics: list[Any], x: Any) -> Any:
            mean = x.mean((0, 1, 2))
            variance = (x * x).mean((0, 1, 2)) - mean * mean
            statistics[index] = 0.9 * statistics[index] + 0.1 * jnp.stack([mean, variance])
            return affine(params, statistics, (x - mean) * jax.lax.rsqrt(variance + layers.NORM_EPSILON))

        return apply


def _update(workload: Workload, params: Any, grads: Any, slots: list[Any], count: Any) -> tuple[Any, list[Any]]:
    rate, direction = workload.learning_rate, grads
    if workload.optimizer == "momentum":
        direction = jax.tree.map(lambda moment, grad: MOMENTUM * moment + grad, slots[0], grads)
        slots = [direction]
    elif workload.optimizer == "adam":
        slots = [
            jax.tree.map(lambda first, grad: BETA1 * first + (1 - BETA1) * grad, slots[0], grads),
            jax.tree.map(lambda second, grad: BETA2 * second + (1 - BETA2) * grad * grad, slots[1], grads),
        ]
        rate *= jnp.sqrt(1 - BETA2**count) / (1 - BETA1**count)
        direction = jax.tree.map(lambda first, second: first / (jnp.sqrt(second) + ADAM_EPSILON), *slots)
    return jax.tree.map(lambda weight, change: weight - rate * change, params, direction), slots


def build(workload: Workload, batches: list[Batch]) -> Step:
    """Call `configure` first, and for several ranks `join`."""
    builder, ranks = _Builder(), jax.process_count()
    network = builder.network(workload.layers)

    def loss_of(params: Any, statistics: list[Any], x: Any, labels: Any) -> Any:
        statistics = list(statistics)
        scores = jax.nn.log_softmax(network(params, statistics, x))
        return -jnp.take_along_axis(scores, labels[:, None], axis=1).mean(), statistics

    def train(state: Any, x: Any, labels: Any) -> Any:
        params, statistics, slots, count = state
        (loss, statistics), grads = jax.value_and_grad(loss_of, has_aux=True)(params, statistics, x, labels)
        if ranks > 1:
            flat, unravel = ravel_pytree(grads)
            grads = unravel(jax.lax.pmean(flat, "ranks"))
        params, slots = _update(workload, params, grads, slots, count + 1)
        return (params, statistics, slots, count + 1), loss[None]

    mesh = Mesh(np.array(jax.devices()[:ranks]), ("ranks",))
    whole, split = PartitionSpec(), PartitionSpec("ranks")

    def place(tree: Any, spec: Any) -> Any:
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(lambda array: jax.make_array_from_process_local_data(sharding, array.copy()), tree)

    slots = [jax.tree.map(np.zeros_like, builder.params)] * {"sgd": 0, "momentum": 1, "adam": 2}[workload.optimizer]
    state = place((builder.params, builder.statistics, slots, np.zeros((), np.float32)), whole)
    data = place([(x.transpose(0, 2, 3, 1) if workload.has_images else x, labels) for x, labels in batches], split)
    sharded = jax.shard_map(train, mesh=mesh, in_specs=(whole, split, split), out_specs=(whole, split), check_vma=False)
    jitted = jax.jit(sharded if ranks > 1 else train, donate_argnums=0)

    def step(index: int) -> float:
        nonlocal state
        state, loss = jitted(state, *data[index])
        return float(np.asarray(loss.addressable_data(0))[0])

    return step
