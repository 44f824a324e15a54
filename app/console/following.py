"""One run as the screens show it, whether it is live or replayed. Nothing here draws."""

import time
from collections.abc import Callable
from contextlib import closing

from feedbench.app.console.history import RankHistory, Timeline
from feedbench.app.reports import summary
from feedbench.engine.records import journal, sequence
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import SequenceRecord
from feedbench.engine.system import log_reader
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.protocol import Update
from feedbench.engine.telemetry.snapshot import Snapshot

_STALE_S = 4


class Following:
    def __init__(self, run: Run) -> None:
        self.run, self.subject = run, run.subject
        self.update: Update | None = None
        self.result: Result | None = None
        self.timeline, self.history = Timeline(), RankHistory()
        self.log: list[str] = []
        # The runs that the same command has started: each one's caption and outcome.
        self.sequence: SequenceRecord | None = None
        self.laps: list[tuple[str, str]] = []
        self.paused = False
        # The rank whose detail is wanted, and whether its stack is.
        self.inspected: int | None = None
        self.stack_wanted = False
        self._heard_at = time.monotonic()
        self._log_read: tuple[int, list[str]] = (0, [])

    @property
    def snapshot(self) -> Snapshot | None:
        return self.update.snapshot if self.update else None

    @property
    def findings(self) -> list[Finding]:
        return self.result.findings if self.result else self.snapshot.findings if self.snapshot else []

    @property
    def stale_s(self) -> float | None:
        age = time.monotonic() - self._heard_at
        return age if age > _STALE_S and not self.result else None

    def take(self, update: Update, log: list[str]) -> None:
        """Take in an update. A pause freezes only the view, so the graphs miss nothing."""
        seen, again = update.snapshot, self.update and self.update.tick == update.tick
        self.timeline.add(seen.elapsed_s, seen.phase, seen.totals)
        if not again:
            self._heard_at = time.monotonic()
        if not self.paused:
            self.update, self.log = update, log
            if not again:
                self.history.add(seen.elapsed_s, seen.ranks)
        elif self.update and update.detail and (not self.update.detail or self.update.detail.rank != self.inspected):
            self.update.detail = update.detail

    def adopt(self, past: Timeline) -> None:
        past.overlay(self.timeline)
        self.timeline = past

    # The rest read files, so a live console calls them on a thread.

    def read_log(self, output_bytes: int) -> list[str]:
        if output_bytes != self._log_read[0]:
            self._log_read = output_bytes, log_reader.last_lines(self.run.output_log, output_bytes)
        return self._log_read[1]

    def read_past(self, cancelled: Callable[[], bool]) -> Timeline:
        past = Timeline()
        if self.run.journal_file.exists():
            with closing(journal.JournalReader(self.run.journal_file)) as reader:
                for elapsed_s, pulse in zip(reader.pulses.seconds, reader.pulses, strict=True):
                    if cancelled():
                        break
                    past.add(elapsed_s, pulse.phase, pulse.totals)
        return past

    def read_sequence(self) -> None:
        self.sequence = sequence.of(self.run)
        members = self.sequence.members if self.sequence else []
        results = (Run(self.run.path.with_name(member.run_id)).result() for member in members)
        self.laps = [
            (member.caption, _outcome(result) if result else "")
            for member, result in zip(members, results, strict=True)
        ]

    def successor(self) -> Run | None:
        names = [member.run_id for member in self.sequence.members] if self.sequence else []
        later = names[names.index(self.run.id) + 1 :] if self.run.id in names else []
        return Run(self.run.path.with_name(later[-1])) if later else None


def _outcome(result: Result) -> str:
    """Return a run's first figure, marked if it has a caveat."""
    figure = summary.headline(result.metrics).partition(",")[0] or result.status
    return figure + f" ({summary.caveat_kinds(result)})" * bool(result.caveats)
