"""`mix`: each group alone, and then all of them at once.

Each group is a run of its own, with its own supervisor and MPI job, so that one's death or stall cannot be taken for
another's. They share the zero of their clocks, and one signal starts them all when their ranks are ready.
"""

import contextlib
import math
import time

import msgspec
from msgspec.structs import replace

from feedbench.engine.jobs.caveats import with_doubts
from feedbench.engine.jobs.metrics import Status
from feedbench.engine.plan.group import Group
from feedbench.engine.planning.mixing import PlannedMix
from feedbench.engine.records import sequence
from feedbench.engine.records.mix import Mix, Overlap
from feedbench.engine.records.result import FINISHED, Result
from feedbench.engine.records.runs import Run
from feedbench.engine.sequences import mix_caveats, overlap
from feedbench.engine.sequences.driver import Driver, SequenceOrders, launch
from feedbench.engine.supervisor import client
from feedbench.engine.supervisor.client import Connection
from feedbench.engine.system import procfs
from feedbench.workloads import units

_PAUSE_S = 0.05
# A tail latency that grew less than this is left to the table.
_TAIL_TIMES = 2
_WORST_FIRST: tuple[Status, ...] = (
    "failed",
    "stalled",
    "stopped",
    "below-threshold",
    "inconclusive",
    "passed",
    "completed",
)


def start(planned: PlannedMix) -> Run:
    options, groups = planned.options, planned.plan.groups
    names = [group.group_name or "" for group in groups]
    mix = Mix(file=str(options.file), duration_s=options.duration or 0, overlaps=dict.fromkeys(names))
    orders = SequenceOrders("mix", msgspec.json.encode(planned.plan), mix=mix, with_baselines=not options.no_baseline)
    return launch(orders, groups[0])


def run_all(driver: Driver, groups: list[Group], orders: SequenceOrders) -> None:
    assert orders.mix
    driver.record.mix, driver.record.planned = orders.mix, len(groups) * (1 + orders.with_baselines)
    # A group's supervisor looks here for this process.
    driver.save()
    baselines: dict[str | None, Run] = {}
    for group in groups if orders.with_baselines else ():
        assert group.mixing
        alone = replace(group, mixing=replace(group.mixing, start_after_s=0, alone=True))
        (baselines[group.group_name],) = at_once(driver, [alone], "alone")
        if driver.broken:
            break
    else:
        runs = at_once(driver, groups, "beside the others")
        for name, run in zip(orders.mix.overlaps, runs, strict=True):
            others = [other for other in runs if other is not run]
            orders.mix.overlaps[name] = overlap.of_run(run, baselines.get(name), others)
    _end(driver, groups)


def at_once(driver: Driver, groups: list[Group], caption: str, until_s: float = math.inf) -> list[Run]:
    """Run these groups, and add their results. One that breaks off after the start leaves the others running."""
    zero_s, runs = procfs.uptime_s(), []
    try:
        for group in groups:
            runs.append(driver.start(group, f"{group.group_name} {caption}", zero_s))
        driver.save()
        with contextlib.ExitStack() as cleanup:
            connections = [cleanup.enter_context(contextlib.closing(Connection(run))) for run in runs]
            started = all(_is_ready(driver, connection) for connection in connections)
            for connection in connections if started else ():
                connection.signal_start()
            while started and not driver.stop_asked and not _is_over(runs) and time.monotonic() < until_s:
                time.sleep(_PAUSE_S)
    finally:
        for run in runs:
            run.request_stop()
    driver.results += map(client.wait, runs)
    return runs


def _is_ready(driver: Driver, connection: Connection) -> bool:
    """Wait until all of a group's ranks wait for the signal. Return False if they never will."""
    while not driver.stop_asked and not isinstance(heard := connection.receive(), Result):
        if heard and heard.snapshot.phase == "waiting":
            return True
    return False


def _is_over(runs: list[Run]) -> bool:
    """Say whether all have ended, or one was stopped, which is meant for them all."""
    ended = [run for run in runs if not run.is_live()]
    return len(ended) == len(runs) or any(run.status() == "stopped" for run in ended)


def _end(driver: Driver, planned: list[Group]) -> None:
    groups = sequence.groups_of(driver.record, driver.results)
    driver.record.caveats = mix_caveats.of_mix(planned, driver.results, groups)
    status = min((group.status for group in groups.values()), key=_WORST_FIRST.index)
    worst = [(name, group) for name, group in groups.items() if group.status == status]
    said = [_loss(name, group.overlap) for name, group in groups.items() if group.overlap]
    if status == "stopped":
        said = ["Stopped on request."]
    elif status not in FINISHED:
        verb = "failed" if status == "failed" else "stalled"
        said = [f"Group {name} {verb}{' alone' * (not each.run_id)}: {each.message}" for name, each in worst] + said
    elif status in ("below-threshold", "inconclusive"):
        said += [f"Group {name}: {group.message}" for name, group in worst]
    driver.record_end(*with_doubts(status, " ".join(said) or "The groups ran to their ends.", driver.record.caveats))


def _loss(name: str, found: Overlap) -> str:
    beside, alone, percent = found.beside, found.alone, found.slowdown_percent
    if percent is None or not alone:
        return f"Group {name} moved {units.rate(beside.bytes_per_s)} beside the others."
    lost = f"lost {percent:.0f}%" if percent >= 0.5 else f"gained {-percent:.0f}%" if percent < -0.5 else "lost none"
    changes = []
    if percent >= 0.5 and alone.au_percent is not None:
        changes.append(f"AU went from {alone.au_percent:.0f}% to {units.percent(beside.au_percent, 0)}")
    for operation, after_s in list(beside.p99_s.items())[:1]:
        if after_s > _TAIL_TIMES * (before_s := alone.p99_s.get(operation, after_s)):
            changes.append(f"{operation} p99 rose from {units.duration(before_s)} to {units.duration(after_s)}")
    return f"Group {name} {lost} of its rate beside the others." + f" Its {', and its '.join(changes)}." * bool(changes)
