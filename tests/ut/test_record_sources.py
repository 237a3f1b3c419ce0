"""TFRecord, CSV and text files, CIFAR-100 and CelebA: as people save them, and damaged."""

import csv
import gzip
import random
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cellnet
from cellnet import dataset as ds
from cellnet.dataset import _feed
from tests import tfrecords
from tests.damage import assert_read_or_refused_by_name, memory_cap

CLEAN = 'label,text\n1,naïve\n0,"a, b"\n2,"say ""no"""\n1,"two\nlines"\n'
TABLE = [{"label": n, "text": text} for n, text in [(1, "naïve"), (0, "a, b"), (2, 'say "no"'), (1, "two\nlines")]]
EXAMPLES = [{"ids": list(range(-n, 300, 99)), "x": [n / 2], "word": [b"ab" * n]} for n in range(1, 6)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="data"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def rows(dataset):
    return [{name: x.tolist() for name, x in row.items()} for row in dataset.create_dict_iterator(output_numpy=True)]


def table(content, **settings):
    return rows(ds.CSVDataset(saved(content), shuffle=False, **{"column_defaults": [0, ""]} | settings))


def lines(files, shuffle=False, **settings):
    return [row["text"] for row in rows(ds.TextFileDataset(files, shuffle=shuffle, **settings))]


def with_rows(change):
    """`CLEAN` with the end of each row replaced, but not the newline inside a value."""
    return CLEAN.replace("two\n", "two\1").replace("\n", change).replace("\1", "\n")


SAME = {
    "clean": CLEAN,
    "a byte-order mark": "\ufeff" + CLEAN.replace("label", '"label"'),
    "CRLF": with_rows("\r\n"),
    "CR": with_rows("\r"),
    "no last newline": CLEAN[:-1],
    "empty rows": "\n,\n" + with_rows("\n\n , \n \n"),
    "empty columns": with_rows(",,\n"),
    "a sep line": '\ufeffsep=;\r\nlabel;text\n1;naïve\n0;a, b\n2;say "no"\n1;"two\nlines"\n',
    "spaces after commas": CLEAN.replace(",", ", ").replace("a,  b", "a, b"),
    "whole floats": CLEAN.replace("\n1,", "\n1.0,"),
    "two files joined": CLEAN.replace("\n0,", "\n\ufefflabel,text\n0,"),
}
REFUSED = {
    "label;text\n1;a, b\n0;c\n": "field_delim=';'",
    '"label"\t"text"\n1\t"a"\n': r"field_delim='\\t'",
    "Reviews\nlabel;text\n1;a\n0;b\n": "field_delim=';'",
    "Reviews\n\n" + CLEAN: "line 3: .* title",
    "Reviews,\n" + CLEAN: "line 2: .* title",
    "Reviews, May 2024\n" + CLEAN: "line 1: .* title",
    CLEAN + "Four rows\n": "line 7: .* note",
    CLEAN + "1,a, b\n": 'line 7: .* between " and "',
    CLEAN + '1,"open\n0,a\n': "line 7: a quoted value",
    "text,text\n1,2\n": "Name each column differently",
    "\n": "no header",
}


@pytest.mark.parametrize("form", SAME)
def test_a_csv_file_as_people_save_it_gives_the_clean_rows(form):
    assert table(SAME[form]) == TABLE


@pytest.mark.parametrize("content", REFUSED, ids=range(len(REFUSED)))
def test_a_csv_file_that_could_be_misread_names_the_cause(content):
    with pytest.raises(ValueError, match=f"data.*{REFUSED[content]}"):
        ds.CSVDataset(saved(content))
    with pytest.raises(ValueError, match=f"data.*{REFUSED[content]}"):
        table(content)


@pytest.mark.parametrize("number", ["", "1.5", "1.000", '"1,5"', "2147483648", "one"])
def test_a_value_that_is_no_int32_names_its_line_and_column(number):
    with pytest.raises(ValueError, match=r"line 7: 'label' is '.*', but column_defaults makes it int32"):
        table(f"{CLEAN}{number},a\n")


@pytest.mark.parametrize("source", [ds.CSVDataset, ds.TextFileDataset])
@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1), ("utf-16-be", 1)])
def test_another_encoding_is_refused(source, encoding, line):
    with pytest.raises(ValueError, match=f"data, line {line}: this is not UTF-8"):
        source(saved(CLEAN.encode(encoding)))


