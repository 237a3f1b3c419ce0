"""Runs the Python samples of pages of the manual: ``cellnet run -n 2 python -m tests.st.manual docs/chains.md``.

A page's samples run in order in one namespace. Its script below, if it has one, gives them the names that they take for
granted and checks what they did. Whatever the script does not run, runs after it.
"""

import ast
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from markdown_it import MarkdownIt

import cellnet
from cellnet import Parameter, Tensor, communication, compiler, nn, train
from cellnet.dataset import NumpySlicesDataset
from tests import idx, jobs
from tests.mindir.interpreter import Graph
from tests.st import ranks

PAGES = [jobs.ROOT / "README.md", *sorted(jobs.ROOT.glob("docs/*.md"))]
SCRIPTS = {}
#: The pages that run as a job of two ranks, each with the launcher that it needs, if it needs a certain one.
JOBS = {}


def tokens(path):
    return MarkdownIt().enable("table").parse(path.read_text())


def samples(path):
    """Each Python block, after empty lines that make a traceback name its line in the page."""
    blocks = [token for token in tokens(path) if token.type == "fence" and _is_python(token)]
    return ["\n" * (block.map[0] + 1) + block.content for block in blocks]


def _is_python(block):
    if block.info.strip():
        return block.info.strip().lower().startswith("py")
    try:
        ast.parse(block.content)
    except SyntaxError:
        return False
    return True


class Page:
    def __init__(self, path):
        self._path, self._left = path, samples(path)
        self.forget()

    def __getitem__(self, name):
        return self._names[name]

    def forget(self):
        self._names = {"__name__": "manual"}

    def run(self, through=None, **names):
        """Run the samples up to and with the one that holds the text `through`, or else all that are left."""
        self._names.update(names)
        while self._left:
            sample = self._left.pop(0)
            exec(compile(sample, str(self._path), "exec"), self._names)
            if through and through in sample:
                return
        assert through is None, f"No sample of {self._path.name} holds {through!r}."


def run(path):
    page = Page(path)
    if path.name in SCRIPTS:
        SCRIPTS[path.name](page)
    page.run()


def script(name, job=False, launcher=None):
    if job:
        JOBS[name] = launcher
    return lambda function: SCRIPTS.setdefault(name, function)


def _arrays(count=32, seed=0):
    x = np.random.default_rng(seed).standard_normal((count, 4), np.float32)
    return x, x[:, :3].argmax(axis=1).astype(np.int32)


def _dataset():
    return NumpySlicesDataset(_arrays()).batch(16)


def _model(net):
    return train.Model(net, nn.CrossEntropyLoss(), nn.Adam(net.trainable_params(), 0.05), metrics={"accuracy"})


def _weights(net):
    return {name: parameter.asnumpy().copy() for name, parameter in net.parameters_and_names()}


def _assert_moved(net, before):
    assert all((value != before[name]).any() for name, value in _weights(net).items())


def _rank():
    """This process's rank, without joining the job: that is for the page to do."""
    return cellnet._job.launchers.discover().rank


@script("README.md", job=True)
def _readme(page):
    page.run()
    assert page["loss"] < 0.1  # It starts near 4.
    ranks.assert_same_bits_on_all_ranks(page["net"])


@script("first-steps.md", job=True)
def _first_steps(page):
    page.run("load_checkpoint")
    assert page["scores"]["accuracy"] > 0.85
    np.testing.assert_allclose((page["classes"] == page["y"][1500:]).mean(), page["scores"]["accuracy"])
    page.forget()  # The last sample is a whole program.
    page.run()
    assert page["scores"]["accuracy"] > 0.85
    ranks.assert_same_bits_on_all_ranks(page["net"])
    ranks.assert_close(
        _weights(page["net"]), {n: p.asnumpy() for n, p in cellnet.load_checkpoint("two_ranks.ckpt").items()}
    )


