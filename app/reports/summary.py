"""Results, totals and findings in words, for the batch printer and the console alike."""

from collections.abc import Callable, Iterable
from itertools import chain
from statistics import fmean
from typing import Any

from feedbench.app.output import table
from feedbench.app.reports import verdicts
from feedbench.engine.jobs.metrics import Metrics
from feedbench.engine.records.result import Caveat, Result
from feedbench.engine.telemetry.finding import Finding, name_ranks
from feedbench.engine.telemetry.snapshot import HostRow, Totals
from feedbench.workloads import units
from feedbench.workloads.plan import CheckpointPlan, DatasetPlan, Plan, WatchPlan

Row = tuple[str, str]

_SPLIT = {"compute_s": "compute", "io_wait_s": "I/O wait", "sync_wait_s": "sync wait", "overhead_s": "overhead"}
_RANKS_LISTED = _FINDINGS_LISTED = 8
_STACK_LINES = 16
_WORKER_STACK_LINES = 7
_UNITS: dict[str, Callable[[float], str]] = {
    "_bytes_per_s": units.rate,
    "_bytes": units.size,
    "_percent": units.percent,
    "_s": units.duration,
}
HEADLINE_FIGURES = ("au_percent", "write_bytes_per_s", "read_bytes_per_s")
LIMITS = {
    "compute": "the accelerators' compute time: the storage kept up",
    "storage": "the storage",
    "client-cpu": "this client's CPU",
    "slow-rank": "a slow rank",
}


def result_lines(result: Result) -> list[str]:
    lines = [f"{result.status}: {result.message}", *caveat_lines(result.caveats), *table(rows(result), "  ")]
    return [*lines, "", *table(split, "  ")] if (split := time_split(result)) else lines


def caveat_lines(caveats: Iterable[Caveat]) -> list[str]:
    return [f"Caveat ({caveat.kind}): {caveat.text}" for caveat in caveats]


def caveat_kinds(result: Result) -> str:
    return ", ".join(caveat.kind for caveat in result.caveats)


def result_headline(result: Result) -> str:
    """For a list of runs. The caveats go first, so that a narrow column cannot show the figures without them."""
    doubts = f"({caveat_kinds(result)}) " if result.caveats else ""
    overall = result.metrics.get("overall_au_percent")
    beside = f", overall AU {units.percent(overall)}" if overall is not None else ""
    return f"{doubts}{headline(result.metrics)}{beside}".strip()


def headline(metrics: Metrics) -> str:
    figures = [f"AU {units.percent(metrics['au_percent'])}"] if metrics.get("au_percent") is not None else []
    rates = {verb: rate for verb in ("write", "read") if (rate := metrics.get(f"{verb}_bytes_per_s"))}
    figures += [f"{verb[0].upper()} " * (len(rates) > 1) + units.rate(rate) for verb, rate in rates.items()]
    return ", ".join(figures)


def in_words(name: str) -> str:
    """A figure's name, less the unit that `in_units` shows."""
    if name.endswith("_per_s"):
        return name.removesuffix("_per_s").replace("_bytes", " rate").replace("samples", "samples/s").replace("_", " ")
    bare = name.removesuffix(next(filter(name.endswith, _UNITS), "")).replace("p99_9", "p99.9")
    return " ".join(word.upper() if word in ("au", "rss", "cpu") else word for word in bare.split("_"))


def in_units(name: str, value: Any) -> str:
    """Figures and evidence have their units in their names."""
    if value is None:
        return "-"
    if name.endswith("samples_per_s"):
        return f"{value:,.2f}"
    for suffix, shown in _UNITS.items():
        if name.endswith(suffix) and isinstance(value, int | float):
            return shown(value)
    return ", ".join(map(str, value[:16])) if isinstance(value, list) else str(value)


