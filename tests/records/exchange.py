"""The MindRecord files in this folder, written and checked by the same code under cellnet and under MindSpore 2.10.

    python -m tests.records.exchange cellnet                          # writes cellnet.zip
    /path/to/oracle/bin/python -m tests.records.exchange mindspore    # writes mindspore.zip, and checks both

The tests check both under cellnet, and need no MindSpore. The files are zipped because they are mostly zeros.
"""

import importlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
WRITERS = ("cellnet", "mindspore")
EDGES = [sign * 2**bits + step for bits in (7, 15, 31) for sign in (1, -1) for step in (-1, 0)]


def every_type(n):
    return {
        "i32": n - 2**31,
        "i64": 2**63 - 1 - n,
        "f32": n + 0.1,
        "f64": n / 3,
        "text": "naïve 模型"[: n % 9],
        "file": b"\0" + bytes([n]) * n + b"\0",
        "other": b"x" * (n % 3 + 1),
        "ids": np.array([*EDGES[:9], n][n % 7 :], np.int32),
        "wide": np.array([*EDGES, -(2**63), n], np.int64).reshape(2, 7),
        "boxes": np.arange(4 * (n % 3 + 1), dtype=np.float32).reshape(-1, 4) / 7,
        "grid": np.full((2, n % 2 + 1, 3), n / 7),
    }


def field(kind, *shape):
    return {"type": kind, "shape": list(shape)} if shape else {"type": kind}


EVERY_TYPE = {
    **{"i32": field("int32"), "i64": field("int64"), "f32": field("float32"), "f64": field("float64")},
    **{"text": field("string"), "file": field("bytes"), "other": field("bytes"), "ids": field("int32", -1)},
    **{"wide": field("int64", 2, 7), "boxes": field("float32", -1, 4), "grid": field("float64", 2, -1, 3)},
}
#: By name: the schema, the indexed fields, the number of shards and the rows.
SETS = {
    "types": (EVERY_TYPE, ["i32", "text"], 3, [every_type(n) for n in range(12)]),
    # Now the scalars fill their page first, and now the blobs.
    "pages": (
        {"n": field("int32"), "text": field("string"), "file": field("bytes")},
        ["n"],
        1,
        [{"n": n, "text": "t" * (n * 4001 % 13000), "file": b"f" * (1 + n * 7001 % 15000)} for n in range(24)],
    ),
    "scalars": ({"n": field("int64"), "x": field("float32")}, None, 11, [{"n": n, "x": n / 4} for n in range(11)]),
    "array": ({"ids": field("int64", -1)}, None, 1, [{"ids": np.arange(n + 1) * 99} for n in range(6)]),
}


def write(ms, folder):
    for name, (schema, indexed, shards, rows) in SETS.items():
        writer = ms.mindrecord.FileWriter(str(folder / name), shards)
        writer.set_header_size(1 << 14)
        writer.set_page_size(1 << 15)
        writer.add_schema(schema, "A description.")
        if indexed:
            writer.add_index(indexed)
        writer.write_raw_data(rows)
        writer.commit()


def as_column(value, kind):
    return np.array([value]) if kind == "bytes" else np.array(value, str if kind == "string" else kind)


def check(ms, folder):
    for name, (schema, _, shards, rows) in SETS.items():
        first = str(min(folder.glob(f"{name}*")))
        assert ms.mindrecord.FileReader(first).schema() == schema
        assert_holds(ms, first, schema, rows)
        writer = ms.mindrecord.FileWriter.open_for_append(first)
        writer.write_raw_data(rows[:shards])
        writer.commit()
        size = len(rows) // shards
        assert_holds(ms, first, schema, [r for n in range(shards) for r in (*rows[n * size :][:size], rows[n])])


def assert_holds(ms, file, schema, rows):
    dataset = ms.dataset.MindDataset(file, shuffle=False)
    assert dataset.get_col_names() == sorted(schema)
    found = dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
    for row, arrays, plain in zip(rows, found, ms.mindrecord.FileReader(file).get_next(), strict=True):
        for key, value in row.items():
            wanted = as_column(value, schema[key]["type"])
            np.testing.assert_array_equal(arrays[key], wanted, strict=True)
            np.testing.assert_array_equal(as_column(plain[key], schema[key]["type"]), wanted, strict=True)


if __name__ == "__main__":
    library = importlib.import_module(sys.argv[1])
    importlib.import_module(f"{sys.argv[1]}.mindrecord")
    with tempfile.TemporaryDirectory() as scratch:
        write(library, Path(scratch))
        shutil.make_archive(str(HERE / sys.argv[1]), "zip", scratch)
    for archive in sorted(HERE.glob("*.zip")):
        with tempfile.TemporaryDirectory() as scratch:
            shutil.unpack_archive(archive, scratch)
            check(library, Path(scratch))
        print(f"{archive.name} is as it should be.")
