import os
import pickle
import stat
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import cellnet
from cellnet import Parameter, Tensor, load_checkpoint, load_param_into_net, nn, save_checkpoint
from cellnet._io import atomic_files, ckpt
from tests.checkpoints import exchange

#: Float32 [[1, 2]] named w.
RECORD = bytes.fromhex("0a1c0a01771217080108021207466c6f617433321a080000803f00000040")


@pytest.fixture(params=["ckpt", "safetensors"])
def path(request, tmp_path):
    return tmp_path / f"net.{request.param}"


class Net(nn.Cell):
    def __init__(self, classes=2):
        super().__init__()
        self.fc, self.bn, self.head = nn.Dense(3, 3), nn.BatchNorm1d(3), nn.Dense(3, classes)

    def construct(self, x):
        return self.head(self.bn(self.fc(x)))


def bits(values):
    named = values.parameters_dict() if isinstance(values, nn.Cell) else values
    return {name: (p.dtype, p.shape, p.asnumpy().tobytes()) for name, p in named.items()}


def record(dims, kind, content, name=b"w"):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    return field(1, field(1, name) + field(2, dims + field(2, kind) + field(3, content)))


@pytest.mark.parametrize("writer", exchange.WRITERS)
@pytest.mark.parametrize("file", exchange.FILES)
def test_kept_files_give_every_dtype_and_the_appended_values(writer, file):
    exchange.check_dtypes(cellnet, writer, file)


@pytest.mark.parametrize("optimizer", exchange.OPTIMIZERS)
def test_training_goes_on_from_the_optimizer_state_of_a_kept_file(optimizer):
    for writer in exchange.WRITERS:
        exchange.check_resuming(cellnet, writer, optimizer)


@pytest.mark.parametrize("file", exchange.FILES)
def test_the_same_values_always_give_the_bytes_that_mindspore_opened(file, tmp_path):
    for _ in range(5):
        written = exchange.write_dtypes(cellnet, file, tmp_path)
        assert written.read_bytes() == (exchange.HERE / written.name).read_bytes()


def test_a_ckpt_file_has_mindspores_own_bytes(tmp_path):
    theirs = (exchange.HERE / "mindspore_dtypes.ckpt").read_bytes()
    assert exchange.write_dtypes(cellnet, "dtypes.ckpt", tmp_path).read_bytes() == theirs
    save_checkpoint({"w": Tensor([[1.0, 2.0]])}, tmp_path / "w", crc_check=True)
    assert (tmp_path / "w.ckpt").read_bytes() == RECORD + b"crc_num" + zlib.crc32(RECORD).to_bytes(10)


def test_an_old_scalar_with_dims_0_is_a_scalar(tmp_path):
    (tmp_path / "old.ckpt").write_bytes(record(b"\x08\x00", b"Int32", b"\7\0\0\0"))
    value = load_checkpoint(tmp_path / "old")["w"]
    assert (value.shape, value.item(), value.name) == ((), 7, "w")


def test_a_long_tensor_is_split_over_records_with_its_full_dims(tmp_path, monkeypatch):
    monkeypatch.setattr(ckpt, "_PIECE_BYTES", 4)
    save_checkpoint({"w": Tensor([[1.0, 2.0]])}, tmp_path / "w.ckpt")
    pieces = [record(b"\x08\x01\x08\x02", b"Float32", piece) for piece in (RECORD[-8:-4], RECORD[-4:])]
    assert (tmp_path / "w.ckpt").read_bytes() == b"".join(pieces)
    assert load_checkpoint(tmp_path / "w.ckpt")["w"].tolist() == [[1, 2]]


def test_any_layout_of_a_value_comes_back(path):
    matrix = torch.arange(6.0).view(2, 3)
    values = {
        "whole": matrix, "again": matrix, "transposed": matrix.T, "row": matrix[1], "corner": matrix[1:, 2:],
        "expanded": matrix[0, 1].expand(2), "empty": matrix[:0], "none": torch.zeros(0), "nan": np.float64("nan"),
        "big-endian": np.arange(3, dtype=">i2"), "négatif": -5, "huge": 2**62, "": True,
    }  # fmt: skip
    save_checkpoint(values, path, crc_check=True)
    assert bits(load_checkpoint(path, crc_check=True)) == bits({name: Tensor(x) for name, x in values.items()})


