"""Train with FedAvg, FedProx or FedNova on CIFAR-10 or on MNIST-format files. The same command resumes a run.

cellnet run -n 2 examples/train_federated.py --datapath DIR --clients 16 --NIID --optimizer fednova
"""

import argparse
import os
import time
import zlib
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import cellnet
from cellnet import Tensor, communication, dataset, models, nn, ops, parallel
from cellnet.train import Snapshot, save_checkpoint

OPTIMIZERS = {"fedavg": parallel.FedAvg, "fedprox": parallel.FedProx, "fednova": parallel.FedNova}
MODELS = {
    "lenet": models.LeNet,
    "vgg": models.VGG11,
    "resnet20": models.ResNet20,
    "resnet18": lambda *sizes: models.ResNet18(*sizes, small_images=True),
}
WEIGHT_DECAY = 1e-4
TEST_BATCH = 250
# The flags that a resumed run must repeat.
SETTINGS = ("model", "optimizer", "lr", "momentum", "mu", "gmf", "bs", "localE", "pattern", "p", "NIID", "alpha")


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--datapath", type=Path, default="/usr/share/datasets/fashion-mnist", help="default: Debian's Fashion-MNIST")
    add("--model", type=str.lower, choices=MODELS, help="default: vgg for CIFAR-10, else lenet")
    add("--optimizer", choices=OPTIMIZERS, default="fedavg")
    add("--lr", type=float, default=0.02, help="a tenth of it from half of the rounds, a hundredth from three quarters")
    add("--momentum", type=float, default=0.0, help="of the local steps")
    add("--mu", type=float, default=0.0, help="the strength of the proximal term")
    add("--gmf", type=float, default=0.0, help="the momentum of the rounds' updates")
    add("--bs", type=int, default=32, help="images in a step")
    add("--rounds", type=int, default=20)
    add("--localE", type=int, default=2, help="a client's epochs in a round")
    add("--pattern", choices=("constant", "uniform_random"), default="constant", help="or from 2 to localE - 1 epochs")
    add("--clients", type=int, help="default: one for each rank")
    add("--p", "-p", action="store_true", help="deal the samples out evenly; otherwise every client has all")
    add("--NIID", action="store_true", help="deal them out by a Dirichlet draw for each class")
    add("--alpha", type=float, default=0.1, help="of that draw")
    add("--seed", type=int, default=1)
    add("--savepath", default="results/", help="the results go to the folder <savepath><name>")
    add("--name", "-n", default="default")
    add("--print_freq", type=int, default=100, help="steps between two training rows")
    add("--save", "-s", action="store_true", help="also write the final network as a checkpoint")
    add("--backend", choices=("gloo", "mpi", "nccl"), default="gloo", help="nccl gives each rank a GPU")
    add("--rank", type=int, help="with --size and --initmethod, to start ranks without a launcher")
    add("--size", type=int)
    add("--initmethod", metavar="tcp://HOST:PORT", help="rank 0's host and a free port on it")
    options = parser.parse_args(arguments)
    for name, least in {"bs": 1, "rounds": 1, "localE": 1, "clients": 1, "print_freq": 1, "seed": 0}.items():
        if getattr(options, name) is not None and getattr(options, name) < least:
            parser.error(f"--{name} must be at least {least}.")
    if options.pattern == "uniform_random" and options.localE < 3:
        parser.error("uniform_random draws from 2 to localE - 1 epochs, so --localE must be at least 3.")
    if options.mu and options.optimizer == "fedavg":
        parser.error("fedavg has no proximal term. With --mu use fedprox or fednova.")
    if (options.rank, options.size, options.initmethod) != (None, None, None):
        place_by_hand(options, parser)
    return options


def place_by_hand(options, parser):
    """Set the variables that a launcher would."""
    address = urlsplit(options.initmethod or "")
    host, _, port = address.netloc.rpartition(":")
    if None in (options.rank, options.size) or address.scheme != "tcp" or not (host and port.isdecimal()):
        parser.error("a rank without a launcher needs all of --rank, --size and --initmethod tcp://HOST:PORT.")
    if not 0 <= options.rank < options.size:
        parser.error("--rank must be from 0 to --size minus 1.")
    local = (options.rank, options.size) if host in ("localhost", "127.0.0.1") else (0, 1)
    names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"
    os.environ.update(zip(names, map(str, (options.rank, options.size, *local, host, port)), strict=True))


