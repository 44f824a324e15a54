"""Start a run and stay with it, on the console or in batch, and handle the signals that come meanwhile."""

import gc
import math
import os
import signal
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from feedbench.app.cli import flags
from feedbench.app.cli.batch import Printer
from feedbench.app.output import Output
from feedbench.app.reports import prometheus
from feedbench.engine import api
from feedbench.engine.records import sequence
from feedbench.engine.records.events import SequenceEnded, Started
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.system import procfs

if TYPE_CHECKING:
    from feedbench.app.console.app import Console

_INTERRUPTS = (signal.SIGINT, signal.SIGTERM)


def _nothing() -> None:
    pass


class Interrupts:
    """From here on, Ctrl-C and SIGTERM are noted and not raised, so that no run is left half started."""

    def __init__(self) -> None:
        self.seen = False
        self.listen()

    def listen(self) -> None:
        """Call this again after a console, which takes the signals for itself."""
        signal.signal(signal.SIGHUP, lambda *_: None)
        for number in _INTERRUPTS:
            signal.signal(number, self._note)

    def _note(self, *_: object) -> None:
        self.seen = True


def start(planned: "api.Planned | api.PlannedWatch", args: Namespace, out: Output) -> int:
    interrupts = Interrupts()
    return stay_with(api.start(planned, procfs.started_s(os.getpid())), args, out, interrupts)


def stay_with(
    run: Run, args: Namespace, out: Output, interrupts: Interrupts, before_result: Callable[[], None] = _nothing
) -> int:
    """Follow a run that this command has started, unless it is to be detached."""
    if not args.detach:
        return follow(run, args, out, interrupts, owned=True, before_result=before_result)
    if args.listener:
        prometheus.serve(args.listener, run, outlives=True)
    Printer(out).show(Started(run))
    return _left(run, out, whole=True)


def follow(
    run: Run,
    args: Namespace,
    out: Output,
    interrupts: Interrupts,
    owned: bool,
    stay: bool = False,
    whole: bool = False,
    before_result: Callable[[], None] = _nothing,
) -> int:
    """Follow a run to its end. An interrupt stops one that is `owned`; with `stay`, the run is never left.

    The runs that come after it in a sequence are followed too, if it is owned or the `whole` was asked for.
    """
    whole = whole or owned
    server = prometheus.serve(args.listener, run, outlives=owned) if args.listener else None
    if on_terminal(args):
        end = _follow_on_console(run, args, out, interrupts, owned, stay, whole)
    else:
        end = _follow_in_batch(run, args, out, interrupts, owned, stay, whole)
    if not isinstance(end, Result | SequenceEnded):
        return end or _left(run, out, whole)
    before_result()
    # The console has shown the tables, and they would push the verdict off a small terminal.
    Printer(out, args.all_ranks, tables=not on_terminal(args)).show(end)
    if server:
        _wait_for_last_scrape(server, out, interrupts)
    return (end if isinstance(end, Result) else end.result).exit_code


def _wait_for_last_scrape(server: subprocess.Popen[bytes], out: Output, interrupts: Interrupts) -> None:
    """Wait for the metrics server, which ends once Prometheus has the verdict, or at once if nobody scrapes."""
    interrupts.seen, tell_at_s = False, time.monotonic() + 3
    while server.poll() is None and not interrupts.seen:
        time.sleep(0.05)
        if time.monotonic() > tell_at_s:
            tell_at_s = math.inf
            out.notice("Waiting up to a minute for Prometheus to scrape the verdict. Ctrl-C ends the wait.")
    server.terminate()
    server.wait()


def _follow_in_batch(
    run: Run, args: Namespace, out: Output, interrupts: Interrupts, owned: bool, stay: bool, whole: bool
) -> Result | SequenceEnded | None:
    printer, stopping, record = Printer(out, args.all_ranks, args.verbose), False, sequence.of(run) if whole else None
    if not owned and not (record or run).is_live():
        return api.wait_for_sequence(run) if record else run.final_result()
    stay = stay or (owned and bool(record))
    for event in api.follow(run, joining=not whole):
        if isinstance(event, Result | SequenceEnded):
            # The rest of the log.
            printer.show(None)
            return event
        printer.show(event)
        if (interrupts.seen and not owned) or (out.gone and not stay):
            break
        if interrupts.seen and not stopping:
            stopping = True
            api.stop(run)
    return None


def _follow_on_console(
    run: Run, args: Namespace, out: Output, interrupts: Interrupts, owned: bool, stay: bool, whole: bool
) -> Result | SequenceEnded | int | None:
    """Follow a run on the console. Return its outcome, or the exit code of a console that has failed."""
    console = open_console(args, out, run=run, owned=owned, stay=stay)
    interrupts.listen()
    if console.return_code:
        return console.return_code
    if whole and (record := sequence.of(run)):
        return api.wait_for_sequence(run) if console.stopping or not record.is_live() else None
    return api.wait(run, lambda: interrupts.seen) if stay or console.stopping else run.result()


def open_console(args: Namespace, out: Output, **options: Any) -> "Console":
    """Run the console, and return when the user has left it."""
    from feedbench.app.console.app import Console

    console = Console(args.results_dir, ascii_only=args.ascii, **options)
    # A full collection would go through all that was imported, and hold up a key for 50 ms.
    gc.freeze()
    console.run()
    out.lines(console.parting_lines)
    return console


def options_from(args: Namespace) -> Any:
    """Return the options of a command that starts runs and follows them."""
    options = flags.options_from(args)
    return replace(options, stall_timeout=0) if is_attended(args) and options.stall_timeout is None else options


def is_attended(args: Namespace) -> bool:
    """Say whether somebody is looking, who decides when a stalled run is to be stopped."""
    return on_terminal(args) and not args.detach


def on_terminal(args: Namespace) -> bool:
    wanted = not (args.batch or args.json or args.verbose) and os.environ.get("TERM") != "dumb"
    # A background job that touched the terminal would be stopped for it.
    return wanted and sys.stdout.isatty() and os.isatty(0) and _in_foreground()


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return True


def _left(run: Run, out: Output, whole: bool) -> int:
    group = sequence.id_of(run)
    name = (whole and group) or run.id
    message = f"The run goes on. Follow it with `feedbench attach {name}`, or end it with `feedbench stop {name}`."
    return out.answer(message, [message], run_id=run.id, run_dir=str(run.path), sequence_id=group, detached=True)
