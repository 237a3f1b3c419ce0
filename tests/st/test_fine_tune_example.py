import re
import runpy
import sys
from unittest import mock

import pytest

from tests import jobs


@pytest.mark.slow
@jobs.starts_jobs
def test_a_hugging_face_model_from_a_folder_learns_as_one_graph_on_two_ranks(tmp_path, monkeypatch, pytestconfig):
    if not pytestconfig.getoption("slow"):  # A run of all tests must not pass without this one.
        pytest.importorskip("transformers", reason="needs the fine-tune extra")
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "yes", "no", "well"]
    config = transformers.DistilBertConfig(vocab_size=len(words), dim=16, n_layers=1, n_heads=2, hidden_dim=16)
    transformers.DistilBertModel(config).save_pretrained(tmp_path / "tiny")
    transformers.DistilBertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(tmp_path / "tiny")
    (tmp_path / "data").write_text("a\tyes\nb\tno\na\twell yes\nb\twell no\n" * 40)
    monkeypatch.setenv("CELLNET_COMPILE", "0")
    options = ["--model", tmp_path / "tiny", "--data", tmp_path / "data", "--out", tmp_path / "out"]
    program = [jobs.ROOT / "examples" / "fine_tune.py", *options, "--epochs", "10", "--lr", "0.01"]
    outcome = jobs.run([*jobs.CELLNET, "run", "-n", "2", *program])
    assert outcome.status == 0, outcome.output
    assert "2 classes: a (80), b (80)" in outcome.stdout
    assert "op by op" not in outcome.output
    assert float(re.search(r"([\d.]+) after", outcome.stdout)[1]) == 1
    assert (tmp_path / "out" / "model.safetensors").exists()


ROWS = [("good", "fine, really"), ("bad", "poor"), ("good", "nice"), ("bad", "dull"), ("good", "great"), ("bad", "meh")]


@pytest.fixture
def read(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", mock.Mock())
    return runpy.run_path(str(jobs.ROOT / "examples" / "fine_tune.py"))["read"]


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("a.tsv", "", "{0}\t{1}\n"),
        ("a.txt", "\ufeffSentiment\tReview\r\n", '"{0}"\t{1}\r\n\r\n'),
        ("a.csv", "text,label\n", '"{1}",{0} \n'),
    ],
)
def test_a_header_quotes_and_spaces_make_no_class(name, header, line, read, tmp_path):
    (tmp_path / name).write_bytes((header + "".join(line.format(*row) for row in ROWS)).encode())
    assert read(tmp_path / name) == (ROWS[:4] + ROWS[5:], [ROWS[4]])


@pytest.mark.parametrize("extra", ["Good\tfine\nGood\tnice\n", "Total\t6\n", "\tno label\n"])
def test_a_label_that_is_hardly_a_class_is_refused(extra, read, tmp_path):
    (tmp_path / "a.tsv").write_text("".join(f"{label}\t{text}\n" for label, text in ROWS) + extra)
    with pytest.raises(SystemExit, match="Correct or delete it"):
        read(tmp_path / "a.tsv")
