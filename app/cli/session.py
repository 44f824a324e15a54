"""Starting a run and staying with it, on the console or in batch, and what signals mean meanwhile."""

import gc
import os
import signal
import sys
import time
from argparse import Namespace
from contextlib import closing
from typing import TYPE_CHECKING, Any

from feedbench.app.cli.batch import Printer
from feedbench.app.output import Output
from feedbench.engine.records import sequence
from feedbench.engine.records.result import EXIT_CODES, Result
from feedbench.engine.records.runs import Run
from feedbench.engine.supervisor import client
from feedbench.engine.system import procfs
from feedbench.engine.telemetry.protocol import Launch, Update
from feedbench.workloads.plan import Plan

if TYPE_CHECKING:
    from feedbench.app.console.app import Console

_BATCH_STALL_TIMEOUT_S = 600
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM)


class Interrupts:
    """From here on, Ctrl-C and SIGTERM are noted and not raised, so that no run is left half started."""

    def __init__(self) -> None:
        self.seen = False
        self.listen()

    def listen(self) -> None:
        """Again after a console, which takes the signals for itself."""
        signal.signal(signal.SIGHUP, lambda *_: None)
        for number in _INTERRUPTS:
            signal.signal(number, self._note)

    def _note(self, *_: object) -> None:
        self.seen = True


def start(plan: Plan, args: Namespace, out: Output, launch: Launch | None = None) -> int:
    interrupts = Interrupts()
    run = client.start(plan, args.results_dir, procfs.started_s(os.getpid()), launch)
    return detach(run, out) if args.detach else follow(run, args, out, interrupts, owned=True)


def detach(run: Run, out: Output) -> int:
    Printer(out, run).started(joining=False)
    return _left(run, out)


def follow(run: Run, args: Namespace, out: Output, interrupts: Interrupts, owned: bool, stay: bool = False) -> int:
    """An interrupt stops a run that is `owned`, and only leaves another. With `stay`, the run is never left."""
    printer = Printer(out, run, args.all_ranks)
    if on_terminal(args):
        console = open_console(args, out, run=run, owned=owned, stay=stay)
        interrupts.listen()
        if console.return_code:
            return console.return_code
        if owned and sequence.of(run):
            return _sequence_outcome(run, out, waiting=console.stopping)
        result = wait(run, interrupts) if stay or console.stopping else run.result()
    else:
        if owned or run.is_live():
            printer.started(joining=not owned)
        result = _print(run, printer, out, interrupts, owned, stay)
    if result is None:
        return _left(run, out)
    printer.result(result)
    return result.exit_code


def follow_one_of_many(run: Run, args: Namespace, out: Output, interrupts: Interrupts) -> Result:
    printer = Printer(out, run, args.all_ranks)
    printer.started(joining=False)
    result = _print(run, printer, out, interrupts, owned=True, stay=True)
    assert result
    printer.result(result, "run-result")
    return result


def open_console(args: Namespace, out: Output, **options: Any) -> "Console":
    """Returns when it has been left."""
    from feedbench.app.console.app import Console

    console = Console(args.results_dir, ascii_only=args.ascii, **options)
    # A full collection would go through all that was imported, and hold up a key for 50 ms.
    gc.freeze()
    console.run()
    out.lines(console.parting_lines)
    return console


def wait(run: Run, interrupts: Interrupts) -> Result:
    """It needs no word from the supervisor, so a run that another release started can be stopped too."""
    while run.is_live():
        if interrupts.seen:
            run.request_stop()
        time.sleep(0.05)
    return client.final_result(run)


def stall_timeout_s(args: Namespace) -> float:
    """Of our own runs. On the console somebody is looking, and decides."""
    given: float | None = args.stall_timeout
    return given if given is not None else 0 if on_terminal(args) and not args.detach else _BATCH_STALL_TIMEOUT_S


def on_terminal(args: Namespace) -> bool:
    wanted = not (args.batch or args.json) and os.environ.get("TERM") != "dumb"
    # A background job that touched the terminal would be stopped for it.
    return wanted and sys.stdout.isatty() and os.isatty(0) and _in_foreground()


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return True


def _print(run: Run, printer: Printer, out: Output, interrupts: Interrupts, owned: bool, stay: bool) -> Result | None:
    with closing(client.Connection(run)) as connection:
        while not isinstance(received := connection.receive(), Result):
            if isinstance(received, Update):
                printer.progress(received.snapshot)
            printer.job_output()
            if interrupts.seen and owned:
                run.request_stop()
            elif interrupts.seen or (out.gone and not stay):
                return None
        return received


def _sequence_outcome(run: Run, out: Output, waiting: bool) -> int:
    while (live := bool((record := sequence.of(run)) and record.is_live())) and waiting:
        time.sleep(0.05)
    # Read again, because it writes its end before it exits.
    record = sequence.of(run)
    assert record
    if not record.status and not live:
        return out.not_run("failed", f"The {record.kind} was cut off: the process that started its runs has gone.")
    if not record.status:
        return _left(Run(run.path.with_name(record.members[-1].run_id)), out)
    out.lines([f"{record.status}: {record.message}", *record.lines])
    return EXIT_CODES[record.status]


def _left(run: Run, out: Output) -> int:
    message = f"The run goes on. Follow it with `feedbench attach {run.id}`, or end it with `feedbench stop {run.id}`."
    return out.answer(message, [message], run_id=run.id, run_dir=str(run.path), detached=True)
