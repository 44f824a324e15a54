"""Starting several runs in turn: in this process, or in one of its own that outlives the console."""

import os
import time
import traceback
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from feedbench.app.cli import session
from feedbench.app.output import Output, let_go_of_the_terminal
from feedbench.app.reports import summary
from feedbench.engine.jobs import caveats
from feedbench.engine.records import runs, sequence
from feedbench.engine.records.result import EXIT_CODES, Result, Status
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import Member, Sequence, SequenceKind
from feedbench.engine.supervisor import client
from feedbench.engine.system import procfs
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan


class Driver:
    """Runs plans one after another, and ends in one result that lists them all."""

    def __init__(self, file: Path, kind: SequenceKind, planned: int | None, args: Namespace, out: Output) -> None:
        self._file, self._args, self._out = file, args, out
        self._interrupts = session.Interrupts()
        pid, host = os.getpid(), os.uname().nodename
        self._record = Sequence(kind=kind, planned=planned, host=host, pid=pid, started_s=procfs.started_s(pid))
        self.results: list[Result] = []

    def run(self, plan: OwnPlan, caption: str) -> Result:
        self._out.lines(["", f"== {caption}"])
        run = client.start(replace(plan, sequence=self._file.stem), self._args.results_dir, procfs.uptime_s())
        self._record.members.append(Member(run.id, caption))
        sequence.save(self._file, self._record)
        self.results.append(session.follow_one_of_many(run, self._args, self._out, self._interrupts))
        return self.results[-1]

    @property
    def broken(self) -> bool:
        return self.results[-1].status in ("failed", "stalled", "stopped") or self._interrupts.seen

    def end(self, status: Status, message: str, lines: list[str], scored: list[Result], **fields: Any) -> int:
        """`scored` are the runs that the figures come from."""
        doubts = caveats.of_results(self.results[-1:] if self.broken else scored)
        lines = [*summary.caveat_lines(doubts), *lines]
        if self.broken:
            last = self.results[-1]
            status = last.status if last.status in ("failed", "stalled") else "stopped"
            reason = last.message if last.status == status else "stopped on request."
            message = f"Ended at {self._record.members[-1].caption}: {reason}"
        self.record_end(status, message, lines)
        self._out.lines(["", f"{status}: {message}", *lines])
        listed = [msgspec.structs.asdict(result) for result in self.results]
        findings = [finding for result in self.results for finding in result.findings]
        self._out.event(
            "result", status=status, message=message, caveats=doubts, runs=listed, findings=findings, **fields
        )
        return EXIT_CODES[status]

    def record_end(self, status: Status, message: str, lines: list[str]) -> None:
        sequence.save(self._file, replace(self._record, status=status, message=message, lines=lines))


def drive(kind: SequenceKind, planned: int | None, args: Namespace, out: Output, work: Callable[[Driver], int]) -> int:
    folder = runs.runs_folder(args.results_dir)
    file = sequence.path(folder, os.urandom(6).hex())
    if not args.detach and not session.on_terminal(args):
        return work(Driver(file, kind, planned, args, out))
    interrupts = session.Interrupts()
    # No thread or socket exists yet, so a fork is safe.
    if not (pid := os.fork()):
        _work_alone(Driver(file, kind, planned, args, out), work)
    while not (record := sequence.load(file)):
        if os.waitpid(pid, os.WNOHANG)[0] and not file.exists():
            raise Refusal(f"Cannot write in {folder}. Choose another --results-dir.")
        time.sleep(0.02)
    if not record.members:
        raise Refusal(record.message)
    first = Run(folder / record.members[0].run_id)
    if args.detach:
        return session.detach(first, out)
    return session.follow(first, args, out, interrupts, owned=True)


def _work_alone(driver: Driver, work: Callable[[Driver], int]) -> NoReturn:
    try:
        os.setsid()
        let_go_of_the_terminal()
        work(driver)
    except (Refusal, OSError) as problem:
        driver.record_end("failed", str(problem), [])
    except Exception as error:
        # Nobody is listening, so a bug's traceback is kept with the sequence.
        driver.record_end("failed", f"feedbench itself failed: {error!r}.", traceback.format_exc().splitlines())
    finally:
        os._exit(0)
