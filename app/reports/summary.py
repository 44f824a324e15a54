"""Results and findings in words, for the batch printer and the console alike."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

from feedbench.app.output import table
from feedbench.app.reports import verdicts
from feedbench.engine.diagnosis import pace
from feedbench.engine.jobs.metrics import Caveat, Metrics, Row
from feedbench.engine.records.result import Result
from feedbench.engine.telemetry.conclusion import Conclusion
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.snapshot import Totals
from feedbench.workloads import units

_FINDINGS_LISTED = 8
_STACK_LINES = 16
_WORKER_STACK_LINES = 7
_UNITS: dict[str, Callable[[float], str]] = {
    "_bytes_per_s": units.rate,
    "_bytes": units.size,
    "_percent": units.percent,
    "_s": units.duration,
}


def result_lines(result: Result, tables: bool = True) -> list[str]:
    """Give the verdict first, then the limit, then the figures that support them."""
    lines = [f"{result.status}: {result.message}", *caveat_lines(result.caveats, result.message)]
    lines += conclusion_lines(result.conclusion)[: None if tables else 1]
    lines += table(rows(result), "  ")
    for cells in result.metrics.tables().values() if tables else ():
        lines += ["", *table(cells, "  ")]
    return lines


def conclusion_lines(conclusion: Conclusion | None) -> list[str]:
    if not conclusion:
        return []
    return [conclusion.text, *(f"  {line}" for line in conclusion.evidence), f"  Next: {conclusion.advice}", ""]


def caveat_lines(caveats: Iterable[Caveat], verdict: str = "") -> list[str]:
    """Leave out a caveat that the verdict already gives as its reason."""
    return [f"Caveat ({caveat.kind}): {caveat.text}" for caveat in caveats if caveat.text not in verdict]


def caveat_kinds(result: Result) -> str:
    return ", ".join(caveat.kind for caveat in result.caveats)


def result_headline(result: Result) -> str:
    """Sum a result up for a list. Caveats go first, so that a narrow column cannot show figures without them."""
    doubts = f"({caveat_kinds(result)}) " if result.caveats else ""
    return f"{doubts}{headline(result.metrics)}".strip()


def headline(figures: Metrics | Totals) -> str:
    au_percent, written, read = (
        getattr(figures, name, None) for name in ("au_percent", "write_bytes_per_s", "read_bytes_per_s")
    )
    parts = [f"AU {units.percent(au_percent)}"] if isinstance(au_percent, int | float) else []
    if ready_s := getattr(figures, "time_to_ready_s", None):
        return f"ready in {units.duration(ready_s)}"
    rates = {letter: rate for letter, rate in (("W", written), ("R", read)) if rate}
    return ", ".join([*parts, *(f"{letter} " * (len(rates) > 1) + units.rate(rate) for letter, rate in rates.items())])


def in_words(name: str) -> str:
    """Return a figure's name, less the unit that `in_units` shows."""
    if name.endswith("_per_s"):
        return name.replace("_bytes_per_s", " rate").replace("_per_s", "/s").replace("_", " ")
    bare = name.removesuffix(next(filter(name.endswith, _UNITS), "")).replace("p99_9", "p99.9")
    return " ".join(word.upper() if word in ("au", "rss", "cpu") else word for word in bare.split("_"))


def in_units(name: str, value: Any) -> str:
    """Format a figure by the unit in its name."""
    if value is None:
        return "-"
    if name.endswith("_per_s") and not name.endswith("_bytes_per_s"):
        return f"{value:,.2f}"
    for suffix, shown in _UNITS.items():
        if name.endswith(suffix) and isinstance(value, int | float):
            return shown(value)
    return ", ".join(map(str, value[:16])) if isinstance(value, list | tuple) else _plain(value)


def _plain(value: object) -> str:
    return f"{value:,.2f}" if isinstance(value, float) and abs(value) >= 1 else str(value)


def rows(result: Result) -> list[Row]:
    found = [("Label", result.label)] if result.label else []
    found += [*result.metrics.rows(result.status), *result.metrics.client_rows()]
    for host in result.metrics.cache_drops or ():
        outcome = f"failed: {host.error}" if host.error else f"worked {units.counted(host.dropped, 'time')}"
        found.append(("Cache drop", f"on {host.host} {outcome}"))
    told = result.message + " ".join(caveat.text for caveat in result.caveats)
    # The conclusion says what the pace came to, and the figures what the page cache answered.
    covered = pace.KINDS if result.conclusion else ()
    found += [
        (finding.kind, finding.summary + " (cleared)" * (finding.state == "cleared"))
        for finding in result.findings[-_FINDINGS_LISTED:]
        if finding.summary not in told and not (finding.severity == "info" and finding.kind in covered)
    ]
    if result.verdict and result.scored:
        found.append(("Rules", verdicts.with_reasons(result.verdict)))
    if result.skipped_checks:
        found.append(("Skipped", ", ".join(result.skipped_checks)))
    if result.surviving_pids:
        found.append(("Still there", f"pids {', '.join(map(str, result.surviving_pids))}, stuck in the kernel"))
    return [*found, ("Run folder", result.run_dir)]


def stack_lines(finding: Finding, every_thread: bool = False) -> list[str]:
    """Return a finding's stacks: by default, the last calls of the telling thread and of its workers."""
    lines = []
    for rank, stack in finding.stacks.items():
        if not every_thread and not stack.startswith("Traceback"):
            blocks = stack.split("\n\n")
            # faulthandler names the fault, and then marks its thread.
            telling = next((block for block in blocks if block.startswith("Current thread")), blocks[0])
            workers = (block.splitlines()[:_WORKER_STACK_LINES] for block in blocks if block.startswith("Worker"))
            stack = "\n".join(chain(telling.splitlines()[:_STACK_LINES], *workers))
        lines += [f"Stack of rank {rank}:", *(f"  {line}".rstrip() for line in stack.splitlines())]
    return lines
