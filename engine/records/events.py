"""What somebody who follows a run is told, in order. The last event is the result itself."""

from collections.abc import Iterator
from typing import NamedTuple

from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import SequenceRecord, SequenceResult
from feedbench.engine.system.log_reader import Tail
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.snapshot import Snapshot


class Started(NamedTuple):
    run: Run


class Ticked(NamedTuple):
    run: Run
    snapshot: Snapshot


class FindingChange(NamedTuple):
    finding: Finding
    state: str
    # As it was last told.
    before: Finding | None
    unix_s: float | None


class JobOutput(NamedTuple):
    """Lines that a watched job has printed."""

    lines: list[str]


class NextRun(NamedTuple):
    caption: str
    # The sequence has many short runs, and an answer of its own that matters more than theirs.
    brief: bool


class RunEnded(NamedTuple):
    """One run of a sequence has ended."""

    result: Result


class SequenceEnded(NamedTuple):
    result: SequenceResult
    record: SequenceRecord


Event = Started | Ticked | FindingChange | JobOutput | NextRun | RunEnded | SequenceEnded | Result


class Narrator:
    """Turns one run's snapshots and result into events, so that each change is told once."""

    def __init__(self, run: Run, joining: bool = False) -> None:
        """Somebody who is `joining` a run is not told what is already past."""
        self._run, self._joining = run, joining
        self._told: dict[str, Finding] = {}
        self._tail = Tail(run.output_log, from_end=joining) if run.subject.shows_output else None

    def of_snapshot(self, snapshot: Snapshot) -> Iterator[Event]:
        yield Ticked(self._run, snapshot)
        if self._joining:
            self._told = {found.id: found for found in snapshot.findings if found.state == "cleared"}
            self._joining = False
        yield from self._changes(snapshot.findings)

    def of_output(self) -> Iterator[Event]:
        while self._tail and (lines := self._tail.lines()):
            yield JobOutput(lines)

    def of_result(self, result: Result) -> Iterator[Event]:
        yield from self.of_output()
        if self._tail and (rest := self._tail.rest()):
            yield JobOutput(rest)
        yield from self._changes(result.findings)
        yield result

    def _changes(self, findings: list[Finding]) -> Iterator[Event]:
        for finding in findings:
            before = self._told.get(finding.id)
            if finding == before:
                continue
            self._told[finding.id] = finding
            # A reader must see each one raised, even if it has moved on since the last tick that we saw.
            states = ["raised", *["cleared"] * (finding.state == "cleared")] if before is None else [finding.state]
            unix_s = self._run.unix_s(finding.elapsed_s)
            yield from (FindingChange(finding, state, before, unix_s) for state in states)
