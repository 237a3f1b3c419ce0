"""Damaged checkpoints are refused by name, with little memory, and leave the network as it was."""

import json
import random
import warnings

import pytest

import cellnet
from cellnet import nn
from tests.damage import damaged, memory_cap

FORMATS = ["ckpt", "safetensors"]


class Trial:
    """A saved network, and another one to load variants of its file into."""

    def __init__(self, path, crc):
        self.path, self.crc = path, crc
        self.source, self.net = (nn.SequentialCell([nn.Dense(3, 2), nn.Dense(2, 1)]) for _ in range(2))
        cellnet.save_checkpoint(self.source, path, append_dict={"epoch": 3, "done": True, "s": "é"}, crc_check=crc)
        self.content, self.before = path.read_bytes(), self.values(self.net)

    @staticmethod
    def values(net):
        return {name: p.asnumpy() for name, p in net.parameters_and_names()}

    def holds(self, values):
        return all(x.tobytes() == values[name].tobytes() for name, x in self.values(self.net).items())

    def loads(self, variant):
        self.path.write_bytes(variant)
        try:
            cellnet.load_checkpoint(self.path, self.net, crc_check=self.crc)
        except (ValueError, RuntimeError, TypeError, cellnet.CellnetWarning) as error:
            assert str(self.path) in str(error), variant
            assert self.holds(self.before)
            return False
        assert self.holds(self.values(self.source)) or not self.crc, variant
        cellnet.load_param_into_net(self.net, self.before)
        return True


@pytest.mark.parametrize("format", FORMATS)
def test_with_a_crc_no_cut_and_no_changed_byte_gives_other_weights(tmp_path, format):
    trial, draw = Trial(tmp_path / f"net.{format}", crc=True), random.Random(0)
    content = trial.content
    assert trial.loads(content)
    with memory_cap():
        assert not any(trial.loads(content[:end]) for end in range(len(content)))
        flipped = (
            content[:n] + bytes([byte ^ 1 << draw.randrange(8)]) + content[n + 1 :] for n, byte in enumerate(content)
        )
        loaded = sum(map(trial.loads, flipped))
    # The CRC of a safetensors file leaves out its metadata.
    assert loaded <= (0 if format == "ckpt" else content.index(b"}"))


@pytest.mark.parametrize("format", FORMATS)
def test_without_a_crc_a_damaged_file_is_read_or_refused_by_name(tmp_path, format):
    trial = Trial(tmp_path / f"net.{format}", crc=False)
    assert trial.loads(trial.content)
    with memory_cap():
        assert sum(map(trial.loads, damaged(trial.content, 500))) < 100


def test_a_file_with_no_crc_that_is_cut_between_records_gets_a_warning(tmp_path):
    trial = Trial(tmp_path / "net.ckpt", crc=False)
    trial.path.write_bytes(trial.content[: 2 + trial.content[1]])
    with warnings.catch_warnings(record=True, action="always") as caught:
        cellnet.load_checkpoint(trial.path, trial.net)
    assert [f"{trial.path} has no value for 3 of the 4" in str(w.message) for w in caught] == [True]


@pytest.mark.parametrize(
    ("dtype", "shape", "length"),
    [
        ("F32", [2**40], 2**42),
        ("F32", [2**40], 0),
        ("F32", [0, 2**62, 2**62], 0),
        ("U8", [0, 2**64 - 1], 0),
        ("F4", [0], 0),
    ],
)
def test_a_safetensors_header_is_not_believed(tmp_path, dtype, shape, length):
    trial = Trial(tmp_path / "net.safetensors", crc=False)
    header = json.dumps({"0.bias": {"dtype": dtype, "shape": shape, "data_offsets": [0, length]}}).encode()
    assert trial.loads(trial.content)
    with memory_cap():
        assert not trial.loads(len(header).to_bytes(8, "little") + header)
