"""MindRecord files: exchanged with MindSpore, read in any order, damaged, and written by a writer that fails."""

import contextlib
import errno
import gc
import io
import multiprocessing
import os
import resource
import shutil
import sqlite3
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import cellnet
from cellnet import dataset as ds
from cellnet.dataset import _feed, _loading, vision
from cellnet.mindrecord import FileReader, FileWriter
from tests.damage import assert_read_or_refused_by_name
from tests.records import exchange
from tests.records.exchange import field

NUMBER = {"n": field("int32")}


def begin(path, schema=NUMBER, shards=1, **settings):
    writer = FileWriter(path, shards, **settings)
    writer.set_header_size(1 << 15)
    writer.set_page_size(1 << 15)
    writer.add_schema(schema)
    return writer


def write(path, rows, schema=NUMBER, shards=1, **settings):
    writer = begin(path, schema, shards, **settings)
    writer.write_raw_data([row if isinstance(row, dict) else {"n": row} for row in rows])
    writer.commit()
    return path if shards == 1 else min(path.parent.glob(f"{path.name}0*"))


def rows(dataset):
    return list(dataset.create_dict_iterator(output_numpy=True))


def numbers(dataset):
    return [row["n"].tolist() for row in rows(dataset)]


def stored(files, **settings):
    return numbers(ds.MindDataset(files, shuffle=False, **settings))


def exit_status_of(function):
    (process := multiprocessing.get_context("fork").Process(target=function)).start()
    process.join()
    return process.exitcode


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("writer", exchange.WRITERS)
def test_kept_files_are_read_and_appended_to(tmp_path, writer):
    shutil.unpack_archive(exchange.HERE / f"{writer}.zip", tmp_path)
    exchange.check(cellnet, tmp_path)


def test_the_writer_still_gives_the_files_that_mindspore_has_read(tmp_path):
    def content(path):
        if path.suffix != ".db":
            return path.read_bytes()
        with contextlib.closing(sqlite3.connect(path)) as database:
            return list(database.iterdump())

    shutil.unpack_archive(exchange.HERE / "cellnet.zip", tmp_path / "kept")
    exchange.write(cellnet, tmp_path / "new")
    kept, new = ({path.name: content(path) for path in (tmp_path / name).iterdir()} for name in ("kept", "new"))
    assert new == kept


@pytest.mark.parametrize("seed", range(8))
def test_random_rows_come_back_in_any_order(tmp_path, seed):
    draw = np.random.default_rng(seed)
    schema = {"n": field("int32")}
    for name in "abcd"[: draw.integers(5)]:
        kind = str(draw.choice(["int32", "int64", "float32", "float64", "bytes"]))
        schema[name] = field(kind, *([] if kind == "bytes" else [[5], [-1], [-1, 3], [2, -1]][draw.integers(4)]))

    def value(type, shape=()):
        if type == "bytes":
            return draw.bytes(draw.integers(1, 3000))
        shape = [draw.integers(9) if size == -1 else size for size in shape]
        return (draw.integers(-(2**63), 2**63, shape) >> draw.integers(draw.choice([0, 57]), 64, shape)).astype(type)

    given = [{name: value(**schema[name]) for name in schema} | {"n": n} for n in range(90)]
    writer = begin(tmp_path / "data", schema, seed % 3 + 2)
    for part in np.split(np.array(given), np.sort(draw.integers(0, 90, 9))):
        writer.write_raw_data(list(part))
    writer.commit()
    found = rows(ds.MindDataset(tmp_path / "data1"))
    assert sorted(row["n"] for row in found) == list(range(90))
    for row in found:
        for name, array in row.items():
            wanted = exchange.as_column(given[row["n"]][name], schema[name]["type"])
            np.testing.assert_array_equal(array, wanted, strict=True)
            assert array.flags.writeable


