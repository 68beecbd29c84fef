"""ctrain and huggingface_hub each use the other's downloads, from the real Hub."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

try:
    import huggingface_hub as hub
except ImportError:
    print("skipped: it needs huggingface_hub")
    sys.exit(77)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def ctrain(cache, *words, offline="0"):
    variables = os.environ | {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": offline}
    command = [os.environ["CTRAIN"], *words]
    return json.loads(subprocess.check_output(command, env=variables))


with tempfile.TemporaryDirectory() as name:
    theirs, ours = Path(name) / "theirs", Path(name) / "ours"
    try:
        hub.hf_hub_download(MODEL, "config.json", cache_dir=theirs)
    except OSError as error:
        print(f"skipped: cannot download {MODEL}: {error}")
        sys.exit(77)

    config = Path(name) / "run.ini"
    config.write_text(
        f"[model]\nconfig = hf://{MODEL}\n[train]\nseq_len = 8\nglobal_batch = 1\nsteps = 1\n"
    )
    planned = ctrain(theirs, "plan", "-c", config, "--json", offline="1")
    inspected = ctrain(ours, "inspect", f"hf://{MODEL}", "--json")
    assert planned["parameters"] == inspected["parameters"] == 134_515_008

    path = hub.hf_hub_download(MODEL, "model.safetensors", cache_dir=ours, local_files_only=True)
    blob = Path(path).resolve()
    assert hashlib.sha256(blob.read_bytes()).hexdigest() == blob.name
    assert not hub.scan_cache_dir(ours).warnings
