"""A run as one HTML page that needs no script and no other file."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from html import escape

from feedbench.app.reports import summary, verdicts
from feedbench.app.reports.plot import Point, plot
from feedbench.engine.records import journal
from feedbench.engine.records.record import Record
from feedbench.workloads import units

SIGNATURE = '<meta name="generator" content="feedbench">'

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 900px; margin: 2em auto; padding: 0 1em }
h1, td, p { overflow-wrap: anywhere } h2 { font-size: 1.1em; margin: 1.6em 0 .4em }
table { border-collapse: collapse; width: 100% } td:first-child { font-weight: 600; white-space: nowrap }
td { padding: .25em 1em .25em 0; border-top: 1px solid #8884; vertical-align: top }
pre { overflow-x: auto; font-size: 13px } svg text { font-size: 12px; fill: currentColor } svg path { fill: none }
.caveat { border-left: 4px solid #c80; padding-left: .7em }
.grid { stroke: #8884 } .mark { stroke: #c80; stroke-dasharray: 5 4 }
.line { stroke: #27c; stroke-width: 2; stroke-linecap: round }
"""


def html(record: Record) -> Iterator[str]:
    result, title = record.result, escape(record.title)
    yield f'<!doctype html><html lang="en"><meta charset="utf-8">{SIGNATURE}'
    yield f"<title>{title}</title><style>{_STYLE}</style>"
    yield f"<h1>{title}</h1><p><b>{result.status}</b>: {escape(result.message)}</p>"
    yield from (f'<p class="caveat">{escape(line)}</p>' for line in summary.caveat_lines(result.caveats))
    yield f"<p>Run by {record.producer}.{' This is not an MLPerf result.' * (record.producer == 'feedbench')}</p>"
    yield _table(summary.rows(result))
    yield from _plots(record)
    yield from (f"<h2>{title}</h2>{_table(cells)}" for title, cells in result.metrics.tables().items())
    for finding in result.findings:
        yield f"<h2>{finding.kind}, at {units.clock(finding.raised_s)}</h2>"
        yield f"<p>{escape(finding.summary)} {escape(finding.advice)}</p>"
        yield "<pre>" + escape("\n".join(summary.stack_lines(finding, every_thread=True))) + "</pre>"
    if verdict := result.verdict:
        yield f"<h2>Rules: {escape(verdicts.headline(verdict))}</h2>"
        yield _table((f"{line.rule} {line.outcome}", line.described) for line in verdict.lines)
        yield f"<p>Not checked: {escape('; '.join(verdict.not_checked))}.</p>"
    settings = ((key, str(value)) for key, value in record.settings.items() if value is not None)
    yield f"<h2>Plan</h2>{_table(settings)}</html>\n"


def _table(lines: Iterable[Sequence[str]]) -> str:
    cells = ("".join(f"<td>{escape(cell)}</td>" for cell in line) for line in lines)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


def _plots(record: Record) -> Iterator[str]:
    metrics = record.result.metrics
    series: dict[str, list[Point]] = {
        name: [] for name in ("read_bytes_per_s", "write_bytes_per_s", "au_percent", "memory_bytes")
    }
    if record.journal:
        with closing(journal.JournalReader(record.journal)) as reader:
            for elapsed_s, pulse in zip(reader.pulses.seconds, reader.pulses, strict=True):
                for name, points in series.items() if pulse.phase != "ending" or not series["memory_bytes"] else ():
                    points.append((elapsed_s, getattr(pulse.totals, name)))
    demand = ("demand", rate) if (rate := metrics.figure("demanded_bytes_per_s")) else None
    target = ("target", percent) if (percent := metrics.figure("au_threshold_percent")) else None
    yield plot("Reads", series["read_bytes_per_s"], units.rate, units.clock, demand)
    yield plot("Writes", series["write_bytes_per_s"], units.rate, units.clock)
    yield plot("AU so far", series["au_percent"], units.percent, units.clock, target)
    yield plot("Memory of all ranks", series["memory_bytes"], units.size, units.clock)
    for own in metrics.plots():
        yield plot(own.title, own.points, own.show, "{:g}".format, own.mark)
