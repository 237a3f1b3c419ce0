"""Fine-tunes a pretrained Hugging Face text classifier inside a Cell.

    pip install transformers                  # or, in a checkout: pip install ".[fine-tune]"
    cellnet run -n 2 examples/fine_tune.py

``--data`` names a table of labels and texts, with or without a header: a ``.csv`` file, or any other with tabs. The
column with fewer different values has the labels, and every fifth row is held out as the test set.

Without it, the data is made-up reviews. The test set's adjectives are not in the training set, so only a model that
knew them beforehand can score above chance.
"""

import argparse
import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import cellnet
from cellnet import Tensor, nn
from cellnet.communication import get_group_size, get_rank, init
from cellnet.dataset import CSVDataset, NumpySlicesDataset
from cellnet.train import Model, ProgressBar

Rows = list[tuple[str, str]]

ADJECTIVES = {
    "good": "great lovely superb charming brilliant pleasant splendid perfect wonderful excellent delightful fantastic",
    "bad": "awful boring dreadful poor horrible nasty lousy useless terrible disappointing dull miserable",
}
SUBJECTS = ["film", "meal", "hotel", "book", "concert", "service", "trip", "game"]
SENTENCES = ["The {0} was {1}.", "What a {1} {0}!", "I found the {0} rather {1}.", "All in all, a {1} {0}."]


class Classifier(nn.Cell):
    def __init__(self, pretrained: torch.nn.Module) -> None:
        super().__init__()
        self.pretrained = pretrained

    def construct(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.pretrained(input_ids=ids, attention_mask=mask).logits


def made_up_reviews() -> tuple[Rows, Rows]:
    train: Rows = []
    test: Rows = []
    for label, adjectives in ADJECTIVES.items():
        for (index, adjective), subject, sentence in itertools.product(
            enumerate(adjectives.split()), SUBJECTS, SENTENCES
        ):
            (train if index < 8 else test).append((label, sentence.format(subject, adjective)))
    return train, test


def read(path: Path) -> tuple[Rows, Rows]:
    separator = "," if path.suffix.lower() == ".csv" else "\t"
    try:
        table = CSVDataset(path, separator, column_names=["first", "second"], shuffle=False)
    except ValueError as error:
        raise SystemExit(f"--data needs two columns, separated by {separator!r}. {error}") from None
    cells = [[cell.item().strip() for cell in row] for row in table.create_tuple_iterator(output_numpy=True)]
    if len(cells) < 6:
        raise SystemExit(f"{path} has only {len(cells)} rows.")
    labels, texts = sorted(zip(*cells, strict=True), key=lambda column: len(set(column)))
    counts, rows = Counter(labels), list(zip(labels, texts, strict=True))
    if counts[labels[0]] == 1:  # A header, whatever its words are.
        del counts[labels[0]], rows[0]
    spellings = Counter(label.casefold() for label in counts)
    for label, text in rows:
        if not label or counts[label] == 1 or spellings[label.casefold()] > 1:
            raise SystemExit(
                f"{path}: the label {label!r} of {text!r:.60} is empty, has no other row or differs from another only "
                f"in case. Correct or delete it. The labels are {dict(counts.most_common(10))}."
            )
    return [row for number, row in enumerate(rows, 1) if number % 5], rows[4::5]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased", help="a name on the hub, or a folder")
    parser.add_argument("--data", type=Path, help="a file of labels and texts")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=8, help="for each rank")
    parser.add_argument("--lr", type=float, default=2e-5)
    parser.add_argument("--max-tokens", type=int, default=128, help="longer texts are cut")
    parser.add_argument("--out", default="fine_tuned", help="a folder for from_pretrained")
    args = parser.parse_args()

    cellnet.set_context(mode=cellnet.GRAPH_MODE)
    cellnet.set_seed(0)
    init()
    cellnet.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)

    train, test = read(args.data) if args.data else made_up_reviews()
    counts = Counter(label for label, _ in train + test)
    classes = sorted(counts)
    if get_rank() == 0:
        print(f"{len(classes)} classes: {', '.join(f'{label} ({counts[label]})' for label in classes)}")
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    pretrained = AutoModelForSequenceClassification.from_pretrained(args.model, id2label=dict(enumerate(classes)))
    pretrained.get_input_embeddings().requires_grad_(False)

    def dataset(rows: Rows) -> NumpySlicesDataset:
        labels, texts = zip(*rows, strict=True)
        # All texts are padded to one length, so that one graph serves every batch.
        tokens = tokenizer(list(texts), padding=True, truncation=True, max_length=args.max_tokens, return_tensors="np")
        columns = tokens["input_ids"], tokens["attention_mask"], np.searchsorted(classes, labels)
        return NumpySlicesDataset(columns, num_shards=get_group_size(), shard_id=get_rank())

    net = Classifier(pretrained)
    model = Model(net, nn.CrossEntropyLoss(), nn.Adam(net.trainable_params(), args.lr), metrics={"accuracy"})
    test_set = dataset(test).batch(32)
    before = model.eval(test_set)["accuracy"]
    model.train(args.epochs, dataset(train).batch(args.batch_size, drop_remainder=True), callbacks=[ProgressBar()])
    after = model.eval(test_set)["accuracy"]
    if get_rank() == 0:
        # The Cell's Parameters share the module's memory, so the module has the trained weights.
        pretrained.save_pretrained(args.out)
        tokenizer.save_pretrained(args.out)
        print(f"test accuracy: {before:.4f} before, {after:.4f} after")


if __name__ == "__main__":
    main()
