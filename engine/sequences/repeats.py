"""Several runs from one command: --series and --loops."""

import os
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from msgspec.structs import replace

from feedbench.app.output import Output
from feedbench.app.reports import verdicts
from feedbench.engine.records import ours
from feedbench.engine.records.result import Result, Status
from feedbench.engine.records.runs import Run
from feedbench.engine.records.series import group
from feedbench.engine.sequences.driver import Driver, drive
from feedbench.workloads import params, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import CheckpointPlan, OwnPlan
from feedbench.workloads.rules.training import SERIES_RUNS
from feedbench.workloads.rules.verdict import worst

_SHOWN: dict[str, tuple[str, Callable[[float], str]]] = {
    "au_percent": ("AU", units.percent),
    "overall_au_percent": ("Overall AU", units.percent),
    "samples_per_s": ("Samples/s", "{:,.2f}".format),
    "read_bytes_per_s": ("Read", units.rate),
    "write_bytes_per_s": ("Write", units.rate),
}


def steps_of(plan: OwnPlan, args: Namespace) -> list[tuple[OwnPlan, str]]:
    """Each run's plan and caption."""
    if args.series and (args.loops > 1 or plan.job not in ("training", "checkpointing")):
        raise Refusal("--series is for one training or checkpointing run, and sets the number of runs itself.")
    return _series(plan) if args.series else [(plan, f"run {n + 1} of {args.loops}") for n in range(args.loops)]


def run(plan: OwnPlan, steps: list[tuple[OwnPlan, str]], args: Namespace, out: Output) -> int:
    return drive("series" if args.series else "loops", len(steps), args, out, partial(_run_all, plan, steps))


def _run_all(plan: OwnPlan, steps: list[tuple[OwnPlan, str]], sequence: Driver) -> int:
    series = steps[0][0].series
    for step, caption in steps:
        sequence.run(replace(step, random_seed=int.from_bytes(os.urandom(6))), caption)
        if sequence.broken:
            return sequence.end("stopped", "", [], [])
    scored = sequence.results[1:] if series and plan.job == "training" else sequence.results
    metrics, lines = _spread(scored)
    records = [ours.load(Run(Path(result.run_dir))) for result in sequence.results]
    verdict = worst(each.verdict for each in group(records))
    below = sum(result.status == "below-threshold" for result in scored)
    status: Status = "below-threshold" if below else "passed" if plan.job == "training" else "completed"
    message = f"{units.counted(len(scored), 'run')}{' after a warm-up' * (len(scored) < len(records))}"
    message += f", {below} below the AU threshold." if below else "."
    lines += verdicts.lines(verdict, everything=False)
    return sequence.end(status, message, lines, scored, division=verdict.division, verdict=verdict, metrics=metrics)


def _series(plan: OwnPlan) -> list[tuple[OwnPlan, str]]:
    plan = replace(plan, series=True)
    if not isinstance(plan, CheckpointPlan):
        return [(plan, f"run {n} of {SERIES_RUNS - 1}" if n else "warm-up") for n in range(SERIES_RUNS)]
    counts = plan.workload.checkpoint
    if not counts.num_checkpoints_write or not counts.num_checkpoints_read:
        raise Refusal("--series writes and then reads. Neither checkpoint count can be 0.")
    writing, reading = (
        params.apply(plan.workload, {f"checkpoint.num_checkpoints_{verb}": 0}) for verb in ("read", "write")
    )
    return [
        (replace(plan, workload=writing), "write"),
        (replace(plan, workload=reading, lacking_bytes=0), "clear caches and read"),
    ]


def _spread(results: list[Result]) -> tuple[dict[str, Any], list[str]]:
    """The mean of each figure under its own name, and its deviation of the population kind."""
    metrics: dict[str, Any] = {"stdev": {}}
    lines = []
    for name in dict.fromkeys(name for result in results for name in result.metrics):
        values = [value for result in results if isinstance(value := result.metrics.get(name), int | float)]
        if name in ("written_bytes", "read_bytes"):
            metrics[name] = sum(values)
        elif values:
            metrics[name] = values[0] if len(set(values)) == 1 else fmean(values)
            metrics["stdev"][name] = pstdev(values)
        if name in _SHOWN and values:
            label, shown = _SHOWN[name]
            spread = f" +/- {shown(pstdev(values))}, from {shown(min(values))} to {shown(max(values))}"
            lines.append(f"  {label:<10} {shown(fmean(values))}{spread if len(values) > 1 else ''}")
    return metrics, lines
