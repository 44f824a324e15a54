"""A source of samples, as the supervisor needs it: a group of our own ranks, or a job that we only watch."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from feedbench.engine.jobs.metrics import Caveat, Histograms, Metrics, Status
from feedbench.engine.jobs.verdict import Judgement
from feedbench.engine.supervisor.work_log import WorkLog
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.operations import Operations
from feedbench.engine.telemetry.protocol import Gone, Reported, ToProbe
from feedbench.engine.telemetry.samples import Death, HostSample, Tick
from feedbench.engine.telemetry.snapshot import Snapshot


class Ending(NamedTuple):
    status: Status
    message: str
    metrics: Metrics | None = None
    caveats: tuple[Caveat, ...] = ()
    job_exit_code: int | None = None


class Source(ABC):
    # It goes on without a host that is lost. It is then started on this host, which needs a probe in any case.
    outlives_hosts = False
    # How long the probe may take over its last sample.
    last_sample_s: float = 5
    # How long ranks that are cut short get to tidy up.
    grace_s: float = 0
    # Of a group of a mix.
    work: WorkLog | None = None

    @abstractmethod
    def launch(self, probe_pids: list[int]) -> ToProbe:
        """Start the job, and return the probe's orders."""

    @abstractmethod
    def hear(self, host: str, message: Reported | Death | Gone, elapsed_s: float) -> None: ...

    @abstractmethod
    def tick(self, hosts: list[HostSample], elapsed_s: float, last: bool) -> Tick: ...

    @abstractmethod
    def deaths(self) -> list[Death]:
        """Return those that are causes, and not consequences. The list only grows."""

    @abstractmethod
    def ending(self) -> Ending | None:
        """Say how the job has ended, or return None while it goes on."""

    def interrupt(self, ending: Ending) -> Ending:
        """Begin to stop the job. This comes before the last sample."""
        return ending

    @abstractmethod
    def wind_down(self, in_order: bool) -> list[int]:
        """End what is left of the job, and return the pids that would not die.

        `in_order` says that every probe sent its last sample, and so has given its ranks their time to tidy up.
        """

    @abstractmethod
    def figures(
        self, ending: Ending, last: Snapshot | None, latency: Histograms, operations: Operations
    ) -> Metrics: ...

    @abstractmethod
    def judge(self, ending: Ending, figures: Metrics, stalls: list[Finding]) -> Judgement:
        """Give the run its verdict, now that the last sample is in."""
