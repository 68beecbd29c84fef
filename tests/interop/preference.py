#!/usr/bin/env python3
"""The preference plugin gives the tokens and masks that TRL's DPOTrainer trains on.

LLaMA-Factory's forms are not TRL's, so it gets them as the chats that they stand for.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from chat import CALL, TOOL
from data_plugin import read_samples
from datasets import Dataset, disable_progress_bars
from formats import Pair, Row, chance, say, words
from pipelines import hub_tokenizer
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import DPOConfig, DPOTrainer, maybe_extract_prompt

SIDES = ("chosen", "rejected")
ROWS = 40
SEQUENCE = 4096  # read_samples' seq_len
TOKENIZERS = Path(__file__).parent.parent / "tokenizers"

Maker = Callable[[str], Pair]


def answer() -> Row:
    return say("assistant", f"A{words()}")


def chat_so_far() -> list[Row]:
    system = [say("system", words())] * chance.randint(0, 1)
    earlier = [say("user", words()), answer()] * chance.randint(0, 2)
    return [*system, *earlier, say("user", words())]


def strings(eos: str) -> Pair:
    row = {"prompt": f"1.{words()}"} | {side: words() + chance.choice(["", eos]) for side in SIDES}
    return row, row


def long_strings(_: str) -> Pair:
    lengths = {"prompt": SEQUENCE - 12} | {side: chance.randint(1, 20) for side in SIDES}
    row = {key: "".join(chance.choices("0123456789", k=n)) for key, n in lengths.items()}
    return row, row


def implicit_strings(_: str) -> Pair:
    prompt = f"1.2{words()}"
    row = {side: prompt + words() for side in SIDES}
    return row, row


def messages(_: str) -> Pair:
    row = {"prompt": chat_so_far()} | {side: [answer()] for side in SIDES}
    return row, row


def implicit_messages(_: str) -> Pair:
    prompt = chat_so_far()
    row = {side: [*prompt, answer()] for side in SIDES}
    row["rejected"] += [say("user", words()), answer()] * chance.randint(0, 1)
    return row, row


def ultrafeedback(eos: str) -> Pair:
    row = implicit_messages(eos)[0] | {"prompt": words()}
    return row | {"messages": row["chosen"]}, maybe_extract_prompt(row)


def alpaca(_: str) -> Pair:
    row: Row = {"system": words(), "instruction": words(), "input": chance.choice(["", words()])}
    row |= {"history": [["Hi", "Hello"]]} | {side: f"A{words()}" for side in SIDES}
    question = "\n".join(part for part in (row["instruction"], row["input"]) if part)
    prompt = [say("system", row["system"]), say("user", "Hi"), say("assistant", "Hello")]
    prompt.append(say("user", question))
    return row, {"prompt": prompt} | {side: [say("assistant", row[side])] for side in SIDES}


def sharegpt(eos: str) -> Pair:
    def turn(message: Row) -> Row:
        names = {"system": "system", "user": "human", "assistant": "gpt"}
        return {"from": names[message["role"]], "value": message["content"]}

    theirs = messages(eos)[0]
    ours = {"conversations": [turn(message) for message in theirs["prompt"]]}
    return ours | {side: turn(theirs[side][0]) for side in SIDES}, theirs


def tools(_: str) -> Pair:
    call = say("assistant", "") | {"tool_calls": [{"type": "function", "function": CALL}]}
    row = {"prompt": [say("user", words())], "chosen": [call], "rejected": [answer()]}
    return (row | {"tools": json.dumps([{"type": "function", "function": TOOL}])},) * 2


def prepare(tokenizer: Any, rows: list[Row], work: Path) -> list[Row]:
    """Each row's sample, from what TRL's collator hands to the model."""
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **shape)
    settings = DPOConfig(str(work / "trl"), use_cpu=True, bf16=False, max_length=SEQUENCE)
    models = [LlamaForCausalLM(config) for _ in range(2)]
    data = Dataset.from_list(rows)
    trainer = DPOTrainer(*models, args=settings, train_dataset=data, processing_class=tokenizer)
    samples = []
    for row in trainer.train_dataset:
        batch = trainer.data_collator([row])
        sample: Row = {"inputs": [], "targets": [], "restarts": []}
        for side in range(2):
            length = int(batch["attention_mask"][side].sum())
            ids = batch["input_ids"][side, :length]
            labels = ids.masked_fill(batch["completion_mask"][side, :length] == 0, -100)
            sample["inputs"] += ids[:-1].tolist()
            sample["targets"] += labels[1:].tolist()
            sample["restarts"] += [side == 1] + [False] * (length - 2)
        samples.append(sample)
    return samples


def read_pairs(rows: list[Row], folder: Path, work: Path) -> tuple[list[Row], str]:
    path = work / "pairs.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = [f"path={path}", f"tokenizer={folder}", "overlong=cut"]
    return read_samples("preference", settings, work / "out")


def compare(name: str, folder: Path, makers: list[Maker], work: Path) -> bool:
    saved = read_pairs([messages("")[0]], folder, work)[1]
    tokenizer = PreTrainedTokenizerFast.from_pretrained(saved)
    passed = True
    for make in makers:
        pairs = [make(tokenizer.eos_token) for _ in range(ROWS)]
        ours = read_pairs([pair[0] for pair in pairs], folder, work)[0]
        theirs = prepare(tokenizer, [pair[1] for pair in pairs], work)
        both = zip(pairs, ours, theirs, strict=True)
        faults = [f"{pair[0]!a}: {a} should be {b}" for pair, a, b in both if a != b]
        outcome = faults[0] if faults else f"{len(ours)} pairs"
        print("FAIL" if faults else "ok  ", f"{name}, {make.__name__}: {outcome}")
        passed &= not faults
    return passed


def main() -> int:
    disable_progress_bars()
    usual: list[Maker] = [strings, implicit_strings, messages, implicit_messages]
    usual += [ultrafeedback, alpaca, sharegpt]
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        # SmolLM2 has no BOS, and its template prints no tools.
        results = [
            compare("llama3", TOKENIZERS / "llama3", [strings, messages], work),
            compare("qwen", TOKENIZERS / "qwen", [tools], work),
        ]
        if real := hub_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct"):
            results.append(compare("SmolLM2", real, [*usual, long_strings], work))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
