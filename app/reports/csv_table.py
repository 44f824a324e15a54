"""CSV: a run's row for each interval and rank, a sequence's for each run, or a comparison's for each difference."""

import csv
import io
from collections.abc import Iterable, Iterator

from feedbench.app.reports.comparison import Comparison
from feedbench.engine.records import sample_table
from feedbench.engine.records.record import Record
from feedbench.engine.records.sequence import SequenceRecord, SequenceResult


def of_record(record: Record) -> Iterator[str]:
    if record.group:
        return _lines(_runs(*record.group))
    return _lines(sample_table.rows(record.result, record.journal.parent if record.journal else None))


def of_comparison(compared: Comparison) -> Iterator[str]:
    results = [record.result for record in compared.records]
    sections = {"plan": compared.settings, "system": compared.systems, "metrics": compared.figures}
    rows = ([section, key, *values] for section, differing in sections.items() for key, values in differing.items())
    head: list[list[object]] = [
        ["section", "key", *(result.run_id for result in results)],
        ["run", "label", *(r.label for r in results)],
    ]
    return _lines([*head, *rows])


def _runs(record: SequenceRecord, whole: SequenceResult) -> Iterator[list[object]]:
    captions = {member.run_id: member.caption for member in record.members}
    values = {member.run_id: each for member, each in zip(record.members, record.values, strict=False)}
    varied = list(record.values[0]) if record.values else []
    figures = list(dict.fromkeys(name for run in whole.runs for name in run.metrics.numbers()))
    yield ["run_id", "caption", "status", "unix_s", *varied, *figures]
    for run in whole.runs:
        own = [run.run_id, captions[run.run_id], run.status, run.unix_s]
        yield [*own, *values.get(run.run_id, {}).values(), *map(run.metrics.figure, figures)]


def _lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    for row in rows:
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(map(_cell, row))
        yield line.getvalue()


def _cell(value: object) -> object:
    # A spreadsheet would take these for the start of a formula.
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@")):
        return f"'{value}"
    if isinstance(value, list | tuple):
        return _cell(" ".join(map(str, value)))
    return round(value, 3 if abs(value) >= 1 else 7) if isinstance(value, float) else value
