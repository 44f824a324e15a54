"""The figures of a checkpointing run. DLIO times rank 0 alone, though the slowest rank decides, so both are given."""

import msgspec
from msgspec import Struct

from feedbench.engine.jobs.metrics import Metrics, ReadingMetrics, ReportPlot, Row, Status
from feedbench.workloads import units


class CheckpointTimes(Struct, kw_only=True):
    number: int
    # The first release did not record it.
    bytes: int | None = None
    rank0_s: float
    slowest_s: float
    # The end of a mix cut it short. It counts towards the rates only if it is the first.
    partial: bool = False


class CheckpointMetrics(ReadingMetrics, kw_only=True):
    checkpoint_bytes: int | None = None
    writes: list[CheckpointTimes] = msgspec.field(default_factory=list)
    write_bytes_per_s: float | None = None
    slowest_write_bytes_per_s: float | None = None
    reads: list[CheckpointTimes] = msgspec.field(default_factory=list)
    read_bytes_per_s: float | None = None
    slowest_read_bytes_per_s: float | None = None
    written_bytes: int | None = None
    read_bytes: int | None = None
    # Files that were read and have no stamps, so that damage to them would not show.
    unchecked_files: int | None = None

    def measured_s(self, operation: str | None = None) -> float | None:
        writes = [] if operation in ("read", "get") else self.writes
        reads = [] if operation in ("write", "put", "sync") else self.reads
        return sum(one.slowest_s for one in (*writes, *reads)) or None

    def rows(self, status: Status) -> list[Row]:
        return [*checkpoint_rows(self), *self.cache_rows()]

    def plots(self) -> list[ReportPlot]:
        return [
            ReportPlot(
                f"Checkpoint {name}, by the slowest rank",
                "Checkpoint",
                "seconds",
                [(one.number, one.slowest_s) for one in times],
            )
            for name, times in (("writes", self.writes), ("reads", self.reads))
        ]


def checkpoint_rows(figures: Metrics) -> list[Row]:
    size = figures.figure("checkpoint_bytes")
    rows = [("Checkpoint", units.size(size))] if size else []
    for verb in ("write", "read"):
        if rate := figures.figure(f"{verb}_bytes_per_s"):
            slowest = figures.figure(f"slowest_{verb}_bytes_per_s")
            beside = f", {units.rate(slowest)} by the slowest rank's" if slowest else ""
            rows.append((verb.capitalize(), f"{units.rate(rate)} by rank 0's clock{beside}"))
    return rows


METRICS = CheckpointMetrics
