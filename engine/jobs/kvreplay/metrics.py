"""The figures of a replay."""

from feedbench.engine.jobs.kvcache.metrics import server_rows
from feedbench.engine.jobs.metrics import Percentiles, ReadingMetrics, Row, Status, transfer_rows
from feedbench.workloads import units


class ReplayMetrics(ReadingMetrics, kw_only=True):
    requests: int | None = None
    hit_blocks: int | None = None
    stored_blocks: int | None = None
    evicted_blocks: int | None = None
    # Of the requests' full blocks.
    hit_percent: float | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    read_bytes_per_s: float | None = None
    write_bytes_per_s: float | None = None
    # From when a request was due until all its hits were read. Requests with no hit are left out.
    load_latency_s: Percentiles | None = None
    # These two are None at a speed of 0, where there is no pace to keep. The first is a claim about the storage, and is
    # also None if the run does not show that.
    kept_pace: bool | None = None
    behind_s: float | None = None
    # How many times the trace's own pace it went at.
    speed: float | None = None
    wall_s: float | None = None
    # What a token would take on a real server, where that cannot divide it as far as --tensor-parallel does.
    server_token_bytes: int | None = None

    def rows(self, status: Status) -> list[Row]:
        rows = [] if self.requests is None else [("Requests", f"{self.requests:,}")]
        if self.hit_percent is not None:
            counts = f"{self.hit_blocks:,} read, {self.stored_blocks:,} stored, {self.evicted_blocks:,} evicted"
            rows.append(("Blocks", f"{units.percent(self.hit_percent)} hits: {counts}"))
        if self.load_latency_s:
            shown = (f"{name} {units.duration(self.load_latency_s[name])}" for name in ("p50", "p90", "p99", "max"))
            rows.append(("Loading hits", ", ".join(shown)))
        rows += [("Pace", f"{self.speed:,.2f} times the trace's own")] if self.speed else []
        return [
            *rows,
            *transfer_rows("Read", self.read_bytes, self.read_bytes_per_s),
            *transfer_rows("Write", self.written_bytes, self.write_bytes_per_s),
            *server_rows(self.server_token_bytes),
            *self.cache_rows(),
        ]


METRICS = ReplayMetrics
