"""Runs that one command starts. Their record is a file, so that any console or script can follow them."""

import contextlib
import os
import re
import signal
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from feedbench.engine.jobs.datasheet.metrics import PointFigures
from feedbench.engine.jobs.metrics import Caveat, Metrics, Status
from feedbench.engine.options.requirements import Requirement
from feedbench.engine.records import runs
from feedbench.engine.records.mix import Baseline, GroupResult, Mix
from feedbench.engine.records.qualification import ModelAnswer, Qualification, ReaderTrial
from feedbench.engine.records.result import EXIT_CODES, SCHEMA, Result
from feedbench.engine.records.runs import Run
from feedbench.engine.system import procfs
from feedbench.engine.telemetry.conclusion import Conclusion
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.system import System
from feedbench.workloads import stored
from feedbench.workloads.rules.verdict import Division, Verdict

SequenceKind = Literal["series", "loops", "search", "sweep", "qualification", "mix"]
# The values that a sweep gives one of its runs, by key.
Values = dict[str, bool | int | float | str]


class Member(Struct):
    run_id: str
    caption: str
    # It is one of several runs that go on side by side.
    together: bool = False


class Spread(Struct):
    """One figure over the runs that count. The deviation is the population's."""

    mean: int | float
    stdev: float
    least: float
    most: float
    runs: int


class SearchPoint(Struct, kw_only=True):
    """One run of a search."""

    accelerators: int
    trial: bool
    status: Status
    au_percent: float | None
    overall_au_percent: float | None
    sustained_au_percent: float | None
    read_bytes_per_s: float | None
    limited_by: str | None
    caveats: list[Caveat]
    held: bool


class SweepPoint(Struct):
    values: Values
    status: Status
    metrics: Metrics
    run_id: str


class SequenceRecord(Struct, kw_only=True):
    version: int = 1
    # The name of its file.
    id: str = ""
    kind: SequenceKind
    # None where it depends on the results.
    planned: int | None
    # The process that starts the runs.
    host: str
    pid: int
    started_s: float
    members: list[Member] = []
    # These come at its end.
    status: Status | None = None
    message: str = ""
    caveats: list[Caveat] = []
    conclusion: Conclusion | None = None
    ended_unix_s: float | None = None
    # Of a series or loops.
    verdict: Verdict | None = None
    spreads: dict[str, Spread] = {}
    totals: dict[str, int] = {}
    # Of a search.
    points: list[SearchPoint] = []
    max_accelerators: int | None = None
    minimum_files: int | None = None
    # Of a sweep, in the order of its runs.
    values: list[Values] = []
    qualification: Qualification | None = None
    mix: Mix | None = None
    # The first release stored a summary as text, in place of the figures above.
    lines: list[str] = []

    def title(self, a_run: Run) -> str:
        if self.qualification:
            return f"qualification of {self.qualification.brief.data_dir}"
        if self.mix:
            return f"mix of {', '.join(self.mix.overlaps)}"
        group = a_run.plan.groups[0]
        return f"{self.kind}: {group.model if self.kind in ('search', 'sweep') else group.title}"

    def runs(self, folder: Path) -> list[Run]:
        """Return its runs in `folder`, less any that have been removed."""
        return [run for member in self.members if (run := Run(folder / member.run_id)).plan_file.exists()]

    def at_once(self, nth: int) -> range:
        """Return the places of the members that run at the same time as this one, which is among them."""
        first = last = nth
        while self.members[nth].together and first and self.members[first - 1].together:
            first -= 1
        while self.members[nth].together and last + 1 < len(self.members) and self.members[last + 1].together:
            last += 1
        return range(first, last + 1)

    def is_live(self) -> bool:
        """Say whether its process is still there. That goes a moment after it has stored the status."""
        return self.host == os.uname().nodename and procfs.is_alive(self.pid, self.started_s)


class SequenceResult(Struct, tag_field="event", tag="result", kw_only=True):
    """How a series, loops, a search, a sweep, a qualification or a mix ended."""

    schema: int = SCHEMA
    status: Status
    message: str
    caveats: list[Caveat]
    runs: list[Result]
    findings: list[Finding]
    sequence_id: str
    unix_s: float | None
    label: str | None
    system: System | None
    conclusion: Conclusion | None
    division: Division | UnsetType | None = UNSET
    verdict: Verdict | UnsetType = UNSET
    # The mean of each figure, with `stdev` beside them. Of a search, the figures of the run that confirmed it.
    metrics: Metrics | UnsetType = UNSET
    max_accelerators: int | UnsetType | None = UNSET
    points: list[SearchPoint] | list[SweepPoint] | UnsetType = UNSET
    models: list[ModelAnswer] | UnsetType = UNSET
    readers: list[ReaderTrial] | UnsetType = UNSET
    notes: list[str] | UnsetType = UNSET
    no_time_for: list[str] | UnsetType = UNSET
    requirements: list[Requirement] | UnsetType = UNSET
    data_sheet: list[PointFigures] | UnsetType = UNSET
    commands: dict[str, list[str]] | UnsetType = UNSET
    minimum_files: int | UnsetType = UNSET
    groups: dict[str, GroupResult] | UnsetType = UNSET
    # Of a mix, which people think of as one run. It is the sequence's id.
    run_id: str | UnsetType = UNSET

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]

    def to_dict(self) -> dict[str, Any]:
        """Return the `result` event, as --json prints it."""
        event: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        for run in event["runs"]:
            del run["event"]
        return event


