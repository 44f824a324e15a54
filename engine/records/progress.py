"""A run's totals and its time left, followed from tick to tick."""

from collections import deque
from collections.abc import Iterable
from statistics import fmean
from typing import TypeVar

from feedbench.engine.plan import Plan
from feedbench.engine.plan.group import Group
from feedbench.engine.telemetry import latency, rates, snapshot
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.operations import HISTOGRAM_WIDTH, Operations
from feedbench.engine.telemetry.samples import BEFORE_WORK, Tick, total_retries, total_use
from feedbench.engine.telemetry.snapshot import RankRow, Snapshot, Totals

Number = TypeVar("Number", int, float)
_ETA_TICKS = 30


class ProgressTracker:
    """Turns a run's ticks, in order, into snapshots."""

    def __init__(self, plan: Plan) -> None:
        self._subject, self._groups = plan.subject, plan.groups
        self._before: Tick | None = None
        self._progress: deque[tuple[float, float]] = deque(maxlen=_ETA_TICKS)
        self._moved = [0, 0]
        self._stored = self._received = 0
        # Of the whole run.
        self.operations = Operations()
        self._starting_s = self._late_s = 0.0
        self._total_bytes = next((group.total_bytes for group in plan.groups), None)

    def add(self, tick: Tick, findings: Iterable[Finding], recent: Operations | None = None) -> Snapshot:
        """Return a tick's snapshot. `recent` is what our own ranks have asked of the storage since the last."""
        changes = rates.changes(self._before, tick)
        seconds = tick.elapsed_s - self._before.elapsed_s if self._before else tick.hosts[0].clock_s
        self._before = tick
        rows, hosts = rates.rows(changes)
        # Summed from changes, because a watched job's ranks come and go with their counters.
        for change in changes:
            self._moved[0] += change.moved(lambda rank: rank.read_bytes)
            self._moved[1] += change.moved(lambda rank: rank.written_bytes)
        totals, shown = self._totals(tick, rows), snapshot.latest(findings)
        if not self._subject.counts_requests:
            self._stored += sum(change.moved(lambda rank: rank.outside.storage_read_bytes) for change in changes)
            totals.storage_read_bytes_per_s = _total(row.storage_read_bytes_per_s for row in rows)
            totals.storage_read_bytes = None if totals.storage_read_bytes_per_s is None else self._stored
            totals.pss_bytes = _total(row.pss_bytes for row in rows)
            received = sum(change.moved(lambda rank: rank.outside.network_read_bytes) for change in changes)
            self._received += received
            totals.network_read_bytes = None if totals.read_bytes is None else self._received
            if self._received and seconds > 0:
                totals.network_read_bytes_per_s = received / seconds
                busiest = max(tick.ranks, key=lambda rank: rank.outside.network_read_bytes, default=None)
                totals.server = busiest.outside.server if busiest else None
        seen = Snapshot(tick.elapsed_s, tick.phase, totals, rows, hosts, shown, tick.checkpoints, tick.status_lines)
        if recent and seconds > 0:
            self.operations.add(recent)
            # A mix takes its percentiles from these.
            seen.histograms = self.operations.coarse(1 if self._subject.mixing else HISTOGRAM_WIDTH)
            totals.requests_per_s, totals.in_flight = sum(recent.requests.values()) / seconds, recent.busy_s / seconds
            totals.read_latency_s = latency.percentiles(recent.read_latencies())
            totals.latency_s = {name: latency.percentiles(counts) or {} for name, counts in recent.histograms.items()}
        return seen

    def _totals(self, tick: Tick, rows: list[RankRow]) -> Totals:
        ranks = tick.ranks
        measured = any(rank.read_bytes is not None for rank in ranks) or any(self._moved)
        shares = [rank.times.au_percent for rank in ranks if rank.times and rank.times.au_percent is not None]
        totals = Totals(
            epoch=min((rank.epoch for rank in ranks if rank.epoch), default=None),
            step=min((rank.step for rank in ranks if rank.step is not None), default=None),
            steps=None if self._subject.mixing else self._subject.steps,
            au_percent=fmean(shares) if shares else None,
            read_bytes_per_s=_total(row.read_bytes_per_s for row in rows),
            write_bytes_per_s=_total(row.write_bytes_per_s for row in rows),
            rss_bytes=_total(row.rss_bytes for row in rows),
            eta_s=None,
            done_percent=None,
            read_bytes=self._moved[0] if measured else None,
            written_bytes=self._moved[1] if measured else None,
            cache=total_use(rank.cache for rank in ranks) if self._subject.cache_dir else None,
            retries=total_retries(ranks),
        )
        if (logged := tick.logged) and not any(rank.times for rank in ranks):
            totals.epoch, totals.steps, totals.au_percent = logged.epoch, logged.steps, logged.au_percent
            totals.step = logged.step
        for group in self._groups:
            self._add_progress(group, tick, totals)
        return totals

    def _add_progress(self, group: Group, tick: Tick, totals: Totals) -> None:
        skipped = sum(rank.skipped_bytes for rank in tick.ranks)
        if group.shares_steps:
            totals.step = _total(rank.step for rank in tick.ranks)
        worked: float
        left: float
        if group.planned_s:
            self._starting_s = tick.elapsed_s if tick.phase in BEFORE_WORK else self._starting_s
            timed = [rank.times.total_s for rank in tick.ranks if rank.times]
            worked = max(timed, default=tick.elapsed_s - self._starting_s)
            self._late_s = max(self._late_s, worked + group.planned_after_s(totals.epoch) - group.planned_s)
            ended = tick.phase == "ending" and worked - self._late_s > 0.9 * group.planned_s
            left = 0 if ended else max(0, group.planned_s + self._late_s - worked)
        elif self._total_bytes is None:
            worked, left = totals.step or 0, (group.steps or 0) - (totals.step or 0)
        else:
            worked = sum(self._moved)
            left = 0 if totals.step == group.steps else max(0, self._total_bytes - worked - skipped)
        if computed := [rank.times.compute_s for rank in tick.ranks if rank.times]:
            totals.compute_s = fmean(computed)
        if totals.au_percent is not None:
            wall_s = max(rank.times.total_s for rank in tick.ranks if rank.times)
            totals.overall_au_percent = min(100, 100 * (totals.step or 0) * group.step_s / wall_s)
        totals.eta_s = self._eta(tick, worked, left)
        totals.done_percent = 100 * (1 - left / (worked + skipped + left)) if left else 100

    def _eta(self, tick: Tick, worked: float, left: float) -> float | None:
        if tick.phase in BEFORE_WORK:
            return None
        self._progress.append((tick.elapsed_s, worked))
        then, before = self._progress[0]
        return left * (tick.elapsed_s - then) / (worked - before) if worked > before else None


def _total(values: Iterable[Number | None]) -> Number | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
