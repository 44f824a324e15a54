"""Several runs of one plan: --series and --loops."""

import os
from pathlib import Path
from statistics import fmean, pstdev

from msgspec.structs import replace

from feedbench.engine.jobs.metrics import Status
from feedbench.engine.plan.group import Group
from feedbench.engine.records import ours
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import SequenceRecord, Spread
from feedbench.engine.records.series import group as series_in
from feedbench.engine.sequences.driver import Driver
from feedbench.workloads import units
from feedbench.workloads.rules.verdict import worst

_ADDED_UP = ("written_bytes", "read_bytes")


def run_all(driver: Driver, steps: list[tuple[Group, str]]) -> None:
    driver.record.planned = len(steps)
    for step, caption in steps:
        driver.run(replace(step, random_seed=int.from_bytes(os.urandom(6))), caption)
        if driver.broken:
            driver.end("stopped", "", [])
            return
    group, results = steps[0][0], driver.results
    scored = results[1:] if group.submission.series and group.has_au else results
    _add_figures(driver.record, scored)
    # A warm-up counts towards no figure, but its doubt is the series' too.
    counted = [*scored, *(result for result in results if result.status == "inconclusive")]
    # That of a run which fell short comes first, so that the runs are not said to have kept up unless all did.
    conclusions = [result.conclusion for result in counted if result.conclusion]
    driver.record.conclusion = min(reversed(conclusions), key=lambda each: each.limit == "none", default=None)
    if group.facts():
        records = [ours.load(Run(Path(result.run_dir))) for result in results]
        driver.record.verdict = worst(each.verdict for each in series_in(records))
    below = sum(result.status == "below-threshold" for result in scored)
    message = f"{units.counted(len(scored), 'run')}{' after a warm-up' * (len(scored) < len(results))}"
    message += f", {below} below the AU target." if below else "."
    success: Status = "completed" if scored[-1].metrics.figure("au_threshold_percent") is None else "passed"
    driver.end("below-threshold" if below else success, message, counted)


def _add_figures(record: SequenceRecord, results: list[Result]) -> None:
    for name in results[0].metrics.__struct_fields__:
        found = [value for result in results if (value := result.metrics.figure(name)) is not None]
        if found and name in _ADDED_UP:
            record.totals[name] = int(sum(found))
        elif found:
            mean = found[0] if len(set(found)) == 1 else fmean(found)
            record.spreads[name] = Spread(mean, pstdev(found), min(found), max(found), len(found))
