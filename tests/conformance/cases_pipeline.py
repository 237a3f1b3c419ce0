"""Joining, filtering and batching datasets; samplers; transforms of sequences and of text."""

import numpy as np

from tests.conformance.cases_dataset import _rows, exact


def _column(ms, values, name="a", **settings):
    return ms.dataset.NumpySlicesDataset(np.array(values), [name], **(settings or {"shuffle": False}))


def _table(ms):
    return ms.dataset.NumpySlicesDataset({"a": [1, 2, 3], "b": [4, 5, 6], "c": [7, 8, 9]}, shuffle=False)


def _ragged(ms):
    return ms.dataset.GeneratorDataset(lambda: ((np.arange(n) + 1,) for n in (1, 3, 2, 5, 1, 4, 7)), ["a"])


def _lists(*arrays):
    return [np.asarray(array).tolist() for array in arrays]


@exact
def concat_zip_filter_apply(ms):
    return (
        _rows((_column(ms, [1, 2, 3]) + _column(ms, [7, 8])).batch(2)),
        _rows(_ragged(ms).take(2).concat([_ragged(ms).skip(6), _ragged(ms).take(1)])),
        _rows(ms.dataset.zip((_table(ms), _column(ms, range(5), "d")))),
        _rows(_column(ms, [5, 6], "n").zip(_ragged(ms))),
        _rows(_table(ms).filter(lambda a, b, c: a + c > 8)),
        _rows(_table(ms).filter(lambda b: b != 5, ["b"]).apply(lambda data: data.batch(2))),
    )


@exact
def padded_shards(ms):
    shards = []
    for n in range(3):
        data = _column(ms, range(4)) + ms.dataset.PaddedDataset([{"a": np.array(-1)}] * 2)
        data.use_sampler(ms.dataset.DistributedSampler(3, n, shuffle=False))
        shards.append(_rows(data))
    return shards


@exact
def per_batch_map(ms):
    def places(values, info):
        return ([np.array([value, info.get_epoch_num(), info.get_batch_num()]) for value in values],)

    def swapped(c, a, info):
        return np.array(c) * 2, a

    return (
        _rows(_column(ms, range(5)).batch(2, per_batch_map=places).repeat(2)),
        _rows(_table(ms).batch(2, per_batch_map=swapped, input_columns=["c", "a"], output_columns=["x", "y"])),
        _rows(_ragged(ms).batch(3, True, per_batch_map=lambda a, info: ([row[:1] for row in a],))),
        _rows(_column(ms, range(9)).batch(lambda info: info.get_batch_num() + 1)),
        isinstance(_table(ms).batch(2), ms.dataset.BatchDataset),
    )


@exact
def padded_batches(ms):
    return (
        [_rows(_ragged(ms).padded_batch(3, pad_info=info)) for info in ({}, {"a": ([2], -1)}, {"a": ([None], 9)})],
        _rows(_ragged(ms).bucket_batch_by_length(["a"], [3, 6], [2, 2, 2])),
        _rows(_ragged(ms).bucket_batch_by_length(["a"], [3, 9], [2, 3, 2], None, {"a": ([None], -1)}, True, True)),
        _rows(_ragged(ms).bucket_batch_by_length(["a"], [5], [2, 3], lambda a: int(a.sum()))),
    )


@exact
def samplers(ms):
    class Backwards(ms.dataset.Sampler):
        def __iter__(self):
            return iter(range(self.dataset_size - 1, -1, -1))

    class Pairs:
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return (index + n for n in (0, 10))

    chosen = [Backwards(), Backwards(3), [3, 1, 1], ms.dataset.SubsetSampler([4, 1, 1], 2)]
    chosen += [ms.dataset.SubsetRandomSampler([2, 2]), ms.dataset.WeightedRandomSampler([0, 0, 3], 8)]
    twice = _column(ms, range(8), sampler=ms.dataset.SequentialSampler(2))
    twice.add_sampler(ms.dataset.SequentialSampler(1, 2))
    return (
        [_rows(_column(ms, range(10, 15), sampler=sampler)) for sampler in chosen],
        _rows(twice),
        [_column(ms, range(5), sampler=ms.dataset.RandomSampler(True, n)).get_dataset_size() for n in (None, 3, 8)],
        _rows(ms.dataset.GeneratorDataset(Pairs(), ["a", "b"], shuffle=False)),
    )


