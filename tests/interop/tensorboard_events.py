"""TensorBoard's own readers see what metrics.jsonl has, also after a resume."""

import json
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

try:
    from tensorboard.backend.event_processing import event_accumulator as scalars
    from tensorboard.backend.event_processing import plugin_event_accumulator as tensors
except ImportError:
    print("skipped: it needs TensorBoard")
    sys.exit(77)

CASE = Path(__file__).resolve().parents[1] / "cases" / "llama"


def train(output, *settings):
    usual = [f"run.output={output}", f"data.validation={CASE}/corpus", "checkpoint.every=3"]
    sets = [word for each in [*usual, *settings] for word in ("--set", each)]
    subprocess.run([os.environ["CTRAIN"], "-c", CASE / "run.ini", *sets], check=True)


def compare(output, last_step):
    expected = {}
    for line in (output / "metrics.jsonl").read_text().splitlines():
        record = json.loads(line)
        step = record.pop("step")
        for name, value in record.items():
            (single,) = struct.unpack("f", struct.pack("f", value))
            expected.setdefault(name, []).append((step, single))
    assert [step for step, _ in expected["loss"]] == list(range(1, last_step + 1))

    reader = scalars.EventAccumulator(str(output / "tensorboard")).Reload()
    found = {
        name: [(event.step, event.value) for event in reader.Scalars(name)]
        for name in reader.Tags()["scalars"]
        if reader.Scalars(name)  # a purge leaves the name
    }
    assert found == expected, (found, expected)
    # The server's reader has its own rule for restarts.
    served = tensors.EventAccumulator(str(output / "tensorboard")).Reload()
    assert len(served.Tensors("loss")) == last_step


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    train(folder)
    compare(folder, 8)
    earlier = f"checkpoint.resume={folder}/checkpoints/step-3"
    train(folder, earlier, "train.stop_at_step=5", "optimizer.lr=0.01")
    compare(folder, 5)
