"""What the benchmarks of fine-tuning share: the model, made-up messages, and a baseline in Python."""

import argparse
import json
import math
import os
import random
import shutil
import statistics
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MEDIAN_WORDS, SPREAD = {"user": 25, "assistant": 80}, 0.8
LOSS_TOLERANCE = 1e-3
MIB = 2**20


@dataclass
class Measured:
    losses: list[float]
    seconds: list[float]
    peak_bytes: int


class Writer:
    """Messages of log-normal lengths, whose words are drawn from those of the example's chats."""

    def __init__(self) -> None:
        examples = [json.loads(line)["messages"] for line in (EXAMPLES / "chats.jsonl").read_text().splitlines()]
        self.words = [word for messages in examples for message in messages for word in message["content"].split()]
        self.draws = random.Random(0)

    def message(self, role: str) -> dict[str, str]:
        count = math.ceil(self.draws.lognormvariate(math.log(MEDIAN_WORDS[role]), SPREAD))
        return {"role": role, "content": " ".join(self.draws.choices(self.words, k=count))}


def print_row(label: object, row: list[float], decimals: int) -> None:
    """Two rates and their ratio, and then two sizes and theirs."""
    print("{1:>6} {2:9.{0}f} {3:9.{0}f} {4:6.2f} {5:9.0f} {6:9.0f} {7:6.2f}".format(decimals, label, *row), flush=True)


def print_rounds(rounds: Iterable[tuple[Measured, Measured]], rate: Callable[[Measured], float], decimals: int = 0) -> None:
    """A row for each round of the baseline and ctrain, whose losses must agree, and then the medians."""
    rows = []
    for number, (theirs, ours) in enumerate(rounds, 1):
        apart = max(abs(a - b) for a, b in zip(ours.losses, theirs.losses, strict=True))
        if not apart < LOSS_TOLERANCE:
            sys.exit(f"the losses differ: {ours.losses} in ctrain, and {theirs.losses} in the baseline")
        rates = rate(ours), rate(theirs)
        peaks = ours.peak_bytes / MIB, theirs.peak_bytes / MIB
        rows.append([*rates, rates[0] / rates[1], *peaks, peaks[0] / peaks[1]])
        print_row(number, rows[-1], decimals)
    print_row("median", [statistics.median(column) for column in zip(*rows, strict=True)], decimals)
    print(f"the loss went from {ours.losses[0]:.4f} to {ours.losses[-1]:.4f}, within {apart:.1e} of the baseline's")


def parse_with_baseline(options: argparse.ArgumentParser, packages: str) -> argparse.Namespace:
    """Adds the shared flags, and keeps this process and its children to the cores."""
    options.add_argument(
        "--python",
        default=os.environ.get("PYTHON", sys.executable),
        help=f"a Python that has {packages} (default: $PYTHON, or this one)",
    )
    options.add_argument("--cores", type=int, choices=range(1, len(os.sched_getaffinity(0)) + 1), default=2, metavar="N")
    options.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N", help="default: 3")
    options.add_argument("--steps", type=int, choices=range(1, 25), default=4, metavar="N", help="timed (default: 4)")
    arguments = options.parse_args()
    for name in ("ctrain", "python"):
        program = shutil.which(getattr(arguments, name)) or sys.exit(f"cannot run {getattr(arguments, name)} (see --help)")
        setattr(arguments, name, os.path.abspath(program))
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(arguments.cores)
    return arguments
