"""The checkpoints in this folder, written and checked by the same code under cellnet and under MindSpore 2.10.

    python -m tests.checkpoints.exchange cellnet                          # writes cellnet_*
    /path/to/oracle/bin/python -m tests.checkpoints.exchange mindspore    # writes mindspore_*, and checks all files

The tests check all files under cellnet, and need no MindSpore.
"""

import importlib
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
WRITERS = ("cellnet", "mindspore")
#: By the end of a file's name: whether it has a CRC. With one, MindSpore fails on bfloat16 in a safetensors file.
FILES = {"dtypes.ckpt": True, "dtypes.safetensors": False, "crc.safetensors": True}
DTYPES = (
    "bool_", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "bfloat16", "float32",
    "float64",
)  # fmt: skip
OPTIMIZERS = {
    "Momentum": {"momentum": 0.9},
    "SGD": {"momentum": 0.9},
    "Adam": {},
    "AdamWeightDecay": {"weight_decay": 0.1},
    "RMSProp": {"momentum": 0.5},
    "Adagrad": {},
}
APPENDED = {"epoch_num": 3, "rate": 0.25, "done": True}
STRINGS = {"note": "naïve 模型", "blank": ""}


def arrays(file):
    """By name: a dtype, and values that reach its limits."""
    found = {}
    for dtype in DTYPES:
        if (dtype, file) == ("bfloat16", "crc.safetensors"):
            continue
        if "int" in dtype:
            limits = np.iinfo(dtype)
            matrix = np.array([[limits.min, 0, 1], [2, 100, limits.max]], dtype)
        else:
            matrix = np.array(
                [[-1.5, 0, 2**-10], [np.inf, 96, 0]], "float32" if dtype == "bfloat16" else dtype.strip("_")
            )
        found |= {f"{dtype}.matrix": (dtype, matrix), f"{dtype}.scalar": (dtype, np.array(matrix[1, 1]))}
    return found


def write_dtypes(ms, file, folder=HERE):
    path, format = folder / f"{ms.__name__}_{file}", file.partition(".")[2]
    values = [
        {"name": name, "data": ms.Tensor(array, getattr(ms, dtype))} for name, (dtype, array) in arrays(file).items()
    ]
    # MindSpore cannot put a string in a safetensors file.
    appended = APPENDED | (STRINGS if format == "ckpt" or ms.__name__ == "cellnet" else {})
    ms.save_checkpoint(values, str(path), append_dict=appended, crc_check=FILES[file], format=format)
    return path


def check_dtypes(ms, writer, file):
    format = file.partition(".")[2]
    loaded = ms.load_checkpoint(str(HERE / f"{writer}_{file}"), crc_check=FILES[file], format=format)
    for name, (dtype, array) in arrays(file).items():
        value = loaded.pop(name)
        assert (value.dtype, tuple(value.shape)) == (getattr(ms, dtype), array.shape), name
        np.testing.assert_array_equal((value.astype(ms.float32) if dtype == "bfloat16" else value).asnumpy(), array)
    assert {name: loaded.pop(name).asnumpy().item() for name in APPENDED} == APPENDED
    assert loaded == (STRINGS if format == "ckpt" or writer == ms.__name__ == "cellnet" else {})


def train_step(ms, optimizer):
    nn = ms.nn
    weight = ms.Tensor(np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3))
    net = nn.SequentialCell([nn.Dense(3, 2, weight_init=weight, has_bias=False), nn.BatchNorm1d(2)])
    updates = getattr(nn, optimizer)(net.trainable_params(), learning_rate=0.05, **OPTIMIZERS[optimizer])
    return nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), updates).set_train()


def train(ms, step, steps):
    for number in steps:
        data = np.random.RandomState(number).normal(size=(8, 5)).astype(np.float32)
        step(ms.Tensor(data[:, :3].copy()), ms.Tensor(data[:, 3:].copy()))
    return step


def check_resuming(ms, writer, optimizer):
    """Three steps by `writer` and three by `ms` give what six by `ms` do."""
    resumed, straight = train_step(ms, optimizer), train(ms, train_step(ms, optimizer), range(6))
    loaded = ms.load_checkpoint(str(HERE / f"{writer}_{optimizer}.ckpt"))
    assert tuple(ms.load_param_into_net(resumed, loaded, strict_load=True)) == ([], [])
    for actual, expected in zip(
        train(ms, resumed, range(3, 6)).get_parameters(), straight.get_parameters(), strict=True
    ):
        np.testing.assert_allclose(actual.asnumpy(), expected.asnumpy(), rtol=1e-4, atol=1e-5, err_msg=actual.name)


def main(name):
    ms = importlib.import_module(name)
    for file in FILES:
        write_dtypes(ms, file)
    for optimizer in OPTIMIZERS:
        ms.save_checkpoint(train(ms, train_step(ms, optimizer), range(3)), str(HERE / f"{name}_{optimizer}.ckpt"))
    for writer in WRITERS if name == "mindspore" else [name]:
        for file in FILES:
            check_dtypes(ms, writer, file)
        for optimizer in OPTIMIZERS:
            check_resuming(ms, writer, optimizer)
        print(f"{name} reads the files of {writer}")


if __name__ == "__main__":
    main(sys.argv[1])
