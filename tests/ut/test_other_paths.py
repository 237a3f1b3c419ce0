"""MindSpore's private import paths, and the names that are out of scope."""

import copy
import functools
import importlib
import subprocess
import sys

import pytest

import cellnet
from cellnet import Tensor, compiler, nn, ops
from cellnet._compat import paths, refused
from cellnet.cli._mindspore_rank import AS_MINDSPORE


def by_attribute(path):
    return functools.reduce(getattr, path.split("."), cellnet)


def by_import(path):
    module, _, name = f"cellnet.{path}".rpartition(".")
    return getattr(importlib.import_module(module), name)


def test_each_path_gives_one_object_by_import_and_by_attribute():
    for path in [*paths._ALIASES, *refused.PATHS]:
        path = path.replace("*", "Anything")
        assert by_attribute(path) is by_import(path), path
    for module in filter(None, paths._modules()):
        assert by_attribute(module) is importlib.import_module(f"cellnet.{module}")


def test_a_name_is_found_in_the_file_where_mindspore_has_it():
    assert by_import("nn.layer.basic.Conv2d") is nn.Conv2d
    assert by_import("ops.auto_generate.Reshape") is ops.Reshape
    assert by_import("dataset.engine.datasets_vision.MnistDataset") is cellnet.dataset.MnistDataset
    assert by_import("train.callback._time_monitor.TimeMonitor") is cellnet.TimeMonitor
    assert by_import("ops.operations.nn_ops.ApplyRotaryPosEmb") is ops.ApplyRotaryPosEmb


def test_other_names_stay_missing():
    with pytest.raises(ImportError, match=r"cellnet lacks _checkparam\.check_nothing"):
        from cellnet._checkparam import check_nothing  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import cellnet.parallel._nothing  # noqa: F401
    assert not hasattr(nn.layer.basic, "Nothing") and not hasattr(ops, "load")


def test_each_refused_name_raises_with_advice_and_is_not_public():
    for path, topic in refused.PATHS.items():
        found = by_attribute(path.replace("*", "Anything"))
        assert refused.topic_of(found) is topic, f"{path} is implemented now, so take it out of refused.py."
        with pytest.raises(NotImplementedError, match=f"{found.__name__} cannot run: .*{topic.title}"):
            found(1, key=2)(Tensor(1.0))
    assert "ApplyRotaryPosEmb" not in [*ops.__all__, *dir(ops)]


def test_a_refused_class_can_be_mentioned():
    class Mine(cellnet.RowTensor):
        def scaled(self, other: cellnet.COOTensor | None = None): ...

    assert cellnet.RowTensor is cellnet.common.RowTensor and not isinstance(Tensor(1.0), cellnet.RowTensor)
    assert not hasattr(Mine, "values")
    with pytest.raises(NotImplementedError, match="RowTensor cannot run"):
        Mine()
    with pytest.raises(NotImplementedError, match="THOR"):
        cellnet.train.train_thor.ConvertModelUtils.convert_to_thor_model(None)


def test_a_cell_may_build_a_refused_primitive_and_read_the_parallel_settings(graph_mode):
    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.on_ascend, self.status = False, ops.NPUAllocFloatStatus().add_prim_attr("side_effect", True)

        def construct(self, x):
            if self.on_ascend or isinstance(x, cellnet.COOTensor):
                return self.status()
            return x * cellnet.parallel._utils._get_device_num()

    net = copy.deepcopy(Net())
    assert [net(Tensor(x)).item() for x in (2.0, 3.0)] == [2, 3]
    assert (compiler.stats(net).traces, compiler.stats(net).op_by_op_calls) == (1, 0)
    net.on_ascend = True
    with pytest.raises(NotImplementedError, match=r"NPUAllocFloatStatus cannot run.*all_finite"):
        net(Tensor(2.0))


def test_the_private_parallel_context_is_the_public_one():
    from cellnet.parallel._auto_parallel_context import auto_parallel_context
    from cellnet.parallel._utils import _get_gradients_mean, _get_parallel_mode

    assert not auto_parallel_context().get_device_num_is_set()
    cellnet.set_auto_parallel_context(device_num=4, gradients_mean=True)
    auto_parallel_context().set_all_reduce_fusion_split_indices([3, 9], "hccl_world_groupsum1")
    assert auto_parallel_context().get_device_num_is_set() and auto_parallel_context().get_device_num() == 4
    assert (_get_gradients_mean(), _get_parallel_mode()) == (True, "stand_alone")
    assert cellnet.get_auto_parallel_context("all_reduce_fusion_config") == [3, 9]
    with pytest.raises(NotImplementedError, match="pipeline_stages=2"):
        auto_parallel_context().set_pipeline_stages(2)


def test_under_its_name_mindspore_has_its_version_and_its_paths_load_no_torch():
    program = (
        f"import sys; sys.path.insert(0, {AS_MINDSPORE!r})\n"
        "import mindspore, mindspore.version, cellnet.cli\n"
        "from mindspore import _checkparam\n"
        "from mindspore._checkparam import check_bool\n"
        "print(mindspore.__version__, mindspore.version.__version__, check_bool is _checkparam.check_bool)\n"
        "import importlib.metadata; print(importlib.metadata.version('mindspore'), 'torch' in sys.modules)\n"
        "cellnet.cli.main(['--version'])"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["2.10.0", "2.10.0", "True", "2.10.0", "False", "cellnet", cellnet._own_version]
