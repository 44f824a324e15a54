"""Work out a verification's figures."""

from collections.abc import Sequence

from feedbench.engine.jobs.collector import Collector, JobOutcome, LastSeen
from feedbench.engine.jobs.metrics import Metrics, merged_requests
from feedbench.engine.jobs.verify.group import VerifyGroup
from feedbench.engine.jobs.verify.metrics import VerifyMetrics
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.engine.telemetry.samples import Phase
from feedbench.workloads import units


class VerifyCollector(Collector[VerifyGroup]):
    def phase(self) -> Phase:
        return "verifying"

    def completed(self, finished: Sequence[Finished]) -> JobOutcome:
        read, wall_s = sum(rank.read_bytes for rank in finished), max(rank.wall_s for rank in finished)
        requests, latency_s = merged_requests(rank.latency for rank in finished)
        figures = VerifyMetrics(
            read_bytes=read,
            read_bytes_per_s=read / wall_s if read else None,
            files=sum(rank.files for rank in finished),
            read_requests=requests,
            read_latency_s=latency_s,
            wall_s=wall_s,
            damaged_files=sum(rank.problem_count for rank in finished),
            problems=sorted(problem for rank in finished for problem in rank.problems),
        )
        files = units.counted(count := self.group.workload.dataset.num_files_train, "file")
        files = files if figures.files == count else f"the first {figures.files:,} of {files}"
        if damaged := figures.damaged_files:
            return JobOutcome("failed", f"{damaged:,} of {files} damaged: {'; '.join(figures.problems[:5])}.", figures)
        if self.group.manifest:
            return JobOutcome("completed", f"Verified {files}: every byte is as it was generated.", figures)
        message = f"Read {files}: none is missing or short. With no manifest, changes cannot be seen."
        return JobOutcome("completed", message, figures)

    def partial(self, seen: LastSeen) -> Metrics:
        requests, latency_s = merged_requests(seen.latency)
        return VerifyMetrics(
            read_bytes=seen.total("read_bytes"),
            read_bytes_per_s=seen.rate("read_bytes"),
            read_requests=requests,
            read_latency_s=latency_s,
        )


COLLECTOR = VerifyCollector