def test_column_names_are_for_files_with_no_header():
    assert table(CLEAN.partition("\n")[2], column_names=["label", "text"]) == TABLE
    assert table("a;b\nc;d\n", column_names=["text"], column_defaults=None) == [{"text": "a;b"}, {"text": "c;d"}]
    with pytest.warns(cellnet.CellnetWarning, match="header is read as a row"):
        assert len(table(CLEAN, column_names=["label", "text"], column_defaults=None)) == 5


def test_csv_files_must_have_the_same_header():
    with pytest.raises(ValueError, match=r"b.csv has the columns \['text', 'label'\]"):
        ds.CSVDataset([saved(CLEAN, "a.csv"), saved("text,label\na,1\n", "b.csv")])


@pytest.mark.parametrize("seed", range(20))
def test_what_the_csv_module_writes_comes_back_in_any_order(seed):
    draw = random.Random(seed)
    texts = ["".join(draw.choices('a é模,;\t"\n\r\u2028', k=draw.choice([0, 1, 9, 9, 9]))) for _ in range(30)]
    given = [{"n": n, "x": n / 8, "text": text} for n, text in enumerate([*texts, "long" * 40_000])]
    separator, quoting = draw.choice(",;\t|"), draw.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
    with open("data", "w", encoding=draw.choice(["utf-8", "utf-8-sig"]), newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([given[0], *(row.values() for row in given)])
    assert sorted(rows(ds.CSVDataset("data", separator, [0, 0.0])), key=lambda row: row["n"]) == given


@pytest.mark.parametrize("content", ["é\n b\n", "\ufeffé\r\n b", "\ufeff\né\n\r\n b\n\n", "é\r b\r", "é\r\r\n b\r\r\n"])
def test_a_text_file_as_people_save_it_gives_the_clean_lines(content):
    assert lines(saved(content)) == ["é", " b"]


def test_only_a_newline_ends_a_line():
    assert lines(saved("a\rb\u2028c\fd\ne\n")) == ["a\rb\u2028c\fd", "e"]


def test_a_missing_file_or_a_folder_is_named():
    for name, cause in (("*.txt", "matches no file"), (".", "is a folder")):
        with pytest.raises(ValueError, match=cause):
            ds.TextFileDataset([saved("a"), name])


@pytest.mark.parametrize("shuffle", list(ds.Shuffle))
@pytest.mark.parametrize("shards", [1, 3, 12])
def test_shards_hold_each_row_once_in_an_evaluation_and_resume_anywhere(shuffle, shards):
    for file, numbers in enumerate((range(3), range(0), range(3, 8), range(8, 10))):
        saved("n\n" + "".join(f"{n}\n" for n in numbers), f"{file}.csv")
    seen = []
    for shard in range(shards):
        feed = _feed.feed(ds.CSVDataset("*.csv", ",", [0], shuffle=shuffle, num_shards=shards, shard_id=shard))
        whole, rest = ([int(n) for (n,) in feed.epoch(2, start)] for start in (0, 1))
        assert (len(whole), rest) == (-(-10 // shards), whole[1:])
        seen += [int(n) for (n,) in feed.once()]
    assert sorted(seen) == list(range(10))


def schema_of(*column):
    schema = ds.Schema()
    schema.add_column(*column)
    return schema


@pytest.mark.parametrize(("kind", "compress"), [("GZIP", gzip.compress), ("ZLIB", zlib.compress)])
def test_compressed_tfrecords_are_read_at_random(kind, compress):
    content = Path(tfrecords.write(Path("plain"), EXAMPLES)).read_bytes()
    files = [saved(compress(content * count), f"{count}.z") for count in (0, 1, 2)]
    found = rows(ds.TFRecordDataset(files, compression_type=kind))
    assert sorted(found, key=str) == sorted(3 * rows(ds.TFRecordDataset("plain")), key=str)
    with pytest.raises(ValueError, match=f'1.z .* Pass compression_type="{kind}"'):
        ds.TFRecordDataset("1.z")
    with pytest.raises(ValueError, match=f"plain .* not compressed with {kind}"):
        ds.TFRecordDataset("plain", compression_type=kind)


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (("ids", "int32", [2, 2]), r"record 5: 'ids' has 5 values, .* \[2, 2\]"),
        (("word", "int32"), "record 1: 'word' is a bytes_list"),
        (("x", "string"), "record 1: 'x' is a float_list"),
        (("label", "int32"), "record 1: it has no feature 'label'"),
    ],
)
def test_a_schema_that_does_not_fit_names_the_record(column, cause):
    tfrecords.write(Path("data"), [*EXAMPLES[:4], {"ids": [0] * 5}])
    with pytest.raises(ValueError, match=f"data, {cause}"):
        rows(ds.TFRecordDataset("data", schema_of(*column), shuffle=False))


def test_a_schema_is_saved_and_loaded():
    schema = schema_of("ids", cellnet.int32, [2, -1])
    schema.add_column("word", "string", [])
    assert ds.Schema(saved(schema.to_json())).columns == schema.columns
    assert ds.Schema("data").columns[0] == {"name": "ids", "rank": 2, "shape": [2, -1], "type": "int32"}
    assert ds.GeneratorDataset([(1, "a")], schema="data").get_col_names() == ["ids", "word"]
    assert_read_or_refused_by_name(Path("data"), lambda: ds.Schema("data"))


def test_a_tfrecord_s_length_is_checked_before_it_is_read():
    for length in (2**31 - 9, 2**62):
        head = tfrecords.framed(length.to_bytes(8, "little"))[12:]
        with memory_cap(), pytest.raises(ValueError, match="data is cut off or damaged at record 2"):
            ds.TFRecordDataset(saved(tfrecords.framed(b"") + head + bytes(99)))


def test_every_changed_bit_of_a_tfrecord_is_noticed():
    content = Path(tfrecords.write(Path("data"), EXAMPLES[:2])).read_bytes()
    for place in range(len(content)):
        saved(content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :])
        with pytest.raises(ValueError, match="data"):
            rows(ds.TFRecordDataset("data"))