def test_a_safetensors_file_is_a_standard_one_in_both_directions(tmp_path):
    module = torch.nn.Linear(2, 3)
    safetensors.torch.save_file(module.state_dict(), tmp_path / "torch.safetensors")
    net = nn.Dense(2, 3)
    load_checkpoint(tmp_path / "torch.safetensors", net)
    save_checkpoint(net, tmp_path / "ours", format="safetensors")
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "ours.safetensors"), dict(module.state_dict()))


def test_names_are_chosen_when_saving_and_when_loading(path):
    save_checkpoint(Net(), path, append_dict={"epoch": 2}, choice_func=lambda name: "bn" not in name)
    assert sorted(load_checkpoint(path, filter_prefix="head")) == ["epoch", "fc.bias", "fc.weight"]
    chosen = load_checkpoint(path, specify_prefix=["fc", "head"], choice_func=lambda name: "bias" in name)
    assert sorted(chosen) == ["fc.bias", "head.bias"]
    with pytest.raises(ValueError, match="Nothing in the checkpoint"):
        load_checkpoint(path, specify_prefix="bn")


def test_loading_reaches_a_traced_step_with_no_new_trace(path, graph_mode, monkeypatch):
    step = exchange.train(cellnet, exchange.train_step(cellnet, "Adam"), range(2))
    save_checkpoint(step, path)
    expected = bits(exchange.train(cellnet, step, range(2, 4)))
    traces = []
    monkeypatch.setattr(cellnet.common._tracing, "scope", lambda **flags: traces.append(flags))
    load_checkpoint(path, step)
    assert bits(step) != expected
    assert bits(exchange.train(cellnet, step, range(2, 4))) == expected
    assert traces == []


def test_tied_weights_are_saved_once_and_stay_tied(path):
    def tied():
        net = Net(classes=3)
        net.head.weight = net.fc.weight
        net.inner = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
        net.inner[1].weight = net.inner[0].weight
        return net

    source, target = tied(), tied()
    save_checkpoint(source, path)
    assert sum("weight" in name for name in load_checkpoint(path, target)) == 2
    assert bits(target) == bits(source)
    assert target.head.weight is target.fc.weight
    assert target.inner.to_torch()[1].weight.tolist() == source.inner[0].weight.tolist()


def test_load_param_into_net_lists_what_is_missing_and_what_is_unused():
    net, values = Net(), Net().parameters_dict() | {"epoch": Tensor(3), "note": "text"}
    del values["head.bias"]
    with pytest.warns(cellnet.CellnetWarning, match=r"1 of the 8 Parameters.*'head.bias'"):
        assert load_param_into_net(net, values) == (["head.bias"], ["epoch", "note"])
    assert net.fc.weight.tolist() == values["fc.weight"].tolist()


def test_names_are_found_under_a_prefix_but_never_among_an_optimizers_state():
    net, source, zeros = Net(), Net(), Net().parameters_dict()
    values = {f"{slot}.body.{name}": zero for name, zero in zeros.items() for slot in ("moments", "own_slot")}
    values |= {f"body.{name}": value for name, value in source.parameters_dict().items()}
    assert load_param_into_net(net, values)[0] == []
    assert bits(net) == bits(source)
    with pytest.warns(cellnet.CellnetWarning, match="8 of the 8"):
        load_param_into_net(net, values, strict_load=True)
    with pytest.warns(cellnet.CellnetWarning, match="8 of the 8"):
        load_param_into_net(net, {f"moments.{name}": zero for name, zero in zeros.items()})
    with pytest.raises(ValueError, match=r"both 'teacher\.' and 'student\.'"):
        load_param_into_net(net, {f"{who}.{name}": x for who in ("teacher", "student") for name, x in zeros.items()})
    assert bits(net) == bits(source)


