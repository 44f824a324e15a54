"""What limits a training run that moves, and whether its reads reach storage. Live and in the result alike."""

import math
from itertools import islice
from statistics import fmean, median
from typing import Literal, NamedTuple

from feedbench.engine.diagnosis.span import Span
from feedbench.engine.diagnosis.window import Window
from feedbench.engine.storage import backend_of
from feedbench.engine.system import mounts
from feedbench.engine.telemetry.finding import Observation, name_ranks, subject
from feedbench.engine.telemetry.samples import RankSample, ReaderLoad
from feedbench.workloads import units
from feedbench.workloads.plan import DatasetPlan, OwnPlan
from feedbench.workloads.words import sentence

LimitedBy = Literal["compute", "storage", "client-cpu", "slow-rank"]

_CACHED_PERCENT = 50
_SHORT_TICKS, _LEAST_S = 9, 5
# Readers that need a CPU for this much of their requests' time are not waiting for storage.
_CPU_SHARE = 0.3
# Ranks that use this much of the CPUs that they may use are held up by them, whatever their readers wait for.
_CPUS_FULL = 0.85
FEWER_REQUESTS = (
    "If it throttles, more readers will make that worse: lower storage.storage_options.prefetch_window, "
    "or raise the server's limit."
)
_STEPS_TO_COMPARE = 4
# A rank has slow reads of its own only if they take this many times as long as the others'.
_SLOWER_REQUESTS = 2


class Spent(NamedTuple):
    """One rank's time over some stretch, as shares of it."""

    rank: int
    compute: float
    io_wait: float
    sync_wait: float
    readers: ReaderLoad | None

    @property
    def own_wait(self) -> float:
        return max(0, 1 - self.compute - self.sync_wait)

    @property
    def waits_on_io(self) -> bool:
        return self.io_wait > self.own_wait / 2


class Stretch(NamedTuple):
    ranks: list[Spent]
    steps: float
    au_percent: float | None
    read_bytes_per_s: float
    cached_percent: float | None
    retries: float = 0
    # On the busiest host, the share of their usable CPUs that the ranks used.
    cpus_used: float = 0


def cached_percent(plan: OwnPlan, read: float, fetched: float | None) -> float | None:
    """The share of the bytes read that came from this host's memory, if that can be known."""
    if plan.cache_dir:
        return None
    if plan.file_system in mounts.IN_MEMORY:
        return 100
    if plan.direct or not backend_of(plan.folder).has_page_cache:
        return 0
    if plan.file_system not in mounts.COUNTS_IO or fetched is None or not read:
        return None
    return max(0, 100 * (1 - fetched / read))


def limited_by(plan: DatasetPlan, stretch: Stretch) -> tuple[LimitedBy, list[int]]:
    """And the slow ranks, if those are the limit."""
    ranks = stretch.ranks
    if plan.step_s and (stretch.au_percent or 0) >= 100 * plan.workload.metric.au > 0:
        return "compute", []
    # A slow rank is the one that never waits in the sync, because it is what the sync waits for.
    most_sync = max(rank.sync_wait for rank in ranks)
    last = {rank.rank: rank.own_wait for rank in ranks if rank.sync_wait < most_sync / 4}
    # So is one that loses nearly as much time of its own, and only happens to come in a little earlier.
    nearly = min(last.values(), default=math.inf) / 2
    blamed = {*last, *(rank.rank for rank in ranks if rank.own_wait > nearly)}
    slow = [rank for rank in ranks if rank.rank in blamed]
    if slow and len(slow) <= len(ranks) / 2 and stretch.steps >= _STEPS_TO_COMPARE:
        rest = [rank for rank in ranks if rank.rank not in blamed]
        explains = min(rank.own_wait for rank in slow) > 3 * median(rank.own_wait for rank in rest)
        if explains and _holds_up(slow, rest):
            return "slow-rank", [rank.rank for rank in slow]
    if stretch.steps >= _STEPS_TO_COMPARE and (slow_host := _slow_host(plan, ranks)):
        return "slow-rank", slow_host
    on_io = sum(rank.io_wait for rank in ranks) > 0.5 * sum(rank.own_wait for rank in ranks)
    from_memory = (stretch.cached_percent or 0) > 95
    # A thread that has many requests in flight waits for the storage until it is nearly always on a CPU.
    shared = any(rank.readers and rank.readers.requests_a_thread > 1 for rank in ranks)
    has_cpu = (_cpu_share(ranks) or 0) < (_CPUS_FULL if shared else _CPU_SHARE) and stretch.cpus_used < _CPUS_FULL
    return "storage" if on_io and not from_memory and has_cpu else "client-cpu", []


