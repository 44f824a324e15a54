"""Name what limits the storage's load. A live finding, a run, a sweep and a qualification all ask `name_limit`.

A limit is named only when the evidence has told it apart from the others. Otherwise the answer is the experiment that
would. One run can show an outage, a slow part, a full link, full CPUs and slow opens. It takes runs of different
depth and request size to tell the storage's bandwidth from its request rate: `experiments` compares those.
"""

import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from feedbench.engine.diagnosis import experiments, thresholds
from feedbench.engine.telemetry.conclusion import TRY_QUALIFY, Conclusion
from feedbench.engine.telemetry.evidence import Evidence, HostCpu, Laggard, Outage
from feedbench.engine.telemetry.finding import name_ranks
from feedbench.workloads import units
from feedbench.workloads.words import some_of


def name_limit(runs: Sequence[Evidence], later: Sequence[Evidence] = ()) -> Conclusion:
    """Name the limit of `runs`, which differ at most in depth and request size. `later` are other loads."""
    if broken := next(filter(_outage_decides, (*runs, *later)), None):
        return _outage(broken)
    sound = [run for run in runs if not run.doubtful]
    if len(runs) == 1 or not sound:
        return _of_one_run(runs[0])
    # A part that really is slow shows in most runs.
    if 2 * sum(bool(run.laggard) for run in sound) < len(sound):
        sound = [replace(run, laggard=None) for run in sound]
    found = experiments.compare(sound, [run for run in later if not run.doubtful], _of_one_run)
    # The storage has kept up only if it did in every run.
    others = (run for run in runs if run.doubtful or not run.met_target)
    return _of_one_run(other) if found.limit == "none" and (other := next(others, None)) else found


def outage_sentence(outages: Sequence[Outage]) -> str:
    worst = max(outages, key=lambda outage: outage.duration_s)
    where = f" from {some_of(worst.only_on)}" if worst.only_on else ""
    when = f"{units.clock(worst.start_s)} into the run"
    when += time.strftime(" (%Y-%m-%d %H:%M:%S UTC)", time.gmtime(worst.start_unix_s)) if worst.start_unix_s else ""
    length = f"{'about' if worst.ended else 'more than'} {worst.duration_s:.0f} s"
    more = f", the longest of {len(outages)} such times" if len(outages) > 1 else ""
    return f"no request{where} came back for {length}, starting {when}{more}"


def _outage_decides(run: Evidence) -> bool:
    share = sum(outage.duration_s for outage in run.outages) / run.seconds
    return bool(share) and (share >= thresholds.OUTAGE_SHARE or (run.target_share or 0) >= 1 - share)


def _outage(run: Evidence) -> Conclusion:
    advice = "Look at the servers' logs for that time, and at dmesg on the clients. Then run it again."
    return Conclusion("outage", f"The limit is an outage: {outage_sentence(run.outages)}.", [*_requests(run)], advice)


def _of_one_run(run: Evidence) -> Conclusion:
    facts = list(_requests(run))
    if run.lacks_au:
        return Conclusion(None, "Cannot tell what limits the storage from epochs of one step.", [], "Use more files.")
    missed = run.target_share is not None and not run.met_target
    if run.doubtful and not missed:
        cached = (run.cached_percent or 0) > thresholds.ALL_CACHED_PERCENT
        why = "the reads came from the client's memory" if cached else "the run is inconclusive"
        return Conclusion(None, f"Cannot tell what limits the storage, because {why}.", [], "Do as the verdict says.")
    if run.met_target:
        text = "No limit was reached, in a folder that is memory." if run.in_memory else "The storage kept up."
        return Conclusion("none", text, facts, "Add load to find its limit, as `feedbench qualify` does.")
    if run.paces_itself:
        text = "Cannot tell what limits the storage: the workload's own pauses set the pace, and left it idle."
        return Conclusion(None, text, facts, "Leave --generation-mode and --cpu-mem-gb out, or use more ranks.")
    if run.laggard:
        return _slow_part(run.laggard, facts)
    if run.full_links:
        carried = [
            f"On {link.host}, {link.name} carried {units.rate(link.bytes_per_s)}, which is {link.used_percent:.0f}% of "
            f"its speed, for {link.time_percent:.0f}% of the time."
            for link in run.full_links[:3]
        ]
        advice = "Use a faster link, more links or more client hosts. The storage may have more to give."
        return Conclusion("network", "The limit is the client's network link.", [*carried, *facts], advice)
    if reason := _lacks_cpu(run):
        advice = "Use more client hosts or more cores, or free these of other work. The storage may have more to give."
        return Conclusion("client-cpu", "The limit is the client's CPU, not the storage.", [reason, *facts], advice)
    if undecided := _may_lack_cpu(run, facts):
        return undecided
    if run.through_node_cache:
        text = "Cannot tell whether the limit is the storage or the disk of the node-local cache."
        return Conclusion(None, text, facts, "Run it without --cache-dir.")
    if run.lacks_threads:
        text = "The limit is too few requests in flight: the storage was no slower with all of them than with one."
        return Conclusion("requests-in-flight", text, facts, "Spread the same load over more ranks.")
    if run.opens_share >= thresholds.OPENS_SHARE:
        advice = "Look at the metadata server and the client's lookups. More readers help only if opens can overlap."
        return Conclusion("slow-opens", "The limit is metadata: files take longer to open than to read.", facts, advice)
    text = (
        "The limit is on the storage's side. One run cannot tell whether that is its bandwidth, its requests per "
        "second, or too few requests in flight."
    )
    return Conclusion("storage", text, facts, TRY_QUALIFY)


