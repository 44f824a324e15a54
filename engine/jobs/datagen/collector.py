"""Work out a generation's figures."""

from abc import abstractmethod
from collections.abc import Sequence

from feedbench.engine.jobs.collector import Collector, JobOutcome, LastSeen
from feedbench.engine.jobs.datagen.group import DatagenGroup
from feedbench.engine.jobs.datagen.metrics import DatagenMetrics
from feedbench.engine.jobs.load import AnyGroup
from feedbench.engine.jobs.metrics import Metrics, merged_requests
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.engine.telemetry.samples import Phase
from feedbench.workloads import units


class WritingCollector(Collector[AnyGroup]):
    """The collector of a load whose ranks each write some files once."""

    partial_note = "Data that was not yet flushed counts as written."

    @abstractmethod
    def message(self, files: int) -> str:
        """Say what is there, now that so many files have been written."""

    def phase(self) -> Phase:
        return "generating"

    def completed(self, finished: Sequence[Finished]) -> JobOutcome:
        written, files = sum(rank.written_bytes for rank in finished), sum(rank.files for rank in finished)
        wall_s = max(rank.wall_s for rank in finished)
        requests, latency_s = merged_requests(rank.latency for rank in finished)
        figures = DatagenMetrics(
            written_bytes=written,
            write_bytes_per_s=written / wall_s if written else None,
            files=files,
            write_requests=requests,
            write_latency_s=latency_s,
            wall_s=wall_s,
        )
        return JobOutcome("completed", self.message(files), figures)

    def partial(self, seen: LastSeen) -> Metrics:
        requests, latency_s = merged_requests(seen.latency)
        return DatagenMetrics(
            written_bytes=seen.total("written_bytes"),
            write_bytes_per_s=seen.rate("written_bytes"),
            write_requests=requests,
            write_latency_s=latency_s,
        )


class DatagenCollector(WritingCollector[DatagenGroup]):
    def message(self, files: int) -> str:
        count = self.group.workload.dataset.num_files_train
        resumed = f", {count - files:,} of which were already there" if count > files else ""
        return f"{self.group.folder} holds {units.counted(count, 'file')}{resumed}."


COLLECTOR = DatagenCollector
