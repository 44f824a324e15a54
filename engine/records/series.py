"""Grouping runs into the series that the rules judge: six training runs, or a checkpoint's writes and reads."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from feedbench.engine.records.record import Record
from feedbench.workloads import catalog
from feedbench.workloads.checkpoint import Checkpointing
from feedbench.workloads.kvcache.settings import KvWorkload
from feedbench.workloads.rules.facts import SeriesRun
from feedbench.workloads.rules.training import SERIES_RUNS
from feedbench.workloads.rules.verdict import RuleLine, Verdict, judge, worst


class Series(NamedTuple):
    records: list[Record]
    verdict: Verdict
    # Runs of the same settings before or after it, which a submission would leave out.
    spare: tuple[Record, ...] = ()

    @property
    def folder(self) -> Path:
        return _folder(self.records[0])

    @property
    def met(self) -> bool:
        return self.verdict.submittable and all(record.result.finished for record in self.records)


def judge_together(records: list[Record]) -> Verdict:
    """Judge a series. It is as good as its worst scored run, and has rules of its own."""
    known = [record.facts for record in records if record.facts]
    members = [_member(record) for record in records if record.result.finished]
    scored = known[1:] if known[0].job == "training" and len(known) > 1 else known[::-1]
    return worst(judge(replace(facts, series=members)) for facts in scored)


def group(records: list[Record]) -> list[Series]:
    """Sort records into series. They are oldest first, and each has facts."""
    alike: dict[Hashable, list[Record]] = {}
    for record in records:
        alike.setdefault(_identity(record), []).append(record)
    return [series for same in alike.values() for series in _split(same)]


def crowded_folders(found: list[Series]) -> list[RuleLine]:
    """Find the folders that hold more than one series. mlpstorage's validator takes a folder for one result."""
    theirs = [
        series
        for series in found
        if series.records[0].producer == "mlpstorage" and series.records[0].result.job != "kvcache"
    ]
    counts, lines = Counter(series.folder for series in theirs), []
    for folder, series in {series.folder: series for series in theirs if counts[series.folder] > 1}.items():
        job = series.records[0].result.job
        rule, _ = catalog.edition(series.verdict.edition).rules[job]["run_count" if job == "training" else "counts"]
        detail = f"{folder} holds {counts[folder]} series"
        fix = "Keep one there, and give each of the others a system name of its own."
        lines.append(RuleLine("one_series", rule, "one series in a folder", "invalid", detail, fix))
    return lines


def _folder(record: Record) -> Path:
    return Path(record.result.run_dir).parent


def _identity(record: Record) -> Hashable:
    """Return what the runs of one series have in common."""
    if record.producer == "feedbench":
        return record.series or record.result.run_dir
    facts = record.facts
    assert facts
    workload = facts.workload
    if isinstance(workload, KvWorkload):
        # One run has all its trials.
        return record.result.run_dir
    if isinstance(workload, Checkpointing):
        return _folder(record), facts.edition, facts.model, facts.ranks, workload.model
    # The 2.0 rules ask for a new seed in each run.
    workload = replace(workload, train=replace(workload.train, seed=0))
    return _folder(record), facts.edition, facts.model, facts.accelerator, facts.ranks, facts.host_count, workload


def _split(same: list[Record]) -> Iterator[Series]:
    if same[0].producer == "feedbench" or same[0].result.job == "kvcache":
        assert same[0].facts
        yield Series(same, judge_together(same) if same[0].series else judge(same[0].facts))
    elif same[0].result.job == "checkpointing":
        yield from _pairs(same)
    else:
        yield from _sixes(same)


def _pairs(same: list[Record]) -> Iterator[Series]:
    """Pair each run that only writes with the next, if that only reads."""
    while same:
        first, *second = map(_member, same[:2])
        count = 2 if second and not first.reads and not second[0].writes else 1
        yield Series(same[:count], judge_together(same[:count]))
        same = same[count:]


def _sixes(same: list[Record]) -> list[Series]:
    """Cut runs into series of six. Any six in a row may be kept, so six that fit are looked for first."""
    found, unused, at = [], [], 0
    while at < len(same):
        window = same[at : at + SERIES_RUNS]
        if len(window) == SERIES_RUNS and (series := Series(window, judge_together(window))).met:
            found.append(series)
            at += SERIES_RUNS
        else:
            unused.append(at)
            at += 1
    spare: list[Record] = []
    for _, stretch in groupby(enumerate(unused), lambda pair: pair[1] - pair[0]):
        rest = [same[at] for _, at in stretch]
        while len(rest) >= SERIES_RUNS or not found:
            found.append(Series(rest[:SERIES_RUNS], judge_together(rest[:SERIES_RUNS])))
            rest = rest[SERIES_RUNS:]
        spare += rest
    found.sort(key=lambda series: series.records[0].start_unix_s or 0)
    return [*found[:-1], found[-1]._replace(spare=tuple(spare))]


def _member(record: Record) -> SeriesRun:
    member = SeriesRun(record.start_unix_s or 0, record.end_unix_s or 0, record.result.metrics.figure("samples_per_s"))
    if record.facts and isinstance(workload := record.facts.workload, Checkpointing):
        member.writes, member.reads = (
            workload.checkpoint.num_checkpoints_write,
            workload.checkpoint.num_checkpoints_read,
        )
        member.invoked_s, member.returned_s = record.invoked_unix_s, record.returned_unix_s
    return member
