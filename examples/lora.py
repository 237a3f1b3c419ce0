"""Fine-tunes a Hugging Face language model with LoRA, and saves it for ``transformers``.

    pip install transformers peft             # or, in a checkout: pip install ".[fine-tune]"
    python examples/lora.py --text lines.txt

Each line of the file is a sample, and every tenth is held out. Without ``--text``, the samples are sentences from the
help topics that come with Python. A batch is padded only to its own longest sample. Compiling takes minutes;
for a short run, set ``CELLNET_COMPILE=0``.
"""

import argparse
import re
from pathlib import Path
from pydoc_data.topics import topics

import torch
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader, DistributedSampler
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForLanguageModeling

import cellnet
from cellnet import Tensor, nn
from cellnet.communication import get_group_size, get_rank, init
from cellnet.train import Model, ProgressBar


class WithLoss(nn.Cell):
    def __init__(self, pretrained: torch.nn.Module) -> None:
        super().__init__()
        self.pretrained = pretrained

    def construct(self, **batch: Tensor) -> Tensor:
        return self.pretrained(**batch).loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    parser.add_argument("--text", type=Path, help="a UTF-8 file")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--out", default="result/lora", help="a folder for from_pretrained")
    args = parser.parse_args()

    cellnet.set_context(mode=cellnet.GRAPH_MODE)
    cellnet.set_seed(0)
    init()
    cellnet.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)

    if args.text:
        lines = [line for line in args.text.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    else:
        lines = sorted(set(re.findall(r"[A-Z][a-z ,]{30,120}\.", " ".join("".join(topics.values()).split()))))
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    pad = DataCollatorForLanguageModeling(tokenizer, mlm=False)

    def loader(texts: list[str]) -> DataLoader:
        rows = [tokenizer(text, truncation=True, max_length=128) for text in texts]
        return DataLoader(rows, 4, sampler=DistributedSampler(rows, get_group_size(), get_rank()), collate_fn=pad)

    train_set, test_set = loader([line for n, line in enumerate(lines) if n % 10]), loader(lines[::10])

    config = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, lora_dropout=0.1)
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(args.model), config)
    net = WithLoss(adapted)
    any_size = Tensor(shape=[None, None], dtype=cellnet.int64)  # So that one graph serves every length.
    net.set_inputs(input_ids=any_size, attention_mask=any_size, labels=any_size)
    optimizer = nn.Adam(net.trainable_params(), args.lr)
    model = Model(net, optimizer=optimizer, metrics={"loss"}, accumulate_steps=2, clip_norm=1.0)
    before = model.eval(test_set)["loss"]
    model.train(args.epochs, train_set, callbacks=[ProgressBar()])
    after = model.eval(test_set)["loss"]
    if get_rank() == 0:
        # The Cell's Parameters share the module's memory, so the module has the trained weights.
        adapted.merge_and_unload().save_pretrained(args.out)
        tokenizer.save_pretrained(args.out)
        print(f"test loss: {before:.4f} before, {after:.4f} after")


if __name__ == "__main__":
    main()
