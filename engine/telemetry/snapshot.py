"""What a run looks like at one tick."""

from collections.abc import Container, Iterable

from msgspec import Struct

from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.operations import Histogram
from feedbench.engine.telemetry.samples import CacheScan, CacheUse, Death, Lap, Phase, RankSample, Stack, State
from feedbench.engine.telemetry.waits import Link

_FINDINGS_SHOWN = 50
# Worst first: a rank that holds the others up comes before those that only wait.
_STATE_ORDER: dict[State, int] = {"dead": 0, "stopped": 1, "unknown": 2, "done": 4}


class RankRow(Struct, gc=False):
    rank: int
    host: str
    pid: int | None
    state: State
    step: int | None
    read_bytes_per_s: float | None
    write_bytes_per_s: float | None
    rss_bytes: int | None
    cpu_percent: float | None
    io_wait_percent: float | None
    workers: int
    storage_read_bytes_per_s: float | None = None
    pss_bytes: int | None = None
    waits_on: tuple[Link, ...] = ()
    network_read_bytes_per_s: float | None = None

    @property
    def memory_bytes(self) -> int | None:
        return self.pss_bytes or self.rss_bytes


class ServedRow(Struct, gc=False):
    source: str
    per_s: float
    mean_latency_s: float | None
    in_flight: float | None
    busy_percent: float | None


class LinkRow(Struct, gc=False):
    name: str
    received_bytes_per_s: float
    sent_bytes_per_s: float
    speed_bytes_per_s: float | None

    @property
    def bytes_per_s(self) -> float:
        """The link's traffic in its busier direction."""
        return max(self.received_bytes_per_s, self.sent_bytes_per_s)

    @property
    def used_percent(self) -> float | None:
        return 100 * self.bytes_per_s / self.speed_bytes_per_s if self.speed_bytes_per_s else None


class HostRow(Struct):
    host: str
    cpu_percent: float | None
    disk_read_bytes_per_s: float | None
    disk_write_bytes_per_s: float | None
    net_received_bytes_per_s: float | None
    net_sent_bytes_per_s: float | None
    io_pressure_percent: float | None
    memory_free_bytes: int | None
    # Of the fullest file system that is written to.
    disk_free_bytes: int | None
    cache: CacheScan | None
    # What the host's kernel counts of the storage under test.
    storage: list[ServedRow] = []
    links: list[LinkRow] = []


class Totals(Struct):
    epoch: int | None
    step: int | None
    steps: int | None
    au_percent: float | None
    read_bytes_per_s: float | None
    write_bytes_per_s: float | None
    rss_bytes: int | None
    eta_s: float | None
    done_percent: float | None
    read_bytes: int | None
    written_bytes: int | None
    cache: CacheUse | None = None
    overall_au_percent: float | None = None
    storage_read_bytes: int | None = None
    storage_read_bytes_per_s: float | None = None
    pss_bytes: int | None = None
    retries: int | None = None
    # These four are of the last second.
    requests_per_s: float | None = None
    in_flight: float | None = None
    read_latency_s: dict[str, float] | None = None
    # By operation.
    latency_s: dict[str, dict[str, float]] = {}
    # The time that a training rank has spent computing, as a mean over the ranks.
    compute_s: float | None = None
    # What a watched job has received from servers, and the one that has sent most.
    network_read_bytes: int | None = None
    network_read_bytes_per_s: float | None = None
    server: str | None = None

    @property
    def memory_bytes(self) -> int | None:
        return self.pss_bytes or self.rss_bytes

    @property
    def memory_name(self) -> str:
        return "PSS" if self.pss_bytes else "RSS"


class Snapshot(Struct):
    elapsed_s: float
    phase: Phase
    totals: Totals
    ranks: list[RankRow]
    hosts: list[HostRow]
    # The latest few, cleared ones too.
    findings: list[Finding]
    checkpoints: list[Lap]
    # What a watched job is still drawing, such as a progress bar.
    status_lines: list[str] = []
    # By operation, since the start.
    histograms: dict[str, Histogram] = {}


class Detail(Struct):
    """What there is to know of one rank beyond its row."""

    rank: int
    sample: RankSample | None
    latency: dict[int, int]
    stack: Stack | None
    stack_s: float | None
    death: Death | None
    # As `Latencies.width`.
    latency_width: int = 4


def rate_of(moving: Totals | RankRow) -> float | None:
    rates = moving.read_bytes_per_s, moving.write_bytes_per_s, moving.network_read_bytes_per_s
    return None if rates == (None, None, None) else sum(filter(None, rates))


def worst_p99(totals: Totals) -> float | None:
    """Return the 99th percentile of the last second's slowest kind of operation."""
    return max((each["p99"] for each in totals.latency_s.values() if each), default=None)


def latest(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda found: found.state != "cleared")[-_FINDINGS_SHOWN:]


def culprits(findings: Iterable[Finding]) -> set[int]:
    return {rank for found in findings if found.state != "cleared" for rank in found.culprits}


def worst_first(rows: Iterable[RankRow], blamed: Container[int]) -> list[RankRow]:
    """Sort ranks with the worst first. Waits count in tenths, or healthy ranks would change places every second."""

    def badness(row: RankRow) -> tuple[bool, int, float, int]:
        return row.rank not in blamed, _STATE_ORDER.get(row.state, 3), -((row.io_wait_percent or 0) // 10), row.rank

    return sorted(rows, key=badness)