def path(folder: Path, name: str) -> Path:
    """Return the path of a sequence's record. `folder` holds the run folders."""
    return folder / "sequences" / f"{name}.json"


def load(file: Path) -> SequenceRecord | None:
    try:
        found: SequenceRecord = stored.decode(file.read_bytes(), SequenceRecord, file)
    except FileNotFoundError:
        return None
    return replace(found, id=file.stem)


def find(name: str | None, results_dir: Path | None) -> Run | None:
    """Return the latest run of the sequence that has this id, if there is one."""
    for folder in runs.searched_folders(results_dir) if name and re.fullmatch("[0-9a-f]{12}", name) else ():
        if (record := load(path(folder, name or ""))) and (members := record.runs(folder)):
            return members[-1]
    return None


def id_of(run: Run) -> str | None:
    return run.plan.sequence


def of(run: Run) -> SequenceRecord | None:
    return load(path(run.path.parent, name)) if (name := id_of(run)) else None


def request_stop(run: Run) -> None:
    """Stop the run, and whatever was to come after it."""
    run.request_stop()
    if (record := of(run)) and record.is_live():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(record.pid, signal.SIGTERM)


def result_of(record: SequenceRecord, folder: Path) -> SequenceResult:
    """Return the result of a sequence whose process is gone. `folder` holds the run folders."""
    results = [run.final_result() for run in record.runs(folder) if not run.is_live()]
    last = results[-1] if results else None
    cut_off = f"The {record.kind} was cut off: the process that started its runs has gone."
    result = SequenceResult(
        status=record.status or "failed",
        message=record.message if record.status else cut_off,
        caveats=record.caveats,
        runs=results,
        findings=[finding for each in results for finding in each.findings],
        sequence_id=record.id,
        unix_s=record.ended_unix_s or (last.ended_unix_s if last else None),
        label=last.label if last else None,
        system=last.system if last else None,
        conclusion=record.conclusion,
    )
    if record.values:
        values = {member.run_id: each for member, each in zip(record.members, record.values, strict=False)}
        result.points = [SweepPoint(values[run.run_id], run.status, run.metrics, run.run_id) for run in results]
    if found := record.qualification:
        result.metrics, result.models, result.readers = found.metrics, found.models, found.readers
        result.notes, result.no_time_for, result.commands = found.notes, found.no_time_for, found.commands
        result.requirements, result.data_sheet = found.requirements, found.data_sheet
        result.max_accelerators = found.models[0].max_accelerators if found.models else None
    if record.mix:
        result.run_id, result.groups = record.id, groups_of(record, results)
    if record.verdict:
        result.division, result.verdict = record.verdict.division, record.verdict
    if record.spreads or record.totals:
        result.metrics = _means(record)
    if record.points:
        result.points, result.max_accelerators = record.points, record.max_accelerators
    if record.minimum_files and results:
        result.minimum_files = record.minimum_files
        result.division, result.metrics = results[-1].division, results[-1].metrics
    return result


def groups_of(record: SequenceRecord, results: list[Result]) -> dict[str, GroupResult]:
    """Sort the results of a mix's runs by group."""
    assert record.mix
    together = {member.run_id: member.together for member in record.members}
    by_part, found = {(run.group, together.get(run.run_id)): run for run in results}, {}
    for name, overlap in record.mix.overlaps.items():
        beside, alone = by_part.get((name, True)), by_part.get((name, False))
        telling = beside or (alone if alone and not alone.finished else None)
        found[name] = GroupResult(
            status=telling.status if telling else "stopped",
            message=telling.message if telling else "The mix ended before this group ran beside the others.",
            metrics=beside.metrics if beside else None,
            run_id=beside.run_id if beside else None,
            alone=Baseline(alone.status, alone.metrics, alone.run_id) if alone else None,
            slowdown_percent=overlap.slowdown_percent if overlap else None,
            overlap=overlap,
        )
    return found


def _means(record: SequenceRecord) -> Metrics:
    """Return figures that have the means of the numbers in the runs' own, whatever their load."""
    figures: dict[str, Any] = {"stdev": {name: spread.stdev for name, spread in record.spreads.items()}}
    figures |= {name: spread.mean for name, spread in record.spreads.items()} | record.totals
    means = msgspec.defstruct("MeanMetrics", list(figures), bases=(Metrics,))(**figures)
    assert isinstance(means, Metrics)
    return means