def test_one_name_stands_for_its_shards_and_a_list_for_itself(tmp_path):
    write(tmp_path / "data", range(6), shards=3)
    assert stored(tmp_path / "data2") == [0, 1, 2, 3, 4, 5]
    assert stored([tmp_path / "data2", tmp_path / "data0"]) == [4, 5, 0, 1]
    assert [row["n"] for row in FileReader([tmp_path / "data1"]).get_next()] == [2, 3]
    assert stored(write(tmp_path / "few", [7], shards=3)) == [7]
    assert stored(write(tmp_path / "none", [])) == []


def test_rows_that_come_one_at_a_time_fill_the_shards_evenly(tmp_path):
    writer = begin(tmp_path / "data", shards=3)
    for n in range(7):
        writer.write_raw_data([{"n": n}])
    writer.commit()
    assert stored(tmp_path / "data0") == [0, 3, 6, 1, 4, 2, 5]


def test_shards_and_padding_are_mindspore_s(tmp_path):
    file = write(tmp_path / "data", range(10), shards=3)
    assert stored(file, num_shards=4, shard_id=3) == [3, 7, 1]
    assert stored(file, num_shards=4, shard_id=1, num_samples=2) == [1, 5]
    assert numbers(ds.MindDataset(file, sampler=ds.DistributedSampler(4, 1, False))) == [1, 5, 9]
    padded = {"columns_list": ["n"], "padded_sample": {"n": -1}, "num_shards": 4}
    assert stored(file, **padded, num_padded=2, shard_id=2) == [2, 6, -1]
    shuffled = [numbers(ds.MindDataset(file, **padded, num_padded=6, shard_id=n).batch(4))[0] for n in range(4)]
    assert sorted(np.ravel(shuffled)) == [-1] * 6 + list(range(10))
    with pytest.raises(ValueError, match="Use num_padded=2"):
        stored(file, **padded, num_padded=1, shard_id=0)


def test_only_the_files_or_only_their_rows_are_shuffled(tmp_path):
    file, grid = write(tmp_path / "data", range(64), shards=8), np.arange(64).reshape(8, 8)
    cellnet.set_seed(1)
    by_file, in_file = (ds.MindDataset(file, shuffle=mode).batch(8) for mode in (ds.Shuffle.FILES, ds.Shuffle.INFILE))
    assert sorted(numbers(by_file)) == grid.tolist() == np.sort(numbers(in_file)).tolist()
    for dataset in (by_file, in_file):
        assert grid.tolist() != numbers(dataset) != numbers(dataset)


@pytest.mark.parametrize("shuffle", [True, ds.Shuffle.FILES, ds.Shuffle.INFILE])
def test_an_epoch_resumes_at_any_step_without_reading_the_earlier_ones(tmp_path, monkeypatch, shuffle):
    file = write(tmp_path / "data", range(60), shards=4)

    def steps(start):
        feed = _feed.feed(ds.MindDataset(file, shuffle=shuffle, num_shards=2, shard_id=1).batch(4))
        return [batch.tolist() for (batch,) in feed.epoch(3, start)]

    whole, reads, pread = steps(0), [], os.pread
    monkeypatch.setattr(os, "pread", lambda *arguments: reads.append(1) or pread(*arguments))
    assert steps(5) == whole[5:]
    assert len(reads) == 10


def test_forked_workers_read_more_shards_than_there_may_be_open_files(tmp_path, monkeypatch):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 50, before[1]))
    try:
        file = write(tmp_path / "data", range(4000), shards=100)
        for name, value in (("_SECONDS_A_CHUNK", 0), ("_SECONDS_AN_EPOCH", 0), ("_spare_cores", lambda: 2)):
            monkeypatch.setattr(_loading, name, value)
        found = rows(ds.MindDataset(file).map(lambda n: (n, os.getpid()), "n", ["n", "process"], 2))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert sorted(row["n"] for row in found) == list(range(4000))
    assert len({int(row["process"]) for row in found}) > 1