def rows(result: Result) -> list[Row]:
    metrics, found = result.metrics, []
    if metrics.get("au_percent") is not None:
        nominal = metrics.get("nominal_au_percent")
        beside = "" if nominal is None else f" (nominal {units.percent(nominal, 2)})"
        beside += " (from the job's own log)" * (result.job == "watch")
        found.append(("AU", f"{units.percent(metrics['au_percent'], 2)}{beside}"))
        if (overall := metrics.get("overall_au_percent")) is not None:
            found.append(("Overall AU", f"{units.percent(overall, 2)}, with first steps and pauses counted"))
    if metrics.get("samples_per_s") is not None:
        found.append(("Samples/s", f"{metrics['samples_per_s']:,.1f}"))
    if metrics.get("steps") is not None:
        first = metrics.get("time_to_first_step_s")
        found.append(
            ("Steps", f"{metrics['steps']:,} a rank" + (f", the first after {units.duration(first)}" if first else ""))
        )
    if metrics.get("checkpoint_bytes"):
        found += _checkpoints(metrics)
    else:
        found += _moved(metrics, "Read", "read_bytes", "read") + _moved(metrics, "Written", "written_bytes", "write")
    if nominal_rate := metrics.get("nominal_read_bytes_per_s"):
        found.append(("Read", f"{units.rate(nominal_rate)}, as samples times their nominal size"))
    for host in metrics.get("cache_drops", ()):
        outcome = f"failed: {host['error']}" if host["error"] else f"worked {units.counted(host['dropped'], 'time')}"
        found.append(("Cache drop", f"on {host['host']} {outcome}"))
    found += [("Damaged", problem) for problem in metrics.get("problems", ())]
    if limit := metrics.get("limited_by"):
        found.append(
            ("Limited by", LIMITS[limit] + (f": {name_ranks(slow)}" if (slow := metrics["slow_ranks"]) else ""))
        )
    elif "limited_by" in metrics and result.status == "passed":
        found.append(("Limited by", "this run cannot tell"))
    if "limited_by" in metrics and metrics.get("read_bytes"):
        cached = metrics["page_cache_percent"]
        unknown = "not measurable on this input path, so it may have answered any share of the reads"
        found.append(("Page cache", unknown if cached is None else f"answered {cached:.0f}% of the reads"))
    if metrics.get("peak_rss_bytes"):
        found.append(("Peak RSS", units.size(metrics["peak_rss_bytes"])))
    if (scan := metrics.get("cache")) and "hits" in scan:
        held = f"{units.size(scan['used_bytes'])} of {units.size(scan['limit_bytes'])}"
        use = cache_use(scan["hit_percent"], scan["fetched_bytes"], scan["consumed_bytes"], scan["evicted_bytes"])
        found.append(("Cache", use))
        found.append(("Cache at exit", f"{held}, {units.size(scan['pinned_bytes'])} pinned"))
    elif scan:
        found.append(("Cache at exit", cache(scan["used_bytes"], scan["limit_bytes"], scan["orphaned_shards"])))
    told = result.message + " ".join(caveat.text for caveat in result.caveats)
    found += [
        (finding.kind, finding.summary + " (cleared)" * (finding.state == "cleared"))
        for finding in result.findings[-_FINDINGS_LISTED:]
        if finding.summary not in told and not ("limited_by" in metrics and finding.kind == "page-cache")
    ]
    if result.verdict and result.job in ("training", "checkpointing"):
        found.append(("Rules", verdicts.headline(result.verdict)))
    if result.skipped_checks:
        found.append(("Skipped", ", ".join(result.skipped_checks)))
    if result.surviving_pids:
        found.append(("Still there", f"pids {', '.join(map(str, result.surviving_pids))}, stuck in the kernel"))
    return [*found, ("Run folder", result.run_dir)]


def time_split(result: Result) -> list[list[str]]:
    """A table of where the time went: all ranks together, then those that waited longest for I/O."""
    ranks = result.metrics.get("ranks")
    if not ranks:
        return []
    mean: Metrics = {"rank": "all"} | {name: fmean(rank[name] for rank in ranks) for name in _SPLIT}
    worst = sorted(ranks, key=lambda rank: -rank["io_wait_s"])[:_RANKS_LISTED]
    lines = [["Rank", *_SPLIT.values()]]
    for rank in (mean, *sorted(worst, key=lambda rank: rank["rank"])) if len(ranks) > 1 else ranks:
        total = sum(rank[name] for name in _SPLIT)
        lines.append([str(rank["rank"]), *(units.percent(100 * rank[name] / total) for name in _SPLIT)])
    return lines


def epoch(plan: Plan, totals: Totals) -> str:
    if isinstance(plan, DatasetPlan) and plan.job == "training":
        return f"epoch {totals.epoch or 1}/{plan.workload.train.epochs}"
    return f"epoch {totals.epoch}" if totals.epoch else ""


def position(plan: Plan, totals: Totals) -> str:
    if totals.step is None:
        return ""
    if isinstance(plan, CheckpointPlan):
        writes, begun = plan.workload.checkpoint.num_checkpoints_write, min(totals.step + 1, plan.steps)
        return f"write {begun}/{writes}" if begun <= writes else f"read {begun - writes}/{plan.steps - writes}"
    unit = "file" if plan.job in ("datagen", "verify") else "step"
    return f"{unit} {totals.step:,}" + (f"/{totals.steps:,}" if totals.steps else "")


