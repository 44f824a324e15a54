"""The supervisor's part of a job: it gathers what the ranks report, and turns that into figures."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, Literal, NamedTuple

from feedbench.engine.diagnosis import pace
from feedbench.engine.diagnosis.finding_tracker import RuleGuard
from feedbench.engine.jobs.dlio_summary import DlioPart
from feedbench.engine.jobs.kind import JobPlan
from feedbench.engine.jobs.metrics import Caveat, Histograms, Metrics, Status
from feedbench.engine.telemetry.finding import Observation
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.engine.telemetry.samples import Lap, Phase, RankSample, Tick
from feedbench.engine.telemetry.snapshot import HostRow, Totals
from feedbench.workloads.plan import OwnPlan


class JobOutcome(NamedTuple):
    """How a job ended whose ranks all finished."""

    status: Status
    message: str
    metrics: Metrics
    # What only the whole run shows.
    observations: tuple[Observation, ...] = ()
    caveats: tuple[Caveat, ...] = ()


class LastSeen(NamedTuple):
    """What the probes saw of a job. For one that was stopped or failed, it is all there is."""

    # The earliest tick at which the ranks were working, and the latest tick.
    first: Tick | None
    last: Tick | None
    totals: Totals | None
    hosts: list[HostRow]
    latency: Histograms

    def total(self, name: str) -> Any:
        return getattr(self.totals, name, None)

    def rate(self, counter: Literal["read_bytes", "written_bytes"]) -> float | None:
        if not self.first or not self.last or (seconds := self.last.elapsed_s - self.first.elapsed_s) <= 0.5:
            return None
        before, after = (sum(getattr(rank, counter) or 0 for rank in tick.ranks) for tick in (self.first, self.last))
        return float(after - before) / seconds

    def cached_percent(self, plan: OwnPlan) -> float | None:
        return page_cache_percent(plan, self.last.ranks if self.last else [])


class Collector(ABC, Generic[JobPlan]):
    # Added to the caveat of a run that did not reach its end.
    partial_note = ""

    def __init__(self, plan: JobPlan) -> None:
        self.plan = plan

    @abstractmethod
    def phase(self) -> Phase:
        """Name what the ranks are doing, once they have started."""

    @abstractmethod
    def completed(self, finished: Sequence[Finished], guard: RuleGuard) -> JobOutcome:
        """`finished` has each rank's last report, in the order of the ranks."""

    @abstractmethod
    def partial(self, seen: LastSeen) -> Metrics:
        """Return the figures of a run that was stopped or failed."""

    def hear(self, rank: int, data: bytes, elapsed_s: float) -> None:
        """Take what a rank passed to `Link.report`. A job whose ranks report something overrides this."""
        raise NotImplementedError

    def laps(self) -> list[Lap]:
        return []

    def add_last_sample(self, figures: Any, seen: LastSeen) -> None:
        """Add what only the probes' last sample shows, which is taken after the job has ended."""
        return

    def dlio_summary(self, figures: Any) -> DlioPart | None:
        return None


def page_cache_percent(plan: OwnPlan, ranks: Sequence[Finished | RankSample]) -> float | None:
    """Return the share of these ranks' reads that the page cache answered, if that can be known."""
    fetched = [rank.fetched_bytes for rank in ranks if rank.fetched_bytes is not None]
    read = sum(rank.read_bytes or 0 for rank in ranks)
    return pace.cached_percent(plan, read, sum(fetched) if len(fetched) == len(ranks) else None) if read else None
