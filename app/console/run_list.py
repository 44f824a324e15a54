"""The runs on the home screen. Nothing here draws."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from feedbench.app.reports import live_text, run_groups, sequence_summary, summary
from feedbench.app.reports.run_groups import SequenceRuns
from feedbench.engine import api
from feedbench.engine.jobs.metrics import Caveat
from feedbench.engine.records import ours, runs
from feedbench.engine.records.record import Record
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.telemetry.protocol import Update
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.stored import TooNew

_TRIES = 10


class RunEntry(NamedTuple):
    run: Run
    status: str
    title: str
    headline: str
    message: str
    # Figures for the preview. The result itself is not kept, as a large run's is megabytes.
    rows: list[tuple[str, str]]
    caveats: tuple[Caveat, ...] = ()
    # The id of the sequence that it is a run of, or that it stands for. Then `run` is the latest.
    group: str | None = None
    heads_group: bool = False

    @property
    def key(self) -> object:
        return self.group if self.heads_group else self.run.path

    def record(self) -> Record:
        return ours.load_group(self.run) if self.heads_group else ours.load(self.run)

    @property
    def started(self) -> str:
        stamp = self.run.id
        return f"{stamp[4:6]}-{stamp[6:8]} {stamp[9:11]}:{stamp[11:13]}" if stamp[:8].isdecimal() else "-"

    def fits(self, wanted: str) -> bool:
        text = f"{self.status} {self.title} {self.run.id} {self.group or ''}".lower()
        return all(word in text for word in wanted.lower().split())


class RunList:
    def __init__(self, results_dir: Path | None) -> None:
        self._results_dir = results_dir
        self._ended: dict[Path, RunEntry] = {}

    def read(self) -> list[RunEntry]:
        """Live runs first, and then the newest."""
        groups = [self._entries(group) for group in reversed(run_groups.grouped(runs.listed(self._results_dir)))]
        return [entry for group in sorted(groups, key=lambda group: group[0].status != "running") for entry in group]

    def _entries(self, group: SequenceRuns) -> list[RunEntry]:
        """Return a sequence's own entry, and then those of its runs."""
        entries = [self._ended.get(run.path) or self._entry(run) for run in group.runs]
        if not (record := group.record):
            return entries
        last, captions = entries[-1], {member.run_id: member.caption for member in record.members}
        message = record.message or f"Now {captions.get(last.run.id)}. {last.message}"
        head = RunEntry(
            last.run,
            group.status,
            run_groups.labelled(group.title, last.run.plan.label),
            record.message or last.headline,
            f"{message} {record.conclusion.text}" if record.conclusion else message,
            sequence_summary.rows(record),
            tuple(record.caveats),
            record.id,
            heads_group=True,
        )
        return [
            head,
            *(each._replace(title=f"  {captions.get(each.run.id, each.title)}", group=record.id) for each in entries),
        ]

    def _entry(self, run: Run) -> RunEntry:
        try:
            live, title = run.is_live(), run_groups.labelled(run.subject.title, run.plan.label)
            if result := run.result():
                entry = RunEntry(
                    run,
                    result.status,
                    title,
                    summary.result_headline(result)
                    if summary.headline(result.metrics)
                    else ", ".join(dict.fromkeys(f.kind for f in result.findings)),
                    result.message,
                    summary.rows(result),
                    tuple(result.caveats),
                )
                return self._ended.setdefault(run.path, entry)
            if not live:
                return RunEntry(
                    run, "lost", title, "", "Its supervisor ended without a result. p replays what it saw.", []
                )
            return RunEntry(run, "running", title, *_progress(run), [("Run folder", str(run.path))])
        except (Refusal, OSError) as problem:
            return RunEntry(run, "too new" if isinstance(problem, TooNew) else "damaged", run.id, "", str(problem), [])


def _progress(run: Run) -> tuple[str, str]:
    """Return a live run's headline, and a sentence about it."""
    try:
        with closing(api.connect(run)) as connection:
            received = next(filter(None, (connection.receive() for _ in range(_TRIES))), None)
    except Refusal as elsewhere:
        return "", str(elsewhere)
    if not isinstance(received, Update):
        return "", "" if isinstance(received, Result) else "No data has come from it yet."
    seen, totals = received.snapshot, received.snapshot.totals
    figures = summary.headline(totals)
    alarms = [found for found in seen.findings if found.state != "cleared" and found.severity != "info"]
    where = [seen.phase.capitalize(), *live_text.position(run.subject, totals)]
    where += [f"ETA {units.clock(totals.eta_s)}"] if totals.eta_s else []
    sentence = " ".join([f"{', '.join(filter(None, where))}.", *(found.summary for found in alarms)])
    return f"! {alarms[0].kind}" if alarms else figures, sentence
