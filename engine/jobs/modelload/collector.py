"""Gather each rank's time by each method, and name the fastest."""

from collections.abc import Iterator, Sequence
from statistics import fmean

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
        figures.wall_s = sum(map(_seconds, zip(*self._by_rank, strict=True)))
        figures.read_bytes_per_s = (figures.read_bytes or 0) / figures.wall_s
        others = {other: each.time_to_ready_s for other, each in figures.methods.items() if other != name}
        message = f"{'The fastest method is' if others else 'The method was'} {name}: every rank had its weights in "
        message += (
            f"{units.duration(best.time_to_ready_s)}. It needs {units.size(best.memory_bytes)} of a host's memory."
        )
        if level := [other for other, seconds in others.items() if seconds < _LEVEL_TIMES * best.time_to_ready_s]:
            message += f" One run cannot tell it from {' or '.join(level)}, which took under a tenth longer."
        if (first := self.group.workload.methods[0]) not in (name, *level):
            message += f" The servers' caches may have been colder for {first}, which ran first. Run it again to see."
        return JobOutcome("completed", message, figures, tuple(self._caveats()))

    def partial(self, seen: LastSeen) -> Metrics:
        return self._figures(seen.total("read_bytes"))

    def _by_method(self) -> Iterator[tuple[str, list[tuple[Loaded, ...]]]]:
        """Yield each method with the ranks' reports of each load that counts. Only a mix makes more than one."""
        whole, methods = list(zip(*self._by_rank, strict=False)), self.group.workload.methods
        for turn, method in enumerate(methods[: len(whole)]):
            loads = whole[turn :: len(methods)]
            yield method, [ranks for ranks in loads if not any(rank.late for rank in ranks)] or loads

    def _figures(self, read_bytes: int | None) -> ModelLoadMetrics:
        group = self.group
        figures = ModelLoadMetrics(model_bytes=group.model_bytes, read_bytes=read_bytes)
        if group.workload.tensor_parallel > 1:
            figures.undivided_percent = 100 * group.undivided_bytes / group.model_bytes
        for method, loads in self._by_method():
            seconds, read = fmean(map(_seconds, loads)), sum(rank.read_bytes for rank in loads[0])
            figures.methods[method] = MethodFigures(
                time_to_ready_s=seconds,
                read_bytes=read,
                read_bytes_per_s=read / seconds,
                fetched_bytes=_fetched(loads[0]) if group.target.file_system in mounts.COUNTS_IO else None,
                memory_bytes=group.memory_bytes(method),
            )
        return figures

    def _caveats(self) -> Iterator[Caveat]:
        """Doubt each method that was not cold. The whole run's share could hide one among the others."""
        for method, loads in () if self.group.target.in_memory else self._by_method():
            ranks = [rank for each in loads for rank in each]
            own_bytes = sum(rank.read_bytes - rank.shared_bytes for rank in ranks)
            percent = cached_reads.cached_percent(self.group, own_bytes, _fetched(ranks))
            for found in cached_reads.observe(self.group, percent):
                text = f"With {method}, {found.summary} Another program may have the files mapped, as a server has."
                yield Caveat("page-cache", f"{text} End that, or measure on a copy.", inconclusive=True)


def _seconds(ranks: Sequence[Loaded]) -> float:
    return max(rank.seconds for rank in ranks)


def _fetched(ranks: Sequence[Loaded]) -> int | None:
    counts = [rank.fetched_bytes for rank in ranks]
    return None if None in counts else sum(filter(None, counts))


COLLECTOR = ModelLoadCollector
