"""The figures of a dataset's verification."""

import msgspec

from feedbench.engine.jobs.metrics import Percentiles, ReadingMetrics, Row, Status, transfer_rows


class VerifyMetrics(ReadingMetrics, kw_only=True):
    read_bytes: int | None = None
    read_bytes_per_s: float | None = None
    files: int | None = None
    read_requests: int | None = None
    read_latency_s: Percentiles | None = None
    wall_s: float | None = None
    damaged_files: int | None = None
    # The first few of each rank, each a sentence that names a file.
    problems: list[str] = msgspec.field(default_factory=list)

    def rows(self, status: Status) -> list[Row]:
        read = transfer_rows("Read", self.read_bytes, self.read_bytes_per_s, self.read_latency_s)
        return [*read, *self.cache_rows(), *(("Damaged", problem) for problem in self.problems)]


METRICS = VerifyMetrics
