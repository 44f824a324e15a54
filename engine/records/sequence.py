"""Runs that one command starts in turn. Their list is a file, so that any console can follow them."""

import contextlib
import os
import signal
from pathlib import Path
from typing import Literal

from msgspec import Struct

from feedbench.engine.records import runs
from feedbench.engine.records.result import Status
from feedbench.engine.records.runs import Run
from feedbench.engine.system import procfs
from feedbench.workloads import stored
from feedbench.workloads.plan import WatchPlan

SequenceKind = Literal["series", "loops", "search"]


class Member(Struct):
    run_id: str
    caption: str


class Sequence(Struct, kw_only=True):
    version: int = 1
    kind: SequenceKind
    # None where it depends on the results.
    planned: int | None
    # The process that starts the runs.
    host: str
    pid: int
    started_s: float
    members: list[Member] = []
    # These come at its end.
    status: Status | None = None
    message: str = ""
    lines: list[str] = []

    def is_live(self) -> bool:
        return not self.status and self.host == os.uname().nodename and procfs.is_alive(self.pid, self.started_s)


def path(folder: Path, name: str) -> Path:
    """`folder` holds the run folders."""
    return folder / "sequences" / f"{name}.json"


def load(file: Path) -> Sequence | None:
    try:
        found: Sequence = stored.decode(file.read_bytes(), Sequence, file)
    except FileNotFoundError:
        return None
    return found


def save(file: Path, sequence: Sequence) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    runs.write_json(file, sequence)


def of(run: Run) -> Sequence | None:
    name = None if isinstance(run.plan, WatchPlan) else run.plan.sequence
    return load(path(run.path.parent, name)) if name else None


def request_stop(run: Run) -> None:
    """The run, and whatever was to come after it."""
    run.request_stop()
    if (sequence := of(run)) and sequence.is_live():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(sequence.pid, signal.SIGTERM)
