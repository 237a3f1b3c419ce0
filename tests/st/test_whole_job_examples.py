"""The examples that do a whole job with `Model`: a character GPT, LoRA and a table."""

import re
import runpy
import sys

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import cellnet
from tests import jobs

pytestmark = jobs.starts_jobs

EXAMPLES = jobs.ROOT / "examples"


def on_two_ranks(name, *options):
    outcome = jobs.run([*jobs.CELLNET, "run", "-n", "2", EXAMPLES / name, *options], {"CELLNET_COMPILE": "0"})
    assert outcome.status == 0 and "CellnetWarning" not in outcome.output, outcome.output
    return outcome


def test_a_table_ends_as_an_onnx_file_that_ranks_new_raw_rows(tmp_path, monkeypatch, capsys):
    onnxruntime = pytest.importorskip("onnxruntime")
    rows = np.random.default_rng(0).normal([500, 0], [100, 0.01], (600, 2))
    labels = rows[:, 0] - 500 > rows[:, 1] * 1e4
    table = np.c_[rows[:, 0], labels, rows[:, 1]][:400]
    np.savetxt(tmp_path / "a.csv", table, delimiter=",", header="large,sick,small", comments="")
    monkeypatch.setattr(sys, "argv", ["", f"--data={tmp_path}/a.csv", "--label=sick", f"--out={tmp_path}"])
    cellnet.set_context(compile=False)
    runpy.run_path(str(EXAMPLES / "tabular.py"), run_name="__main__")
    assert float(re.search(r"AUC: ([\d.]+)", capsys.readouterr().out)[1]) > 0.97
    runtime = onnxruntime.InferenceSession(tmp_path / "net.onnx", providers=["CPUExecutionProvider"])
    (chances,) = runtime.run(None, {runtime.get_inputs()[0].name: np.float32(rows[400:])})
    assert roc_auc_score(labels[400:], chances) > 0.97 and np.mean((chances[:, 0] > 0.5) == labels[400:]) > 0.9


@pytest.mark.slow
def test_the_gpt_resumes_on_two_ranks_with_the_same_bits_and_writes_its_text(tmp_path):
    # 25 batches an epoch on each rank, so the first epoch ends between two accumulated batches.
    (tmp_path / "text").write_text("the quick brown fox jumps over the lazy dog. " * 158)
    options = ["--text", tmp_path / "text", "--context", 16, "--width", 64, "--layers", 1, "--sample", 90]
    whole = on_two_ranks("char_gpt.py", *options, "--epochs", 10, "--out", tmp_path / "whole")
    on_two_ranks("char_gpt.py", *options, "--epochs", 1, "--out", tmp_path / "cut")
    resumed = on_two_ranks("char_gpt.py", *options, "--epochs", 10, "--out", tmp_path / "cut")
    assert re.search(r"step[ -]25\b", resumed.output)
    assert float(re.search(r"perplexity: ([\d.]+)", whole.stdout)[1]) < 1.5 and "brown fox jumps" in whole.stdout
    assert whole.stdout.partition("perplexity")[2] == resumed.stdout.partition("perplexity")[2]
    first, second = (cellnet.load_checkpoint(tmp_path / name / "snapshots") for name in ("whole", "cut"))
    assert first and all(np.array_equal(value.asnumpy(), second[name].asnumpy()) for name, value in first.items())


@pytest.mark.slow
def test_transformers_loads_the_merged_lora_model_with_the_loss_that_was_printed(tmp_path, pytestconfig):
    if not pytestconfig.getoption("slow"):  # A run of all tests must not pass without this one.
        pytest.importorskip("peft", reason="needs the fine-tune extra")
    import transformers

    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=5, n_embd=16, n_layer=1, n_head=2, initializer_range=0.2, bos_token_id=0, eos_token_id=0
    )
    (base := transformers.GPT2LMHeadModel(config)).save_pretrained(tmp_path / "tiny")
    vocabulary = {token: n for n, token in enumerate(["<|endoftext|>", *"abcd"])}
    transformers.GPT2Tokenizer(vocabulary, []).save_pretrained(tmp_path / "tiny")
    # Every tenth line is held out, and all of those are "abcdabcd".
    (tmp_path / "text").write_text("".join(("abcd" * 5)[: 8 + n % 10] + "\n" for n in range(80)))
    options = ["--model", tmp_path / "tiny", "--text", tmp_path / "text", "--out", tmp_path / "out"]
    outcome = on_two_ranks("lora.py", *options, "--epochs", 8, "--lr", 0.02)
    before, after = map(float, re.search(r"([\d.]+) before, ([\d.]+) after", outcome.stdout).groups())
    tuned = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")("abcdabcd", return_tensors="pt").input_ids
    assert [model.eval()(ids, labels=ids).loss.item() for model in (base, tuned)] == pytest.approx(
        [before, after], abs=1e-4
    )
    assert after < before / 2
    old, new = base.state_dict(), tuned.state_dict()
    assert [name for name in old if not torch.equal(old[name], new[name])] == ["transformer.h.0.attn.c_attn.weight"]
