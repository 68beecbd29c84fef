"""The official client, offline, records a run's config and metrics across a resume."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# Nothing here may reach Weights & Biases, whoever is logged in.
for variable in [each for each in os.environ if each.startswith("WANDB_")]:
    del os.environ[variable]
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")

try:
    from wandb.proto.wandb_internal_pb2 import Record
    from wandb.sdk.internal.datastore import DataStore
except ImportError:
    print("skipped: it needs the wandb package")
    sys.exit(77)

CASE = Path(__file__).resolve().parents[1] / "cases" / "llama"


def records_of(path, kind):
    store = DataStore()
    store.open_for_scan(str(path))
    records = [Record.FromString(data) for data in iter(store.scan_data, None)]
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def as_dictionary(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


with tempfile.TemporaryDirectory() as name:
    output = Path(name) / "my run"
    for place in ("CONFIG", "CACHE", "DATA"):
        os.environ[f"WANDB_{place}_DIR"] = name
    for stop in (5, 8):
        settings = [f"run.output={output}", f"train.stop_at_step={stop}"]
        settings += ["log.wandb=team/project", "log.wandb_wait=10m"]
        settings += [f"log.wandb_python={sys.executable}"]
        sets = [word for each in settings for word in ("--set", each)]
        subprocess.run([os.environ["CTRAIN"], "-c", CASE / "run.ini", *sets], check=True)

    files = sorted(output.glob("wandb/offline-run-*/*.wandb"))
    runs = [records_of(path, "run")[0] for path in files]
    assert len(runs) == 2
    assert runs[0].run_id == runs[1].run_id
    assert (runs[0].entity, runs[0].project) == ("team", "project")
    assert runs[0].display_name == "my run"
    assert as_dictionary(runs[0].config.update)["optimizer"]["lr"] == 0.02
    assert [end.exit_code for path in files for end in records_of(path, "exit")] == [0, 0]

    rows = [as_dictionary(row.item) for path in files for row in records_of(path, "history")]
    logged = [{k: v for k, v in row.items() if not k.startswith("_")} for row in rows]
    lines = (output / "metrics.jsonl").read_text().splitlines()
    assert len(logged) == 8
    assert logged == [json.loads(line) for line in lines]
