"""Fit the points of a data sheet into the time that a stage has, run them, and let their rates count."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from feedbench.engine.jobs.datasheet import points as sheet
from feedbench.engine.jobs.datasheet.group import rank_room_bytes
from feedbench.engine.jobs.datasheet.metrics import PointFigures, SheetMetrics
from feedbench.engine.jobs.datasheet.points import Point
from feedbench.engine.options.requirements import LEAST_TRIALS
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.records.result import Result
from feedbench.engine.sequences.qualify.bench import Bench
from feedbench.engine.telemetry.evidence import Evidence
from feedbench.workloads import units
from feedbench.workloads.units import MIB

# Of a run's time, this much is for writing its data, which the storage may take as long again to sync.
_LAYOUT_SHARE = 0.12
# A trial takes this many times its length: for finding its depth, and for its last requests to come back.
_SLACK_TIMES = 1.35
SHORTEST_TRIAL_S, _LONGEST_TRIAL_S = 0.5, 30
# One request of every rank has to be back within this, or a single trial would take too long.
_LONGEST_ROUND_S = 2
_HEADLINES = {"create": "creates_per_s", "stat": "stats_per_s", "list": "listed_per_s", "delete": "deletes_per_s"}


class Measured(NamedTuple):
    options: RunOptions
    result: Result
    metrics: SheetMetrics

    def of(self, point: Point, operation: str | None = None) -> PointFigures | None:
        named = (each for each in self.metrics.points if each.point == str(point))
        return next((each for each in named if operation in (None, each.operation)), None)

    def only(self, *points: Point) -> RunOptions:
        return replace(self.options, point=tuple(map(str, points)))


def least_s(cost: float, trials: int = LEAST_TRIALS, trial_s: float = SHORTEST_TRIAL_S) -> float:
    """Return the time that a run works for, if its points have this cost."""
    return cost * trials * trial_s * _SLACK_TIMES / (1 - 2 * _LAYOUT_SHARE)


def sizes(bench: Bench) -> tuple[int, ...]:
    """Return the request sizes that the room and the storage's speed allow."""
    found, ranks = bench.found, ranks_of(bench)
    rate = max(found.metrics.write_bytes_per_s or 0, found.metrics.read_bytes_per_s or 0)
    most = min(_room_bytes(bench, ranks), max(MIB, _LONGEST_ROUND_S * rate / ranks))
    return tuple(size for size in sheet.SIZES if size <= most) or sheet.SIZES[:1]


def ranks_of(bench: Bench) -> int:
    """Return the qualification's ranks, or fewer if each would have room for less than a few requests."""
    ranks = bench.found.ranks or bench.hosts
    while ranks > bench.hosts and _room_bytes(bench, ranks) < 4 * MIB:
        ranks -= bench.hosts
    return ranks


def measure(
    bench: Bench,
    points: Sequence[Point],
    caption: str,
    until_s: float,
    least_trial_s: float = SHORTEST_TRIAL_S,
    first: bool = False,
) -> Measured:
    """Run these points. Where three trials would be shorter than `least_trial_s`, fewer are made.

    A run that comes `first` makes its three all the same, in the time of the later stages.
    """
    bench.clear()
    work_s, cost = bench.work_s(until_s), sum(point.cost for point in points)
    fitting = (count for count in range(LEAST_TRIALS, 1, -1) if first or least_s(cost, count, least_trial_s) <= work_s)
    trials, shortest_s = next(fitting, 1), max(SHORTEST_TRIAL_S, least_trial_s * first)
    trial_s = min(_LONGEST_TRIAL_S, max(shortest_s, work_s / least_s(cost, trials, 1)))
    limit_s = bench.work_s(bench.end_s) if first else work_s
    options = options_for(bench, points, trial_s, _LAYOUT_SHARE * work_s)
    options = replace(options, trials=trials, time_limit=max(1, limit_s))
    result = bench.run(options, caption, min(bench.end_s, time.monotonic() + 2 * (limit_s + bench.overhead_s)))
    assert isinstance(result.metrics, SheetMetrics)
    doubt = bench.take_caveats(result)
    for figures in result.metrics.points:
        figures.doubt = doubt if figures.operation in ("read", "random-read") else figures.doubt
        _count(bench, figures)
    return Measured(options, result, result.metrics)


def options_for(bench: Bench, points: Sequence[Point], trial_s: float, layout_s: float) -> RunOptions:
    return bench.options(
        "datasheet",
        o_direct=False,
        ranks=ranks_of(bench),
        data_dir=bench.scratch.folder,
        point=tuple(map(str, points)),
        duration=round(trial_s, 2),
        max_size=bench.found.max_bytes,
        layout_time=round(max(SHORTEST_TRIAL_S, layout_s), 1),
    )


def _count(bench: Bench, figures: PointFigures) -> None:
    """Let a point raise the headline figures."""
    point, metrics = sheet.parse(figures.point), bench.found.metrics
    load = f"in requests of {units.size(figures.request_bytes)}"
    if point.part:
        return
    if figures.operation == "write":
        bench.have_written(figures.bytes_per_s, load)
    elif figures.bytes_per_s and figures.bytes_per_s > (metrics.read_bytes_per_s or 0):
        rate, seconds = figures.bytes_per_s, figures.trial_s
        evidence = Evidence(seconds=seconds, bytes_per_s=rate, read_bytes_per_s=rate, requests_per_s=figures.per_s)
        bench.weigh(replace(evidence, doubtful=bool(figures.doubt)), load)
    name = "read_iops" if figures.operation == "random-read" else _HEADLINES.get(figures.operation)
    if name and not figures.doubt:
        setattr(metrics, name, max(figures.per_s, metrics.figure(name) or 0))


def _room_bytes(bench: Bench, ranks: int) -> int:
    return rank_room_bytes(bench.found.max_bytes, ranks, bench.target.backend.is_mounted)
