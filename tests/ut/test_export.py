"""`export`. tests/mindir/oracle.py has MindSpore itself run the same cases."""

from pathlib import Path

import numpy as np
import pytest
import torch

import cellnet
from cellnet import Parameter, Tensor, export, nn, ops
from tests.mindir import cases
from tests.mindir.interpreter import Graph

KEPT = Path(cases.__file__).parent
X = cases.normal(4, 3)


@pytest.mark.parametrize("case", cases.CASES)
def test_the_file_gives_what_the_network_does_by_calls_that_mindspore_accepts(case, tmp_path):
    inputs, calls = cases.exported(case, tmp_path / "net")
    graph = Graph(tmp_path / "net.mindir")
    for expected in calls:
        with np.errstate(all="ignore"):
            results = cases.flat(graph(*inputs))
        for result, wanted in zip(results, expected, strict=True):
            assert wanted.dtype.kind == "f" or np.array_equal(result, wanted)
            np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5, strict=True)
    assert graph.signatures() <= set((KEPT / "signatures.txt").read_text().splitlines())


def test_the_schema_reads_mindspores_own_file():
    graph = Graph(KEPT / "mindspore.mindir")
    assert graph.parameters["weight"].tolist() == [[2, 3]]
    assert [(tuple(port.tensor[0].dims), port.tensor[0].data_type) for port in graph.model.graph.input] == [((1, 2), 1)]


def test_a_train_step_is_left_as_it_was_and_the_file_updates_parameters_of_the_same_names(tmp_path, each_mode):
    step, labels = cases.step(nn.Dense(3, 2)), np.int32([0, 1, 1, 0])
    before = {name: parameter.asnumpy().copy() for name, parameter in step.parameters_dict().items()}
    export(step, X, labels, file_name=tmp_path / "new" / "step.mindir", file_format="MINDIR")
    np.testing.assert_equal({name: p.asnumpy() for name, p in step.parameters_dict().items()}, before)
    graph = Graph(tmp_path / "new" / "step.mindir")
    graph(X, labels), step(X, labels)
    for name in "weight", "bias", "moments.weight", "global_step":
        np.testing.assert_allclose(graph.parameters[name], step.parameters_dict()[name].asnumpy(), rtol=1e-5)


def test_tensors_are_inputs_and_other_arguments_are_fixed(tmp_path):
    offset = Tensor([1.0, 2.0, 3.0])
    export(lambda x, k, y: k * x + y + offset, X, 2, Parameter(X), file_name=tmp_path / "f", file_format="MINDIR")
    np.testing.assert_allclose(Graph(tmp_path / "f.mindir")(X, -X), X + offset.asnumpy(), rtol=1e-6)


def two_of_one_name():
    network = nn.Dense(3, 2)
    network.bias.name = "weight"
    return network


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: lambda x: Tensor(x.asnumpy()), r"test_export.py:\d+ needs a tensor's value"),
        (lambda: lambda x: x[:1] if x.sum() > 0 else x, "branch on a tensor's value"),
        (lambda: lambda x: x[x > 0], "shape that depends on"),
        (lambda: lambda x: {"x": x}, "returns a dict"),
        (lambda: cases.Torch(torch.lgamma), "lgamma"),
        (lambda: cases.Torch(lambda x: x.sum().sort()[0]), "cannot be reduced"),
        (lambda: nn.Dense(5, 2), "expects 5 input features"),
        (two_of_one_name, "two Parameters named 'weight'"),
    ],
)
def test_what_no_file_can_hold_is_refused_and_an_old_file_stays(make, cause, tmp_path):
    (tmp_path / "net.mindir").write_text("old")
    with pytest.raises(NotImplementedError, match=f"cannot be exported, because .*{cause}"):
        export(make(), X, file_name=tmp_path / "net", file_format="MINDIR")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_weights_beyond_the_formats_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("cellnet._compat.mindir.file._MAX_BYTES", 20)
    with pytest.raises(NotImplementedError, match="2 GiB"):
        export(nn.Dense(3, 2), X, file_name=tmp_path / "net", file_format="MINDIR")


def test_wrong_arguments_are_refused(tmp_path):
    with pytest.raises(NotImplementedError, match="file_format='AIR' is not implemented"):
        cellnet.export(ops.relu, X, file_name=tmp_path / "net", file_format="AIR")
    with pytest.raises(NotImplementedError, match=r"export: enc_key is not implemented\. Leave it out\.$"):
        cellnet.export(ops.relu, X, file_name=tmp_path / "net", file_format="MINDIR", enc_key=b"secret")
    with pytest.raises(ValueError, match="must name a file"):
        cellnet.export(ops.relu, X, file_name=f"{tmp_path}/", file_format="MINDIR")