def _slow_part(slow: Laggard, facts: list[str]) -> Conclusion:
    ranks, hosts, endpoints = name_ranks(slow.ranks), some_of(slow.hosts), some_of(slow.endpoints)
    trouble = "Requests took far longer" if slow.slow_requests else "There was too little CPU"
    facts = [f"{trouble} for {ranks} than for the other ranks.", *facts]
    if hosts and endpoints:
        text = f"Cannot tell whether the limit is the host {hosts} or the endpoint {endpoints}, which only it uses."
        return Conclusion(None, text, facts, "Run it with more ranks on each host, so that each uses every endpoint.")
    if endpoints:
        advice = f"Look at the server behind {endpoints}, or run it again without that endpoint."
        return Conclusion("slow-endpoint", f"The limit is a slow S3 endpoint: {endpoints}.", facts, advice)
    if hosts:
        advice = f"Compare the mount, the link and the CPU load of {hosts} with the other hosts'."
        return Conclusion("slow-host", f"The limit is a slow host: {hosts}.", facts, advice)
    advice = "Compare their files and their CPUs with the other ranks'."
    return Conclusion("slow-host", f"The limit is a part of the clients: {ranks}.", facts, advice)


def _lacks_cpu(run: Evidence) -> str | None:
    """Return the evidence that the client's CPU is the limit, if it is."""
    cpu, wanted = run.cpu, run.request_cpu_share or 0
    full = bool(cpu and (cpu.busy_share or 0) >= thresholds.CPUS_FULL_SHARE)
    if cpu:
        path = cpu.ranks_share + (cpu.helpers_share or 0)
        if path >= thresholds.CPUS_FULL_SHARE or (
            full and (path >= thresholds.PATH_SHARE or cpu.helpers_share is None)
        ):
            return _cpu_use(cpu)
    # A thread that has many requests in flight waits for the storage until it is nearly always on a CPU.
    most = (
        thresholds.CPUS_FULL_SHARE
        if run.shares_threads
        else thresholds.REQUEST_CPU_WHEN_FULL_SHARE
        if full
        else thresholds.REQUEST_CPU_SHARE
    )
    if wanted >= most:
        return f"For {min(100, 100 * wanted):.0f}% of their time, requests were using a CPU or waiting for one."
    if (run.cached_percent or 0) > thresholds.ALL_CACHED_PERCENT:
        return "The reads came from memory, so they waited for nothing else."
    return None if run.waits_for_requests else "The ranks lost most of their time outside any request."


def _may_lack_cpu(run: Evidence, facts: list[str]) -> Conclusion | None:
    """Blame the client if it may lack CPU. Python can be the limit on a host that has idle cores."""
    cpu = run.cpu
    if cpu and run.on_fuse and (cores := (cpu.helpers_share or 0) * cpu.cpus) >= thresholds.CPUS_FULL_SHARE:
        suspect, used = "its FUSE daemon", f"On {cpu.host}, the FUSE daemon used {cores:.1f} cores."
        advice = "Run it from two client hosts at once. If the rate doubles, the daemon is the limit."
    elif (cores := run.interpreter_cores or 0) >= thresholds.INTERPRETER_CORES:
        suspect, used = "feedbench's own ranks", f"One rank used {cores:.1f} cores outside the kernel."
        advice = "Run it with more ranks. If the rate rises with them, they were the limit."
    else:
        return None
    return Conclusion(None, f"Cannot tell whether the limit is the storage or {suspect}.", [used, *facts], advice)


def _cpu_use(cpu: HostCpu) -> str:
    parts = [f"the ranks used {100 * min(1, cpu.ranks_share):.0f}% of their {cpu.cpus:g} CPUs"]
    if (cpu.helpers_share or 0) >= 0.05:
        parts.append(f"the storage's client software used {100 * min(1, cpu.helpers_share or 0):.0f}%")
    if cpu.busy_share is not None:
        parts.append(f"the host was {100 * cpu.busy_share:.0f}% busy")
    return f"On {cpu.host}, {'; '.join(parts)}."


def _requests(run: Evidence) -> Iterator[str]:
    if run.opens_share >= thresholds.OPENS_WORTH_TELLING_SHARE and run.median_open_s:
        median = units.duration(run.median_open_s)
        yield f"Opens took {100 * run.opens_share:.0f}% of the time in requests, at a median of {median}."
    if run.requests_per_s and run.in_flight:
        yield (
            f"There were {run.requests_per_s:,.0f} requests per second of about {units.size(run.request_bytes)}, at a "
            f"median of {units.duration(run.median_request_s)}, with {run.in_flight:,.1f} in flight."
        )
