"""Gather each rank's time by each method, and name the fastest."""

from collections.abc import Iterator, Sequence

import msgspec

from feedbench.engine.diagnosis import cached_reads
from feedbench.engine.jobs.collector import Collector, JobOutcome, LastSeen
from feedbench.engine.jobs.metrics import Caveat, Metrics
from feedbench.engine.jobs.modelload.group import ModelLoadGroup
from feedbench.engine.jobs.modelload.messages import Loaded
from feedbench.engine.jobs.modelload.metrics import MethodFigures, ModelLoadMetrics
from feedbench.engine.system import mounts
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.engine.telemetry.samples import Phase
from feedbench.workloads import units

_DECODER = msgspec.msgpack.Decoder(Loaded)
# One run cannot tell apart methods whose times are this near.
_LEVEL_TIMES = 1.1


class ModelLoadCollector(Collector[ModelLoadGroup]):
    def __init__(self, group: ModelLoadGroup) -> None:
        super().__init__(group)
        self._by_rank: list[list[Loaded]] = [[] for _ in range(group.ranks)]

    def phase(self) -> Phase:
        return "loading"

    def hear(self, rank: int, data: bytes, elapsed_s: float) -> None:
        self._by_rank[rank].append(_DECODER.decode(data))

    def completed(self, finished: Sequence[Finished]) -> JobOutcome:
        figures = self._figures(sum(rank.read_bytes for rank in finished))
        name, best = min(figures.methods.items(), key=lambda each: each[1].time_to_ready_s)
        figures.fastest, figures.time_to_ready_s = name, best.time_to_ready_s
        figures.wall_s = sum(each.time_to_ready_s for each in figures.methods.values())
        figures.read_bytes_per_s = (figures.read_bytes or 0) / figures.wall_s
        others = {other: each.time_to_ready_s for other, each in figures.methods.items() if other != name}
        message = f"{'The fastest method is' if others else 'The method was'} {name}: every rank had its weights in "
        message += (
            f"{units.duration(best.time_to_ready_s)}. It needs {units.size(best.memory_bytes)} of a host's memory."
        )
        if level := [other for other, seconds in others.items() if seconds < _LEVEL_TIMES * best.time_to_ready_s]:
            message += f" One run cannot tell it from {' or '.join(level)}, which took under a tenth longer."
        return JobOutcome("completed", message, figures, tuple(self._caveats()))

    def partial(self, seen: LastSeen) -> Metrics:
        return self._figures(seen.total("read_bytes"))

    def _by_method(self) -> Iterator[tuple[str, tuple[Loaded, ...]]]:
        """Yield each method that every rank has finished, with their reports."""
        return zip(self.group.workload.methods, zip(*self._by_rank, strict=False), strict=False)

    def _figures(self, read_bytes: int | None) -> ModelLoadMetrics:
        group = self.group
        figures = ModelLoadMetrics(model_bytes=group.model_bytes, read_bytes=read_bytes)
        if group.workload.tensor_parallel > 1:
            figures.undivided_percent = 100 * group.undivided_bytes / group.model_bytes
        for method, ranks in self._by_method():
            seconds, read = max(rank.seconds for rank in ranks), sum(rank.read_bytes for rank in ranks)
            figures.methods[method] = MethodFigures(
                time_to_ready_s=seconds,
                read_bytes=read,
                read_bytes_per_s=read / seconds,
                fetched_bytes=_fetched(ranks) if group.target.file_system in mounts.COUNTS_IO else None,
                memory_bytes=group.memory_bytes(method),
            )
        return figures

    def _caveats(self) -> Iterator[Caveat]:
        """Doubt each method that was not cold. The whole run's share could hide one among the others."""
        for method, ranks in () if self.group.target.in_memory else self._by_method():
            own_bytes = sum(rank.read_bytes - rank.shared_bytes for rank in ranks)
            percent = cached_reads.cached_percent(self.group, own_bytes, _fetched(ranks))
            for found in cached_reads.observe(self.group, percent):
                text = f"With {method}, {found.summary} Another program may have the files mapped, as a server has."
                yield Caveat("page-cache", f"{text} End that, or measure on a copy.", inconclusive=True)


def _fetched(ranks: Sequence[Loaded]) -> int | None:
    counts = [rank.fetched_bytes for rank in ranks]
    return None if None in counts else sum(filter(None, counts))


COLLECTOR = ModelLoadCollector
