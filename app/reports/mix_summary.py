"""What each group of a mix lost, as a table."""

from collections.abc import Iterator

from feedbench.app.reports import summary
from feedbench.engine.jobs.metrics import Metrics, Table
from feedbench.engine.records.mix import Overlap
from feedbench.engine.records.sequence import SequenceResult
from feedbench.workloads import units


def losses(result: SequenceResult) -> Table:
    lines = [
        line for name, group in (result.groups or {}).items() if group.overlap for line in _lines(name, group.overlap)
    ]
    return [["Group", "Figure", "Alone", "Beside the others", "Change"], *lines]


def whole_runs(result: SequenceResult) -> Table:
    lines = []
    for name, group in (result.groups or {}).items():
        if group.alone:
            lines.append([name, "alone", group.alone.status, _headline(group.alone.metrics)])
        if group.metrics:
            lines.append(["" if group.alone else name, "together", group.status, _headline(group.metrics)])
    return [["Group", "Run", "Status", "Over the whole run"], *lines]


def findings(result: SequenceResult) -> list[str]:
    """Return the findings that say that something went wrong. Each names its group."""
    wrong = (found for found in result.findings if found.severity != "info")
    return [f"{found.kind} at {units.clock(found.raised_s)}, {found.summary} {found.advice}" for found in wrong]


def _lines(name: str, found: Overlap) -> Iterator[list[str]]:
    beside, alone, lost = found.beside, found.alone, found.slowdown_percent
    change = "" if lost is None else f"{round(-lost):+}%"
    yield [name, "rate", units.rate(alone.bytes_per_s if alone else None), units.rate(beside.bytes_per_s), change]
    if beside.au_percent is not None:
        before = alone.au_percent if alone else None
        change = "" if before is None else f"{round(beside.au_percent - before):+} points"
        yield ["", "AU", units.percent(before, 0), units.percent(beside.au_percent, 0), change]
    for operation, seconds in beside.p99_s.items():
        before = alone.p99_s.get(operation) if alone else None
        change = f"x{seconds / before:.1f}" if before else ""
        yield ["", f"{operation} p99", units.duration(before), units.duration(seconds), change]
    yield ["", "measured over", "", units.duration(found.seconds), ""]


def _headline(figures: Metrics) -> str:
    return summary.headline(figures) + " by rank 0's clock" * bool(figures.figure("checkpoint_bytes"))