def test_memory_does_not_grow_with_the_data(tmp_path):
    def peak(count):
        tracemalloc.start()
        try:
            writer = begin(tmp_path / str(count), {"file": field("bytes")}, 4)
            for _ in range(count):
                writer.write_raw_data([{"file": bytes(30_000)}])
            writer.commit()
            assert sum(1 for _ in ds.MindDataset(tmp_path / f"{count}0").create_tuple_iterator(None, 1, True)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(600) < 1.5 * peak(60)


def test_images_are_decoded_and_a_bad_one_names_its_file(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
    files = [{"image": png.getvalue()}, {"image": b"no image"}]
    images = ds.MindDataset(write(tmp_path / "data", files, {"image": field("bytes")}), shuffle=False)
    np.testing.assert_array_equal(rows(images.take(1).map(vision.Decode()))[0]["image"], pixels)
    with pytest.raises(ValueError, match=str(tmp_path / "data")):
        rows(images.map(vision.Decode()))


def test_a_dataset_is_saved_with_mindspore_s_types(tmp_path):
    columns = {"a/b": np.ones((3, 2, 2), np.uint8), "big": np.ones(3, np.uint32), "half": np.ones((3, 1), np.float16)}
    ds.NumpySlicesDataset(columns | {"text": ["a", "bb", "c"]}, shuffle=False).save(tmp_path / "data", 2)
    reader = FileReader(tmp_path / "data0")
    wanted = {"a_b": field("int32", -1, 2), "big": field("int64"), "half": field("float32", -1)}
    assert reader.schema() == wanted | {"text": field("string")}
    assert sorted((row["text"], row["a_b"].sum()) for row in reader.get_next()) == [("a", 4), ("bb", 4), ("c", 4)]
    files = write(tmp_path / "files", [{"file": b"a\0"}], {"file": field("bytes")})
    ds.MindDataset(files).save(tmp_path / "copy")
    assert list(FileReader(tmp_path / "copy").get_next()) == [{"file": b"a\0"}]


@pytest.mark.parametrize(
    ("kind", "fits", "does_not"),
    [
        (field("int32"), np.int64(7), 2**31),
        (field("int64"), 7.0, 7.5),
        (field("float32"), 7, 1e300),
        (field("float64"), np.float32(7), "7"),
        (field("int32", 2), [7, 7], np.arange(3)),
        (field("float32", 2, 3), np.full(6, 7.0), np.ones((3, 2))),
        (field("string"), np.str_("7"), b"7"),
        (field("bytes"), bytearray(b"7"), bytes(1 << 15)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_value_is_converted_if_nothing_is_lost_and_otherwise_refused(tmp_path, kind, fits, does_not):
    writer = begin(tmp_path / "data", {"n": kind})
    for bad in ({"n": does_not}, {}):
        with pytest.raises(ValueError, match=r"raw_data\[1\]"):
            writer.write_raw_data([{"n": fits}, bad])
    writer.write_raw_data([{"n": fits, "unknown": 0}])
    writer.commit()
    assert set(np.ravel(stored(tmp_path / "data")).tolist()) in ({7}, {"7"}, {b"7"})


def test_misuse_of_the_writer_names_the_fix(tmp_path):
    file = write(tmp_path / "data", [1])
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(file, [2])
    for schema in ({"a b": field("int32")}, {"a": field("uint8")}, {"a": field("int32", -1, -1)}, {"a": "int32"}, {}):
        with pytest.raises(ValueError, match="add_schema"):
            begin(file, schema)
    writer = FileWriter.open_for_append(file)
    with pytest.raises(RuntimeError, match="before there are rows"):
        writer.set_page_size(1 << 20)
    writer.commit()
    with pytest.raises(RuntimeError, match="open_for_append"):
        writer.write_raw_data([{"n": 2}])
    assert stored(file) == [1]


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("appending", [False, True])
@pytest.mark.parametrize(("call", "count"), [("pwrite", 8), ("fsync", 2), ("replace", 8)])
def test_a_write_that_fails_at_any_call_leaves_the_old_files(tmp_path, monkeypatch, error, appending, call, count):
    file = write(tmp_path / "data", range(4), shards=2)
    before, real = contents(tmp_path), getattr(os, call)
    for failing in range(count):
        writer = FileWriter.open_for_append(file) if appending else begin(tmp_path / "data", shards=2, overwrite=True)
        calls = iter(range(-failing, 99))

        def fail_once(*arguments, calls=calls):
            if next(calls) == 0:
                raise error
            return real(*arguments)

        with monkeypatch.context() as patch, pytest.raises(type(error)):
            patch.setattr(os, call, fail_once)
            writer.write_raw_data([{"n": 9}] * 4)
            writer.commit()
        with pytest.raises(RuntimeError, match="has failed"):
            writer.commit()
        assert contents(tmp_path) == before


@pytest.mark.parametrize("moves", range(8))
def test_a_kill_during_the_commit_loses_no_file_and_leaves_no_mix(tmp_path, moves):
    file = write(tmp_path / "data", range(4), shards=2)
    before, real, calls = contents(tmp_path), os.replace, iter(range(-moves, 99))

    def overwrite():
        os.replace = lambda *paths: real(*paths) if next(calls) else os._exit(9)
        write(tmp_path / "data", range(5, 9), shards=2, overwrite=True)

    assert exit_status_of(overwrite) == 9
    (hidden,) = tmp_path.glob(".mindrecord-*.tmp")
    assert (contents(tmp_path) | contents(hidden / "old")).items() >= before.items()
    with pytest.raises(ValueError, match="data0") if moves else contextlib.nullcontext():
        assert stored(file) == [0, 1, 2, 3]


def test_a_forked_process_cannot_add_rows_that_would_be_lost(tmp_path):
    writer = begin(tmp_path / "data")
    assert exit_status_of(lambda: writer.write_raw_data([{"n": 1}])) == 1


def test_nothing_changes_until_the_commit(tmp_path):
    file = write(tmp_path / "data", [1])
    before, writer = contents(tmp_path), begin(file, overwrite=True)
    writer.write_raw_data([{"n": 2}])
    assert stored(file) == [1]
    del writer
    gc.collect(0)
    assert contents(tmp_path) == before


def test_mixed_up_files_are_refused_by_name(tmp_path):
    def refused(files, cause):
        with pytest.raises(ValueError, match=cause):
            stored(files)

    file = write(tmp_path / "data", range(4), shards=2)
    other = write(tmp_path / "other", [{"x": 1.0}], {"x": field("float32")})
    refused(tmp_path / "data0.db", "data0.db is the index")
    refused([file, other], "other has the schema")
    refused(shutil.copy(file, tmp_path / "copy"), "copy has been renamed")
    refused([tmp_path / "copy"], "copy.db is missing")
    shutil.copy(tmp_path / "other.db", tmp_path / "copy.db")
    refused([tmp_path / "copy"], "copy.db is damaged, or is not the index")
    dataset = ds.MindDataset(file)
    os.truncate(tmp_path / "data1", (tmp_path / "data1").stat().st_size - 1)
    refused(file, "data1 is cut off")
    with pytest.raises(ValueError, match="data1 has changed"):
        rows(dataset)
    (tmp_path / "data1").unlink()
    refused(file, "data1 cannot be read")


@pytest.mark.parametrize("ending", ["", ".db"])
def test_damaged_files_are_read_or_refused_by_name(tmp_path, ending):
    file = write(tmp_path / "data", map(exchange.every_type, range(6)), exchange.EVERY_TYPE)
    assert_read_or_refused_by_name(tmp_path / f"data{ending}", lambda: rows(ds.MindDataset(file)), 150)


@pytest.mark.filterwarnings("error")
def test_a_changed_byte_in_the_header_or_a_page_is_read_or_refused_by_name(tmp_path):
    file = write(tmp_path / "data", map(exchange.every_type, range(3)), exchange.EVERY_TYPE)
    content, draw, refused = np.fromfile(file, np.uint8), np.random.default_rng(0), 0
    for place in draw.choice(np.flatnonzero(np.convolve(content, np.ones(9), "same")), 600):
        variant = content.copy()
        variant[place] = draw.choice([draw.integers(256), draw.integers(48, 58), 255])
        variant.tofile(file)
        try:
            assert len(rows(ds.MindDataset(file, shuffle=False))) == 3
        except ValueError as error:
            assert str(file) in str(error)
            refused += 1
    assert refused > 200
