"""The workload in JAX: one jitted step with donated state, channels last, and the gradients in one all-reduce."""

import os
import socket
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch.distributed as dist
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks import workload


def _join(device: str, gpu_index: int | None) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_platforms", "cuda" if device == "gpu" else "cpu")
    jax.config.update("jax_default_matmul_precision", "float32")
    if dist.get_world_size() > 1:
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


def _loss(params: dict[str, Any], x: Any, labels: Any) -> Any:
    for name in ("conv1", "conv2"):
        x = jax.lax.conv_general_dilated(x, params[name], (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x = jax.lax.reduce_window(jax.nn.relu(x), -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
    for name in ("fc1", "fc2", "fc3"):
        x = x @ params[name] + params[f"{name}.bias"]
    return -jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], axis=1).mean()


def _step(params: Any, moments: Any, x: Any, labels: Any) -> Any:
    loss, grads = jax.value_and_grad(_loss)(params, x, labels)
    flat, unravel = ravel_pytree(grads)
    grads = unravel(jax.lax.pmean(flat, "ranks"))
    moments = jax.tree.map(lambda moment, grad: workload.MOMENTUM * moment + grad, moments, grads)
    params = jax.tree.map(lambda weight, moment: weight - workload.LEARNING_RATE * moment, params, moments)
    return params, moments, loss[None]


def build(batches: list[workload.Batch], device: str, gpu_index: int | None) -> workload.Step:
    _join(device, gpu_index)
    mesh = Mesh(np.array(jax.devices()[: dist.get_world_size()]), ("ranks",))
    whole, split = PartitionSpec(), PartitionSpec("ranks")

    def place(array: np.ndarray, spec: Any) -> Any:
        return jax.make_array_from_process_local_data(NamedSharding(mesh, spec), np.ascontiguousarray(array))

    first = {name: w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for name, w in workload.weights().items()}
    first |= {f"{name}.bias": np.zeros(w.shape[1], np.float32) for name, w in first.items() if w.ndim == 2}
    state = [{name: place(w * scale, whole) for name, w in first.items()} for scale in (1, 0)]
    data = [(place(images.transpose(0, 2, 3, 1), split), place(labels, split)) for images, labels in batches]
    sharded = jax.shard_map(
        _step, mesh=mesh, in_specs=(whole, whole, split, split), out_specs=(whole, whole, split), check_vma=False
    )
    train = jax.jit(sharded, donate_argnums=(0, 1))

    def step(index: int) -> float:
        state[0], state[1], loss = train(*state, *data[index])
        return float(np.asarray(loss.addressable_data(0))[0])

    return step
