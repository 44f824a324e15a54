"""Following a run without a screen."""

import msgspec

from feedbench.app.output import Output
from feedbench.app.reports import summary
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.system.log_reader import Tail
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.snapshot import Snapshot, culprits, worst_first
from feedbench.workloads import units
from feedbench.workloads.plan import Plan

_RANKS_LISTED = 256
# Plain lines come every second at first, and then often enough for a log that is hours long.
_EAGER_S = 30
_LINE_EVERY_S = 10


class Printer:
    def __init__(self, out: Output, run: Run, all_ranks: bool = False) -> None:
        self._out, self._run, self._all_ranks = out, run, all_ranks
        self._first_s: float | None = None
        self._printed_s = 0.0
        self._following = self._joining = False
        self._told: dict[str, Finding] = {}
        self._tail: Tail | None = None

    def started(self, joining: bool) -> None:
        """One who is `joining` a run is not told what is already past."""
        run = self._run
        self._following, self._joining = True, joining
        self._tail = Tail(run.output_log, from_end=joining) if run.plan.job == "watch" else None
        self._out.event("started", run_id=run.id, run_dir=str(run.path))
        self._out.lines([f"started {run.id}: {run.plan.title}, in {run.path}"])

    def progress(self, snapshot: Snapshot) -> None:
        ranks = snapshot.ranks
        if len(ranks) > _RANKS_LISTED and not self._all_ranks:
            ranks = worst_first(ranks, culprits(snapshot.findings))[:_RANKS_LISTED]
        fields = msgspec.structs.asdict(snapshot) | {"rank_count": len(snapshot.ranks), "ranks": ranks}
        del fields["findings"]
        self._out.event("progress", **fields)
        if self._joining:
            self._told = {found.id: found for found in snapshot.findings if found.state == "cleared"}
            self._joining = False
        self._findings(snapshot.findings)
        now = snapshot.elapsed_s
        self._first_s = self._first_s or now
        due = now - self._first_s < _EAGER_S or now - self._printed_s > _LINE_EVERY_S - 0.5
        if due and snapshot.phase != "ending":
            self._printed_s = now
            self._out.lines([_progress_line(self._run.plan, snapshot)])

    def job_output(self) -> None:
        """As it came, but kept off standard output under --json."""
        while self._tail and (lines := self._tail.lines()):
            self._out.passed_on(lines)

    def result(self, result: Result, event: str = "result") -> None:
        if self._following:
            self.job_output()
            self._out.passed_on(self._tail.rest() if self._tail else [])
            self._findings(result.findings)
        self._out.event(event, **msgspec.structs.asdict(result))
        self._out.lines(summary.result_lines(result))

    def _findings(self, findings: list[Finding]) -> None:
        for finding in findings:
            before = self._told.get(finding.id)
            if finding == before:
                continue
            self._told[finding.id] = finding
            # A reader must see each one raised, even if it has moved on since the last tick that we saw.
            states = ["raised", *["cleared"] * (finding.state == "cleared")] if before is None else [finding.state]
            for state in states:
                self._out.event("finding", **msgspec.structs.asdict(finding) | {"state": state})
                self._out.lines(_finding_lines(finding, state, before))


def _finding_lines(finding: Finding, state: str, before: Finding | None) -> list[str]:
    head = f"{units.clock(finding.elapsed_s):>7}  "
    if state == "cleared":
        return [f"{head}cleared {finding.kind}"]
    lines = [f"{head}{finding.severity.upper()} {finding.kind}{' (still)' * (state == 'updated')}: {finding.summary}"]
    details = [finding.advice, *summary.stack_lines(finding)]
    if before is None or details != [before.advice, *summary.stack_lines(before)]:
        lines += [f"{' ' * len(head)}{line}" for line in details]
    return lines


def _progress_line(plan: Plan, snapshot: Snapshot) -> str:
    totals, parts = snapshot.totals, [f"{units.clock(snapshot.elapsed_s):>7}", snapshot.phase]
    if snapshot.phase == "starting":
        return "  ".join(parts)
    parts += filter(None, [summary.epoch(plan, totals), summary.position(plan, totals)])
    if plan.job == "checkpointing":
        moved = (totals.written_bytes or 0) + (totals.read_bytes or 0)
        parts.append(f"{units.size(moved)} ({units.percent(totals.done_percent, 0)})")
    if totals.au_percent is not None:
        parts.append(f"AU {units.percent(totals.au_percent)}")
    if snapshot.phase not in ("generating", "saving"):
        parts.append(f"read {units.rate(totals.read_bytes_per_s)}")
    if snapshot.phase in ("generating", "saving", "running"):
        parts.append(f"write {units.rate(totals.write_bytes_per_s)}")
    if totals.cache:
        parts.append(f"cache hits {units.percent(totals.cache.hit_percent, 0)}")
    parts.append(f"RSS {units.size(totals.rss_bytes)}")
    if plan.job == "watch":
        parts += [summary.host_rates(host) for host in snapshot.hosts[:1]]
    else:
        parts.append(f"ETA {units.clock(totals.eta_s)}")
    return "  ".join(parts)