@exact
def sequences(ms):
    transforms, square = ms.dataset.transforms, np.arange(9, dtype=np.int32).reshape(3, 3)
    return (
        [transforms.PadEnd(*arguments)(square) for arguments in (([2, 4],), ([4, 1], -1), ([3, 4], 1.7))],
        _lists(transforms.PadEnd([3], "pad")(["a"]), transforms.PadEnd([2])(["a"]), transforms.Fill("xy")(["a"])),
        [transforms.Slice(*parts)(square) for parts in ((0,), (slice(1, 3), [0, 2]), ([0, 1], [0, 2]), (None, -1))],
        transforms.Fill(3)(np.ones(2, np.float32)),
        transforms.Duplicate()(square),
        transforms.Concatenate(0, np.array([1]), np.array([2]))(np.array([5]), np.array([6, 7])),
        [transforms.Mask(operator, 1)(square[0]) for operator in ms.dataset.transforms.Relational],
        transforms.Mask(transforms.Relational.NE, 0, ms.int32)(square[0]),
    )


@exact
def choices(ms):
    transforms = ms.dataset.transforms
    fill, pad = transforms.Fill(3), transforms.PadEnd([2], 3)
    chosen = [transforms.RandomChoice([fill]), transforms.RandomOrder([fill, pad])]
    chosen += [transforms.RandomApply([fill, pad], prob) for prob in (0.0, 1.0)]
    return [_rows(_column(ms, [[1], [2]]).map(transform)) for transform in chosen]


@exact
def vocabularies(ms):
    text = ms.dataset.text
    vocab, words = text.Vocab.from_list(["a", "b"], ["<unk>"]), _column(ms, [list("baczzzyy")])
    return (
        vocab.vocab(),
        text.Vocab.from_list(["a"], ["<s>", "</s>"], False).vocab(),
        text.Vocab.from_dataset(words, None, (1, 2), 3, ["<pad>"]).vocab(),
        [vocab.tokens_to_ids(tokens) for tokens in (["a", "zz"], "b", ["b"], np.array(["b", "a"]), [])],
        [vocab.ids_to_tokens(ids) for ids in ([1, 99], 1, [1])],
        text.Lookup(text.Vocab.from_dict({"a": 7}))("a"),
        _rows(_column(ms, [["b", "zz"], ["a", "b"]]).batch(2).map(text.Lookup(vocab, "<unk>", ms.int64))),
    )


@exact
def tokenizers(ms):
    text = ms.dataset.text
    vocab = text.Vocab.from_list(["a", "b", "##c", "[UNK]", "hello", "!", "中"])
    line = "Héllo! ac\tabc 中文 a$b^c\x01d ¿x €5 [unused1] ß"
    splitters = [text.WhitespaceTokenizer(), text.UnicodeCharTokenizer(), text.PythonTokenizer(str.split)]
    splitters += [text.BasicTokenizer(), text.BasicTokenizer(preserve_unused_token=False), text.BertTokenizer(vocab)]
    return _lists(
        *(split(np.array(line)) for split in splitters),
        text.BertTokenizer(vocab, lower_case=True)("Héllo! AC ß b"),
        text.WhitespaceTokenizer()(" "),
        text.WordpieceTokenizer(vocab, unknown_token="")(["ac", "q"]),
        text.Truncate(2)(np.arange(6).reshape(2, 3)),
        text.AddToken("<s>")(["a"]),
        text.AddToken("</s>", False)([["a"], ["b"]]),
        *(part for n in (3, 4, 5, 9) for part in text.TruncateSequencePair(n)([1, 2, 3], [5, 6, 7, 8])),
        text.ToNumber(ms.int32)(["1", " 2", "1.7"]),
        text.ToNumber(ms.float32)("1.5"),
        text.to_str(np.array([b"ab"])),
    )
