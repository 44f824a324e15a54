"""The figures of a watched job."""

from statistics import median

import msgspec
from msgspec import Struct

from feedbench.engine.jobs.metrics import Metrics, Row, Status, step_rows, transfer_rows
from feedbench.engine.telemetry.finding import time_shares
from feedbench.engine.telemetry.samples import CacheScan, FileSizes
from feedbench.engine.watch.checkpoints import Checkpoint
from feedbench.workloads import units


class WatchedCache(CacheScan):
    limit_bytes: int | None = None


class JobShape(Struct):
    """What a workload needs in order to imitate the job. The figures are for one rank and one step."""

    ranks: int
    workers: int
    step_s: float
    step_bytes: float
    # Only `feedbench.track` measures this.
    data_wait_s: float | None
    files: FileSizes | None
    # By the looks at its ranks.
    data_wait_percent: float | None = None
    # Much of what it read could not be counted, so `step_bytes` is too low.
    counted_in_part: bool = False


class WatchMetrics(Metrics, kw_only=True):
    # These two are the job's own figures, from its output.
    au_percent: float | None = None
    samples_per_s: float | None = None
    steps: int | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    peak_rss_bytes: int | None = None
    cache: WatchedCache | None = None
    storage_read_bytes: int | None = None
    peak_pss_bytes: int | None = None
    steps_per_s: float | None = None
    # The share of the looks at its ranks that showed each activity.
    time_percent: dict[str, float] | None = None
    stack_samples: int = 0
    shape: JobShape | None = None
    # What servers outside the job sent it, and the one that sent most.
    network_read_bytes: int | None = None
    server: str | None = None
    checkpoints: list[Checkpoint] = msgspec.field(default_factory=list)
    checkpoint_time_percent: float | None = None
    more_checkpoints_fit: int | None = None

    def rows(self, status: Status) -> list[Row]:
        rows = (
            [] if self.au_percent is None else [("AU", f"{units.percent(self.au_percent, 2)} (from the job's own log)")]
        )
        rows += step_rows(self.samples_per_s, self.steps)
        if self.steps_per_s:
            rows.append(
                ("Steps/s", f"{self.steps_per_s:,.3g}" if self.steps_per_s < 100 else f"{self.steps_per_s:,.0f}")
            )
        if self.read_bytes is not None:
            stored = self.storage_read_bytes
            source = "" if stored is None else f", of which {units.size(stored)} from storage and the rest from memory"
            rows.append(("Read", units.size(self.read_bytes) + source))
        if self.network_read_bytes:
            rows.append(("Received", f"{units.size(self.network_read_bytes)} from {self.server or 'servers'}"))
        rows += [*transfer_rows("Write", self.written_bytes), *self._checkpoint_rows()]
        if self.peak_pss_bytes:
            rows.append(("Peak memory", f"{units.size(self.peak_pss_bytes)} (PSS, which counts shared pages once)"))
        elif self.peak_rss_bytes:
            rows.append(("Peak RSS", f"{units.size(self.peak_rss_bytes)}, with shared pages counted for each process"))
        if self.time_percent:
            rows.append(("Time", time_shares(self.time_percent)))
        else:
            rows.append(("Time", "cannot tell where it went, because the job was too short"))
        if self.cache:
            rows.append(("Cache at exit", cache_contents(self.cache, self.cache.limit_bytes)))
        return rows

    def _checkpoint_rows(self) -> list[Row]:
        if not (saved := self.checkpoints):
            return []
        size, took = (
            units.size(median(each.bytes for each in saved)),
            units.duration(median(each.duration_s for each in saved)),
        )
        share = units.percent(self.checkpoint_time_percent, 0)
        text = f"{len(saved):,} of about {size} in {took}, which is {share} of the time"
        if self.more_checkpoints_fit is not None:
            text += f"; {self.more_checkpoints_fit:,} more fit on the disk"
        return [("Checkpoints", text)]


def cache_contents(scan: CacheScan, limit_bytes: int | None) -> str:
    limit = f" of {units.size(limit_bytes)}" if limit_bytes else ""
    return f"{units.size(scan.used_bytes)}{limit}, {units.counted(scan.orphaned_shards, 'shard')} counted but not held"
