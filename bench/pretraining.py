"""For the benchmarks that pretrain one model with ctrain and with transformers, in fp32, from the same
weights and on the same random tokens."""

import json
import random
import statistics
import struct
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from chats import LOSS_TOLERANCE
from runs import run, settings

WARM_UP_STEPS, VOCABULARY = 2, 8192
Steps = list[dict[str, float]]


class Batch(NamedTuple):
    samples: int
    at_once: int
    seq_len: int


def section(name: str, keys: dict[str, object]) -> str:
    return f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items())


def train(ctrain: str, ini: Path, changes: str = "") -> Steps:
    with tempfile.TemporaryDirectory() as output:
        run(ctrain, "-c", ini, *settings(f"run.output={output} checkpoint.format=none {changes}"))
        return [json.loads(line) for line in Path(output, "metrics.jsonl").read_text().splitlines()]


def write_run(folder: Path, name: str, model: dict[str, object], steps: int, batch: Batch) -> Path:
    count = steps * batch.samples * batch.seq_len + 1
    tokens = random.Random(0).choices(range(VOCABULARY), k=count)
    header = struct.pack("<3i", 20240520, 1, count).ljust(1024, b"\0")
    (folder / "tokens.bin").write_bytes(header + struct.pack(f"<{count}H", *tokens))
    ini = folder / f"{name}.ini"
    ini.write_text(
        section("run", {"device": "cpu", "precision": "fp32"})
        + section("model", model)
        + section("data", {"path": "tokens.bin", "shuffle": False})
        + section("train", {"steps": steps, "seq_len": batch.seq_len, "global_batch": batch.samples, "micro_batch": batch.at_once})
        + section("optimizer", {"schedule": "constant", "lr": 1e-4, "warmup_steps": 0, "weight_decay": 0})
    )
    return ini


def export_start(ctrain: str, ini: Path) -> None:
    """The run's fresh weights, for the baseline."""
    run(ctrain, "seed", "-c", ini, *settings(f"run.output={ini.parent}/seed"))
    run(ctrain, "export", ini.parent / "seed", ini.parent / "start", "--format", "hf", "--dtype", "fp32")


def baseline(python: str, folder: Path, steps: int, batch: Batch, way: str) -> Steps:
    result = run(python, Path(__file__).resolve().parent / "pretraining_torch.py", folder, way, steps, *batch)
    return list(json.loads(result.out.splitlines()[-1]))


def rate_of(steps: Steps) -> float:
    return statistics.median(step["tokens_per_s"] for step in steps[WARM_UP_STEPS:])


def check_losses(ours: Steps, theirs: Steps) -> None:
    if not max(abs(a["loss"] - b["loss"]) for a, b in zip(ours, theirs, strict=True)) < LOSS_TOLERANCE:
        sys.exit(f"the losses differ: {[step['loss'] for step in ours]} and {[step['loss'] for step in theirs]}")
