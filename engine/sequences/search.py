"""`training search`: the most accelerators that hold the AU threshold."""

import math
from argparse import Namespace
from functools import partial
from typing import Any

from msgspec.structs import replace

from feedbench.app.cli import jobs
from feedbench.app.output import Output, table
from feedbench.app.reports import summary
from feedbench.engine.jobs.training import preflight as checks
from feedbench.engine.planning import placement
from feedbench.engine.planning import refusals as gate
from feedbench.engine.planning.draft_plan import draft
from feedbench.engine.planning.preflight import rank_bytes
from feedbench.engine.rank.reading import Reading
from feedbench.engine.records.result import Result
from feedbench.engine.sequences.driver import Driver, drive
from feedbench.engine.system import cgroup
from feedbench.workloads import catalog, params, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import DatasetPlan
from feedbench.workloads.rules import facts
from feedbench.workloads.rules.verdict import judge
from feedbench.workloads.sizing import minimum_dataset

_TRIAL_S = 5
# An epoch that the read-ahead covers tells nothing. A trial needs this many read-aheads, and takes more if it can.
_READ_AHEADS, _WANTED_READ_AHEADS = 4, 12
_MOST = 4096
_OF_A_POINT = ("au_percent", "overall_au_percent", "sustained_au_percent", "read_bytes_per_s", "limited_by")


def search(args: Namespace, out: Output) -> int:
    if args.series or args.official or args.dry_run or args.loops > 1:
        raise Refusal("A search chooses its own runs. Leave out --series, --loops, --official and --dry-run.")
    # It adds accelerators to all hosts alike, as the rules demand.
    args.hosts, args.hostfile = [entry.partition(":")[0] for entry in placement.entries(args)], None
    asked, args.ranks = args.ranks, args.num_client_hosts or len(args.hosts or placement.allocated(args)) or 1
    plan = jobs.settle(draft(args, out), args, out, "run").plan
    assert isinstance(plan, DatasetPlan)
    if not plan.step_s:
        raise Refusal("With train.computation_time=0 no count holds any AU. Leave that parameter out.")
    gate.enforce_rules(plan, judge(facts.of_plan(plan)), args)
    gate.enforce_checks(plan)
    return drive("search", None, args, out, partial(_search, plan, *_ceiling(plan, asked)))


def _search(plan: DatasetPlan, most: int, bound: str, sequence: Driver) -> int:
    """Its counts are of one host's accelerators."""
    points: list[dict[str, Any]] = []
    hosts = len(plan.ranks_per_host)
    most = max(1, most // hosts)

    def holds(each: int, trial: bool) -> bool:
        count = each * hosts
        attempt = replace(plan, ranks=count, hosts=tuple(replace(host, ranks=each) for host in plan.hosts))
        attempt = _trial(attempt, len(points)) if trial else attempt
        result = sequence.run(attempt, f"{'trial' if trial else 'confirming run'} with {count}")
        figures = {name: result.metrics.get(name) for name in _OF_A_POINT} | {"caveats": result.caveats}
        points.append(
            {"accelerators": count, "trial": trial, "status": result.status, **figures, "held": _held(result)}
        )
        return _held(result)

    # Double until a trial fails, then halve the gap.
    good, bad = 0, most + 1
    while bad - good > 1 and not (points and sequence.broken):
        count = min(max(1, 2 * good), most) if bad > most else (good + bad) // 2
        good, bad = (count, bad) if holds(count, trial=True) else (good, count)
    while good and not sequence.broken and not holds(good, trial=False):
        good, bad = good - max(1, good // 10), good

    good *= hosts
    rows = [
        (
            str(p["accelerators"]),
            "trial" if p["trial"] else "confirm",
            units.percent(p["au_percent"]),
            units.percent(p["sustained_au_percent"]),
            "yes" if p["held"] else "no",
            summary.LIMITS.get(p["limited_by"], "-"),
            ", ".join(caveat.kind for caveat in p["caveats"]),
        )
        for p in points
    ]
    lines = table([("Accelerators", "Run", "AU", "Sustained", "Held", "Limited by", "Caveats"), *rows], "  ")
    if unproven := [str(p["accelerators"]) for p in points if p["status"] == "passed" and not p["held"]]:
        lines.append(
            f"With {' and '.join(dict.fromkeys(unproven))}, AU met the threshold but the read rate did not show that "
            "it would last. That counts as a miss. More files give a surer answer."
        )
    if sequence.broken or not good:
        message = f"Not even one accelerator holds an AU of {plan.au_threshold_percent:g}%."
        best = None if sequence.broken else 0
        return sequence.end(
            "below-threshold", message, lines, sequence.results[-1:], max_accelerators=best, points=points
        )
    message = f"{units.counted(good, 'accelerator')} held an AU of {plan.au_threshold_percent:g}% or more."
    message += f" More were not tried: {bound}." if bad > most else ""
    least = minimum_dataset(plan.workload, catalog.edition(plan.edition), good, plan.memory_bytes).files
    if (files := plan.workload.dataset.num_files_train) < least:
        message += f" The dataset is too small for that under the rules: it has {files:,} of {least:,} files."
    last = sequence.results[-1]
    fields = {"max_accelerators": good, "points": points, "minimum_files": least}
    return sequence.end("passed", message, lines, [last], division=last.division, metrics=last.metrics, **fields)


def _held(result: Result) -> bool:
    """The official AU of a short run flatters the storage, so there the read rate has to bear it out."""
    if result.status != "passed":
        return False
    short = any(caveat.kind == "short-run" for caveat in result.caveats)
    return not short or result.metrics["sustained_au_percent"] >= result.metrics["au_threshold_percent"]


def _least_steps(plan: DatasetPlan) -> int:
    return _READ_AHEADS * max(2, plan.workload.reader.batches_ahead)


def _ceiling(plan: DatasetPlan, asked: int | None) -> tuple[int, str]:
    dataset, cap = plan.workload.dataset, plan.workload.train.total_training_steps
    batches = dataset.num_files_train * dataset.num_samples_per_file // plan.workload.reader.batch_size
    steps = min(_least_steps(plan), cap) if cap > 0 else _least_steps(plan)
    free = len(plan.hosts) * min((host.memory_bytes or 0 for host in plan.hosts), default=0)
    free = free or cgroup.own_limit().free_bytes
    bounds = [(dataset.num_files_train, "each needs a part of its own")] if dataset.format == "ofrecord" else []
    if fitting := checks.ranks_that_fit(plan):
        bounds.append((fitting * len(plan.ranks_per_host), "the cache holds the open files of no more"))
    return min(
        *bounds,
        (asked or _MOST, "--max-accelerators is the limit"),
        (max(1, batches // steps), f"the dataset cannot give each of them {steps} steps"),
        (max(1, int(free // rank_bytes(plan))), "the memory holds no more"),
    )


def _trial(plan: DatasetPlan, number: int) -> DatasetPlan:
    """Each in an order of its own, so that it does not find the last one's files in the cache."""
    train = plan.workload.train
    steps = max(_WANTED_READ_AHEADS * Reading(plan).steps_ahead, _least_steps(plan), math.ceil(_TRIAL_S / plan.step_s))
    steps = min(steps, train.total_training_steps) if train.total_training_steps > 0 else steps
    changes: dict[str, params.Value] = {"train.epochs": 1, "train.total_training_steps": steps}
    changes |= {"train.seed": train.seed + 1000 * (number + 1), "reader.file_shuffle": "seed"}
    return replace(plan, workload=params.apply(plan.workload, changes))
