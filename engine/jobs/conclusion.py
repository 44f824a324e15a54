"""Name what limited a run or a set of runs, with the evidence and the next thing to try."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from feedbench.engine.jobs.full_links import FullLinks
from feedbench.engine.jobs.metrics import Caveat, Metrics
from feedbench.engine.telemetry.finding import name_ranks
from feedbench.engine.telemetry.operations import READS
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.workloads import units
from feedbench.workloads.plan import OwnPlan
from feedbench.workloads.words import some_of

# A link carries a host's requests if its traffic is between these multiples of theirs.
_CARRIES = 0.8, 1.4
_CPUS_FULL, _OPENS_SHARE = 0.85, 0.6
# A step in depth shows something only if it has this many times the requests in flight.
_DEEPER = 1.8
# Past the first gain the rate still follows the depth, and below the second it has stopped.
_GROWING, _LEVEL = 1.4, 1.15
_TRY_A_SWEEP = "`feedbench training sweep --flat-out --vary reader.read_threads=4,16,64` can tell which."


class Conclusion(Struct):
    # One of none, requests-in-flight, storage-bandwidth, slow-opens, network, client-cpu and slow-host;
    # storage, where it is one of the first two after none; or None, where the evidence does not decide.
    limit: str | None
    text: str
    evidence: list[str]
    advice: str


class Depth(NamedTuple):
    """One of several runs that differ in how many requests they kept in flight."""

    in_flight: float
    bytes_per_s: float
    conclusion: Conclusion


def of_a_run(
    plan: OwnPlan, figures: Metrics, caveats: Sequence[Caveat], finished: Sequence[Finished], links: FullLinks
) -> Conclusion:
    kinds, evidence = {caveat.kind for caveat in caveats}, list(_evidence(figures))
    limited_by = getattr(figures, "limited_by", None)
    if "page-cache" in kinds:
        text = "Cannot tell what limits the storage, because the reads came from the client's memory."
        return Conclusion(None, text, [], "Use --o-direct or --drop-caches, on storage that is not memory itself.")
    if limited_by == "compute":
        advice = "Add accelerators to find the limit, as `feedbench training search` does."
        return Conclusion("none", "No limit was reached: the storage kept up.", evidence, advice)
    if plan.has_au and not limited_by:
        text = "Cannot tell whether the storage would keep up, because of the caveats or too few steps."
        return Conclusion(None, text, evidence, "Make a longer run, with more files or with --duration.")
    if slow := getattr(figures, "slow_ranks", None):
        return _slow_host(plan, slow, evidence)
    if full := list(_full_of_our_traffic(plan, figures, finished, links)):
        advice = "Use a faster link, more links or more client hosts. The storage may have more to give."
        return Conclusion("network", "The limit is the client's network link.", [*full[:3], *evidence], advice)
    used = max(_cpus_used(finished[ranks.start : ranks.stop]) for ranks in _ranks_by_host(plan))
    if limited_by == "client-cpu" or used >= _CPUS_FULL:
        evidence.insert(0, f"On the busiest host, the ranks used {100 * used:.0f}% of the CPUs that they may use.")
        advice = "Use more client hosts or more cores, or free these of other work. The storage may have more to give."
        return Conclusion("client-cpu", "The limit is the client's CPU, not the storage.", evidence, advice)
    if _opens_share(figures) >= _OPENS_SHARE:
        advice = "Look at the metadata server and the client's lookups. More readers help only if opens can overlap."
        return Conclusion(
            "slow-opens", "The limit is slow opens: files take longer to open than to read.", evidence, advice
        )
    if limited_by == "storage":
        text = "The limit is on the storage's side. One run cannot tell whether that is its bandwidth, or too few "
        return Conclusion("storage", text + "requests in flight.", evidence, _TRY_A_SWEEP)
    text = "Cannot tell what limited this run. Neither a link nor all of the client's CPUs were full."
    return Conclusion(None, text, evidence, "Run it with twice the ranks. If the rate stays, the storage is the limit.")


def of_depths(runs: Sequence[Depth]) -> Conclusion:
    """A rate that stays while requests are added is a bandwidth. One that follows them is held by their number."""
    *others, deepest = sorted(runs, key=lambda run: run.in_flight)
    best = max(runs, key=lambda run: run.bytes_per_s)
    steps = "; ".join(f"{units.rate(run.bytes_per_s)} with {run.in_flight:,.0f}" for run in (*others, deepest))
    evidence = [f"The rate by requests in flight was: {steps}."]
    # Past the knee everything queues, opens too. Only what fills up shows best at the peak.
    knee = next(run for run in (*others, deepest) if run.bytes_per_s * _LEVEL >= best.bytes_per_s)
    own = (knee if best.conclusion.limit in ("storage", "slow-opens") else best).conclusion
    own = own if own.limit in ("storage", "slow-opens") else best.conclusion
    if own.limit != "storage":
        return Conclusion(own.limit, own.text, [*own.evidence, *evidence], own.advice)
    evidence += own.evidence
    shallower = [run.bytes_per_s for run in others if run.in_flight * _DEEPER <= deepest.in_flight]
    gain = deepest.bytes_per_s / max(shallower) if shallower else None
    if gain and gain >= _GROWING:
        text = "The limit is too few requests in flight: the rate was still rising with them."
        return Conclusion("requests-in-flight", text, evidence, "Raise reader.read_threads, or use more ranks.")
    if gain and gain < _LEVEL:
        text = (
            f"The limit is the storage's bandwidth, at {units.rate(best.bytes_per_s)}: more requests only wait longer."
        )
        advice = "Look at the servers, their drives and their links. A limit on requests per second looks the same."
        return Conclusion("storage-bandwidth", text, evidence, advice)
    text = "The limit is on the storage's side. These runs cannot tell whether more requests in flight would help."
    return Conclusion("storage", text, evidence, "Try two and four times as many as the most here.")


def _evidence(figures: Metrics) -> Iterator[str]:
    operations = figures.operations or {}
    if share := _opens_share(figures):
        median = (operations["open"].latency_s or {})["p50"]
        yield f"Opens took {100 * share:.0f}% of the time in requests, at a median of {units.duration(median)}."
    for name in READS:
        if (reads := operations.get(name)) and reads.latency_s and reads.per_s and figures.mean_in_flight:
            usual = units.duration(reads.latency_s["p50"])
            yield (
                f"There were {reads.per_s:,.0f} reads per second, at a median of {usual}, "
                f"and {figures.mean_in_flight:,.1f} requests in flight."
            )


def _opens_share(figures: Metrics) -> float:
    times = {name: each.total_s or 0 for name, each in (figures.operations or {}).items()}
    return times.get("open", 0) / (sum(times.values()) or 1)


def _ranks_by_host(plan: OwnPlan) -> list[range]:
    return [plan.ranks_of(host.name) for host in plan.hosts] or [range(plan.ranks)]


def _cpus_used(on_a_host: Sequence[Finished]) -> float:
    usable = on_a_host[0].usable_cpus
    return sum((record.cpu_s or 0) / record.wall_s for record in on_a_host) / usable if usable else 0


def _slow_host(plan: OwnPlan, slow: list[int], evidence: list[str]) -> Conclusion:
    blamed = set(slow)
    names = [host.name for host in plan.hosts if blamed.intersection(plan.ranks_of(host.name))]
    evidence = [f"The other ranks spent their time waiting for {name_ranks(slow)}.", *evidence]
    if 0 < len(names) < len(plan.hosts):
        advice = f"Compare the mount, the link and the CPU load of {some_of(names)} with the other hosts'."
        return Conclusion("slow-host", f"The limit is a slow host: {some_of(names)}.", evidence, advice)
    text = f"The limit is a part of the clients: {name_ranks(slow)}."
    return Conclusion("slow-host", text, evidence, "Compare their files and their CPUs with the other ranks'.")


def _full_of_our_traffic(
    plan: OwnPlan, figures: Metrics, finished: Sequence[Finished], links: FullLinks
) -> Iterator[str]:
    for host, ranks in zip(figures.hosts or (), _ranks_by_host(plan), strict=False):
        own = finished[ranks.start : ranks.stop]
        ours = sum(max(record.read_bytes, record.written_bytes) / record.wall_s for record in own)
        full = links.on(host.host)
        if _CARRIES[0] * ours <= sum(link.bytes_per_s for link in full) <= _CARRIES[1] * ours:
            for link in full:
                yield (
                    f"On {host.host}, {link.name} carried {units.rate(link.bytes_per_s)}, which is "
                    f"{link.used_percent:.0f}% of its speed, for {link.time_percent:.0f}% of the run."
                )
