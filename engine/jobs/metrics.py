"""The base of every job's figures, and the parts that several jobs' figures share."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import UNSET, Struct, UnsetType

from feedbench.engine.telemetry import latency
from feedbench.engine.telemetry.evidence import Outage
from feedbench.engine.telemetry.operations import Operations
from feedbench.engine.telemetry.snapshot import HostRow
from feedbench.workloads import units

Status = Literal["passed", "below-threshold", "inconclusive", "completed", "failed", "stalled", "stopped", "refused"]
# A label and its text.
Row = tuple[str, str]
# Its first line has the columns' titles.
Table = list[list[str]]
Unit = Literal["bytes", "bytes/s", "seconds", "percent", "count", "per second"]
# Seconds, under names such as "p50" and "max".
Percentiles = dict[str, float]
Histograms = Iterable[Mapping[int, int]]
ColdBy = Literal["evict", "direct", "drop-caches", "size"]

_COLD_BY: dict[ColdBy, str] = {
    "evict": "each file was evicted before it was read",
    "direct": "reads used direct I/O",
    "drop-caches": "it was dropped before the reads",
    "size": "the data is too large to cache",
}
_SHOWN = ("p50", "p90", "p99", "max")
# In the order in which they are shown, each with the figure that holds its bytes.
_OPERATIONS = {
    "open": "",
    **dict.fromkeys(("read", "get"), "read_bytes"),
    **dict.fromkeys(("write", "put"), "written_bytes"),
    **dict.fromkeys(("sync", "close", "metadata"), ""),
}


class Caveat(Struct, frozen=True):
    """A reason not to take a run's figures at face value."""

    # Not a Literal, so that a result with a later release's kinds still opens.
    kind: str
    text: str
    # The run does not show what the storage can do, and so can be neither `passed` nor `completed`.
    inconclusive: bool = False


def one_of_each(caveats: Iterable[Caveat]) -> list[Caveat]:
    """Keep one caveat of each kind: the first that makes a run inconclusive, or else the first."""
    by_kind: dict[str, Caveat] = {}
    for caveat in caveats:
        if caveat.kind not in by_kind or caveat.inconclusive > by_kind[caveat.kind].inconclusive:
            by_kind[caveat.kind] = caveat
    return list(by_kind.values())


class HostDrops(Struct):
    """How dropping the page cache went on one host."""

    host: str
    dropped: int
    error: str | None


class OperationFigures(Struct):
    count: int
    per_s: float | None
    bytes: int
    latency_s: Percentiles | None
    # The sum of their times.
    total_s: float | None = None


class ReportPlot(NamedTuple):
    """A series of a result's own, such as AU by epoch."""

    title: str
    # What is counted along the bottom, such as "Epoch".
    across: str
    unit: Unit
    points: Sequence[tuple[float, float | None]]
    mark: tuple[str, float] | None = None


