"""The figures of a watched job."""

from feedbench.engine.jobs.metrics import Metrics, Row, Status, step_rows, transfer_rows
from feedbench.engine.telemetry.samples import CacheScan
from feedbench.workloads import units


class WatchedCache(CacheScan):
    limit_bytes: int | None = None


class WatchMetrics(Metrics, kw_only=True):
    # These two are the job's own figures, from its output.
    au_percent: float | None = None
    samples_per_s: float | None = None
    steps: int | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    peak_rss_bytes: int | None = None
    cache: WatchedCache | None = None

    def rows(self, status: Status) -> list[Row]:
        rows = (
            [] if self.au_percent is None else [("AU", f"{units.percent(self.au_percent, 2)} (from the job's own log)")]
        )
        rows += step_rows(self.samples_per_s, self.steps)
        rows += transfer_rows("Read", self.read_bytes) + transfer_rows("Write", self.written_bytes)
        if self.peak_rss_bytes:
            rows.append(("Peak RSS", units.size(self.peak_rss_bytes)))
        if self.cache:
            rows.append(("Cache at exit", cache_contents(self.cache, self.cache.limit_bytes)))
        return rows


def cache_contents(scan: CacheScan, limit_bytes: int | None) -> str:
    limit = f" of {units.size(limit_bytes)}" if limit_bytes else ""
    return f"{units.size(scan.used_bytes)}{limit}, {units.counted(scan.orphaned_shards, 'shard')} counted but not held"
