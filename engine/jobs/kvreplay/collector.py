"""Add up the ranks' replays, and judge whether the storage kept pace."""

from collections.abc import Iterator, Sequence

import msgspec

from feedbench.engine.diagnosis.stretch import Stretch
from feedbench.engine.jobs.collector import Collector, JobOutcome, LastSeen, stretch_of_requests
from feedbench.engine.jobs.kvreplay.group import ReplayGroup
from feedbench.engine.jobs.kvreplay.messages import Replayed
from feedbench.engine.jobs.kvreplay.metrics import ReplayMetrics
from feedbench.engine.jobs.kvreplay.preflight import THREADS
from feedbench.engine.jobs.metrics import Caveat, Metrics, merged_requests
from feedbench.engine.telemetry.conclusion import STORAGE_SIDE, Conclusion
from feedbench.engine.telemetry.evidence import Evidence
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.engine.telemetry.samples import Phase
from feedbench.workloads import units
from feedbench.workloads.kvcache.settings import model_named
from feedbench.workloads.kvcache.trace import BLOCK_TOKENS

# Transfers that took less than this many times as long as one on its own did not wait for each other at the storage.
_SATURATED = 1.5


class ReplayCollector(Collector[ReplayGroup]):
    def __init__(self, group: ReplayGroup) -> None:
        super().__init__(group)
        self._ranks: list[Replayed] = []

    def phase(self) -> Phase:
        return "running"

    def hear(self, rank: int, data: bytes, elapsed_s: float) -> None:
        self._ranks.append(msgspec.msgpack.decode(data, type=Replayed))

    def completed(self, finished: Sequence[Finished]) -> JobOutcome:
        group, workload, wall_s = self.group, self.group.workload, max(rank.wall_s for rank in finished)
        hits, stored = sum(rank.hit_blocks for rank in self._ranks), sum(rank.stored_blocks for rank in self._ranks)
        read, written = sum(rank.read_bytes for rank in finished), sum(rank.written_bytes for rank in finished)
        figures = ReplayMetrics(
            requests=sum(rank.requests for rank in self._ranks),
            hit_blocks=hits,
            stored_blocks=stored,
            evicted_blocks=sum(rank.evicted_blocks for rank in self._ranks),
            hit_percent=100 * hits / (hits + stored) if hits + stored else None,
            read_bytes=read,
            written_bytes=written,
            read_bytes_per_s=read / wall_s,
            write_bytes_per_s=written / wall_s,
            load_latency_s=merged_requests(rank.loads for rank in self._ranks)[1],
            speed=self._span_s() / wall_s,
            wall_s=wall_s,
            server_token_bytes=model_named(group.model).server_token_bytes(workload.tensor_parallel),
            behind_s=max(rank.behind_s for rank in self._ranks) if workload.speed else None,
        )
        message = f"Replayed {units.counted(figures.requests or 0, 'request')}."
        return JobOutcome("completed", message, figures, tuple(self._caveats(figures)))

    def stretch(self, figures: ReplayMetrics, finished: Sequence[Finished]) -> Stretch:
        workload, wall_s, share = self.group.workload, figures.wall_s or finished[0].wall_s, None
        if figures.behind_s is not None:
            due_s = self._span_s() / workload.speed
            share = (due_s + workload.allowed_late_s(self._span_s())) / (due_s + figures.behind_s)
        return stretch_of_requests(finished, wall_s, share)._replace(lacks_threads=self._lacks_threads())

    def concluded(self, figures: ReplayMetrics, evidence: Evidence, conclusion: Conclusion) -> str:
        said, late = "", f"ended {units.duration(figures.behind_s)} late"
        if evidence.met_target and not evidence.doubtful:
            figures.kept_pace, said = True, " The storage kept pace."
        elif evidence.target_share is not None and not evidence.met_target:
            is_blamed = conclusion.limit in STORAGE_SIDE and not evidence.lacks_threads
            figures.kept_pace = False if is_blamed else None
            said = f" The storage did not keep pace: the replay {late}." if is_blamed else f" The replay {late}."
        return said

    def partial(self, seen: LastSeen) -> Metrics:
        return ReplayMetrics(
            requests=seen.total("step"),
            read_bytes=seen.total("read_bytes"),
            written_bytes=seen.total("written_bytes"),
            read_bytes_per_s=seen.rate("read_bytes"),
            write_bytes_per_s=seen.rate("written_bytes"),
        )

    def _span_s(self) -> float:
        return min(rank.span_s for rank in self._ranks)

    def _lacks_threads(self) -> bool:
        slowdowns = [rank.slowdown for rank in self._ranks if rank.slowdown]
        return bool(slowdowns) and max(slowdowns) < _SATURATED

    def _caveats(self, figures: ReplayMetrics) -> Iterator[Caveat]:
        if not figures.written_bytes:
            text = f"The storage moved nothing, because no request fills a block of {BLOCK_TOKENS} tokens."
            yield Caveat("no-io", f"{text} Replay a trace with longer prompts.", inconclusive=True)
        if self._lacks_threads():
            text = (
                f"Transfers queued for a rank's {THREADS} threads, and the storage was no slower with all of them busy "
                "than with one. Give twice the ranks and half the --speed."
            )
            yield Caveat("own-queue", text, inconclusive=True)


COLLECTOR = ReplayCollector