class Metrics(Struct, kw_only=True):
    """The fields are the JSON's, with their units in their names. A figure that was not measured is None."""

    cache_drops: list[HostDrops] | UnsetType = UNSET
    # Requests that were sent again. None where that cannot be known, as for uploads in parts.
    retries: int | UnsetType | None = UNSET
    operations: dict[str, OperationFigures] | UnsetType = UNSET
    # Operations open at once, summed over the ranks, as a mean over the measured time.
    mean_in_flight: float | UnsetType | None = UNSET
    # The ranks' CPU time inside the measured time.
    cpu_s: float | UnsetType | None = UNSET
    io_engine: str | UnsetType | None = UNSET
    # Whether each large read was scattered over one small buffer or discarded in the kernel, which saves CPU.
    scattered_reads: bool | UnsetType = UNSET
    # Each host's own counters, as means over the seconds in which the ranks worked.
    hosts: list[HostRow] | UnsetType = UNSET
    outages: list[Outage] | UnsetType = UNSET
    # Why summary.json could not be written.
    summary_error: str | UnsetType | None = UNSET

    def figure(self, name: str) -> float | None:
        """Return a number that several loads may have, such as `read_bytes_per_s`."""
        value = getattr(self, name, None)
        return value if type(value) in (int, float) else None

    def numbers(self) -> dict[str, float]:
        """Return the figures that are plain numbers, and were measured."""
        fields = msgspec.structs.asdict(self)
        return {name: value for name, value in fields.items() if type(value) in (int, float)}

    def by_name(self) -> dict[str, float | None]:
        """Return the figures from its lists that a comparison should show, each under a name of its own."""
        return {}

    def measured_s(self, operation: str | None = None) -> float | None:
        """Return the time over which an operation, or any, was measured."""
        return self.figure("wall_s")

    def add_operations(self, seen: Operations) -> None:
        self.operations = {}
        for name in (name for name in _OPERATIONS if name in seen.histograms):
            count, latency_s = merged_requests([seen.histograms[name]])
            seconds, moved = self.measured_s(name), self.figure(_OPERATIONS[name])
            per_s, total_s = seconds and count / seconds, latency.total_s(seen.histograms[name])
            self.operations[name] = OperationFigures(count, per_s, int(moved or 0), latency_s, total_s)
        self.mean_in_flight = seen.busy_s / seconds if (seconds := self.measured_s()) else None
        self.io_engine, self.scattered_reads = "+".join(sorted(seen.engines)) or None, seen.scatters

    def client_rows(self) -> list[Row]:
        """Describe what made the requests, and what that cost."""
        if not self.io_engine:
            return []
        parts, moved = [self.io_engine], (self.figure("read_bytes") or 0) + (self.figure("written_bytes") or 0)
        parts += [f"{self.mean_in_flight:,.1f} requests in flight"] if self.mean_in_flight else []
        parts += [f"{self.cpu_s / moved * 1e9:,.2f} CPU-seconds per GB"] if self.cpu_s and moved else []
        if self.scattered_reads:
            parts += ["bytes discarded in the kernel" if "http" in self.io_engine else "reads scattered over 64 KiB"]
        return [("I/O engine", ", ".join(parts))]

    def tables(self) -> dict[str, Table]:
        """Return what is better shown in columns than in rows, by its title."""
        lines = [
            [name, f"{one.count:,}", "-" if one.per_s is None else f"{one.per_s:,.1f}"]
            + [units.duration(one.latency_s[share]) for share in _SHOWN]
            for name, one in (self.operations or {}).items()
            if one.latency_s
        ]
        return {"Latency by operation": [["Operation", "count", "per second", *_SHOWN], *lines]} if lines else {}

    def rows(self, status: Status) -> list[Row]:
        """Describe the figures, for the terminal, the console and the HTML report."""
        return []

    def plots(self) -> list[ReportPlot]:
        return []

    def table(self) -> list[dict[str, Any]]:
        """Return the CSV's rows, for a run that has no journal."""
        return [msgspec.to_builtins(self)]


class ReadingMetrics(Metrics, kw_only=True):
    """The figures of a job that reads."""

    # The share of the bytes read that came from the client's memory.
    page_cache_percent: float | None = None
    # How the reads were kept cold. None if they were not, or if the client has no cache for them to come from.
    cold_by: ColdBy | None = None

    def cache_rows(self) -> list[Row]:
        if not self.figure("read_bytes"):
            return []
        if self.page_cache_percent is not None:
            text = f"answered {self.page_cache_percent:.0f}% of the reads"
        else:
            text = "was kept out" if self.cold_by else "may have answered any share of the reads"
        return [("Page cache", f"{text}: {_COLD_BY[self.cold_by]}" if self.cold_by else text)]


def merged_requests(histograms: Histograms) -> tuple[int, Percentiles | None]:
    """Return how many requests all ranks made, and their latency."""
    merged: Counter[int] = Counter()
    for histogram in histograms:
        merged.update(histogram)
    return merged.total(), latency.percentiles(merged)


def transfer_rows(
    verb: Literal["Read", "Write"],
    count: int | None,
    rate: float | None = None,
    latency_s: Percentiles | None = None,
    demand: float | None = None,
) -> list[Row]:
    if count is None:
        return []
    text = units.size(count) + (f" at {units.rate(rate)}" if rate else "")
    text += f", against a demand of {units.rate(demand)}" if demand else ""
    rows = [("Read" if verb == "Read" else "Written", text)]
    if latency_s:
        shown = ", ".join(f"{name} {units.duration(latency_s[name])}" for name in _SHOWN)
        rows.append((f"{verb} latency", shown))
    return rows


def step_rows(samples_per_s: float | None, steps: int | None = None, first_s: float | None = None) -> list[Row]:
    rows = [] if samples_per_s is None else [("Samples/s", f"{samples_per_s:,.1f}")]
    first = f", the first after {units.duration(first_s)}" if first_s else ""
    return rows if steps is None else [*rows, ("Steps", f"{steps:,} per rank{first}")]


def epoch_plots(epochs: Sequence[Any], au_target: float | None) -> list[ReportPlot]:
    target = ("target", au_target) if au_target else None
    return [
        ReportPlot("AU by epoch", "Epoch", "percent", [(each.epoch, each.au_percent) for each in epochs], target),
        ReportPlot("Samples by epoch", "Epoch", "per second", [(each.epoch, each.samples_per_s) for each in epochs]),
    ]


def au_sentence(au_percent: float, target_percent: float | None, met: bool) -> str:
    target = "its target" if target_percent is None else f"the {target_percent:g}% target"
    return f"AU {au_percent:.2f}% {'meets' if met else 'is below'} {target}."
