"""The parts that every page has. Whatever is passed in as text is escaped here."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape

from feedbench import __version__
from feedbench.app.reports import summary, verdicts
from feedbench.engine.jobs.metrics import Table
from feedbench.engine.records.record import Record
from feedbench.workloads.rules.verdict import Verdict

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 900px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.6em; margin-bottom: .1em } h2 { font-size: 1.15em; margin: 1.6em 0 .4em; break-after: avoid }
h1, td, th, p, li { overflow-wrap: anywhere } .about { margin-top: 0; opacity: .75 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums } tr { break-inside: avoid }
td, th { padding: .25em 1em .25em 0; border-top: 1px solid #8884; vertical-align: top; text-align: left }
.labelled th { width: 26% } .part td { font-weight: 700; padding-top: .8em }
.answer, .caveat { border-left: 4px solid #27c; padding: .1em 1em; margin: .8em 0; background: #27c1 }
.answer > p:first-child { font-size: 1.2em; font-weight: 600 } .answer p, .answer ul { margin: .5em 0 }
.caveat { border-color: #c80; background: #c801; padding: .5em 1em }
.met, .missed, .unshown { font-weight: 700; white-space: nowrap } .met { color: #197 } .missed { color: #d33 }
.unshown { color: #c80 } .requirements tbody { break-inside: avoid } .grounds td { border: 0; padding-top: 0 }
.grounds, .hint { font-size: .87em; opacity: .8 } .signatures { margin-top: 2em }
.signatures td { height: 3.2em; width: 25%; border: 0; border-bottom: 1px solid #888; vertical-align: bottom }
pre { overflow-wrap: anywhere; break-inside: avoid; margin: .2em 0 .8em } .whole { break-inside: avoid }
h3 { font-size: 1em; margin: 0; break-after: avoid }
pre { white-space: pre-wrap; font-size: 13px } figure { margin: 1.2em 0; break-inside: avoid }
figcaption { font-weight: 600 } figcaption span { font-weight: 400; margin-left: 1.2em }
svg text { font-size: 12px; fill: currentColor } svg path { fill: none; stroke-width: 2; stroke-linecap: round }
svg .grid { stroke: #8884; stroke-width: 1 } svg .mark { stroke: #888; stroke-dasharray: 5 4; stroke-width: 1.5 }
@page { margin: 15mm } @media print { :root { color-scheme: light; font-size: 12px } body { margin: 0 auto } }
"""


def document(title: str, about: str, body: Iterable[str]) -> Iterator[str]:
    yield '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" content="feedbench">'
    yield '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
    yield f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    yield f'<h1>{escape(title)}</h1><p class="about">{escape(about)}</p>'
    yield from body
    yield f'<p class="about"><br>This page was written by feedbench {__version__}.</p></html>\n'


def about(record: Record) -> str:
    ended = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(record.end_unix_s)) if record.end_unix_s else None
    parts = (record.result.label, ended, f"run by {record.producer}", record.result.run_id)
    return " · ".join(filter(None, parts)) + ". This is not an MLPerf result." * (record.producer == "feedbench")


def opening(record: Record) -> Iterator[str]:
    """Yield the verdict with the conclusion, the caveats and the system."""
    yield answer(record, conclusion(record))
    yield from (*caveats(record), system(record))


def answer(record: Record, more: str = "", in_words: str | None = None) -> str:
    result = record.result
    status = "" if result.status == "completed" else f"{in_words or result.status.capitalize()}: "
    return f'<div class="answer">{paragraph(status + result.message)}{more}</div>'


def conclusion(record: Record) -> str:
    if not (found := record.result.conclusion):
        return ""
    evidence = "".join(f"<li>{escape(line)}</li>" for line in found.evidence)
    return f"<p><b>{escape(found.text)}</b></p><ul>{evidence}</ul>{paragraph(f'Next: {found.advice}')}"


def caveats(record: Record) -> Iterator[str]:
    return map(caveat, summary.caveat_lines(record.result.caveats, record.result.message))


def system(record: Record) -> str:
    return section("System", labelled(record.result.system.rows()) if record.result.system else "")


def closing(record: Record) -> Iterator[str]:
    """Yield the rules and the plan."""
    if verdict := record.result.verdict:
        yield _rules(verdict)
    settings = [
        (key, summary.in_units(key, value)) for key, value in record.settings.items() if value not in (None, ())
    ]
    yield section("Plan", labelled(settings))


def section(title: str, body: str) -> str:
    return f"<h2>{escape(title)}</h2>{body}" if body else ""


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def caveat(text: str) -> str:
    return f'<p class="caveat">{escape(text)}</p>'


def labelled(rows: Iterable[tuple[str, str]]) -> str:
    lines = "".join(f"<tr><th>{escape(label)}</th><td>{escape(text)}</td></tr>" for label, text in rows)
    return lines and f'<table class="labelled">{lines}</table>'


def columns(cells: Sequence[Sequence[str]]) -> str:
    """Return a table whose first line has the titles. A line with only one cell is the heading of a part."""
    head, *lines = cells
    body = "".join(f"<tr{'' if any(line[1:]) else ' class=part'}>{_cells('td', line)}</tr>" for line in lines)
    return f"<table><thead><tr>{_cells('th', head)}</tr></thead>{body}</table>"


def tables(titled: Mapping[str, Table]) -> Iterator[str]:
    return (section(title, columns(cells)) for title, cells in titled.items())


def _cells(tag: str, line: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in line)


def _rules(verdict: Verdict) -> str:
    lines = labelled((f"{line.rule} {line.outcome}", line.described) for line in verdict.lines)
    return section(
        f"Rules: {verdicts.headline(verdict)}", lines + paragraph(f"Not checked: {'; '.join(verdict.not_checked)}.")
    )
