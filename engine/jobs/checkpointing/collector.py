"""Gather each rank's time for each checkpoint, and work out the rates."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal

import msgspec

from feedbench.engine.diagnosis.stretch import Stretch
from feedbench.engine.jobs.checkpointing.group import CheckpointGroup
from feedbench.engine.jobs.checkpointing.messages import Checkpointed
from feedbench.engine.jobs.checkpointing.metrics import CheckpointMetrics, CheckpointTimes
from feedbench.engine.jobs.collector import Collector, JobOutcome, LastSeen, stretch_of_requests
from feedbench.engine.jobs.dlio_summary import DlioPart, mean_and_stdev
from feedbench.engine.jobs.metrics import Caveat, Metrics
from feedbench.engine.system.mounts import IN_MEMORY
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.engine.telemetry.samples import Lap, Phase
from feedbench.workloads import units
from feedbench.workloads.units import GIB

_DECODER = msgspec.msgpack.Decoder(Checkpointed)
_LAPS = 10


class CheckpointCollector(Collector[CheckpointGroup]):
    def __init__(self, group: CheckpointGroup) -> None:
        super().__init__(group)
        self._by_rank: list[list[Checkpointed]] = [[] for _ in range(group.ranks)]

    def phase(self) -> Phase:
        turn = self._done() % self.group.steps if self.group.mixing else self._done()
        return "loading" if turn >= self.group.workload.checkpoint.num_checkpoints_write else "saving"

    def hear(self, rank: int, data: bytes, elapsed_s: float) -> None:
        self._by_rank[rank].append(_DECODER.decode(data))

    def laps(self) -> list[Lap]:
        latest = self._times(since=max(0, self._done() - _LAPS))
        return [Lap(saving, times.number, times.slowest_s, times.bytes) for saving, times in latest]

    def completed(self, finished: Sequence[Finished]) -> JobOutcome:
        group = self.group
        written, read = sum(rank.written_bytes for rank in finished), sum(rank.read_bytes for rank in finished)
        figures = self._figures(written, read)
        size, planned = (
            max(each.bytes or 0 for each in (*figures.writes, *figures.reads)),
            group.sharding.checkpoint_bytes,
        )
        writes, reads = (sum(not each.partial for each in times) for times in (figures.writes, figures.reads))
        message = f"Wrote {writes} and read {units.counted(reads, 'checkpoint')} of {units.size(max(size, planned))}."
        for cut in (each for each in (*figures.writes, *figures.reads) if each.partial):
            message += f" The mix ended {units.size(cut.bytes)} into one more."
        if size > 1.01 * planned:
            message += f" The files that were read are larger than the plan's {units.size(planned)}."
        if unchecked := figures.unchecked_files:
            message += f" {units.counted(unchecked, 'file')} had no stamps of feedbench's, and went unchecked."
        elif figures.reads:
            message += " Every stamp came back as it was written."
        return JobOutcome("completed", message, figures, tuple(self._caveats()))

    def stretch(self, figures: CheckpointMetrics, finished: Sequence[Finished]) -> Stretch:
        return stretch_of_requests(finished, figures.measured_s() or finished[0].wall_s)

    def partial(self, seen: LastSeen) -> Metrics:
        return self._figures(seen.total("written_bytes"), seen.total("read_bytes"))

    def dlio_summary(self, figures: CheckpointMetrics) -> DlioPart:
        size = self.group.sharding.checkpoint_bytes
        metric = {"checkpoint_size_GB": size / GIB}
        for verb, times in (("save", figures.writes), ("load", figures.reads)):
            if times:
                metric |= mean_and_stdev(verb + "_checkpoint_duration_{}_seconds", [one.rank0_s for one in times])
                rates = [(one.bytes or size) / GIB / one.rank0_s for one in times]
                metric |= mean_and_stdev(verb + "_checkpoint_io_{}_GB_per_second", rates)
        # DLIO writes its defaults for the dataset that such a run does not have.
        return DlioPart(num_files_train=8, num_samples_per_file=1, epochs=0, data_bytes=size, metric=metric)

    def _caveats(self) -> Iterator[Caveat]:
        group = self.group
        buffered = (
            group.target.backend.has_page_cache
            and not group.target.direct
            and group.target.file_system not in IN_MEMORY
        )
        if group.writes and buffered and not group.workload.checkpoint.fsync:
            text = "Nothing was synced, so the write rate is the client's memory's. Leave checkpoint.fsync=false out."
            yield Caveat("unsynced", text, inconclusive=True)

    def _done(self) -> int:
        return min(map(len, self._by_rank))

    def _times(self, since: int = 0) -> Iterator[tuple[bool, CheckpointTimes]]:
        """Yield each checkpoint that every rank has finished, after whether it was a write."""
        writes, steps = self.group.workload.checkpoint.num_checkpoints_write, self.group.steps
        for done, records in enumerate(zip(*(records[since:] for records in self._by_rank), strict=False), since):
            first, (rounds, turn) = records[0], divmod(done, steps)
            times = CheckpointTimes(
                number=1 + (rounds * writes + turn if first.saving else rounds * (steps - writes) + turn - writes),
                bytes=sum(record.moved_bytes for record in records),
                rank0_s=first.seconds,
                slowest_s=max(record.seconds for record in records),
                partial=any(record.partial for record in records),
            )
            yield first.saving, times

    def _figures(self, written: int | None, read: int | None) -> CheckpointMetrics:
        writes, reads = ([times for saving, times in self._times() if saving == wanted] for wanted in (True, False))
        return CheckpointMetrics(
            checkpoint_bytes=self.group.sharding.checkpoint_bytes,
            writes=writes,
            write_bytes_per_s=_mean_rate(writes, "rank0_s"),
            slowest_write_bytes_per_s=_mean_rate(writes, "slowest_s"),
            reads=reads,
            read_bytes_per_s=_mean_rate(reads, "rank0_s"),
            slowest_read_bytes_per_s=_mean_rate(reads, "slowest_s"),
            written_bytes=written,
            read_bytes=read,
            unchecked_files=sum(one.unchecked_files for rank in self._by_rank for one in rank) if reads else None,
        )


def _mean_rate(times: list[CheckpointTimes], clock: Literal["rank0_s", "slowest_s"]) -> float | None:
    counted = [one for one in times if not one.partial] or times
    return fmean(one.bytes / getattr(one, clock) for one in counted) if counted else None


COLLECTOR = CheckpointCollector
