"""The page of one run."""

from collections.abc import Callable, Iterator
from contextlib import closing
from html import escape
from pathlib import Path

from feedbench.app.reports import live_text, summary
from feedbench.app.reports.html import markup, plot
from feedbench.engine.jobs.metrics import Metrics, Unit
from feedbench.engine.records import journal
from feedbench.engine.records.journal import Pulse
from feedbench.engine.records.record import Record
from feedbench.engine.telemetry import latency
from feedbench.engine.telemetry.snapshot import Totals
from feedbench.workloads import units

TIME_AXIS = "Seconds since the start"
_HISTOGRAM_BARS = 14


def page(record: Record) -> Iterator[str]:
    return markup.document(record.title, markup.about(record), _body(record))


def pulses_of(path: Path | None) -> list[tuple[float, Pulse]]:
    if not path:
        return []
    with closing(journal.JournalReader(path)) as reader:
        return list(zip(reader.pulses.seconds, reader.pulses, strict=True))


def over_time(pulses: list[tuple[float, Pulse]], figure: Callable[[Totals], float | None]) -> list[plot.Point]:
    """Return a figure's points. The last tick is mostly after the work, and is used only if there is no other."""
    working = [each for each in pulses if each[1].phase != "ending"] or pulses
    return [(elapsed_s, figure(pulse.totals)) for elapsed_s, pulse in working]


def _body(record: Record) -> Iterator[str]:
    result, pulses = record.result, pulses_of(record.journal)
    yield from markup.opening(record)
    yield markup.section("Figures", markup.labelled(summary.rows(result)))
    yield markup.section("Over time", "".join(_over_time(result.metrics, pulses)))
    for name, histogram in pulses[-1][1].histograms.items() if pulses else ():
        if name != "close":
            rows = [(units.duration(most), count) for most, count in latency.in_rows(histogram.counts, _HISTOGRAM_BARS)]
            yield plot.bars(f"Latency of each {name}", "Up to this long", "count", rows)
    for own in result.metrics.plots():
        if len(own.points) > 1:
            yield plot.lines(own.title, own.across, own.unit, {"": own.points}, own.mark)
    yield from markup.tables(result.metrics.tables())
    yield markup.section("What the host counted", markup.labelled(live_text.host_counters(result.metrics.hosts or [])))
    for finding in result.findings:
        stack = escape("\n".join(summary.stack_lines(finding, every_thread=True)))
        told = markup.paragraph(f"{finding.summary} {finding.advice}") + (stack and f"<pre>{stack}</pre>")
        yield markup.section(f"Finding: {finding.kind}, at {units.clock(finding.raised_s)}", told)
    yield from markup.closing(record)


def _over_time(metrics: Metrics, pulses: list[tuple[float, Pulse]]) -> Iterator[str]:
    def drawn(
        title: str, unit: Unit, figures: dict[str, Callable[[Totals], float | None]], mark: str = "", at: str = ""
    ) -> str:
        series = {name: over_time(pulses, figure) for name, figure in figures.items()}
        level = metrics.figure(at)
        return plot.lines(
            title, TIME_AXIS, unit, series, (mark, level) if level else None, pulses[-1][0] if pulses else None
        )

    def percentile(name: str, share: str) -> Callable[[Totals], float | None]:
        return lambda totals: totals.latency_s.get(name, {}).get(share)

    rates: dict[str, Callable[[Totals], float | None]]
    rates = {"read": lambda totals: totals.read_bytes_per_s, "written": lambda totals: totals.write_bytes_per_s}
    yield drawn("Throughput", "bytes/s", rates, "demand", "demanded_bytes_per_s")
    yield drawn("AU so far", "percent", {"": lambda totals: totals.au_percent}, "target", "au_threshold_percent")
    yield drawn("Requests", "per second", {"": lambda totals: totals.requests_per_s})
    yield drawn("Requests in flight", "count", {"": lambda totals: totals.in_flight})
    for share, title in (("p50", "Median latency"), ("p99", "99th percentile of latency")):
        yield drawn(title, "seconds", {name: percentile(name, share) for name in metrics.operations or {}})
    yield drawn("Memory of all ranks", "bytes", {"": lambda totals: totals.memory_bytes})
