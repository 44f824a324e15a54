"""The Python API: `feedbench.run`, `feedbench.start` and `feedbench.load`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import msgspec

from feedbench.app.cli import flags, parser
from feedbench.app.output import encoded
from feedbench.app.reports import json_events, prometheus
from feedbench.engine import api, jobs
from feedbench.engine.options import values
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import SequenceResult
from feedbench.engine.system.logs import log
from feedbench.workloads import params
from feedbench.workloads.errors import Refusal

# These say how the command line prints, or start something other than feedbench's own run.
_NOT_ARGUMENTS = (
    "help",
    "json",
    "batch",
    "verbose",
    "ascii",
    "all_ranks",
    "detach",
    "dry_run",
    "what_if",
    "official",
    "html",
    "discard",
)


class StartedRun:
    """A run that has started. It goes on if this process ends, and `feedbench attach` can follow it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.run_id, self.run_dir = run.id, str(run.path)

    def events(self) -> Iterator[dict[str, Any]]:
        """Yield the events as --json prints them. The last one is the result."""
        for event in api.follow(self._run):
            if event and (named := json_events.fields_of(event)):
                yield msgspec.json.decode(encoded(*named))

    def stop(self) -> None:
        """Ask the run to stop, and return at once. Its result then has the figures so far."""
        api.stop(self._run)

    def wait(self) -> Result | SequenceResult:
        """Return the result when the run has ended. That of `loops`, a mix or the like is of all its runs."""
        ended = api.wait_for_sequence(self._run)
        return ended.result if ended else api.wait(self._run)


def start(job: str, /, **arguments: Any) -> StartedRun:
    """Start a job and return at once. The arguments are its flags' long names, as in `num_accelerators=2`.

    Raise `Refusal` if an argument is wrong or a preflight check fails.
    """
    if job not in (*jobs.NAMES, "mix", "qualify"):
        raise Refusal(f"There is no job called {job!r}. The jobs are {', '.join(jobs.NAMES)}, mix and qualify.")
    words, operand = [job], "file" if job == "mix" else None
    if job in jobs.NAMES:
        command = jobs.load_named(job).start_command
        words, operand = [command.family, command.verb], command.operand
    if operand:
        if operand not in arguments:
            raise Refusal(f"A {job} job needs the argument {operand!r}.")
        words.append(os.path.abspath(arguments.pop(operand)))
    known = parser.parse(words)[0].parser
    for name, value in arguments.items():
        flag = "--" + name.replace("_", "-")
        if name in _NOT_ARGUMENTS or not known.knows(flag):
            raise Refusal(f"A {job} job takes no argument {name!r}. The arguments are the flags of `{known.prog}`.")
        words += _words(flag, value, known)
    args, notices = parser.parse(words)
    for notice in notices:
        log.warning(notice)
    # A notebook keeps the last exception, and with it a socket that nobody closed.
    with prometheus.listen(args.prometheus) if args.prometheus else nullcontext() as listener:
        started = _started(job, flags.options_from(args))
        if listener:
            prometheus.serve(listener, started, outlives=True)
    return StartedRun(started)


def run(job: str, /, **arguments: Any) -> Result | SequenceResult:
    """Start a job as `start` does, and return its result. A run that fails returns its result too."""
    started = start(job, **arguments)
    try:
        return started.wait()
    except KeyboardInterrupt:
        # The caller has no handle with which to stop it.
        started.stop()
        started.wait()
        raise


def load(run: str | os.PathLike[str], results_dir: str | os.PathLike[str] | None = None) -> Result | SequenceResult:
    """Return the stored result of a run, which is named by its id or its folder. The folder may be mlpstorage's."""
    return api.load(os.fspath(run), values.typed_path(os.fspath(results_dir)) if results_dir else None)


def _started(job: str, options: Any) -> Run:
    if job == "mix":
        return api.start_mix(api.plan_mix(options, log.warning))
    if job == "qualify":
        return api.start_qualification(api.plan_qualification(options, log.warning))
    return api.start(api.plan(options, log.warning))


def _words(flag: str, value: Any, known: flags.Parser) -> list[str]:
    """Write an argument as the command line would have it, so that both are read by one parser."""
    if value is None or value is False:
        return [f"--no-{flag[2:]}"] if value is False and known.knows(f"--no-{flag[2:]}") else []
    if value is True:
        return [flag]
    if isinstance(value, Mapping):
        value = [f"{key}={params.text(each)}" for key, each in value.items()]
    items = [str(each) for each in value] if isinstance(value, list | tuple) else [str(value)]
    lists = (each for each in known.options_type.declared().values() if isinstance(each.default, tuple))
    if len(items) > 1 and not any(flag in (each.flag, *each.aliases) for each in lists):
        raise Refusal(f"{flag[2:].replace('-', '_')} takes one value, and got {len(items)}. Start a run for each.")
    # A second --hosts would replace the first.
    if flag == "--hosts":
        items = [",".join(" ".join(items).split())] if items else []
    return [f"{flag}={item}" for item in items]
