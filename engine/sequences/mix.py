"""`mix`: each group alone, and then all of them at once.

Each group is a run of its own, with its own supervisor and MPI job, so that one's death or stall cannot be taken for
another's. They share the zero of their clocks, and one signal starts them all when their ranks are ready.
"""

import contextlib
import time
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.jobs.caveats import with_doubts
from feedbench.engine.jobs.metrics import Caveat, Status
from feedbench.engine.plan.group import Group
from feedbench.engine.planning.mixing import PlannedMix
from feedbench.engine.records import sequence
from feedbench.engine.records.mix import GroupResult, Mix, Overlap
from feedbench.engine.records.result import FINISHED, Result
from feedbench.engine.records.runs import Run
from feedbench.engine.sequences import overlap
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
    baselines: dict[str | None, Run] = {}
    for group in groups if orders.with_baselines else ():
        assert group.mixing
        alone = replace(group, mixing=replace(group.mixing, start_after_s=0, alone=True))
        (baselines[group.group_name],) = _at_once(driver, [alone], "alone")
        if driver.broken:
            break
    else:
        runs = _at_once(driver, groups, "beside the others")
        for name, run in zip(orders.mix.overlaps, runs, strict=True):
            others = [other for other in runs if other is not run]
            orders.mix.overlaps[name] = overlap.of_run(run, baselines.get(name), others)
    _end(driver)


def _at_once(driver: Driver, groups: list[Group], caption: str) -> list[Run]:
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
            while started and not driver.stop_asked and not _is_over(runs):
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


def _end(driver: Driver) -> None:
    groups = sequence.groups_of(driver.record, driver.results)
    driver.record.caveats = [*_of_the_runs(driver.results, groups), *_of_the_losses(driver.results, groups)]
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
    lost = f"lost {percent:.0f}%" if percent >= 0.5 else "lost none"
    changes = []
    if percent >= 0.5 and alone.au_percent is not None:
        changes.append(f"AU went from {alone.au_percent:.0f}% to {units.percent(beside.au_percent, 0)}")
    for operation, after_s in list(beside.p99_s.items())[:1]:
        if after_s > _TAIL_TIMES * (before_s := alone.p99_s.get(operation, after_s)):
            changes.append(f"{operation} p99 rose from {units.duration(before_s)} to {units.duration(after_s)}")
    return f"Group {name} {lost} of its rate beside the others." + f" Its {', and its '.join(changes)}." * bool(changes)


def _of_the_runs(results: list[Result], groups: dict[str, GroupResult]) -> Iterator[Caveat]:
    """Yield the runs' own caveats. A baseline's matter only where they make its figures doubtful."""
    for result in results:
        is_baseline = result.run_id != groups[result.group or ""].run_id
        for caveat in result.caveats:
            if caveat.inconclusive or not is_baseline:
                yield replace(caveat, text=f"{result.group}{' alone' * is_baseline}: {caveat.text}")


def _of_the_losses(results: list[Result], groups: dict[str, GroupResult]) -> Iterator[Caveat]:
    all_finished = all(group.status in FINISHED for group in groups.values())
    for name, group in groups.items():
        if not group.overlap and all_finished and len(groups) > 1:
            text = f"{name}: No other group was at work while it was. Change start-after, or make the mix longer."
            yield Caveat("no-overlap", text, inconclusive=True)
        elif group.overlap and (percent := group.overlap.others_active_percent) < 100 * overlap.COVERED_SHARE:
            text = (
                f"{name}: The others were at work for only {percent:.0f}% of the time that its loss is measured over, "
                "so the loss while they worked may be larger. Make their work last longer."
            )
            yield Caveat("brief-overlap", text)
    beside = [result for result in results if result.run_id == groups[result.group or ""].run_id]
    hosts = [host for result in beside for host in result.metrics.hosts or ()]
    for host in hosts:
        is_shared = sum(other.host == host.host for other in hosts) > 1
        if is_shared and (host.cpu_percent or 0) >= 100 * thresholds.CPUS_FULL_SHARE:
            text = (
                f"The CPUs of {host.host}, which groups shared, were {units.percent(host.cpu_percent, 0)} busy. So a "
                "loss may be that client's, and not the storage's. Give each group hosts of its own."
            )
            yield Caveat("shared-cpu", text)
            return
