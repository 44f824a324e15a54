"""Start several runs, from a process of its own that outlives whoever asked for them."""

import contextlib
import fcntl
import math
import os
import signal
import subprocess
import time
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from feedbench.engine.jobs.caveats import with_doubts
from feedbench.engine.jobs.metrics import Status
from feedbench.engine.plan import Plan
from feedbench.engine.plan.group import Group
from feedbench.engine.records import runs, sequence
from feedbench.engine.records.mix import Mix
from feedbench.engine.records.qualification import Qualification
from feedbench.engine.records.result import Result, caveats_of
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import Member, SequenceKind, SequenceRecord, Values
from feedbench.engine.storage import posix
from feedbench.engine.supervisor import client
from feedbench.engine.system import linux, procfs
from feedbench.engine.system.logs import log
from feedbench.workloads.errors import Refusal

_ROOM_TO_GROW_BYTES = 16 << 10


class SequenceOrders(Struct):
    """They go to the process's standard input, because the plan's launcher flags may hold secrets."""

    kind: SequenceKind
    # In JSON. A sweep runs its groups in turn and a mix at once, and a qualification makes its own.
    plan: bytes
    # The number of loops, or the most accelerators that a search tries.
    count: int = 1
    # Why a search tries no more.
    bound: str = ""
    values: list[Values] = []
    # Of a qualification: its `RunOptions` in JSON, and its record, as far as it has come.
    options: bytes = b""
    qualification: Qualification | None = None
    earlier: SequenceRecord | None = None
    mix: Mix | None = None
    with_baselines: bool = True


def start(kind: SequenceKind, plan: Plan, count: int = 1, bound: str = "") -> Run:
    return launch(SequenceOrders(kind, msgspec.json.encode(plan), count, bound), plan.groups[0])


def new_id() -> str:
    return os.urandom(6).hex()


def launch(given: SequenceOrders, group: Group, name: str | None = None) -> Run:
    """Return the first run that it starts, as soon as that has started."""
    assert group.submission.results_dir
    folder, kind = runs.runs_folder(Path(group.submission.results_dir)), given.kind
    file = sequence.path(folder, name or new_id())
    log_file, known = file.with_suffix(".log"), len(given.earlier.members) if given.earlier else 0
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        log_fd = runs.private(str(log_file), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    except OSError as error:
        raise Refusal(f"Cannot write in {folder}: {error.strerror}. Choose another --results-dir.") from None
    with open(log_fd, "wb") as output, open(linux.memfd("feedbench-sequence"), "w+b") as orders:
        # The process keeps this lock, so that one qualification cannot be resumed twice at once.
        if not posix.try_lock(log_fd, fcntl.LOCK_EX):
            raise Refusal(f"The {kind} has just been resumed. Follow it with `feedbench attach {file.stem}`.")
        orders.write(msgspec.msgpack.encode(given))
        orders.seek(0)
        command = linux.python_module("sequences", str(file))
        child = subprocess.Popen(command, stdin=orders, stdout=output, stderr=output, cwd="/", start_new_session=True)
    log.info("Started the %s as pid %d. Its log is %s.", kind, child.pid, log_file)
    try:
        while child.poll() is None and not ((record := sequence.load(file)) and record.members[known:]):
            time.sleep(0.02)
    except KeyboardInterrupt:
        child.terminate()
        raise
    if not (record := sequence.load(file)) or record.pid != child.pid:
        raise Refusal(f"The {kind} could not start. Check that {folder} has room, and see {log_file}.")
    if not record.members:
        raise Refusal(record.message)
    return Run(folder / record.members[min(known, len(record.members) - 1)].run_id)


class Driver:
    """Runs plans one after another, and keeps the sequence's record."""

    def __init__(self, file: Path, kind: SequenceKind, plan: Plan) -> None:
        """Begin a sequence, whose runs each get this plan with a group of their own."""
        self._file, self._plan = file, replace(plan, sequence=file.stem)
        self.stop_asked = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        pid, host = os.getpid(), os.uname().nodename
        self.record = SequenceRecord(
            id=file.stem, kind=kind, planned=None, host=host, pid=pid, started_s=procfs.started_s(pid)
        )
        self.results: list[Result] = []

    def run(self, group: Group, caption: str, until_s: float = math.inf) -> Result:
        """Make one run. It is stopped if it goes on past `until_s`, on the monotonic clock."""
        run = self.start(group, caption, procfs.uptime_s())
        self.save()
        self.results.append(client.wait(run, lambda: self.stop_asked or time.monotonic() > until_s))
        return self.results[-1]

    def start(self, group: Group, caption: str, zero_s: float) -> Run:
        """Start a run whose clock counts from this uptime. Followers learn of it at the next `save`."""
        run = client.start(replace(self._plan, groups=(group,)), self._file.parents[2], zero_s)
        log.info("%s is %s.", run.id, caption)
        self.record.members.append(Member(run.id, caption, together=group.has_neighbours))
        return run

    @property
    def runs(self) -> list[Run]:
        return self.record.runs(self._file.parents[1])

    def save(self) -> None:
        runs.write_json(self._file, self.record)
        # So that its end can still be told if the disk fills.
        with contextlib.suppress(OSError):
            runs.set_aside(self._file, self._file.stat().st_size + _ROOM_TO_GROW_BYTES)

    @property
    def broken(self) -> bool:
        return self.results[-1].status in ("failed", "stalled", "stopped") or self.stop_asked

    def end(self, status: Status, message: str, scored: list[Result]) -> None:
        """Record the sequence's end. `scored` are the runs that its figures come from."""
        self.record.caveats = caveats_of(self.results[-1:] if self.broken else scored)
        if self.broken:
            last = self.results[-1]
            status = last.status if last.status in ("failed", "stalled") else "stopped"
            reason = last.message if last.status == status else "stopped on request."
            message = f"Ended at {self.record.members[-1].caption}: {reason}"
        self.record_end(*with_doubts(status, message, self.record.caveats))

    def record_end(self, status: Status, message: str) -> None:
        log.info("The %s has ended as %s: %s", self.record.kind, status, message)
        runs.write_json(self._file, replace(self.record, status=status, message=message, ended_unix_s=time.time()))

    def _on_signal(self, *_: object) -> None:
        self.stop_asked = True
