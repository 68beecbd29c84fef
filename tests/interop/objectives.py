"""On a real Hub model: DPO's steps equal TRL's, and the scores of choices equal transformers'."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOURCE = Path(__file__).resolve().parents[2]
RATE, BATCH = 1e-6, 2
INI = f"""
[run]
device = cpu
[model]
weights = hf://{MODEL}
[objective]
plugin = dpo
[data]
plugin = preference
path = pairs.jsonl
cache = cache
shuffle = false
[train]
steps = 2
seq_len = 128
global_batch = {BATCH}
[optimizer]
lr = {RATE}
schedule = constant
weight_decay = 0
[checkpoint]
format = none
"""
QUESTIONS = [
    {"context": "The capital of Peru is", "choices": [" Lima.", " Paris.", " a kind of cheese."], "answer": 0},
    {"context": "To boil an egg, first ", "choices": ["sing.", "fill a small pan with cold water."], "answer": 1},
    {"context": "Two plus two makes", "choices": [" 5", " vier, naturellement: 四", " 4"], "answer": 0},
    {"context": "", "choices": ["Once upon a time", "Time a upon once"], "answer": 0},
]


def ctrain(*words):
    return subprocess.check_output([os.environ["CTRAIN"], *words, "-c", "run.ini"], text=True)


def compare_steps(name, settings, config):
    """Both steps have the same pairs, so the second shows the first one's update."""
    ctrain("train", *(word for setting in [f"run.output={name}", *settings] for word in ("--set", setting)))
    ours = [json.loads(line) for line in Path(name, "metrics.jsonl").read_text().splitlines()]
    words = ["--lr", RATE, "--steps", 2, "--batch", BATCH, "--micro-batch", BATCH, "--config", json.dumps(config)]
    printed = subprocess.check_output([sys.executable, SOURCE / "bench/dpo_trl.py", MODEL, "pairs.jsonl", *map(str, words)], text=True)
    theirs = json.loads(printed.splitlines()[-1])
    names = {"loss": "loss", "grad_norm": "grad_norm", "reward_margin": "rewards/margins", "reward_chosen": "rewards/chosen"}
    for own, other in zip(ours, theirs, strict=True):
        for key, their_key in names.items():
            print(f"{name}, step {own['step']}: {key} {own[key]:.6f}, and in TRL {other[their_key]:.6f}")
            assert abs(own[key] - other[their_key]) < 1e-4 * max(1, abs(own[key]))
    assert ours[1]["reward_margin"] > 0.01
    assert ours[1]["reward_accuracy"] == theirs[1]["rewards/accuracies"]


def their_score(model, tokenizer, context, choice):
    start = tokenizer(context.rstrip()).input_ids
    tokens = tokenizer(context + choice).input_ids
    if not start:
        start, tokens = [tokenizer.eos_token_id], [tokenizer.eos_token_id, *tokens]
    scores = model(torch.tensor([tokens])).logits[0].double().log_softmax(-1)
    return sum(scores[t - 1, tokens[t]].item() for t in range(len(start), len(tokens)))


def compare_choices(tokenizer):
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    Path("questions.jsonl").write_text("".join(json.dumps(question) + "\n" for question in QUESTIONS))
    printed = ctrain("eval", "--choices", "questions.jsonl", "--scores", "scores.jsonl")
    by_sum = by_byte = 0
    for question, line in zip(QUESTIONS, Path("scores.jsonl").read_text().splitlines(), strict=True):
        ours = torch.tensor(json.loads(line)["log_probabilities"])
        theirs = torch.tensor([their_score(model, tokenizer, question["context"], choice) for choice in question["choices"]])
        print(ours, theirs)
        assert (ours - theirs).abs().max() < 1e-3
        by_sum += theirs.argmax().item() == question["answer"]
        sizes = torch.tensor([len(choice.encode()) for choice in question["choices"]])
        by_byte += (theirs / sizes).argmax().item() == question["answer"]
    assert by_sum != by_byte
    assert f"accuracy {by_sum / 4:.4f}  per-byte accuracy {by_byte / 4:.4f}  (4 questions" in printed, printed


try:
    real_tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)
except OSError as error:
    print(f"skipped: cannot download {MODEL}: {error}".splitlines()[0])
    sys.exit(77)

with tempfile.TemporaryDirectory() as folder, torch.no_grad():
    os.chdir(folder)
    Path("run.ini").write_text(INI)
    Path("pairs.jsonl").write_text("".join((SOURCE / "examples/pairs.jsonl").read_text().splitlines(keepends=True)[:BATCH]))
    compare_choices(real_tokenizer)
    compare_steps("sigmoid", [], {})
    compare_steps("ipo", ["objective.loss=ipo", "objective.cross_entropy=0.5"], {"loss_type": ["ipo", "sft"], "loss_weights": [1, 0.5]})
