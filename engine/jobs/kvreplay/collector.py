"""Add up the ranks' replays, and judge whether the storage kept pace."""

from collections.abc import Sequence

import msgspec

from feedbench.engine.diagnosis import pace
from feedbench.engine.diagnosis.finding_tracker import RuleGuard
from feedbench.engine.jobs.collector import Collector, JobOutcome, LastSeen, page_cache_percent
from feedbench.engine.jobs.kvreplay.messages import Replayed
from feedbench.engine.jobs.kvreplay.metrics import ReplayMetrics
from feedbench.engine.jobs.kvreplay.plan import ReplayPlan
from feedbench.engine.jobs.metrics import Metrics, merged_requests
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.engine.telemetry.samples import Phase
from feedbench.workloads import units

# The storage kept pace if the replay ended no later than this many seconds, or this share of its length.
_LATE_S, _LATE_SHARE = 1, 0.05


class ReplayCollector(Collector[ReplayPlan]):
    def __init__(self, plan: ReplayPlan) -> None:
        super().__init__(plan)
        self._ranks: list[Replayed] = []

    def phase(self) -> Phase:
        return "running"

    def hear(self, rank: int, data: bytes, elapsed_s: float) -> None:
        self._ranks.append(msgspec.msgpack.decode(data, type=Replayed))

    def completed(self, finished: Sequence[Finished], guard: RuleGuard) -> JobOutcome:
        plan, workload, wall_s = self.plan, self.plan.workload, max(rank.wall_s for rank in finished)
        hits, stored = sum(rank.hit_blocks for rank in self._ranks), sum(rank.stored_blocks for rank in self._ranks)
        read, written = sum(rank.read_bytes for rank in finished), sum(rank.written_bytes for rank in finished)
        figures = ReplayMetrics(
            requests=plan.steps,
            hit_blocks=hits,
            stored_blocks=stored,
            evicted_blocks=sum(rank.evicted_blocks for rank in self._ranks),
            hit_percent=100 * hits / (hits + stored) if hits + stored else None,
            read_bytes=read,
            written_bytes=written,
            read_bytes_per_s=read / wall_s,
            write_bytes_per_s=written / wall_s,
            load_latency_s=merged_requests(rank.loads for rank in self._ranks)[1],
            speed=workload.span_s / wall_s,
            wall_s=wall_s,
            page_cache_percent=page_cache_percent(plan, finished),
        )
        message = f"Replayed {units.counted(plan.steps, 'request')}."
        if workload.speed:
            figures.behind_s = max(rank.behind_s for rank in self._ranks)
            figures.kept_pace = figures.behind_s <= max(_LATE_S, _LATE_SHARE * workload.span_s / workload.speed)
            late = f"The storage did not keep pace: it ended {units.duration(figures.behind_s)} late."
            message += f" {'The storage kept pace.' if figures.kept_pace else late}"
        message += f" The blocks stay in {plan.folder}." * bool(stored)
        return JobOutcome(
            "completed",
            message,
            figures,
            tuple(pace.page_cache(plan, figures.page_cache_percent, list(range(plan.ranks)))),
        )

    def partial(self, seen: LastSeen) -> Metrics:
        return ReplayMetrics(
            requests=seen.total("step"),
            read_bytes=seen.total("read_bytes"),
            written_bytes=seen.total("written_bytes"),
            read_bytes_per_s=seen.rate("read_bytes"),
            write_bytes_per_s=seen.rate("written_bytes"),
        )