def load(folder, usage):
    """Images of (count, channels, 32, 32) bytes, and their labels."""
    kind = dataset.MnistDataset if any(folder.glob("*-ubyte*")) else dataset.Cifar10Dataset
    samples = kind(str(folder), usage, shuffle=False)
    ((images, labels),) = samples.batch(samples.get_dataset_size()).create_tuple_iterator(
        num_epochs=1, output_numpy=True
    )
    if max(images.shape[1:3]) > 32:
        raise SystemExit(f"The images in {folder} have {images.shape[1:3]} pixels. Resize them to 32 x 32 or less.")
    margins = [((32 - side) // 2, (33 - side) // 2) for side in images.shape[1:3]]
    return np.pad(images.transpose(0, 3, 1, 2).copy(), [(0, 0), (0, 0), *margins]), labels.astype(np.int32)


def partition(options, labels):
    if options.NIID:
        return parallel.dirichlet_partition(labels, options.clients, options.alpha)
    return (
        parallel.even_partition(len(labels), options.clients)
        if options.p
        else [np.arange(len(labels))] * options.clients
    )


def local_epochs(options, client, round_):
    if options.pattern == "constant":
        return options.localE
    return np.random.RandomState(2020 + client + round_ + options.seed).randint(2, options.localE)


def batches(images, labels, part, size, random):
    """A client's epoch. The last batch is filled up from the first, so that one graph serves all steps."""
    rows = np.resize(random.permutation(part), (-(-len(part) // size), size))
    for chosen in rows:
        yield augmented(images[chosen], random) if images.shape[1] == 3 else images[chosen], labels[chosen]


def augmented(images, random):
    """Random crops of the images padded by 4, half of them mirrored."""
    windows = sliding_window_view(np.pad(images, [(0, 0), (0, 0), (4, 4), (4, 4)]), (32, 32), (2, 3))
    top, left = random.integers(9, size=(2, len(images)))
    crops = windows[np.arange(len(images)), :, top, left]
    return np.where(random.random((len(images), 1, 1, 1)) < 0.5, crops[..., ::-1], crops)


class Classifier(nn.Cell):
    """A network on bytes, which it standardizes by the statistics of `sample`."""

    def __init__(self, net, sample):
        super().__init__(auto_prefix=False)
        self.net = net
        self.mean = Tensor(sample.mean((0, 2, 3), keepdims=True), cellnet.float32)
        self.scale = Tensor(1 / sample.std((0, 2, 3), keepdims=True).clip(1), cellnet.float32)

    def construct(self, images):
        return self.net((images.astype(cellnet.float32) - self.mean) * self.scale)


class Step(nn.TrainOneStepCell):
    """A local step that returns its loss and its accuracy in percent."""

    def construct(self, images, labels):
        def forward():
            logits = self.network(images)
            return ops.cross_entropy(logits, labels), logits

        (loss, logits), grads = ops.value_and_grad(forward, None, self.weights, has_aux=True)()
        self.optimizer(grads)
        return loss, 100 * (logits.argmax(1) == labels).astype(cellnet.float32).mean()


def build(options, images, labels):
    cellnet.set_seed(options.seed)
    net = Classifier(MODELS[options.model](int(labels.max()) + 1, images.shape[1]), images[:2000])
    # In a group, BatchNorm's gamma and beta decay too.
    weights = [{"params": net.trainable_params(), "weight_decay": WEIGHT_DECAY}]
    # A rank's share is 0 but for its clients, of which it may have none.
    return Step(net, OPTIMIZERS[options.optimizer](weights, options.lr, 0.0, options.momentum, options.mu, options.gmf))


def train_client(options, step, images, labels, part, client, round_):
    """Take a client's steps of one round, and return its training rows."""
    random, rows = np.random.default_rng([options.seed, client, round_]), []
    for epoch in range(local_epochs(options, client, round_)):
        steps = [step(*batch) for batch in batches(images, labels, part, options.bs, random)]
        scores = np.array([(loss.item(), accuracy.item()) for loss, accuracy in steps])
        means = scores.cumsum(0) / np.arange(1, len(scores) + 1)[:, None]
        for index in sorted({*range(0, len(scores), options.print_freq), len(scores) - 1}):
            (loss, accuracy), (mean_loss, mean_accuracy) = scores[index], means[index]
            rows.append(f"{epoch},{index},{loss:.4f},{mean_loss:.4f},{accuracy:.3f},{mean_accuracy:.3f},-1\n")
    return rows


def score(net, images, labels, comm):
    """The test accuracy in percent. The ranks share the batches."""
    net.set_train(False)
    hits = 0
    for start in range(comm.rank * TEST_BATCH, len(labels), comm.size * TEST_BATCH):
        batch = slice(start, start + TEST_BATCH)
        hits += int((net(images[batch]).asnumpy().argmax(1) == labels[batch]).sum())
    return 100 * comm.allreduce(hits) / len(labels)


def result_path(options, client, suffix):
    stem = f"lr{options.lr:.3f}_bs{options.bs}_cp{options.localE}_a{options.alpha:.2f}_e{options.seed}"
    return Path(options.savepath + options.name, f"{stem}_r{client}_n{options.clients}{suffix}")


def start_log(options, client, rounds_done):
    """Begin a client's CSV file, or cut it back to the rounds that the snapshot has."""
    path = result_path(options, client, ".csv")
    rows = path.read_text().splitlines(keepends=True)[4:] if rounds_done and path.exists() else []
    ends = [index + 1 for index, row in enumerate(rows) if row.startswith(f"{rounds_done - 1},-1,")]
    header = f"BEGIN-TRAINING\nWorld-Size,{options.clients}\nBatch-Size,{options.bs}\n"
    header += "Epoch,itr,Loss,avg:Loss,Prec@1,avg:Prec@1,val,time\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(header + "".join(rows[: ends[0] if ends else None]))


def plot(options, accuracies):
    from matplotlib.figure import Figure

    axes = Figure(layout="constrained").subplots()
    axes.plot(range(1, len(accuracies) + 1), accuracies, marker=".")
    axes.set(xlabel="Rounds", ylabel="Test accuracy (%)", title=f"{options.optimizer}, {options.clients} clients")
    axes.locator_params("x", integer=True)
    axes.figure.savefig(result_path(options, 0, ".png"))


class Record:
    """The accuracy after each round, and the settings that a resumed run must have."""

    def __init__(self, settings):
        self.settings, self.accuracies = settings, []

    def state_dict(self):
        return {"settings": self.settings, "accuracies": self.accuracies}

    def load_state_dict(self, state):
        for name, value in self.settings.items():
            if state["settings"][name] != value:
                raise SystemExit(
                    f"This --name holds a run with {name} {state['settings'][name]}, not {value}. "
                    "Repeat that run's command, or choose another --name."
                )
        self.accuracies = list(state["accuracies"])


def main():
    options = parse()
    cellnet.set_context(mode=cellnet.GRAPH_MODE)
    communication.init(options.backend)
    comm = parallel.create_communicator()
    (images, labels), test_set = load(options.datapath, "train"), load(options.datapath, "test")
    options.clients = options.clients or comm.size
    options.model = options.model or ("vgg" if images.shape[1] == 3 else "lenet")
    parts, mine = partition(options, labels), range(comm.rank, options.clients, comm.size)
    step = build(options, images, labels)
    net, optimizer = step.network, step.optimizer
    record = Record({f"--{name}": getattr(options, name) for name in SETTINGS} | {"data": zlib.crc32(images)})

    with Snapshot(result_path(options, 0, ".snapshots")) as snapshot:
        snapshot.resume(step=step, record=record)
        for client in mine:
            start_log(options, client, snapshot.epoch)
        for round_ in snapshot.epochs(options.rounds):
            drops = (round_ >= options.rounds // 2) + (round_ >= 3 * options.rounds // 4)
            optimizer.learning_rate.set_data(options.lr / 10**drops)
            net.set_train()
            rows = {}
            for client in mine:
                with optimizer.client(len(parts[client]) / sum(map(len, parts))):
                    rows[client] = train_client(options, step, images, labels, parts[client], client, round_)
            start = time.perf_counter()
            optimizer.average()
            seconds = time.perf_counter() - start
            if not all(np.isfinite(weight.asnumpy()).all() for weight in optimizer.parameters):
                raise SystemExit(f"Training has diverged in round {round_}. Try a lower --lr.")
            record.accuracies.append(accuracy := score(net, *test_set, comm))
            for client in mine:
                with result_path(options, client, ".csv").open("a") as file:
                    file.writelines([*rows[client], f"{round_},-1,-1,-1,-1,-1,{accuracy:.4f},{seconds:.4f}\n"])
            if comm.rank == 0:
                print(f"round {round_}: test accuracy {accuracy:.2f}%", flush=True)
    if comm.rank == 0:
        plot(options, record.accuracies)
        if options.save:
            save_checkpoint(net, result_path(options, 0, ".ckpt"))


if __name__ == "__main__":
    main()