def test_a_value_takes_the_parameters_precision():
    net = nn.Dense(1, 1)
    load_param_into_net(net, {"weight": Tensor([[0.5]], cellnet.float16), "bias": np.array(0.25)})
    assert (net.weight.dtype, net.weight.item(), net.bias.tolist()) == (cellnet.float32, 0.5, [0.25])


def test_a_network_can_swap_its_own_values():
    net = nn.BatchNorm1d(1)
    load_param_into_net(net, net.parameters_dict() | {"gamma": net.beta, "beta": net.gamma})
    assert (net.gamma.item(), net.beta.item()) == (0, 1)


@pytest.mark.parametrize(
    ("last", "strict", "words"),
    [
        (np.zeros(5, np.float32), False, r"shape \(2,\) in the network, but \(5,\)"),
        (np.zeros(2, np.int32), False, "Float32 in the network, but Int32"),
        (np.zeros(2, np.float16), True, "strict_load=False"),
        (np.array([0, 1e300]), False, "too large for Float32"),
        ("text", False, "but a str"),
    ],
)
def test_a_value_that_does_not_fit_names_the_file_and_leaves_the_network_as_it_was(path, last, strict, words):
    save_checkpoint(Net().parameters_dict() | {"head.bias": last}, path)
    net = Net()
    before = bits(net)
    with pytest.raises((RuntimeError, TypeError), match=words) as caught:
        load_checkpoint(path, net, strict)
    assert str(path) in str(caught.value)
    assert bits(net) == before


def test_the_checkpoint_of_another_network_is_an_error(path):
    save_checkpoint(nn.Embedding(2, 2), path)
    with pytest.raises(ValueError, match="is of another network: it has 'embedding_table'"):
        load_checkpoint(path, Net())


def test_two_parameters_of_one_name_are_refused(path):
    net = nn.CellList([nn.Dense(1, 1), nn.Dense(1, 1)])
    for parameter in net.get_parameters():
        parameter.name = "same"
    with pytest.raises(ValueError, match="two values named 'same'"):
        save_checkpoint(net, path)
    with pytest.raises(ValueError, match="4 Parameters named 'same'"):
        load_param_into_net(net, {"same": Tensor([1.0])})


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "it is empty"),
        (pickle.dumps({"w": 1}, 4), "a pickle"),
        (b"PK\3\4" + bytes(40), "torch.save"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "a web page"),
    ],
)
def test_a_file_of_another_kind_is_named_for_what_it_is(path, data, words):
    path.write_bytes(data)
    with pytest.raises(ValueError, match=f"{path}: .*{words}"):
        load_checkpoint(path)


def test_a_file_with_the_other_formats_suffix_is_named_for_what_it_is(path):
    save_checkpoint(Net(), path)
    other = path.rename(path.with_suffix(".ckpt" if path.suffix != ".ckpt" else ".safetensors"))
    with pytest.raises(ValueError, match=f"format='{path.suffix[1:]}'"):
        load_checkpoint(other)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (RECORD[:-1], "cut off"),
        (RECORD + b"\0", "no record begins at byte 30"),
        (b"\n\xff\xff\xff\xff\x7f" + RECORD, "cut off"),
        (RECORD + RECORD, "has 16 bytes"),
        (RECORD + record(b"", b"Int8", b"1", b"v") + RECORD, "'w' twice"),
        (record(b"\x08" + b"\xff" * 8 + b"\x3f", b"Float32", b"1234"), "do not fit"),
        (record(b"", b"Complex64", bytes(8)), "'Complex64', which cellnet lacks"),
        (record(b"", b"Bool", b"\2"), "neither 0 nor 1"),
        (record(b"", b"Int8", b"1", b"\xff"), "where text should"),
        (b"\n\3\n\1w", "not a named tensor"),
        (RECORD + b"crc_num" + bytes(10), "CRC does not match"),
    ],
)
def test_damage_to_a_ckpt_file_is_described(tmp_path, data, words):
    (tmp_path / "bad.ckpt").write_bytes(data)
    with pytest.raises(ValueError, match=rf"bad\.ckpt: .*{words}"):
        load_checkpoint(tmp_path / "bad.ckpt")


