"""What the benchmarks of whole runs share: small inputs, and a timed and measured ctrain."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Result:
    seconds: float
    peak_bytes: int  # resident, of the largest process
    out: str
    err: str
    cpu_seconds: float  # of it and the ranks that it started


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--ctrain", default=os.environ.get("CTRAIN", "build/ctrain"), help="the program")
    arguments.add_argument("--folder", help="where to write, on the disk to be measured")
    return arguments


def run(*command: object) -> Result:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = status
        out.seek(0)
        err.seek(0)
        result = Result(seconds, usage.ru_maxrss * 1024, out.read(), err.read(), usage.ru_utime + usage.ru_stime)
    if status:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.err[-1000:]}")
    return result


def write_ini(folder: Path, model: dict[str, object], seq_len: int = 8, batch: int = 1) -> Path:
    """A one-step run of that shape on bytes of text."""
    (folder / "text.txt").write_text("the quick brown fox jumps over the lazy dog\n" * 4000)
    shape = "".join(f"{key} = {value}\n" for key, value in model.items())
    ini = folder / "run.ini"
    ini.write_text(
        f"[run]\ndevice = cpu\noutput = out\n[model]\n{shape}"
        "[data]\nplugin = text\npath = text.txt\ncache = cache\n"
        f"[train]\nsteps = 1\nseq_len = {seq_len}\nglobal_batch = {batch}\nmicro_batch = 1\n"
    )
    return ini


def shape(hidden: int, ffn: int, layers: int, heads: int, kv_heads: int, vocabulary: int) -> dict[str, object]:
    return {
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "tie_word_embeddings": True,
    }


def settings(text: str) -> list[str]:
    return [word for setting in text.split() for word in ("--set", setting)]


def plan(ctrain: str, ini: Path, text: str) -> dict:
    return json.loads(run(ctrain, "plan", "-c", ini, "--json", *settings(text)).out)