def _slow_host(plan: DatasetPlan, ranks: list[Spent]) -> list[int]:
    """Its ranks take turns at being the last, so no one of them stands out."""
    left = iter(ranks)
    groups = [group for host in plan.hosts if (group := list(islice(left, host.ranks)))]
    if len(groups) < 2:
        return []
    *others, worst = sorted(groups, key=lambda group: fmean(rank.own_wait for rank in group))
    rest = [rank for group in others for rank in group]
    explains = fmean(rank.own_wait for rank in worst) > 3 * fmean(rank.own_wait for rank in others[-1])
    return [rank.rank for rank in worst] if explains and _holds_up(worst, rest) else []


def _holds_up(slow: list[Spent], rest: list[Spent]) -> bool:
    """Whether the rest lose their time to these ranks, for a cause that only these have."""
    if median(rank.sync_wait for rank in rest) <= 0.6 * median(1 - rank.compute for rank in rest):
        return False
    # At saturated storage, one rank may be last in the queue at every step. Its requests are no slower for that.
    theirs, others = ([rank.readers.request_s for rank in group if rank.readers] for group in (slow, rest))
    if theirs and others and all(rank.waits_on_io for rank in slow):
        return median(theirs) > _SLOWER_REQUESTS * median(others)
    return True


def observe(plan: DatasetPlan, stretch: Stretch) -> list[Observation]:
    numbers = [rank.rank for rank in stretch.ranks]
    short = plan.step_s and (stretch.au_percent or 0) < 100 * plan.workload.metric.au
    return [
        *([_shortfall(plan, stretch, numbers)] if short else []),
        *page_cache(plan, stretch.cached_percent, numbers),
    ]


def page_cache(plan: OwnPlan, percent: float | None, ranks: list[int]) -> list[Observation]:
    if percent is None or percent < _CACHED_PERCENT:
        return []
    advice = "Use more data than the rules' minimum, --drop-caches, or --o-direct."
    return [
        Observation(
            kind="page-cache",
            severity="info",
            summary=f"{percent:.0f}% of reads came from memory, not from the storage.",
            advice=f"The data is on {plan.file_system}, which is memory."
            if plan.file_system in mounts.IN_MEMORY
            else advice,
            ranks=ranks,
            evidence={"page_cache_percent": round(percent, 1), "file_system": plan.file_system},
        )
    ]


def examine(window: Window) -> list[Observation]:
    plan = window.plan
    if not isinstance(plan, DatasetPlan):
        return []
    # Only while the run was moving: a stall, or the start of one, says nothing of its pace.
    steady = [
        t for t in window.ticks if t.phase == "training" and window.calm_since <= t.elapsed_s < window.progressed_s
    ]
    if not steady or steady[-1].elapsed_s - steady[0].elapsed_s < _LEAST_S - 0.5:
        return []
    whole, recent = Span(steady[0], steady[-1]), Span(steady[-_SHORT_TICKS:][0], steady[-1])
    stretch, longer = _stretch(plan, recent), _stretch(plan, whole)
    found = observe(plan, stretch._replace(cached_percent=longer.cached_percent))
    # A dip that the last half minute makes up for is no shortfall. Nor is a first step whose reads run well ahead.
    share = plan.workload.metric.au
    healthy = (longer.au_percent or 0) >= 100 * share or longer.read_bytes_per_s >= (plan.demanded_bytes_per_s or 0)
    return [item for item in found if item.kind == "page-cache" or not healthy]


