"""The supervisor's part of a job: it gathers what the ranks report, and turns that into figures."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, Literal, NamedTuple

from feedbench.engine.diagnosis.laggards import Spent
from feedbench.engine.diagnosis.stretch import Stretch
from feedbench.engine.jobs.dlio_summary import DlioPart
from feedbench.engine.jobs.load import AnyGroup
from feedbench.engine.jobs.metrics import Caveat, Histograms, Metrics, Status
from feedbench.engine.telemetry.conclusion import Conclusion
from feedbench.engine.telemetry.evidence import Evidence
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.engine.telemetry.samples import Lap, Phase, Tick
from feedbench.engine.telemetry.snapshot import HostRow, Totals


class JobOutcome(NamedTuple):
    """How a job ended whose ranks all finished, before it is asked whether the storage bears that out."""

    status: Status
    message: str
    metrics: Metrics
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


class Collector(ABC, Generic[AnyGroup]):
    # Added to the caveat of a run that did not reach its end.
    partial_note = ""

    def __init__(self, group: AnyGroup) -> None:
        self.group = group

    @abstractmethod
    def phase(self) -> Phase:
        """Name what the ranks are doing, once they have started."""

    @abstractmethod
    def completed(self, finished: Sequence[Finished]) -> JobOutcome:
        """Work out the outcome from each rank's last report, in the order of the ranks."""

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

    def stretch(self, figures: Any, finished: Sequence[Finished]) -> Stretch | None:
        """Say how the ranks spent the whole run. A job that returns None gets no conclusion."""
        return None

    def concluded(self, figures: Any, evidence: Evidence, conclusion: Conclusion) -> str:
        """Put what follows from the conclusion into the figures, and return what it adds to the message."""
        return ""

    def dlio_summary(self, figures: Any) -> DlioPart | None:
        return None


def stretch_of_requests(finished: Sequence[Finished], seconds: float, target_share: float | None = None) -> Stretch:
    """Describe a run whose ranks do nothing but make requests, and took so many seconds over them."""
    ranks = [
        Spent(
            rank,
            compute=0,
            io_wait=1,
            sync_wait=0,
            readers=None,
            cpu=(record.cpu_s or 0) / seconds,
            bytes_per_s=(record.read_bytes + record.written_bytes) / seconds,
            in_flight=record.busy_s / seconds,
        )
        for rank, record in enumerate(finished)
    ]
    return Stretch(seconds, ranks, target_share=target_share)
