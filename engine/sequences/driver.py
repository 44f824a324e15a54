"""Start several runs in turn, from a process of its own that outlives whoever asked for them."""

import os
import signal
import subprocess
import time
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from feedbench.engine.jobs.metrics import Status
from feedbench.engine.records import runs, sequence
from feedbench.engine.records.result import Result, caveats_of
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import Member, SequenceKind, SequenceRecord
from feedbench.engine.supervisor import client
from feedbench.engine.system import linux, procfs
from feedbench.engine.system.logs import log
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan


class SequenceOrders(Struct):
    """They go to the process's standard input, because the plan's launcher flags may hold secrets."""

    kind: SequenceKind
    # In JSON.
    plan: bytes
    # The number of loops, or the most accelerators that a search tries.
    count: int = 1
    # Why a search tries no more.
    bound: str = ""


def start(kind: SequenceKind, plan: OwnPlan, count: int = 1, bound: str = "") -> Run:
    """Return the first run, as soon as it has started."""
    assert plan.results_dir
    folder = runs.runs_folder(Path(plan.results_dir))
    file = sequence.path(folder, os.urandom(6).hex())
    log_file = file.with_suffix(".log")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        log_fd = runs.private(str(log_file), os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    except OSError as error:
        raise Refusal(f"Cannot write in {folder}: {error.strerror}. Choose another --results-dir.") from None
    with open(log_fd, "wb") as output, open(linux.memfd("feedbench-sequence"), "w+b") as orders:
        orders.write(msgspec.msgpack.encode(SequenceOrders(kind, msgspec.json.encode(plan), count, bound)))
        orders.seek(0)
        command = linux.python_module("sequences", str(file))
        child = subprocess.Popen(command, stdin=orders, stdout=output, stderr=output, cwd="/", start_new_session=True)
    log.info("Started the %s as pid %d. Its log is %s.", kind, child.pid, log_file)
    try:
        while child.poll() is None and not file.exists():
            time.sleep(0.02)
    except KeyboardInterrupt:
        child.terminate()
        raise
    if not (record := sequence.load(file)):
        raise Refusal(f"The {kind} could not start. Check that {folder} has room, and see {log_file}.")
    if not record.members:
        raise Refusal(record.message)
    return Run(folder / record.members[0].run_id)


class Driver:
    """Runs plans one after another, and keeps the sequence's record."""

    def __init__(self, file: Path, kind: SequenceKind, planned: int | None) -> None:
        self._file = file
        self._stop_asked = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        pid, host = os.getpid(), os.uname().nodename
        self.record = SequenceRecord(kind=kind, planned=planned, host=host, pid=pid, started_s=procfs.started_s(pid))
        self.results: list[Result] = []

    def run(self, plan: OwnPlan, caption: str) -> Result:
        run = client.start(replace(plan, sequence=self._file.stem), self._file.parents[2], procfs.uptime_s())
        log.info("%s is %s.", run.id, caption)
        self.record.members.append(Member(run.id, caption))
        runs.write_json(self._file, self.record)
        self.results.append(client.wait(run, lambda: self._stop_asked))
        return self.results[-1]

    @property
    def broken(self) -> bool:
        return self.results[-1].status in ("failed", "stalled", "stopped") or self._stop_asked

    def end(self, status: Status, message: str, scored: list[Result]) -> None:
        """`scored` are the runs that the figures come from."""
        self.record.caveats = caveats_of(self.results[-1:] if self.broken else scored)
        if self.broken:
            last = self.results[-1]
            status = last.status if last.status in ("failed", "stalled") else "stopped"
            reason = last.message if last.status == status else "stopped on request."
            message = f"Ended at {self.record.members[-1].caption}: {reason}"
        self.record_end(status, message)

    def record_end(self, status: Status, message: str) -> None:
        log.info("The %s has ended as %s: %s", self.record.kind, status, message)
        runs.write_json(self._file, replace(self.record, status=status, message=message))

    def _on_signal(self, *_: object) -> None:
        self._stop_asked = True