def _stretch(plan: DatasetPlan, span: Span) -> Stretch:
    spent = []
    for old, new in span.pairs:
        if old.times and new.times:
            shares = (
                (getattr(new.times, n) - getattr(old.times, n)) / span.seconds
                for n in ("compute_s", "io_wait_s", "sync_wait_s")
            )
            compute, io_wait, sync_wait = shares
            spent.append(Spent(new.rank, compute, io_wait, sync_wait, _reader_load(old, new)))
    counted = span.rate(lambda rank: rank.times.au_total_s if rank.times else 0)
    computed = span.rate(lambda rank: rank.times.au_compute_s if rank.times else 0)
    read = span.rate(lambda rank: rank.read_bytes)
    measured = all(new.fetched_bytes is not None for _, new in span.pairs)
    return Stretch(
        spent,
        steps=min(span.by_rank(lambda rank: rank.step).values()) * span.seconds,
        au_percent=100 * computed / counted if counted else None,
        read_bytes_per_s=read,
        cached_percent=cached_percent(plan, read, span.rate(lambda rank: rank.fetched_bytes) if measured else None),
        retries=span.rate(lambda rank: rank.retries) * span.seconds,
        cpus_used=span.cpus_used(),
    )


def _reader_load(old: RankSample, new: RankSample) -> ReaderLoad | None:
    if not old.readers or not new.readers or new.readers.request_s <= old.readers.request_s:
        return new.readers
    request_s, wanted_s = (
        new.readers.request_s - old.readers.request_s,
        new.readers.wanted_cpu_s - old.readers.wanted_cpu_s,
    )
    return ReaderLoad(request_s, wanted_s, new.readers.requests_a_thread)


def _cpu_share(ranks: list[Spent]) -> float | None:
    loads = [rank.readers for rank in ranks if rank.readers]
    request_s = sum(load.request_s / load.requests_a_thread for load in loads)
    return sum(load.wanted_cpu_s for load in loads) / request_s if request_s else None


def _shortfall(plan: DatasetPlan, stretch: Stretch, numbers: list[int]) -> Observation:
    limit, slow = limited_by(plan, stretch)
    shares = {name: 100 * fmean(getattr(rank, name) for rank in stretch.ranks) for name in ("io_wait", "sync_wait")}
    au = "Steps are late" if stretch.au_percent is None else f"AU is {stretch.au_percent:.0f}%"
    rates = f"{units.rate(stretch.read_bytes_per_s)} of the {units.rate(plan.demanded_bytes_per_s)} demanded"
    cpu_share = _cpu_share(stretch.ranks)
    evidence = {
        "au_percent": stretch.au_percent,
        "read_bytes_per_s": stretch.read_bytes_per_s,
        "demanded_bytes_per_s": plan.demanded_bytes_per_s,
        "io_wait_percent": shares["io_wait"],
        "sync_wait_percent": shares["sync_wait"],
        "reader_cpu_percent": None if cpu_share is None else 100 * cpu_share,
    }
    found = Observation(
        kind="client-bound",
        severity="info",
        summary=f"{au} because of this client's CPU, not the storage: it reads {rates}.",
        advice="Emulate fewer accelerators on each host, give the ranks more CPUs, or free the host of other work.",
        ranks=numbers,
        evidence={name: value and round(value, 1) for name, value in evidence.items()},
    )
    if limit == "storage":
        found.kind = "storage-bound"
        found.summary = f"{au} because of the storage: it delivers {rates}."
        found.advice = (
            "Raise reader.read_threads if the storage has room for more requests; else emulate fewer accelerators."
        )
        if stretch.retries:
            found.summary += f" It made feedbench send {units.counted(round(stretch.retries), 'request')} again."
            found.advice, found.evidence["retries"] = FEWER_REQUESTS, round(stretch.retries)
    elif limit == "slow-rank":
        blamed = set(slow)
        on_io = all(rank.waits_on_io for rank in stretch.ranks if rank.rank in blamed)
        waits = median(100 * rank.sync_wait for rank in stretch.ranks if rank.rank not in blamed)
        found.kind, found.severity, found.culprits = "straggler", "warning", slow
        cause = "slow reads" if on_io else "too little CPU"
        found.summary = sentence(
            f"{subject(slow, 'has', 'have')} {cause}, and the others wait {waits:.0f}% of the time"
        )
        found.advice = (
            f"Compare the {'files and storage path' if on_io else 'CPU'} of {name_ranks(slow)} with the others'."
        )
    return found
