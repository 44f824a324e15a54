"""Finished runs, ours and other tools', in the one form that check, report and compare work on."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from feedbench.engine.records import ours, runs, sequence, upstream
from feedbench.engine.records.record import Record
from feedbench.engine.records.result import caveats_of
from feedbench.engine.records.runs import Run
from feedbench.workloads.errors import Refusal
from feedbench.workloads.rules.training import SERIES_RUNS

# Parts of mlpstorage's tree that hold no run that feedbench can judge.
_OTHER_FOLDERS = {"datagen", "datasize", "vector_database"}
# From the top of a repository of submissions, a run is 8 folders down.
_MAX_DEPTH = 10


class FoundRuns(NamedTuple):
    # Oldest first.
    records: list[Record]
    # They were found below a folder, and not named one by one.
    in_tree: bool = False
    # Why each run that could not be read was left out.
    unreadable: tuple[str, ...] = ()


def find(name: str | None, results_dir: Path | None) -> FoundRuns:
    """Find one run or sequence, or all the benchmark runs at any depth below a folder."""
    if last := sequence.find(name, results_dir):
        return FoundRuns([ours.load_group(last)])
    if not name or not (folder := Path(os.path.abspath(name))).is_dir() or Run(folder).plan_file.exists():
        return FoundRuns([ours.load(runs.find(name, results_dir))])
    if upstream.summary_in(folder):
        return FoundRuns([upstream.load(folder)])
    records, unreadable = [], []
    for path in _run_folders(folder, _MAX_DEPTH):
        try:
            if not (run := Run(path)).plan_file.exists():
                records.append(upstream.load(path))
            elif run.subject.scored:
                records.append(ours.load(run))
        except Refusal as refusal:
            unreadable.append(str(refusal))
    if not records:
        nothing = f"{folder} holds no benchmark run: no folder in it has a plan.json or a summary.json."
        raise Refusal(unreadable[0] if unreadable else nothing)
    return FoundRuns(sorted(records, key=lambda record: record.start_unix_s or 0), True, tuple(unreadable))


def only_run(found: FoundRuns, name: str | None) -> Record:
    if len(found.records) > 1:
        example = found.records[-1].result.run_dir
        raise Refusal(f"{name} holds {len(found.records)} runs. Name one, such as {example}.")
    return found.records[0]


def as_one(found: FoundRuns, name: str | None) -> Record:
    """Return one run, or one record for a folder of runs that have the same settings, to be compared by their means."""
    first, last = found.records[0], found.records[-1]
    if first is last or any(record.settings != first.settings for record in found.records):
        return only_run(found, name)
    # The first of the rules' six training runs is a warm-up.
    has_warm_up = len(found.records) == SERIES_RUNS and first.result.job == "training"
    counted = [record.result for record in found.records[has_warm_up:]]
    worst = max(counted, key=lambda result: (not result.finished, result.exit_code))
    result = replace(worst, run_id=os.path.basename(os.path.abspath(name or "")), caveats=caveats_of(counted))
    return replace(last, title=f"{last.title}, the mean of {len(counted)} runs", result=result, repeats=counted)


def _run_folders(folder: Path, depth: int) -> Iterator[Path]:
    with os.scandir(folder) as entries:
        below = sorted(Path(entry) for entry in entries if entry.is_dir())
    for path in below:
        if upstream.summary_in(path) or Run(path).plan_file.exists():
            yield path
        elif depth and not path.is_symlink() and path.name not in _OTHER_FOLDERS and not _is_source_copy(path):
            yield from _run_folders(path, depth - 1)


def _is_source_copy(path: Path) -> bool:
    return path.name.startswith((".", "code-")) or path.name == "code"
