"""For bench/gpu: the data that its runs read, and the runs themselves."""

import argparse
import array
import ast
import json
import math
import random
import statistics
import struct
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpu_children import Children, Failure, last_line

BENCH = Path(__file__).resolve().parent
# A GEMM's first 24 calls try out algorithms, and the head's may come only four times a step.
TRIAL_CALLS, WARM_UP_STEPS = 24, 6
SHARD_HEADER_BYTES = 1024


def read_workloads() -> dict[str, tuple[int, int, int]]:
    """The baseline's table, without importing PyTorch: seq_len, micro-batch, micro-batches."""
    for node in ast.parse((BENCH / "torch_baseline.py").read_text()).body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if ast.unparse(target) == "WORKLOADS":
                return {name: row[:3] for name, row in ast.literal_eval(node.value).items()}
    raise Failure("torch_baseline.py has no WORKLOADS")


WORKLOADS = read_workloads()


def config_path(workload: str) -> Path:
    return BENCH / "models" / workload / "config.json"


def vocabulary(workload: str) -> range:
    return range(json.loads(config_path(workload).read_text())["vocab_size"])


def warm_up_steps(workload: str, changes: dict[str, str]) -> int:
    """Fewer where the workload's own steps have many micro-batches."""
    if any(key.endswith("_batch") for key in changes):
        return WARM_UP_STEPS
    return min(WARM_UP_STEPS, 1 + math.ceil(TRIAL_CALLS / WORKLOADS[workload][2]))


def write_shard(path: Path, tokens: Sequence[int]) -> None:
    """llm.c's format for 32-bit tokens."""
    header = struct.pack("<3i", 20240801, 7, len(tokens)).ljust(SHARD_HEADER_BYTES, b"\0")
    path.write_bytes(header + array.array("I", iter(tokens)).tobytes())


def write_samples(path: Path, workload: str, steps: int) -> dict[str, str]:
    """Samples of a quarter of seq_len on average, as many tokens a step as the dense run has."""
    seq_len, batch, micro_batches = WORKLOADS[workload]
    chance, tokens = random.Random(0), vocabulary(workload)
    global_batch = 4 * batch * micro_batches
    with path.open("w") as file:
        for _ in range(global_batch * (WARM_UP_STEPS + steps)):
            ids = chance.choices(tokens, k=min(seq_len, 2 + int(chance.expovariate(4 / seq_len))))
            print(json.dumps({"input_ids": ids, "labels": ids}), file=file)
    return {"data.plugin": "sft", "data.path": str(path), "train.global_batch": str(global_batch)}


def write_text(path: Path, source: Path | None, seq_len: int, samples: int) -> None:
    """Text as one token a byte, in shuffled pieces; it repeats if there is too little."""
    if source is None:
        found = Path(sysconfig.get_path("stdlib")).rglob("*.py")
        files = [file for file in found if "site-packages" not in file.parts]
    else:
        files = list(source.rglob("*")) if source.is_dir() else [source]
    text = bytearray()
    for file in sorted(files):
        if file.is_file() and len(text) <= samples * seq_len:
            with file.open("rb") as opened:
                text += opened.read(samples * seq_len + 1)
    pieces = [text[at : at + seq_len] for at in range(0, len(text) - seq_len + 1, seq_len)]
    if not pieces:
        raise Failure(f"{source} has less than {seq_len} bytes of text (name more with --text)")
    random.Random(0).shuffle(pieces)
    write_shard(path, b"".join(pieces[i % len(pieces)] for i in range(samples + 1)))


@dataclass
class Result:
    rate: float
    mfu: float | None
    peak_gib: float | None
    first_step_seconds: float
    loss: float  # of the last step
    curve: list[tuple[float, float]] = field(default_factory=list)  # loss and gradient norm
    log: str = ""
    output: Path = Path()


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.steps = options, folder, options.steps
        self.children = Children(folder, options.limit)
        self.runs = self.failures = 0

    def python(self, script: str, *arguments: str) -> Any:
        """Runs one of the PyTorch scripts, whose last line is JSON."""
        command = [self.options.python, str(BENCH / script), *arguments]
        said = last_line(self.children.run(command, "--python").out)
        try:
            return json.loads(said)
        except ValueError as error:
            raise Failure(f"{script} printed no result: {said}") from error

    def torch(self, *arguments: str) -> Any:
        return self.python("gpu_torch.py", *arguments)

    def baseline(self, workload: str) -> Result:
        """Its first step is timed from after its imports and set-up, and ctrain's from launch."""
        found = self.python("torch_baseline.py", workload, "--steps", str(self.steps))
        return Result(found["tokens_per_s"], found.get("mfu"), found.get("peak_gib"), found["first_step_s"], found["loss"])

    def settings_of(self, workload: str, warm_up: int) -> dict[str, str]:
        seq_len, batch, micro_batches = WORKLOADS[workload]
        steps, tokens = WARM_UP_STEPS + self.steps, self.folder / f"{workload}.bin"
        if not tokens.exists():
            count = steps * seq_len * batch * micro_batches + 1
            write_shard(tokens, random.Random(0).choices(vocabulary(workload), k=count))
        return {
            "run.device": self.options.device,
            "run.precision": "bf16",
            "model.config": str(config_path(workload)),
            "data.plugin": "tokens",
            "data.path": str(tokens),
            "train.steps": str(warm_up + self.steps),
            "train.seq_len": str(seq_len),
            "train.micro_batch": str(batch),
            "train.global_batch": str(batch * micro_batches),
            "train.recompute": "none",
            "checkpoint.format": "none",
        }

    def launch(self, settings: dict[str, str], output: Path) -> tuple[str, float]:
        """Returns what ctrain said, and the seconds until its first step's metrics appeared."""
        ini, metrics = self.folder / "run.ini", output / "metrics.jsonl"
        ini.write_text("[run]\n")
        changes = [f"{key}={value}" for key, value in settings.items()]
        changes += [f"run.output={output}", *self.options.set]
        command = [self.options.ctrain, "-c", str(ini)]
        command += [word for change in changes for word in ("--set", change)]
        ended = self.children.run(command, "--ctrain", lambda: metrics.exists() and metrics.stat().st_size > 0)
        return ended.out + ended.err, ended.seconds_until_ready

    def train(self, workload: str, changes: dict[str, str]) -> Result:
        """An empty value leaves that setting to ctrain."""
        self.runs += 1
        output = self.folder / f"run-{self.runs}"
        warm_up = warm_up_steps(workload, changes)
        settings = self.settings_of(workload, warm_up) | changes
        if "model.weights" in settings:
            del settings["model.config"]
        log, first_step = self.launch(settings, output)
        for line in log.splitlines():
            if "warning" in line:
                print(line)
        steps = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
        if not steps or not all(isinstance(step["loss"], int | float) and math.isfinite(step["loss"]) for step in steps):
            raise Failure("a step's loss is missing or not finite")
        timed = steps[warm_up:] or steps
        return Result(
            statistics.median(step["tokens_per_s"] for step in timed),
            statistics.median(step["mfu"] for step in timed),
            steps[-1]["memory_bytes"] / 2**30,
            first_step,
            steps[-1]["loss"],
            [(step["loss"], step["grad_norm"]) for step in steps],
            log,
            output,
        )