def test_a_changed_example_with_a_right_checksum_is_read_or_refused_by_name():
    content = Path(tfrecords.write(Path("data"), EXAMPLES[:1])).read_bytes()[12:-4]

    def read():
        rows(ds.TFRecordDataset(saved(tfrecords.framed(Path("data").read_bytes()), "data.tf")))

    assert_read_or_refused_by_name(Path(saved(content)), read, 200)


@pytest.mark.parametrize("kind", ["", "GZIP", "ZLIB", "CSV", "text"])
def test_damaged_files_are_read_or_refused_by_name(kind):
    content = Path(tfrecords.write(Path("data"), EXAMPLES)).read_bytes()
    forms = {"": content, "GZIP": gzip.compress(content, mtime=0), "ZLIB": zlib.compress(content)}
    sources = {"CSV": lambda: ds.CSVDataset("data", ",", [0]), "text": lambda: ds.TextFileDataset("data")}
    source = sources.get(kind, lambda: ds.TFRecordDataset("data", compression_type=kind))
    assert_read_or_refused_by_name(Path(saved(forms.get(kind, CLEAN))), lambda: rows(source()), 200)


def test_cifar_100_has_two_labels():
    Path("cifar-100-binary").mkdir()
    planes = np.repeat(np.uint8([1, 2, 3]), 1024).tobytes()
    for split, labels in (("train", [19, 99]), ("test", [4, 5])):
        path = Path(saved(bytes(labels) + planes, f"cifar-100-binary/{split}.bin"))
    (row,) = rows(dataset := ds.Cifar100Dataset(".", "train"))
    assert row == {"image": [[[1, 2, 3]] * 32] * 32, "coarse_label": 19, "fine_label": 99}
    assert (dataset.output_types(), len(ds.Cifar100Dataset("."))) == ([np.uint8, np.uint32, np.uint32], 2)
    assert_read_or_refused_by_name(path, lambda: ds.Cifar100Dataset("."))


def test_celeba_s_list_is_read_or_refused_by_name():
    for n in range(3):
        Image.new("RGB", (4, 5)).save(f"{n}.jpg")
    path = Path(saved("3\r\nA B \r\n0.jpg  1 -1\r\n1.jpg -1  1\r\n2.jpg -1 -1\r\n", "list_attr_celeba.txt"))
    assert [row["attr"] for row in rows(ds.CelebADataset(".", shuffle=False))] == [[1, 0], [0, 1], [0, 0]]
    assert_read_or_refused_by_name(path, lambda: ds.CelebADataset("."))
