"""Give one of our own runs its verdict: its status and message, its caveats, and what limited it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from feedbench.engine.diagnosis import cached_reads, pace
from feedbench.engine.diagnosis.limit import name_limit
from feedbench.engine.diagnosis.observation import Grounds, Observation
from feedbench.engine.diagnosis.rule_guard import RuleGuard
from feedbench.engine.diagnosis.stretch import Stretch, evidence_of
from feedbench.engine.diagnosis.timeline import Timeline
from feedbench.engine.jobs import caveats, coldness
from feedbench.engine.jobs.collector import Collector
from feedbench.engine.jobs.metrics import Caveat, Metrics, ReadingMetrics, Status, one_of_each
from feedbench.engine.plan.group import Group
from feedbench.engine.telemetry.conclusion import Conclusion
from feedbench.engine.telemetry.evidence import Evidence
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.operations import READS, WRITES
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.engine.telemetry.samples import Tick


class Judgement(NamedTuple):
    status: Status
    message: str
    caveats: list[Caveat]
    conclusion: Conclusion | None = None
    evidence: Evidence | None = None
    # What the whole of a finished run shows of its pace. None for any other.
    observations: Sequence[Observation[Grounds]] | None = None


class RunFacts(NamedTuple):
    """All that the supervisor has of a run when it has ended."""

    figures: Metrics
    # Each rank's last report, or none at all if the run did not reach its end.
    finished: Sequence[Finished]
    last: Tick | None
    timeline: Timeline
    stalls: Sequence[Finding]


def judge(collector: Collector[Any], claimed: Judgement, record: RunFacts, guard: RuleGuard) -> Judgement:
    """Hold what the job claims by its own figures to the evidence, and add that evidence to the figures."""
    group, figures, finished = collector.group, record.figures, record.finished
    doubts = [] if finished else [caveats.partial(claimed.status, collector.partial_note)]
    if isinstance(figures, ReadingMetrics):
        figures.page_cache_percent, figures.cold_by, warm = coldness.judge(group, figures, finished, record.last)
        doubts += [warm] if warm else []
    figures.outages = record.timeline.outages(max(_median_request_s(figures).values(), default=0))
    doubts += [*caveats.of_connection(group, figures.figure("retries")), *claimed.caveats]
    doubts = one_of_each([*doubts, *caveats.of_interruptions(figures.outages, record.stalls)])

    if not finished:
        # An outage is the one limit that a part of a run can show.
        seconds = record.last.elapsed_s if record.last else 0
        broken = Evidence(seconds=seconds, bytes_per_s=0, target_share=1, outages=figures.outages)
        return claimed._replace(caveats=doubts, conclusion=name_limit([broken]) if figures.outages else None)

    message, cached = claimed.message, figures.figure("page_cache_percent")
    conclusion, evidence, observed = None, None, cached_reads.observe(group, cached)
    if stretch := collector.stretch(figures, finished):
        stretch = stretch._replace(cached_percent=cached, retries=figures.figure("retries") or 0)
        if evidence := guard(_evidence, group, stretch, record):
            evidence.doubtful = any(caveat.inconclusive for caveat in doubts)
            conclusion = guard(name_limit, [evidence])
        if evidence and conclusion:
            message += collector.concluded(figures, evidence, conclusion)
            observed += guard(pace.shortfall, group, stretch, evidence, conclusion) or []
    return Judgement(*caveats.with_doubts(claimed.status, message, doubts), doubts, conclusion, evidence, observed)


def _evidence(group: Group, stretch: Stretch, record: RunFacts) -> Evidence:
    """Add what only a whole run shows to what any stretch of it does."""
    figures, evidence = record.figures, evidence_of(group, stretch, record.timeline)
    operations, medians = figures.operations or {}, _median_request_s(figures)
    evidence.lacks_au = group.has_au and bool(group.step_s) and stretch.au_percent is None
    evidence.outages, evidence.in_flight = figures.outages or [], figures.figure("mean_in_flight")
    evidence.read_bytes_per_s = (figures.figure("read_bytes") or 0) / (figures.measured_s("read") or stretch.seconds)
    if medians:
        evidence.requests_per_s = sum(operations[name].count for name in medians) / stretch.seconds
        evidence.median_request_s = medians[max(medians, key=lambda name: operations[name].count)]
    if (opens := operations.get("open")) and opens.latency_s:
        evidence.opens_share = (opens.total_s or 0) / sum(each.total_s or 0 for each in operations.values())
        evidence.median_open_s = opens.latency_s["p50"]
    if not group.target.backend.is_mounted:
        evidence.passed_on = "whole"
    elif figures.figure("read_bytes") and getattr(figures, "cold_by", None) == "direct":
        evidence.passed_on = "split"
    if not group.has_au or figures.io_engine in ("python", "obstore"):
        evidence.interpreter_cores = (
            max((rank.cpu_s or 0) * rank.user_share for rank in record.finished) / stretch.seconds
        )
    return evidence


def _median_request_s(figures: Metrics) -> dict[str, float]:
    operations = (figures.operations or {}).items()
    return {name: each.latency_s["p50"] for name, each in operations if name in (*READS, *WRITES) and each.latency_s}
