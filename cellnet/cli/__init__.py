"""The ``cellnet`` command. Parsing it imports no torch."""

import argparse
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import cellnet
from cellnet import _environment

__all__ = ["main"]

_MODELS = ("lenet", "mlp", "resnet18", "resnet20", "resnet50", "vgg11")


class CommandError(Exception):
    """A mistake that the user can correct. It is shown as one line, with no traceback."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    options = _parser().parse_args(arguments)
    options.argv = arguments
    try:
        _check_environment()
        return importlib.import_module(f"cellnet.cli._{options.command}").main(options)
    except CommandError as error:
        print(f"cellnet {options.command}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _check_environment() -> None:
    """Once and before any rank starts, since each of those would print a traceback."""
    try:
        _environment.check()
        if os.environ.get("CELLNET_DISABLE_PASSES"):
            importlib.import_module("cellnet.compiler._shared").enabled_passes()
    except (TypeError, ValueError) as error:
        raise CommandError(error) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cellnet", description="Graph-mode data-parallel training on PyTorch.")
    parser.add_argument("--version", action="version", version=f"cellnet {cellnet._own_version}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    run = command("run", "Start a program as several ranks, on this host or on several.")
    explain = command("explain", "Run a program, and show its steps' kernels and collectives, and why any retraced.")
    for starter, kind in ((run, "a .py file or any command"), (explain, "a .py file")):
        add = starter.add_argument
        default = "1, or all that the hosts are given" if starter is run else "1"
        add("-n", dest="ranks", type=_at_least(1), metavar="N", help=f"ranks (default: {default})")
        add("--mindspore", action="store_true", help="serve `import mindspore` from cellnet, for this run")
        add("program", nargs=argparse.REMAINDER, metavar="PROGRAM", help=f"{kind}, and its arguments")
    run.add_argument(
        "--launcher", choices=("mpirun", "torchrun"), help="default: mpirun, or torchrun where there is none"
    )
    run.add_argument(
        "--max-restarts", type=_at_least(0), default=0, metavar="K", help="start a failed job again, up to K times"
    )
    hosts = run.add_mutually_exclusive_group()
    hosts.add_argument(
        "--hosts", metavar="A:4,B:4", help="start through mpirun on these hosts, with so many ranks each"
    )
    hosts.add_argument("--hostfile", type=Path, metavar="FILE", help="the same from a file of lines like `a slots=4`")
    run.add_argument(
        "-x", dest="passed", action="append", default=[], metavar="NAME", help="also pass this variable to the hosts"
    )
    explain.add_argument("--steps", type=_at_least(1), metavar="K", help="end the program after K calls of one graph")
    explain.add_argument("--trace", type=Path, metavar="FILE", help="also write rank 0's Chrome trace")

    train = command("train", "Train an image classifier on a folder of data, or on scikit-learn's digits.")
    train.add_argument(
        "-n", dest="ranks", type=_at_least(1), metavar="N", help="ranks (default: the launcher's, or else 1)"
    )
    train.add_argument(
        "--data", type=Path, metavar="DIR", help="MNIST-format files, CIFAR-10's .bin files, or a folder for each class"
    )
    train.add_argument("--model", type=str.lower, choices=_MODELS, default="lenet", help="default: lenet")
    train.add_argument("--epochs", type=_at_least(1), help="default: 5, or 30 on the digits")
    train.add_argument("--batch-size", type=_at_least(1), default=32, help="samples per rank and step (default: 32)")
    train.add_argument("--lr", type=_rate, default=0.02, help="the first learning rate (default: 0.02)")
    train.add_argument("--seed", type=_at_least(0), default=0, help="for the weights and the order (default: 0)")
    train.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="for the results (default: here)")
    train.add_argument(
        "--snapshot-every", type=_at_least(1), metavar="STEPS", help="save the run in --out, and resume it from there"
    )
    train.add_argument("--device", choices=("cpu", "gpu"), help="default: gpu if there is one for each rank")

    check = command("check", "Read a project without running it, and list the MindSpore names that cellnet lacks.")
    check.add_argument("path", type=Path, metavar="PATH", help="a folder, a .py file or a notebook")

    command("doctor", "Check torch, the compiler, MPI and GPUs, and say how to fix what is missing.")
    return parser


def _at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}, not {text}")
        return int(text)

    return integer


def _rate(text: str) -> float:
    try:
        if 1e-30 <= float(text) <= 1e30:  # The rates are float32.
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number from 1e-30 to 1e30, such as 0.02, not {text}")
