#!/usr/bin/env python3
"""Times `ctrain tokenize` against Hugging Face's tokenizers, on the same text and cores.

    bench/tokenizer.py TOKENIZER_FOLDER [FILE...] [--ctrain build/ctrain] [--threads N]

ctrain is timed as a whole program: loading the tokenizer, parsing JSON Lines and writing its files.
Hugging Face is timed only in encode_batch_fast, its quickest call, on strings that are in memory.
"""

import argparse
import array
import json
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

DOCUMENT_CHARACTERS = 4000
BATCH = 1000


def read_documents(paths: list[Path], megabytes: float) -> list[str]:
    documents: list[str] = []
    for path in paths:
        text = path.read_bytes().decode(errors="replace")
        starts = range(0, len(text), DOCUMENT_CHARACTERS)
        documents += [text[start : start + DOCUMENT_CHARACTERS] for start in starts]
        megabytes -= len(text) / 1e6
        if megabytes <= 0:
            break
    return documents


def processor_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def best_times(work: Callable[[], object], rounds: int) -> tuple[float, float]:
    """On the clock, and of the processors."""
    times = []
    for _ in range(rounds):
        start, spent = time.perf_counter(), processor_seconds()
        work()
        times.append((time.perf_counter() - start, processor_seconds() - spent))
    return min(wall for wall, _ in times), min(spent for _, spent in times)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("files", type=Path, nargs="*", help="default: Python's library's sources")
    parser.add_argument("--ctrain", default=os.environ.get("CTRAIN", "ctrain"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--megabytes", type=float, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = str(options.threads)
    import tokenizers

    files = options.files or sorted(Path(os.__file__).parent.rglob("*.py"))
    documents = read_documents(files, options.megabytes)
    batches = [documents[start : start + BATCH] for start in range(0, len(documents), BATCH)]
    oracle = tokenizers.Tokenizer.from_file(str(options.tokenizer / "tokenizer.json"))
    theirs = best_times(lambda: [len(oracle.encode_batch_fast(b)) for b in batches], options.rounds)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "text.jsonl")
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
        command = [options.ctrain, "tokenize", source, "--tokenizer", options.tokenizer]
        command += ["--output", f"{folder}/out", "--eos", "none", "--threads", str(options.threads)]
        ours = best_times(lambda: subprocess.run(command, check=True, capture_output=True), options.rounds)
        written = Path(folder, "out.bin").read_bytes()
    tokens = array.array("H" if oracle.get_vocab_size() < 65500 else "i")
    for encoding in oracle.encode_batch_fast(batches[0]):
        tokens.extend(encoding.ids)
    if not written.startswith(tokens.tobytes()):
        raise SystemExit("the two disagree on the tokens")

    megabytes = sum(len(text.encode()) for text in documents) / 1e6
    print(f"{megabytes:.1f} MB, {options.threads} threads, best of {options.rounds}")
    for name, (wall, spent) in ((f"tokenizers {tokenizers.__version__}", theirs), ("ctrain", ours)):
        print(f"{name:20} {megabytes / wall:7.1f} MB/s  {megabytes / spent:7.1f} MB per CPU second")
    print(f"{'ratio':20} {theirs[0] / ours[0]:7.1f}x      {theirs[1] / ours[1]:7.1f}x")


if __name__ == "__main__":
    main()
