"""The figures of a training run."""

import msgspec
from msgspec import UNSET, Struct, UnsetType

from feedbench.engine.jobs.metrics import (
    Percentiles,
    ReadingMetrics,
    ReportPlot,
    Row,
    Status,
    Table,
    epoch_plots,
    step_rows,
    transfer_rows,
)
from feedbench.workloads import units

_SPLIT = {"compute_s": "compute", "io_wait_s": "I/O wait", "sync_wait_s": "sync wait", "overhead_s": "overhead"}
_RANKS_LISTED = 8
LIMITS = {
    "compute": "the accelerators' compute time: the storage kept up",
    "storage": "the storage",
    "client-cpu": "this client's CPU",
    "network": "the client's link",
    "slow-rank": "a slow rank",
}
# Another way of counting AU is shown only if it differs from the official one by more than this.
_NOTABLE_POINTS = 2


class EpochFigures(Struct, kw_only=True):
    """The four rates are None for an epoch of one step, because AU leaves the first step out."""

    epoch: int
    au_percent: float | None = None
    nominal_au_percent: float | None = None
    sustained_au_percent: float | None = None
    samples_per_s: float | None = None
    read_bytes: int
    wall_s: float


class RankFigures(Struct):
    rank: int
    compute_s: float
    io_wait_s: float
    sync_wait_s: float
    overhead_s: float
    read_bytes: int


class CacheFigures(Struct, kw_only=True):
    """What the readers did with the node-local cache, and what the fullest host's cache held at the end."""

    hits: int
    misses: int
    fetched_bytes: int
    evicted_bytes: int
    used_bytes: int | None
    pinned_bytes: int | None
    shards: int | None
    pinned_shards: int | None
    hit_percent: float | None
    consumed_bytes: int | None
    limit_bytes: int | None


class TrainingMetrics(ReadingMetrics, kw_only=True):
    # By the rules' formula.
    au_percent: float | None = None
    # With the planned compute time in place of the measured.
    nominal_au_percent: float | None = None
    # What the rate at which the data arrived would support in an epoch of any length.
    sustained_au_percent: float | None = None
    samples_per_s: float | None = None
    # Over the epochs' whole time, first steps and pauses included.
    overall_au_percent: float | None = None
    au_threshold_percent: float | None = None
    steps: int | None = None
    read_bytes: int | None = None
    read_bytes_per_s: float | None = None
    demanded_bytes_per_s: float | None = None
    read_requests: int | None = None
    read_latency_s: Percentiles | None = None
    wall_s: float | None = None
    epochs: list[EpochFigures] = msgspec.field(default_factory=list)
    ranks: list[RankFigures] = msgspec.field(default_factory=list)
    # A key of LIMITS, or None if the run cannot tell.
    limited_by: str | None = None
    slow_ranks: list[int] = msgspec.field(default_factory=list)
    cache: CacheFigures | UnsetType = UNSET
    time_to_first_step_s: float | None = None

    def rows(self, status: Status) -> list[Row]:
        rows = [
            *self._au_rows(),
            *step_rows(self.samples_per_s, self.steps, self.time_to_first_step_s),
            *transfer_rows(
                "Read", self.read_bytes, self.read_bytes_per_s, self.read_latency_s, self.demanded_bytes_per_s
            ),
        ]
        rows += self.cache_rows()
        if cache := self.cache:
            held = f"{units.size(cache.used_bytes)} of {units.size(cache.limit_bytes)}"
            rows.append(
                ("Cache", cache_use(cache.hit_percent, cache.fetched_bytes, cache.consumed_bytes, cache.evicted_bytes))
            )
            rows.append(("Cache at exit", f"{held}, {units.size(cache.pinned_bytes)} pinned"))
        return rows

    def tables(self) -> dict[str, Table]:
        """Add a table of the ranks: all together first, and then those that waited longest for I/O."""
        worst = sorted(self.ranks, key=lambda rank: -rank.io_wait_s)[:_RANKS_LISTED]
        groups = {"all": self.ranks} if len(self.ranks) > 1 else {}
        groups |= {str(rank.rank): [rank] for rank in sorted(worst, key=lambda rank: rank.rank)}
        lines = []
        for label, ranks in groups.items():
            seconds = [sum(getattr(rank, name) for rank in ranks) for name in _SPLIT]
            lines.append([label, *(units.percent(100 * part / sum(seconds)) for part in seconds)])
        return super().tables() | ({"Where the time went": [["Rank", *_SPLIT.values()], *lines]} if lines else {})

    def plots(self) -> list[ReportPlot]:
        return epoch_plots(self.epochs, self.au_threshold_percent)

    def _au_rows(self) -> list[Row]:
        if self.au_percent is None:
            return []
        rows = [("AU", units.percent(self.au_percent, 2))]
        for label, percent, meaning in (
            ("Nominal AU", self.nominal_au_percent, "with the configured compute time, which the client overslept"),
            ("Overall AU", self.overall_au_percent, "with first steps and pauses counted"),
        ):
            if percent is not None and self.au_percent - percent > _NOTABLE_POINTS:
                rows.append((label, f"{units.percent(percent, 2)}, {meaning}"))
        return rows


def cache_use(hit_percent: float | None, fetched: int, consumed: int | None, evicted: int) -> str:
    moved = f"fetched {units.size(fetched)} for {units.size(consumed)} read"
    return f"{units.percent(hit_percent, 0)} hits, {moved}, evicted {units.size(evicted)}"


METRICS = TrainingMetrics
