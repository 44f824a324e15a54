"""The list of runs, in which those of one sequence stand together. `runs` and the console share it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from feedbench.engine.records import sequence
from feedbench.engine.records.runs import Run, RunStatus
from feedbench.engine.records.sequence import SequenceRecord
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal


class SequenceRuns(NamedTuple):
    # None for a run on its own.
    record: SequenceRecord | None
    runs: list[Run]

    @property
    def status(self) -> RunStatus:
        assert self.record
        return self.record.status or ("running" if self.record.is_live() or self.runs[-1].is_live() else "lost")

    @property
    def title(self) -> str:
        assert self.record
        return f"{self.record.title(self.runs[-1])} ({units.counted(len(self.runs), 'run')})"


def grouped(runs: Iterable[Run]) -> list[SequenceRuns]:
    """Keep the order of the groups' first runs. A run whose sequence cannot be read stands alone."""
    groups: dict[object, SequenceRuns] = {}
    for run in runs:
        key: object = run.path
        with suppress(Refusal, OSError):
            if (name := sequence.id_of(run)) and name not in groups and (record := sequence.of(run)):
                groups[name] = SequenceRuns(record, [])
            key = name if name in groups else key
        groups.setdefault(key, SequenceRuns(None, [])).runs.append(run)
    return list(groups.values())


def labelled(title: str, label: str | None) -> str:
    return f"[{label}] {title}" if label else title
