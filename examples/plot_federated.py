"""Compare runs of train_federated.py. Each folder is one line: the mean of its runs, with a band for their range.

python examples/plot_federated.py results/fedavg results/fednova
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def accuracies(path):
    rows = (line.split(",") for line in path.read_text().splitlines()[4:])
    return [float(row[6]) for row in rows if row[1] == "-1"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--out", "-o", default="federated.png")
    options = parser.parse_args()
    axes = Figure((6.4, 4), layout="constrained").subplots()
    print("| Folder | Final accuracy of each run (%) | Mean |\n|---|---|---|")
    for index, folder in enumerate(options.folders):
        runs = [accuracies(path) for path in sorted(folder.glob("*_r0_n*.csv"))]
        if len(set(map(len, runs))) != 1 or not runs[0]:
            parser.error(f"{folder} must hold runs of one length, but their rounds are {list(map(len, runs))}.")
        table, rounds = np.array(runs), range(1, len(runs[0]) + 1)
        (line,) = axes.plot(rounds, table.mean(0), ("-", "--", "-.")[index % 3], label=folder.name)
        axes.fill_between(rounds, table.min(0), table.max(0), color=line.get_color(), alpha=0.15, linewidth=0)
        print(f"| {folder.name} | {', '.join(f'{value:.2f}' for value in table[:, -1])} | {table[:, -1].mean():.2f} |")
    axes.set(xlabel="Rounds", ylabel="Test accuracy (%)")
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    axes.figure.savefig(options.out)


if __name__ == "__main__":
    main()
