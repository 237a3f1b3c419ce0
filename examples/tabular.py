"""Trains a binary classifier on a CSV file, scores it by ROC AUC and exports it to ONNX.

    pip install onnx onnxscript               # or, in a checkout: pip install ".[onnx]"
    python examples/tabular.py --data patients.csv --label sick

The file has a header and numeric columns, and the labels are 0 or 1. Without ``--data``, the table is scikit-learn's
breast cancer data. The ONNX file takes rows of the other columns, in the file's order, and gives the probability of 1.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer

import cellnet
from cellnet import nn
from cellnet.dataset import CSVDataset
from cellnet.train import Model


def write_sample(path: Path) -> Path:
    sample = load_breast_cancer()
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([[*sample.feature_names, "label"], *np.c_[sample.data, sample.target]])
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="a CSV file")
    parser.add_argument("--label", default="label", help="the column to predict")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path("result/table"), help="a folder")
    args = parser.parse_args()

    cellnet.set_context(mode=cellnet.GRAPH_MODE)
    cellnet.set_seed(0)
    args.out.mkdir(parents=True, exist_ok=True)
    path = args.data or write_sample(args.out / "sample.csv")

    columns = CSVDataset(path).get_col_names()
    if args.label not in columns:
        raise SystemExit(f"{path} has no column {args.label!r}. Pass one of these as --label: {', '.join(columns)}")
    features = [name for name in columns if name != args.label]
    train, test = CSVDataset(path, column_defaults=[0.0] * len(columns)).split([0.8, 0.2])

    def join(label: np.ndarray, *values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.stack(values, 1), label[:, None]

    train = train.batch(32, drop_remainder=True).map(join, [args.label, *features], ["x", "y"])
    test = test.batch(256).map(join, [args.label, *features], ["x", "y"])

    # The first layer learns each column's mean and scale, so the exported file takes raw rows.
    net = nn.SequentialCell(nn.BatchNorm1d(len(features)), nn.Dense(len(features), 64), nn.ReLU(), nn.Dense(64, 1))
    optimizer = nn.Adam(net.trainable_params(), 3e-3)
    model = Model(net, nn.BCEWithLogitsLoss(), optimizer, metrics={"auc", "binary_accuracy"})
    model.train(args.epochs, train)
    scores = model.eval(test)
    print(f"test AUC: {scores['auc']:.4f}, accuracy: {scores['binary_accuracy']:.4f}")

    rows, _ = next(iter(test))
    cellnet.export(nn.SequentialCell(net, nn.Sigmoid()), rows, file_name=args.out / "net.onnx", file_format="ONNX")


if __name__ == "__main__":
    main()