@script("pytorch.md", job=True, launcher="torchrun")
def _pytorch(page):
    torch.manual_seed(_rank())
    loader = [(torch.randn(4, 1, 28, 28), torch.randint(10, (4,))) for _ in range(3)]
    page.run("TrainOneStepCell", loader=loader)
    expected = {page["names"].get(name, name): value.numpy() for name, value in page["module"].state_dict().items()}
    del expected["1.num_batches_tracked"]
    if _rank():  # DDP overwrites the other ranks' statistics with rank 0's.
        expected = {name: value for name, value in expected.items() if "moving" not in name}
    ranks.assert_close({name: _weights(page["net"])[name] for name in expected}, expected)

    x = np.random.default_rng(0).standard_normal((2, 3, 8), np.float32)
    page.run("rfft")
    spectrum = type("Spectrum", (nn.Cell,), {"construct": page["construct"]})()
    np.testing.assert_allclose(spectrum(x).asnumpy(), abs(np.fft.rfft(x)), atol=1e-5)
    page.run("LSTM")
    assert page["Net"]()(x).shape == (2, 2)


@script("data-parallel.md", job=True)
def _data_parallel(page):
    net, batch = nn.Dense(4, 3), _arrays(seed=_rank())
    page.run("TrainOneStepCell", net=net, loss_fn=nn.CrossEntropyLoss(), this_ranks_batches=[batch] * 2)
    ranks.assert_same_bits_on_all_ranks(net)
    page.run("DistributedGradReducer")
    before = _weights(net)
    page["step"](*map(Tensor, batch))
    _assert_moved(net, before)
    ranks.assert_same_bits_on_all_ranks(net)
    page.run(x=Tensor([_rank() + 1.0]))
    assert page["total"].item() == _rank() + 1  # Of two ranks, each is alone in its group.


@script("communicator.md", job=True)
def _communicator(page):
    torch.manual_seed(_rank())
    model = torch.nn.Linear(4, 3)
    before, items = model.weight.tolist(), [(x, int(y)) for x, y in zip(*_arrays(400), strict=True)]
    page.run(model=model, loss_fn=torch.nn.CrossEntropyLoss(), load_samples=lambda: items)
    assert len(page["shard"]) == 200
    first, second = ranks.gather(model.weight.tolist())
    assert first == second != before


@script("chains.md", job=True)
def _chains(page):
    batch = (np.ones((2, 784), np.float32), np.int32([3, 3])) if _rank() == 0 else ()
    page.run("TrainOneStepCell")
    before = _weights(page["chain"])
    page["step"](*batch)
    _assert_moved(page["chain"], before)

    def add_links(chain, rank):
        chain.add_link(nn.Dense(784, 2) if rank == 0 else nn.Dense(2, 2), *[(None, 1), (0, None)][rank])

    page.run(add_links=add_links)
    assert (page["pair"].size, page["replicas"].size) == (2, 1)


@script("local-sgd.md", job=True)
def _local_sgd(page):
    cellnet.set_seed(_rank())
    net, (images, labels) = nn.Dense(4, 3), _arrays(600)
    page.run("dirichlet_partition", net=net, images=images, labels=labels, rounds=10)
    assert (net(images).asnumpy().argmax(axis=1) == labels).mean() > 0.7
    before = _weights(net)
    page.run(my_parts=[page["part"]])
    ranks.assert_close(_weights(net), before)  # The sample's clients take no steps.
    ranks.assert_same_bits_on_all_ranks(net)


@script("checkpoints.md")
def _checkpoints(page):
    page.run(net=nn.Dense(4, 3), x=_arrays()[0])
    assert Graph("lenet.mindir")(page["x"]).shape == (32, 3)
    assert (page["not_loaded"], page["unused"], page["values"]["epoch"].item()) == ([], ["epoch"], 5)


@script("commands.md")
def _commands(page):
    cellnet.set_context(mode=cellnet.GRAPH_MODE)
    page.run(cellnet=cellnet, model=_model(nn.Dense(4, 3)), train_set=_dataset())
    assert "TrainOneStepCell: 2 call(s)" in str(page["report"])
    assert json.loads(Path("trace.json").read_text())
    assert "TrainOneStepCell: 2 call(s)" in Path("data/profiler/rank_0.txt").read_text()


@script("data.md")
def _data(page):
    idx.write_folder(Path("mnist"))
    page.run("HWC2CHW", folder="mnist")
    assert (page["image"].shape, page["label"].dtype) == ((70 % 32, 1, 32, 32), cellnet.int32)
    page.run()
    communication.release()
    assert page["train"].get_dataset_size() == 70


