"""The findings of a training run that moves: what keeps it from its target, and whether its reads reach the storage."""

from statistics import fmean, median

from feedbench.engine.diagnosis import cached_reads, thresholds
from feedbench.engine.diagnosis.laggards import Spent
from feedbench.engine.diagnosis.limit import name_limit
from feedbench.engine.diagnosis.observation import Grounds, Observation, Shortfall
from feedbench.engine.diagnosis.span import Span
from feedbench.engine.diagnosis.stretch import Stretch, evidence_of, share_of_target
from feedbench.engine.diagnosis.timeline import Timeline
from feedbench.engine.diagnosis.window import Window
from feedbench.engine.plan.group import Group
from feedbench.engine.system.time_scale import TICK_S
from feedbench.engine.telemetry.conclusion import STORAGE_SIDE, Conclusion
from feedbench.engine.telemetry.evidence import Evidence
from feedbench.engine.telemetry.finding import subject
from feedbench.engine.telemetry.samples import RankSample, ReaderLoad, Tick, from_server
from feedbench.workloads import units
from feedbench.workloads.words import sentence, some_of

# The kinds of finding that are made here. A stall can be a straggler too.
KINDS = ("storage-bound", "client-bound", "straggler", "page-cache")
FEWER_REQUESTS = (
    "If it throttles, more readers will make that worse: lower storage.storage_options.prefetch_window, "
    "or raise the server's limit."
)


def examine(window: Window) -> list[Observation[Grounds]]:
    group = window.plan.groups[0]
    # Only while the run was moving: a stall, or the start of one, says nothing of its pace.
    steady = [
        t for t in window.ticks if t.phase == "training" and window.calm_since <= t.elapsed_s < window.progressed_s
    ]
    if not steady or steady[-1].elapsed_s - steady[0].elapsed_s < thresholds.LEAST_STEADY_S - TICK_S / 2:
        return []
    since, now = steady[-thresholds.RECENT_TICKS :][0], steady[-1].whole()
    longer = _stretch(group, steady[0].whole(), now)
    cached = cached_reads.observe(group, longer.cached_percent)
    # A dip that the last half minute makes up for is no shortfall. Nor is a first step whose reads run well ahead.
    read = sum(rank.bytes_per_s for rank in longer.ranks)
    if longer.target_share is None or longer.target_share >= 1 or read >= (group.demanded_bytes_per_s or 0):
        return cached
    recent, timeline = _stretch(group, since.whole(), now), Timeline(group)
    recent = recent._replace(cached_percent=longer.cached_percent)
    timeline.add(since.whole(), now)
    evidence = evidence_of(group, recent, timeline)
    return [*shortfall(group, recent, evidence, name_limit([evidence])), *cached]


def shortfall(group: Group, stretch: Stretch, evidence: Evidence, conclusion: Conclusion) -> list[Observation[Grounds]]:
    """Word the limit of a run that misses its AU target as a finding. An outage is told as a stall instead."""
    limit, slow = conclusion.limit, evidence.laggard
    if not group.has_au or evidence.target_share is None or evidence.met_target or limit == "outage":
        return []
    au = "Steps are late" if stretch.au_percent is None else f"AU is {stretch.au_percent:.0f}%"
    rates = f"{units.rate(evidence.bytes_per_s)} of the {units.rate(group.demanded_bytes_per_s)} demanded"
    figures = {
        "au_percent": stretch.au_percent,
        "read_bytes_per_s": evidence.bytes_per_s,
        "demanded_bytes_per_s": group.demanded_bytes_per_s,
        "io_wait_percent": 100 * fmean(rank.io_wait for rank in stretch.ranks),
        "sync_wait_percent": 100 * fmean(rank.sync_wait for rank in stretch.ranks),
        "reader_cpu_percent": evidence.request_cpu_share and 100 * evidence.request_cpu_share,
    }
    rounded = {name: value and round(value, 1) for name, value in figures.items()}
    grounds = Shortfall(limit=limit, **rounded)  # type: ignore[arg-type]
    part = "link" if limit == "network" else "CPU"
    found: Observation[Grounds] = Observation(
        kind="client-bound",
        severity="info",
        summary=f"{au} because of this client's {part}, not the storage: it reads {rates}.",
        advice=conclusion.advice,
        ranks=[rank.rank for rank in stretch.ranks],
        evidence=grounds,
    )
    if slow:
        blamed = set(slow.ranks)
        waits = median(100 * rank.sync_wait for rank in stretch.ranks if rank.rank not in blamed)
        cause = "slow reads" if slow.slow_requests else "too little CPU"
        cause += f" from {some_of(slow.endpoints)}" if slow.endpoints else ""
        found.kind, found.severity, found.culprits = "straggler", "warning", slow.ranks
        found.summary = sentence(
            f"{subject(slow.ranks, 'has', 'have')} {cause}, and the others wait {waits:.0f}% of the time"
        )
    elif limit in STORAGE_SIDE:
        found.kind, found.summary = "storage-bound", f"{au} because of the storage: it delivers {rates}."
        if stretch.retries:
            found.summary += f" It made feedbench send {units.counted(round(stretch.retries), 'request')} again."
            found.advice, grounds.retries = FEWER_REQUESTS, round(stretch.retries)
    return [found] if limit or slow else []


def _stretch(group: Group, before: Tick, now: Tick) -> Stretch:
    span, spent = Span(before, now), []
    for old, new in span.pairs:
        if old.times and new.times:
            compute, io_wait, sync_wait = (
                (getattr(new.times, name) - getattr(old.times, name)) / span.seconds
                for name in ("compute_s", "io_wait_s", "sync_wait_s")
            )
            cpu = ((new.cpu_s or 0) - (old.cpu_s or 0)) / span.seconds
            rate = ((new.read_bytes or 0) - (old.read_bytes or 0)) / span.seconds
            spent.append(Spent(new.rank, compute, io_wait, sync_wait, _reader_load(old, new), cpu, rate))
    counted = span.rate(lambda rank: rank.times.au_total_s if rank.times else 0)
    computed = span.rate(lambda rank: rank.times.au_compute_s if rank.times else 0)
    au_percent = 100 * computed / counted if counted else None
    measured = all(new.fetched_bytes is not None for _, new in span.pairs)
    fetched = span.rate(lambda rank: rank.fetched_bytes) if measured else None
    first, last = from_server(before), from_server(now)
    served = None if first is None or last is None else (last - first) / span.seconds
    return Stretch(
        span.seconds,
        spent,
        steps=min(span.by_rank(lambda rank: rank.step).values()) * span.seconds,
        au_percent=au_percent,
        target_share=share_of_target(group, au_percent),
        cached_percent=cached_reads.cached_percent(group, span.rate(lambda rank: rank.read_bytes), fetched, served),
        retries=span.rate(lambda rank: rank.retries) * span.seconds,
    )


def _reader_load(old: RankSample, new: RankSample) -> ReaderLoad | None:
    if not old.readers or not new.readers or new.readers.request_s <= old.readers.request_s:
        return new.readers
    request_s, wanted_s = (
        new.readers.request_s - old.readers.request_s,
        new.readers.wanted_cpu_s - old.readers.wanted_cpu_s,
    )
    return ReaderLoad(request_s, wanted_s, new.readers.requests_a_thread)
