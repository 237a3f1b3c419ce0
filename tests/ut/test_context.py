import pytest
import torch

import cellnet
from cellnet import Tensor, communication, context, nn

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


@without_gpu
@pytest.mark.parametrize("ask", [lambda: cellnet.set_context(device_target="GPU"), lambda: communication.init("nccl")])
def test_asking_for_a_missing_gpu_names_the_way_out(ask, monkeypatch):
    monkeypatch.delenv("CELLNET_DEVICE", raising=False)
    with pytest.raises(RuntimeError, match="CELLNET_DEVICE=cpu"):
        ask()
    assert cellnet.get_context("device_target") == "CPU"


def test_the_cpu_stands_in_for_a_gpu_and_says_so_once(monkeypatch, capfd):
    monkeypatch.setenv("CELLNET_DEVICE", "cpu")
    cellnet.set_context(device_target="GPU")
    cellnet.set_device("GPU", 0)
    communication.init("nccl")
    assert (communication.get_rank(), communication.get_group_size(communication.NCCL_WORLD_COMM_GROUP)) == (0, 1)
    communication.release()
    assert Tensor(1.0)._data.is_cpu
    assert capfd.readouterr().err.count("runs on the CPU") == 1


def test_old_spellings_and_settings_without_meaning_are_accepted():
    context.set_context(save_graphs=False, enable_graph_kernel=True)
    context.set_ps_context(enable_ssl=False)
    context.set_auto_parallel_context(parallel_mode=context.ParallelMode.DATA_PARALLEL, mirror_mean=True)
    assert context.get_auto_parallel_context("gradients_mean") is True
    context.reset_auto_parallel_context()
    assert context.get_auto_parallel_context("mirror_mean") is False


@pytest.mark.parametrize(
    ("function", "settings", "words"),
    [
        (context.set_context, {"mode": 0, "device_target": "Ascend"}, "'CPU', 'GPU'"),
        (context.set_context, {"mode": 0, "device_taget": "CPU"}, "Did you mean 'device_target'"),
        (
            context.set_auto_parallel_context,
            {"gradients_mean": True, "parallel_mode": "semi_auto_parallel"},
            "data_par",
        ),
    ],
)
def test_a_bad_setting_is_an_error_and_changes_nothing(function, settings, words):
    with pytest.raises(ValueError, match=words):
        function(**settings)
    assert (context.get_context("mode"), context.get_auto_parallel_context("gradients_mean")) == (1, False)


def test_data_parallel_without_init_is_an_error():
    net = nn.Dense(1, 1)
    step = nn.TrainOneStepCell(net, nn.Momentum(net.trainable_params(), 0.1, 0.9))
    context.set_auto_parallel_context(parallel_mode="data_parallel")
    with pytest.raises(RuntimeError, match=r"init\(\) first"):
        step(Tensor([[1.0]]))


@pytest.mark.parametrize("ask", [lambda: cellnet.set_context(device_target="GPU"), lambda: communication.init("nccl")])
def test_the_device_cannot_change_after_init_unless_the_cpu_stands_in(ask, monkeypatch):
    monkeypatch.delenv("CELLNET_DEVICE", raising=False)
    communication.init()
    try:
        with pytest.raises(RuntimeError, match=r"before the first init\(\)"):
            ask()
        assert cellnet.get_context("device_target") == "CPU"
        monkeypatch.setenv("CELLNET_DEVICE", "cpu")
        ask()
        assert cellnet.get_context("device_target") == "GPU"
    finally:
        communication.release()