@script("deployment.md")
def _deployment(page):
    page.run("onnxruntime")
    np.testing.assert_allclose(page["scores"], page["net"](page["x"]).asnumpy(), atol=1e-5)


@script("graph-mode.md")
def _graph_mode(page):
    page.run("self.count")
    assert (compiler.stats(page["net"]).traces, compiler.stats(page["tagger"]).dynamic) == (1, 1)
    net = nn.Dense(1, 1, weight_init="ones", has_bias=False)
    step = type("Accumulate", (nn.TrainOneStepCell,), {"construct": page["construct"]})(
        net, nn.SGD(net.trainable_params(), 0.125)
    )
    step.value_and_grad = cellnet.value_and_grad(net, None, step.weights)
    step.totals, step.count = step.weights.clone("total", "zeros"), Parameter(Tensor(0), "count", requires_grad=False)
    assert [step(Tensor([[1.0]])).item() for _ in range(9)] == [1] * 4 + [0.5] * 4 + [0]
    assert compiler.stats(step).op_by_op_calls == 0


@script("metrics.md")
def _metrics(page):
    scores, labels = np.eye(4, dtype=np.float32), np.int32([0, 1, 3, 3])
    page.run(net=nn.Identity(), batches=[(scores, labels)])
    assert page["accuracy"].eval() == 0.75
    page["f1_of_class_3"].update(scores, labels)
    np.testing.assert_allclose(page["f1_of_class_3"].eval(), 2 / 3)
    errors = page["Errors"]()
    errors.update(Tensor([1.0, 5.0]), Tensor([2.0, 2.0]))
    assert errors.eval() == (2, 3)


@script("mixed-precision.md")
def _mixed_precision(page):
    cellnet.set_context(mode=cellnet.GRAPH_MODE)
    images, labels = map(Tensor, _arrays())

    def run_on_a_new_network(through):
        net = nn.Dense(4, 3)
        page.run(through, net=net, optimizer=nn.SGD(net.trainable_params()), **given)
        return net, _weights(net)

    given = {"images": images, "labels": labels, "loss_fn": nn.CrossEntropyLoss()}
    run_on_a_new_network("overflow")
    assert (page["overflow"].item(), page["scale"].item()) == (True, 2**23)
    for through in "bfloat16", "DynamicLossScaler":
        net, before = run_on_a_new_network(through)
        assert page["step"](images, labels).shape == ()
        _assert_moved(net, before)


@script("snapshots.md")
def _snapshots(page):
    page.run("model.train", model=_model(nn.Dense(4, 3)), train_set=[_arrays()])
    assert [path.name.split("-")[-1] for path in Path("result/snapshots").glob("snapshot-*")] == ["90"]
    Path("result").rename("other_run")
    page.run(train_step=_model(nn.Dense(4, 3)).train_network, evaluate=lambda: 0.5)
    assert (page["snapshot"].step, page["progress"]) == (90, {"best": 0.5})


@script("training.md")
def _training(page):
    net = nn.Dense(4, 3)
    data = dict.fromkeys(("train_set", "valid_set", "test_set"), _dataset())
    page.run(cellnet=cellnet, ops=cellnet.ops, nn=nn, net=net, optimizer=nn.Adam(net.trainable_params(), 0.05), **data)
    log = json.loads(Path("result/log").read_text())
    assert log[-1]["main/loss"] < log[0]["main/loss"] / 2
    assert list(Path("result").glob("net-*.ckpt"))
    report = train.LogReport("stopped")
    _model(nn.Dense(4, 3)).fit(100, _dataset(), _dataset(), callbacks=[report, page["StopWhenGood"]()])
    assert [record["validation/main/accuracy"] > 0.9 for record in report.log][-2:] == [False, True]
    page.run(ops=cellnet.ops)
    assert abs(page["pinball"](cellnet.Tensor([0.0, 4.0]), cellnet.Tensor([2.0, 2.0])).item() - 1) < 1e-6


if __name__ == "__main__":
    warnings.simplefilter("error", cellnet.CellnetWarning)
    mode = cellnet.get_context("mode")
    for name in sys.argv[1:]:
        run(jobs.ROOT / name)
        assert communication.get_group_size() == 2
        print("The samples ran.")
        cellnet.set_context(mode=mode)
        cellnet.reset_auto_parallel_context()
