"""All that the command line, the console and Python users ask of the engine: plan, start, follow, stop and load.

Functions import what is slow to load when they are called, so that `datasize` needs no ZeroMQ.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from feedbench.engine.jobs.training.options import TrainingOptions
from feedbench.engine.options.mix_options import MixOptions
from feedbench.engine.options.qualify_options import QualifyOptions
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.options.watch_options import WatchOptions
from feedbench.engine.planning.inspection import Inspection
from feedbench.engine.planning.official import command as official_command
from feedbench.engine.planning.official import installed_command
from feedbench.engine.planning.official_script import script as official_script
from feedbench.engine.planning.planner import Planned, estimate, inspect, size
from feedbench.engine.planning.planner import make as plan
from feedbench.engine.records import sequence
from feedbench.engine.records.events import Event, SequenceEnded
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import request_stop as stop
from feedbench.engine.system import procfs

if TYPE_CHECKING:
    from feedbench.engine.jobs.leftovers import Leftover
    from feedbench.engine.plan.group import Group
    from feedbench.engine.planning.doctor import Checkup
    from feedbench.engine.planning.mixing import PlannedMix
    from feedbench.engine.planning.watching import PlannedWatch
    from feedbench.engine.sequences.qualify.intent import Intent
    from feedbench.engine.supervisor.client import Connection

__all__ = [
    "Inspection",
    "Intent",
    "Planned",
    "PlannedWatch",
    "clean",
    "connect",
    "discard_qualification",
    "doctor",
    "estimate",
    "follow",
    "inspect",
    "installed_command",
    "load",
    "official_command",
    "official_script",
    "plan",
    "plan_mix",
    "plan_official",
    "plan_qualification",
    "plan_sweep",
    "plan_watch",
    "recorded",
    "size",
    "start",
    "start_mix",
    "start_qualification",
    "start_search",
    "start_sweep",
    "stop",
    "wait",
    "wait_for_sequence",
]


def doctor(given: Mapping[str, Any], notify: Notify) -> "Checkup":
    from feedbench.engine.planning.doctor import examine

    return examine(given, notify)


def clean(folder: str, options: RunOptions, remove: bool) -> "list[Leftover]":
    from feedbench.engine.planning import cleaning

    return cleaning.clean(folder, options, remove)


def plan_watch(
    options: WatchOptions, command: list[str], notify: Notify, pid: int | None = None, keep_env: bool = False
) -> "PlannedWatch":
    from feedbench.engine.planning import watching

    return watching.plan(options, command, pid, keep_env, notify)


def plan_official(group: "Group", options: RunOptions, command: list[str]) -> "PlannedWatch":
    """Plan to watch the command that `installed_command` gave."""
    from feedbench.engine.planning import watching

    return watching.plan_official(group, options, command)


def start(planned: "Planned | PlannedWatch", asked_s: float | None = None) -> Run:
    """Start a run, or a sequence of them, and return the first. It goes on if this process ends.

    `asked_s` is the uptime at which the user asked, from which the time to the first step counts.
    """
    from feedbench.engine.sequences import driver
    from feedbench.engine.supervisor import client

    options, asked_s = planned.options, asked_s or procfs.uptime_s()
    if not isinstance(planned, Planned):
        return client.start(planned.plan, options.results_dir, asked_s, planned.launch)
    if options.series or options.loops > 1:
        return driver.start("series" if options.series else "loops", planned.plan, options.loops)
    return client.start(planned.plan, options.results_dir, asked_s)


def start_search(options: RunOptions, notify: Notify) -> Run:
    from feedbench.engine.sequences import search

    return search.start(options, notify)


def start_sweep(options: TrainingOptions, notify: Notify) -> Run:
    from feedbench.engine.sequences import sweep

    return sweep.start(options, notify)


def plan_sweep(options: TrainingOptions, notify: Notify) -> list[sequence.Values]:
    """Check every run of a sweep, and return each one's values."""
    from feedbench.engine.sequences import sweep

    return [values for _, values in sweep.plan_all(options, notify)]


def plan_mix(options: MixOptions, notify: Notify, dry_run: bool = False) -> "PlannedMix":
    from feedbench.engine.planning import mixing

    return mixing.plan(options, notify, dry_run)


def start_mix(planned: "PlannedMix") -> Run:
    from feedbench.engine.sequences import mix

    return mix.start(planned)


def plan_qualification(options: QualifyOptions, notify: Notify) -> "Intent":
    from feedbench.engine.sequences.qualify import intent

    return intent.examine(options, notify)


def start_qualification(planned: "Intent") -> Run:
    from feedbench.engine.sequences.qualify import intent

    return intent.start(planned)


def discard_qualification(planned: "Intent", dry_run: bool) -> str:
    from feedbench.engine.sequences.qualify import intent

    return intent.discard(planned, dry_run)


def follow(run: Run, joining: bool = False) -> Iterator[Event | None]:
    """Yield the events of what `start` began, to its result, and None while nothing happens.

    Somebody who is `joining` follows only this run, and from now on.
    """
    from feedbench.engine.sequences import following

    record = None if joining else sequence.of(run)
    return following.follow_sequence(run, record) if record else following.follow_run(run, joining)


def recorded(run: Run) -> Iterator[Event]:
    from feedbench.engine.sequences import following

    return following.recorded(run)


def connect(run: Run) -> "Connection":
    """Open the link over which a console gets whole snapshots, and one rank's detail."""
    from feedbench.engine.supervisor.client import Connection

    return Connection(run)


def wait(run: Run, stop_wanted: Callable[[], bool] = bool) -> Result:
    from feedbench.engine.supervisor import client

    return client.wait(run, stop_wanted)


def wait_for_sequence(run: Run) -> SequenceEnded | None:
    """Return None at once for a run that is part of no sequence."""
    from feedbench.engine.sequences import following

    return following.wait_for_sequence(run, record) if (record := sequence.of(run)) else None


def load(name: str | None, results_dir: Path | None = None) -> Result | sequence.SequenceResult:
    """Return the result of one ended run, ours or mlpstorage's. `name` is an id, a part of one, or a folder."""
    from feedbench.engine.records import lookup

    record = lookup.only_run(lookup.find(name, results_dir), name)
    if record.group:
        return record.group[1]
    # The folder may have been moved or copied since the result was written.
    return replace(record.result, run_dir=str(record.journal.parent)) if record.journal else record.result