def both_ways(inward: float | None, outward: float | None) -> str:
    return units.rate(None if inward is None or outward is None else inward + outward)


def host_rates(host: HostRow) -> str:
    disk = both_ways(host.disk_read_bytes_per_s, host.disk_write_bytes_per_s)
    network = both_ways(host.net_received_bytes_per_s, host.net_sent_bytes_per_s)
    return f"disk {disk}  net {network}  I/O pressure {units.percent(host.io_pressure_percent, 0)}"


def host_line(plan: Plan, hosts: list[HostRow], totals: Totals) -> str:
    """The host that is under the most I/O pressure, and its cache."""
    if not hosts:
        return ""
    host = max(hosts, key=lambda host: host.io_pressure_percent or 0)
    name = f"busiest host {host.host}" if len(hosts) > 1 else "host"
    line = f"{name}  CPU {units.percent(host.cpu_percent, 0)}  {host_rates(host)}"
    if host.cache and isinstance(plan, WatchPlan):
        line += f"\ncache {cache(host.cache.used_bytes, plan.cache_bytes, host.cache.orphaned_shards)}"
    elif use := totals.cache:
        line += f"\ncache {cache_use(use.hit_percent, use.fetched_bytes, totals.read_bytes, use.evicted_bytes)}"
        if scan := host.cache:
            held = f"{units.size(scan.used_bytes)} of {units.size(plan.cache_bytes)}"
            line += f"\n      holds {held}, {units.size(scan.pinned_bytes)} pinned"
    return line


def cache_use(hit_percent: float | None, fetched: int, consumed: int | None, evicted: int) -> str:
    moved = f"fetched {units.size(fetched)} for {units.size(consumed)} read"
    return f"{units.percent(hit_percent, 0)} hits, {moved}, evicted {units.size(evicted)}"


def cache(used_bytes: int, limit_bytes: int | None, orphaned: int) -> str:
    limit = f" of {units.size(limit_bytes)}" if limit_bytes else ""
    return f"{units.size(used_bytes)}{limit}, {units.counted(orphaned, 'shard')} counted but not held"


def stack_lines(finding: Finding, every_thread: bool = False) -> list[str]:
    """Each stack in a finding. Unless told otherwise, the last calls of its telling thread and of its workers."""
    stacks = finding.evidence.get("stacks") or {}
    if text := finding.evidence.get("stack"):
        stacks = {finding.culprits[0]: text}
    lines = []
    for rank, stack in stacks.items():
        if not every_thread and not stack.startswith("Traceback"):
            blocks = stack.split("\n\n")
            # faulthandler names the fault, and then marks its thread.
            telling = next((block for block in blocks if block.startswith("Current thread")), blocks[0])
            workers = (block.splitlines()[:_WORKER_STACK_LINES] for block in blocks if block.startswith("Worker"))
            stack = "\n".join(chain(telling.splitlines()[:_STACK_LINES], *workers))
        lines += [f"Stack of rank {rank}:", *(f"  {line}".rstrip() for line in stack.splitlines())]
    return lines


def _checkpoints(metrics: Metrics) -> list[Row]:
    found = [("Checkpoint", units.size(metrics["checkpoint_bytes"]))]
    for verb in ("write", "read"):
        if rate := metrics.get(f"{verb}_bytes_per_s"):
            slowest = metrics.get(f"slowest_{verb}_bytes_per_s")
            beside = f", {units.rate(slowest)} by the slowest rank's" if slowest else ""
            found.append((verb.capitalize(), f"{units.rate(rate)} by rank 0's clock{beside}"))
    return found


def _moved(metrics: Metrics, label: str, count: str, verb: str) -> list[Row]:
    if metrics.get(count) is None:
        return []
    text = units.size(metrics[count])
    if rate := metrics.get(f"{verb}_bytes_per_s"):
        text += f" at {units.rate(rate)}"
    if demanded := metrics.get("demanded_bytes_per_s"):
        text += f", against a demand of {units.rate(demanded)}"
    if not (latency := metrics.get(f"{verb}_latency_s")):
        return [(label, text)]
    shown = ", ".join(f"{name} {units.duration(latency[name])}" for name in ("p50", "p90", "p99", "max"))
    return [(label, text), (f"{verb.capitalize()} latency", shown)]
