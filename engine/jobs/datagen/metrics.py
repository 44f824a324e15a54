"""The figures of a dataset's generation."""

from feedbench.engine.jobs.metrics import Metrics, Percentiles, Row, Status, transfer_rows


class DatagenMetrics(Metrics, kw_only=True):
    written_bytes: int | None = None
    write_bytes_per_s: float | None = None
    # Those that had to be written.
    files: int | None = None
    write_requests: int | None = None
    write_latency_s: Percentiles | None = None
    # Until the data was on stable storage.
    wall_s: float | None = None

    def rows(self, status: Status) -> list[Row]:
        return transfer_rows("Write", self.written_bytes, self.write_bytes_per_s, self.write_latency_s)


METRICS = DatagenMetrics
