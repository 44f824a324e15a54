"""Print a run's events as plain lines, or as JSON."""

from feedbench.app.output import Output
from feedbench.app.reports import json_events, live_text, sequence_summary, summary
from feedbench.engine.plan.subject import Subject
from feedbench.engine.records.events import (
    Event,
    FindingChange,
    JobOutput,
    NextRun,
    RunEnded,
    SequenceEnded,
    Started,
    Ticked,
)
from feedbench.engine.records.result import Result
from feedbench.engine.system.log_reader import Tail
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.snapshot import Snapshot
from feedbench.workloads import units

# Plain lines come every second at first, and then often enough for a log that is hours long.
_EAGER_S = 30
_LINE_EVERY_S = 10


class Printer:
    def __init__(self, out: Output, all_ranks: bool = False, verbose: bool = False, tables: bool = True) -> None:
        self._tables = tables
        self._out, self._all_ranks, self._verbose = out, all_ranks, verbose
        self._first_s: float | None = None
        # When each group's last line came.
        self._printed_s: dict[str | None, float] = {}
        self._log: Tail | None = None
        self._status_lines: list[str] = []
        self._brief = False

    def show(self, event: Event | None) -> None:
        while self._log and (entries := self._log.lines()):
            self._out.log(entries)
        if event and self._out.json and (named := json_events.fields_of(event, self._all_ranks)):
            self._out.event(named[0], **named[1])
        match event:
            case Started(run):
                self._first_s, self._printed_s = None, {}
                self._log = Tail(run.supervisor_log, from_end=False) if self._verbose else None
                self._out.lines([] if self._brief else [f"started {run.id}: {run.subject.title}, in {run.path}"])
            case Ticked(run, snapshot):
                self._progress(run.subject, snapshot)
            case FindingChange(finding, state, before) if not self._brief or finding.severity != "info":
                self._out.lines(_finding_lines(finding, state, before))
            case JobOutput(lines):
                self._out.passed_on(lines)
            case NextRun(caption, brief):
                self._brief = brief
                self._out.lines([*[""] * (not brief), f"== {caption}"])
            case RunEnded(result) if self._brief:
                outcome = " ".join(filter(None, (result.group, result.status)))
                self._out.lines([f"   {outcome}: {summary.result_headline(result) or result.message}"])
            case RunEnded(result) | (Result() as result):
                self._out.lines(summary.result_lines(result, self._tables))
            case SequenceEnded(outcome, record):
                self._out.lines(["", f"{outcome.status}: {outcome.message}", *sequence_summary.lines(record, outcome)])

    def _progress(self, subject: Subject, snapshot: Snapshot) -> None:
        now, name = snapshot.elapsed_s, subject.group_name
        self._first_s = self._first_s or now
        eager = now - self._first_s < _EAGER_S and not self._brief
        due = eager or now - self._printed_s.get(name, 0) > _LINE_EVERY_S - 0.5
        if due and snapshot.phase != "ending":
            self._printed_s[name] = now
            self._out.passed_on(line for line in snapshot.status_lines if line not in self._status_lines)
            self._status_lines = snapshot.status_lines
            self._out.lines([live_text.progress_line(subject, snapshot)])


def _finding_lines(finding: Finding, state: str, before: Finding | None) -> list[str]:
    head = f"{units.clock(finding.elapsed_s):>7}  "
    if state == "cleared":
        return [f"{head}cleared {finding.kind}"]
    lines = [f"{head}{finding.severity.upper()} {finding.kind}{' (still)' * (state == 'updated')}: {finding.summary}"]
    details = [finding.advice, *summary.stack_lines(finding)]
    if before is None or details != [before.advice, *summary.stack_lines(before)]:
        lines += [f"{' ' * len(head)}{line}" for line in details]
    return lines
