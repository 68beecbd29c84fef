"""For bench/gpu: child processes, each within a limit and all within a deadline."""

import contextlib
import math
import os
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


class Failure(Exception):
    """One run went wrong; the others may still be measured."""


@dataclass
class Ended:
    out: str
    err: str
    seconds_until_ready: float


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["no message"])[-1]


@dataclass
class Children:
    folder: Path
    limit: float  # seconds for each
    deadline: float = math.inf  # by time.monotonic()
    started: int = 0

    def run(self, command: list[str], flag: str, ready: Callable[[], bool] = lambda: False) -> Ended:
        """`flag` is the option that names the program. `ready` is watched until it holds."""
        start = time.monotonic()
        if start >= self.deadline:
            raise Failure("not started, because of the deadline")
        self.started += 1
        out, err = (self.folder / f"child-{self.started}.{ending}" for ending in ("out", "err"))
        try:
            with out.open("w") as out_file, err.open("w") as err_file:
                child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out_file, stderr=err_file, start_new_session=True)
        except OSError as error:
            raise Failure(f"cannot run {command[0]}: {error.strerror} (see {flag})") from error
        ready_at = math.inf
        try:
            while child.poll() is None:
                now = time.monotonic()
                if now >= self.deadline:
                    raise Failure("cut off by the deadline")
                if now >= start + self.limit:
                    raise Failure(f"killed at its limit of {self.limit:g} s (see --limit)")
                if ready_at == math.inf and ready():
                    ready_at = now
                time.sleep(0.02)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            # The next run needs its memory back, but one that is stuck in the driver never ends.
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(3)
        seconds = min(ready_at, time.monotonic()) - start
        ended = Ended(out.read_text(errors="replace"), err.read_text(errors="replace"), seconds)
        if child.returncode:
            raise Failure(f"exit status {child.returncode}: {last_line(ended.err)}")
        return ended
