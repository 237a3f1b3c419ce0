"""What shapes that change, and running op by op, cost against eager PyTorch: ``python -m benchmarks.waiting``.

All times are this process's CPU time on one thread, so other programs on the machine disturb them less. The two
frameworks take turns step by step. Compiling is counted, and is not in the times.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
import torch
import torch.nn.functional as F

import cellnet
from benchmarks import machine, with_cellnet, with_torch, workload
from benchmarks.contenders import TOLERANCE
from cellnet import Tensor, compiler, nn, ops

VOCABULARY, WIDTH, HEADS, DEPTH, CONTEXT = 1000, 128, 4, 2, 128


class Decoder(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True)
        self.body, self.head = nn.TransformerEncoder(layer, DEPTH), nn.Dense(WIDTH, VOCABULARY)

    def construct(self, ids: Tensor) -> Tensor:
        length = ids.shape[1]
        future = ops.ones((length, length), cellnet.bool_).triu(1)
        x = self.body(self.words(ids) + self.positions(ops.arange(length)), future)
        return self.head(x).reshape(-1, VOCABULARY)


class TorchDecoder(torch.nn.Module):
    def __init__(self, like: Decoder) -> None:
        super().__init__()
        self.words, self.positions = torch.nn.Embedding(VOCABULARY, WIDTH), torch.nn.Embedding(CONTEXT, WIDTH)
        layer = torch.nn.TransformerEncoderLayer(
            WIDTH, HEADS, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.body = torch.nn.TransformerEncoder(layer, DEPTH, enable_nested_tensor=False)
        self.head = torch.nn.Linear(WIDTH, VOCABULARY)
        for own, given in zip(self.parameters(), like.get_parameters(), strict=True):
            own.data.copy_(given.to_torch())

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        length = ids.shape[1]
        future = torch.ones(length, length, dtype=torch.bool).triu(1)
        return self.head(self.body(self.words(ids) + self.positions(torch.arange(length)), future)).flatten(0, 1)


def by_turns(own: Callable[[int], float], peer: Callable[[int], float], steps: range) -> np.ndarray:
    """The seconds of each step, for cellnet and for PyTorch. The first steps must give the same values."""
    seconds = np.zeros((2, len(steps)))
    for place, index in enumerate(steps):
        values = []
        for side in (0, 1) if index % 2 else (1, 0):
            start = time.process_time()
            values.append((own, peer)[side](index))
            seconds[side, place] = time.process_time() - start
        if index < 2 and not abs(values[0] - values[1]) <= TOLERANCE:
            raise SystemExit(f"Step {index} gives {values[0]} in one framework and {values[1]} in the other.")
    return seconds


def against(seconds: np.ndarray) -> str:
    own, peer = 1e3 * seconds.mean(1)
    low, ratio, high = statistics.quantiles(seconds[0] / seconds[1])
    ratios = f"ratio of the sums {own / peer:.2f}, of a step {ratio:.2f} ({low:.2f} to {high:.2f})"
    return f"{own:.2f} ms against {peer:.2f}; {ratios}"


def counts(target: Any) -> str:
    stats = compiler.stats(target)
    return f"{stats.compiled} compile(s), {stats.deferred_calls} deferred call(s)"


def short_batch() -> None:
    """Five epochs of LeNet, whose last batch is short."""
    lenet = workload.named("lenet")
    step, batches = with_cellnet.train_cell(lenet), lenet.batches(count=20)
    for inputs, labels in [*batches, (batches[0][0][:7], batches[0][1][:7])] * 5:
        step(inputs, labels)
    print(f"Short last batch, 5 epochs: {counts(step)}")


def sampling() -> None:
    """100 tokens, each from the whole context so far."""
    net = Decoder()
    peer, prompts = TorchDecoder(net).eval(), ([1, 2, 3], [1, 2, 3])

    def own(_: int) -> float:
        prompts[0].append(net(Tensor([prompts[0]]))[-1].argmax().item())
        return prompts[0][-1]

    @torch.no_grad()
    def other(_: int) -> float:
        prompts[1].append(int(peer(torch.tensor([prompts[1]]))[-1].argmax()))
        return prompts[1][-1]

    print(f"Sampling, the 99 tokens after the first: {against(by_turns(own, other, range(100))[:, 1:])}; {counts(net)}")


def lengths() -> None:
    """Training on batches of 8, with 30 lengths in random order."""
    net, draw = Decoder(), np.random.default_rng(0)
    peer = TorchDecoder(net)
    optimizer = torch.optim.Adam(peer.parameters(), 1e-4, fused=True)
    loss = nn.WithLossCell(net, nn.CrossEntropyLoss())
    step = nn.TrainOneStepCell(loss, nn.Adam(net.trainable_params(), 1e-4)).set_train()
    sizes = draw.choice(np.arange(8, 80), 30, replace=False)
    batches = [draw.integers(0, VOCABULARY, (2, 8, size)) for size in draw.choice(sizes, 420)]

    def own(index: int) -> float:
        return step(batches[index][0], batches[index][1].ravel()).item()

    def other(index: int) -> float:
        optimizer.zero_grad()
        ids, labels = torch.from_numpy(batches[index])
        (loss := F.cross_entropy(peer(ids), labels.flatten())).backward()
        optimizer.step()
        return loss.item()

    def resident() -> str:
        return f"{psutil.Process().memory_info().rss / 2**20:.0f} MiB"

    early = by_turns(own, other, range(100))[:, 20:]
    print(f"30 lengths, steps 20 to 100: {against(early)}; {counts(step)}")
    for index in range(100, 320):
        own(index)
    print(f"30 lengths, steps 320 to 420: {against(by_turns(own, other, range(320, 420)))}; {counts(step)}")
    before = resident()
    for size in range(8, 80):
        ids, labels = draw.integers(0, VOCABULARY, (2, 8, size))
        step(ids, labels.ravel())
    print(f"Resident memory: {before}, and after 42 more lengths {resident()}; {counts(step)}")


def op_by_op() -> None:
    """A train step in PyNative mode."""
    cellnet.set_context(mode=cellnet.PYNATIVE_MODE)
    for name in "resnet18", "gpt":
        chosen = workload.named(name)
        batches = chosen.batches(count=12)
        seconds = by_turns(with_cellnet.build(chosen, batches), with_torch.build(chosen, batches), range(12))
        print(f"PyNative step of {name}: {against(seconds[:, 2:])}")


PARTS = {part.__name__: part for part in (short_batch, sampling, lengths, op_by_op)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"CPU time on {machine.cpu_name()}, cellnet against eager PyTorch {torch.__version__}")
    for name in options.parts:
        cellnet.set_context(mode=cellnet.GRAPH_MODE)
        cellnet.set_seed(0)
        PARTS[name]()


if __name__ == "__main__":
    main()
