"""The figures of a data sheet and of a soak."""

import time
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from feedbench.engine.jobs.datasheet.messages import Mounting
from feedbench.engine.jobs.metrics import Percentiles, ReadingMetrics, ReportPlot, Row, Status, Table
from feedbench.workloads import units
from feedbench.workloads.words import some_of


class PointFigures(Struct, kw_only=True):
    """One operation of one point, over all its trials. A `files` point has four."""

    point: str
    operation: str
    request_bytes: int
    # Requests, files or listed names a second: of the middle trial, and of each.
    per_s: float
    bytes_per_s: float | None
    trials_per_s: list[float]
    trial_s: float
    trials_p99_s: list[float]
    latency_s: Percentiles | None
    # Summed over the ranks.
    in_flight: float
    data_bytes: int | None
    # By host, where several took part: the least that it got in a trial.
    least_per_s: dict[str, float]
    # At a given rate: how many trials fell behind it.
    trials_behind: int
    # The client's CPU was full, so the storage may have more to give.
    client_bound: bool
    # Why the figure may not be the storage's.
    doubt: str | None = None

    @property
    def rate(self) -> float:
        return self.bytes_per_s or self.per_s


class Pause(Struct, kw_only=True):
    """A time in a soak in which requests were waiting and none came back."""

    start_s: float
    start_unix_s: float
    duration_s: float
    # From its end until the rate was nearly what it had been. None if it never was.
    recovery_s: float | None
    ended: bool
    # The hosts or ranks whose requests were waiting, unless all were.
    only_on: list[str]

    def described(self) -> str:
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(self.start_unix_s))
        recovered = "the rate did not recover" if self.ended else "it was not over at the end"
        if self.recovery_s is not None:
            recovered = f"recovered {units.duration(self.recovery_s)} later" if self.recovery_s else "recovered at once"
        where = f" on {some_of(self.only_on)}" * bool(self.only_on)
        return f"{self.duration_s:.1f} s{where} from {when}, {units.clock(self.start_s)} into it; {recovered}"


class SoakFigures(Struct, kw_only=True):
    seconds: int
    started_unix_s: float
    # Read and written: in the first tenth, in the last, and in the worst second.
    first_bytes_per_s: float
    last_bytes_per_s: float
    worst_bytes_per_s: float
    worst_at_s: int
    drift_percent: float | None
    pauses: list[Pause]
    # Stretches of equal length, each with its first second and the rate of its worst.
    course: list[tuple[int, float]]
    checked_bytes: int | None = None

    def rows(self) -> list[Row]:
        drift = "" if self.drift_percent is None else f", a drift of {self.drift_percent:+.0f}%"
        first, last, worst = map(units.rate, (self.first_bytes_per_s, self.last_bytes_per_s, self.worst_bytes_per_s))
        rows = [
            ("Soak", f"{units.duration(self.seconds)}: {first} at first and {last} at last{drift}"),
            ("Worst second", f"{worst}, {units.clock(self.worst_at_s)} into it"),
            *(("Pause", pause.described()) for pause in self.pauses),
            *[("Pauses", "none")] * (not self.pauses),
        ]
        checked = f"{units.size(self.checked_bytes)} was read back, and every byte was as it had been written"
        return [*rows, ("Data check", checked)] if self.checked_bytes else rows

    def plot(self) -> ReportPlot:
        return ReportPlot("The soak's rate, by its worst seconds", "Seconds into the soak", "bytes/s", self.course)


class SheetMetrics(ReadingMetrics, kw_only=True):
    points: list[PointFigures] = msgspec.field(default_factory=list)
    soak: SoakFigures | None = None
    # By host.
    mounts: dict[str, Mounting] = msgspec.field(default_factory=dict)
    # Of the whole run, with the laying out of its data.
    read_bytes: int | None = None
    written_bytes: int | None = None
    wall_s: float | None = None

    def by_name(self) -> dict[str, float | None]:
        return by_name(self.points)

    def rows(self, status: Status) -> list[Row]:
        return [*(self.soak.rows() if self.soak else ()), *self.cache_rows()]

    def plots(self) -> list[ReportPlot]:
        return [self.soak.plot()] if self.soak else []

    def tables(self) -> dict[str, Table]:
        lines = [
            [
                each.point + f" {each.operation}" * (not each.request_bytes),
                shown(each, each.per_s),
                spread(each),
                *(units.duration((each.latency_s or {}).get(share)) for share in ("p50", "p99")),
                f"{each.in_flight:,.0f}" if each.in_flight else "-",
            ]
            for each in self.points
        ]
        return {"Points": [["Point", "Rate", "Spread", "p50", "p99", "In flight"], *lines]} if lines else {}


def by_name(points: Sequence[PointFigures]) -> dict[str, float | None]:
    """Name each point's rate as a comparison names a sweep's."""
    named = ((each, each.operation.rpartition("-")[2]) for each in points)
    return {
        f"{each.point}: {f'{verb}_bytes' if each.request_bytes else f'{verb}_operations'}_per_s": each.rate
        for each, verb in named
    }


def shown(figures: PointFigures, per_s: float) -> str:
    """Write a rate in the unit that people use for this operation."""
    if figures.operation in ("read", "write"):
        return units.rate(per_s * figures.request_bytes)
    return f"{per_s:,.0f}/s"


def spread(figures: PointFigures) -> str:
    trials = figures.trials_per_s
    if len(trials) < 2 or not figures.per_s:
        return "1 trial"
    return f"{100 * (max(trials) - min(trials)) / figures.per_s:.0f}% over {len(trials)}"


METRICS = SheetMetrics
