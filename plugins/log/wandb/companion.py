"""Hands a ctrain run's records to the Weights & Biases client.

Standard input is a file that the trainer appends lines of JSON to: a header, the
records, and {} if it closes the log in good order. Descriptor 3 is a socket. The
trainer shuts its end once there is nothing more to read, and shows its user what
is sent from ours; a message that starts with "!" is a warning. This file is
run from OUTPUT/wandb.
"""

import contextlib
import importlib
import json
import math
import os
import select
import sys
from collections.abc import Iterator
from typing import Any

LINK = 3
POLL_SECONDS = 0.5


def tell(text: str) -> None:
    with contextlib.suppress(OSError):  # the trainer may be gone
        os.write(LINK, " ".join(text.split())[:400].encode(errors="replace"))


def follow() -> Iterator[dict[str, Any]]:
    line, ended = b"", False
    while True:
        line += sys.stdin.buffer.readline()
        if line.endswith(b"\n"):
            yield json.loads(line)
            line = b""
        elif ended:
            return
        else:
            ended = bool(select.select([LINK], [], [], POLL_SECONDS)[0])


def relay() -> None:
    wandb = importlib.import_module("wandb")  # here, so that its absence is reported
    records = follow()
    header = next(records)
    entity, _, project = header["project"].rpartition("/")
    run = wandb.init(
        entity=entity or None,
        project=project,
        name=header["name"],
        id=header["run"],
        resume="allow",
        dir=os.path.dirname(os.path.dirname(os.path.abspath(__file__))),
        config=header["config"],
    )
    # The client's own step may not go back, and ours does after a resume.
    run.define_metric("step")
    run.define_metric("*", step_metric="step")
    tell(f"offline, in {os.path.dirname(run.dir)}" if run.offline else str(run.url))
    exit_code = 1
    for record in records:
        if record:
            run.log({k: math.nan if v is None else v for k, v in record.items()})
        else:
            exit_code = 0
    run.finish(exit_code=exit_code)


def main() -> None:
    # Inherited sockets and locks must not outlive the trainer.
    os.closerange(LINK + 1, min(os.sysconf("SC_OPEN_MAX"), 1 << 16))
    os.set_inheritable(LINK, False)
    try:
        relay()
    except ImportError as error:
        tell(f"!{error}: run {sys.executable} -m pip install wandb")
        raise
    except Exception as error:
        tell(f"!{error}")
        raise


if __name__ == "__main__":
    main()
