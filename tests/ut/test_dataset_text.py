"""Vocabulary files, and strings in pipelines. tests/conformance has MindSpore's tokens."""

import numpy as np
import pytest

import cellnet
from cellnet import dataset as ds
from cellnet.dataset import text, transforms

LINES = ["[PAD]", "é", " ", "a b", "\u2028", '"', "##s"]
VOCAB = text.Vocab.from_list(["a", "bb"], ["<pad>"])


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("last", [0, 1, 3])
def test_vocabulary_file_as_people_save_it_gives_the_same_ids(tmp_path, mark, ending, last):
    (path := tmp_path / "vocab.txt").write_bytes((mark + ending.join(LINES) + ending * last).encode())
    vocab = text.Vocab.from_file(path, special_tokens=["<unk>"], special_first=False)
    assert vocab.ids_to_tokens(range(9)) == [*LINES, "<unk>", ""]


@pytest.mark.parametrize("odd", ["", "c ", "  "])
def test_vocabulary_file_may_have_counts_and_an_odd_line_keeps_its_id_with_a_warning(tmp_path, odd):
    (path := tmp_path / "vocab.txt").write_text(f"a\t9\n{odd}\nb\t5\nd\t1\n")
    with pytest.warns(cellnet.CellnetWarning, match=f"vocab.txt, line 2: '{odd}' is empty or ends in a space"):
        assert text.Vocab.from_file(path, "\t", 3).vocab() == {"a": 0, odd: 1, "b": 2}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot be read"),
        (b"\n", "is empty"),
        ("é\n".encode("latin-1"), "UTF-8"),
        ("a\nb\n".encode("utf-16-le"), "UTF-8"),
        (b"a\nb\na\n", "'a' 2 times"),
    ],
)
def test_bad_vocabulary_file_is_named(tmp_path, content, words):
    if content:
        (tmp_path / "vocab.txt").write_bytes(content)
    with pytest.raises(ValueError, match=f"vocab.txt.*{words}"):
        text.Vocab.from_file(tmp_path / "vocab.txt")


@pytest.mark.parametrize("kind", [str, str.encode])
def test_strings_flow_through_every_stage_and_a_line_may_have_no_tokens(kind):
    lines = ds.GeneratorDataset([kind(line) for line in ("", "bb a a", "a")], "line", shuffle=False)
    words = lines.filter(lambda line: True).map(text.PythonTokenizer(str.split))
    ((batch,),) = words.map(transforms.PadEnd([2], "<pad>")).batch(3)
    assert batch.tolist() == [["<pad>", "<pad>"], ["bb", "a"], ["a", "<pad>"]]
    for data in (
        words.map(text.Lookup(VOCAB)).padded_batch(3, pad_info={}),
        words.padded_batch(3, pad_info={"line": (None, "<pad>")}).map(text.Lookup(VOCAB)),
    ):
        ((ids,),) = data
        assert (ids.tolist(), ids.dtype) == ([[0, 0, 0], [2, 1, 1], [1, 0, 0]], cellnet.int32)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: text.Lookup(VOCAB)(["a", "c"]), "lacks 'c'. Pass an unknown_token"),
        (lambda: text.Lookup(VOCAB, "<unk>"), "lacks the unknown_token"),
        (lambda: text.Lookup({"a": 0}), "Vocab.from_dict"),
        (lambda: text.Lookup(VOCAB)([1]), "takes strings, but got int64"),
        (lambda: text.WhitespaceTokenizer()(["a", "b"]), "Tokenize before batch"),
        (lambda: text.Truncate(2)("abc"), "Tokenize first"),
        (lambda: text.ToNumber(np.int8)(["300"]), "int8.*300"),
        (lambda: text.ToNumber(np.float32)(["1,5"]), "'1,5'"),
        (lambda: text.Vocab.from_list(["a"], "<unk>"), "come in a list"),
    ],
)
def test_mistake_gets_an_error_that_names_it(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake()