def test_crc_check_refuses_a_file_with_no_crc(path):
    save_checkpoint(Net(), path)
    with pytest.raises(ValueError, match="has no CRC"):
        load_checkpoint(path, crc_check=True)


def test_a_missing_file_or_a_folder_is_named(path):
    with pytest.raises(ValueError, match="no such file"):
        load_checkpoint(path)
    path.mkdir()
    with pytest.raises(ValueError, match="not a file"):
        load_checkpoint(path)
    with pytest.raises(IsADirectoryError, match=f"Cannot write {path}"):
        save_checkpoint(Net(), path)
    assert os.listdir(path.parent) == [path.name]


def test_a_failed_write_keeps_the_earlier_file_and_leaves_nothing_else(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    save_checkpoint(Net(), path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"{path}: No space"):
        save_checkpoint(Net(), path)
    save_checkpoint(Net(), path, async_save=True)
    with pytest.raises(OSError, match="No space"):
        load_checkpoint(path)
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], before)


def test_a_save_makes_its_folder_follows_a_link_and_gives_the_usual_permissions(tmp_path):
    (tmp_path / "plain").touch()
    (tmp_path / "last.ckpt").symlink_to(tmp_path / "run" / "1" / "net.ckpt")
    save_checkpoint([Parameter(Tensor([[1.0, 2.0]]), "w")], tmp_path / "last.ckpt")
    assert (tmp_path / "run" / "1" / "net.ckpt").read_bytes() == RECORD
    assert len({stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("plain", "last.ckpt")}) == 1


def test_a_save_in_the_background_holds_the_values_of_its_call(path, monkeypatch):
    changed, replacing = threading.Event(), atomic_files.replacing
    monkeypatch.setattr(atomic_files, "replacing", lambda name: changed.wait(60) and replacing(name))
    net = Net()
    before = bits(net)
    save_checkpoint(net, path, async_save=True)
    net.fc.weight.set_data(9.0)
    changed.set()
    assert bits(load_checkpoint(path)) == before


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda path: save_checkpoint(Net(), path, enc_key=b"k" * 16), NotImplementedError, "encryption"),
        (lambda path: load_checkpoint(path, dec_key=b"k" * 16), NotImplementedError, "encryption"),
        (lambda path: save_checkpoint(Net(), path, append_dict={"list": [1]}), TypeError, "'list' is a list"),
        (lambda path: save_checkpoint(Net(), path, append_dict={"fc.bias": 1}), ValueError, "two values"),
        (lambda path: save_checkpoint([Tensor(1.0)], path), TypeError, "'name' and 'data'"),
        (lambda path: save_checkpoint(nn.ReLU(), path), ValueError, "nothing to save"),
        (lambda path: save_checkpoint(path, Net()), TypeError, "must be a path"),
        (lambda path: save_checkpoint(Net(), path, format="npz"), ValueError, "'ckpt', 'safetensors'"),
        (lambda path: load_param_into_net(Net(), path), TypeError, "as load_checkpoint returns"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_written(tmp_path, call, error, words):
    with pytest.raises(error, match=words):
        call(tmp_path / "net.ckpt")
    assert os.listdir(tmp_path) == []


@pytest.mark.skipif(not os.path.exists("/proc/self/clear_refs"), reason="needs Linux to reset the peak of memory")
def test_saving_takes_no_copy_of_the_values_and_loading_only_one(path):
    def peak(action):
        def status(key):
            return 1024 * int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0])

        Path("/proc/self/clear_refs").write_text("5")
        before = status("VmRSS")
        action()
        return (status("VmHWM") - before) / table.nbytes

    table = torch.ones(2**24)
    assert peak(lambda: save_checkpoint({"table": table}, path, crc_check=True)) < 0.5
    assert peak(lambda: load_checkpoint(path)) < 1.5


def test_dims_may_be_packed_and_unknown_fields_are_skipped(tmp_path):
    (tmp_path / "w.ckpt").write_bytes(record(b"\n\2\1\2" + b"\x28\7", b"Int8", b"\5\6"))
    assert load_checkpoint(tmp_path / "w.ckpt")["w"].tolist() == [[5, 6]]
