"""Datasets of record files. ``tests/records`` has the MindRecord files that the two frameworks exchange."""

import functools
import importlib
import json
import tempfile
from pathlib import Path

from PIL import Image

from tests import tfrecords
from tests.conformance.harness import options

#: With more workers MindSpore takes turns between the files.
_IN_ORDER = {"shuffle": False, "num_parallel_workers": 1}
_FILES = {"b": range(3), "a": range(10, 15), "c": range(20, 22)}
_EXAMPLE = {"i": [1, -2, 3, 4], "f": [0.5], "b": [b"abc"], "bb": [b"a", b"bcd"], "a": [300]}


def _in_a_folder(case):
    @functools.wraps(case)
    def run(ms):
        with tempfile.TemporaryDirectory() as folder:
            return case(ms, Path(folder))

    del run.__wrapped__
    return options(rtol=0, atol=0, traced=False)(run)


def _rows(dataset):
    rows = dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)
    described = [[repr((array.dtype.str, array.tolist())) for array in row] for row in rows]
    return dataset.get_col_names(), dataset.get_dataset_size(), described


def _saved(path, text):
    path.write_text(text)
    return str(path)


@_in_a_folder
def mindrecord_shards(ms, folder):
    importlib.import_module(f"{ms.__name__}.mindrecord")
    writer, file = ms.mindrecord.FileWriter(str(folder / "data"), 2), str(folder / "data1")
    writer.add_schema({"n": {"type": "int32"}, "b": {"type": "bytes"}, "s": {"type": "string"}})
    writer.write_raw_data([{"n": n, "b": b"x" * (n + 1), "s": "é" * (n + 1)} for n in range(10)])
    writer.commit()
    padded = {"padded_sample": {"n": -1, "b": b"p", "s": "pad"}, "num_padded": 2}
    source = functools.partial(ms.dataset.MindDataset, shuffle=ms.dataset.Shuffle.FALSE)
    return (
        [_rows(source(file, ["s", "n", "b"], num_shards=4, shard_id=3, **more)) for more in ({}, padded)],
        _rows(source([file], num_samples=2)),
        ms.mindrecord.FileReader(file).len(),
    )


@_in_a_folder
def tfrecord_types(ms, folder):
    file = tfrecords.write(folder / "data", [_EXAMPLE] * 2)
    found = [_rows(ms.dataset.TFRecordDataset(file, columns_list=columns)) for columns in (None, ["i", "a"])]
    columns = [("i", ms.int32, [-1, 2]), ("f", "float64", []), ("b", "string", []), ("bb", "string"), ("a", "uint8")]
    schema = ms.dataset.Schema()
    for column in columns:
        schema.add_column(*column)
    stored = {"i": {"type": "int64", "rank": 2, "shape": [2, 2]}, "a": {"type": "int32", "rank": 0}}
    path = _saved(
        folder / "schema", json.dumps({"numRows": 1, "columns": stored | {"f": {"type": "float32", "rank": 1}}})
    )
    return (
        found,
        [_rows(ms.dataset.TFRecordDataset(file, each)) for each in (schema, path)],
        json.loads(schema.to_json()),
    )


@_in_a_folder
def files_in_shards(ms, folder):
    for name, numbers in _FILES.items():
        tfrecords.write(folder / f"{name}.tf", [{"n": [n]} for n in numbers])
        _saved(folder / f"{name}.txt", "".join(f"{n}\n" for n in ["n", *numbers]))
    records, texts = str(folder / "*.tf"), [str(folder / f"{name}.txt") for name in _FILES]
    sources = (
        functools.partial(ms.dataset.TFRecordDataset, records),
        functools.partial(ms.dataset.TFRecordDataset, records, shard_equal_rows=True),
        functools.partial(ms.dataset.TextFileDataset, texts),
        functools.partial(ms.dataset.CSVDataset, texts, num_samples=3),
    )
    shards = [{}, *({"num_shards": 3, "shard_id": shard} for shard in range(3))]
    return [_rows(source(**shard, **_IN_ORDER)) for source in sources for shard in shards]


@_in_a_folder
def csv_values(ms, folder):
    file = _saved(folder / "data", 'b;a;c\n1; 2.5;"x;""y"\n\n-3;4;')
    settings = ({}, {"column_defaults": [0, 0.0]}, {"column_names": ["x", "y", "z"]})
    return [_rows(ms.dataset.CSVDataset(file, ";", **each, **_IN_ORDER)) for each in settings]


@_in_a_folder
def celeba(ms, folder):
    for n in range(3):
        Image.new("RGB", (1, 2), (n, 9, 99)).save(folder / f"{n}.png")
    _saved(folder / "list_attr_celeba.txt", "3\nA B\n0.png  1 -1\n1.png -1  1\n2.png -1 -1\n")
    _saved(folder / "list_eval_partition.txt", "0.png 0\n1.png 1\n2.png 0\n")
    usages = ("all", "train", "valid")
    return [_rows(ms.dataset.CelebADataset(str(folder), usage=usage, decode=True, **_IN_ORDER)) for usage in usages]
