"""A run as CSV: a row for each interval and rank, or for mlpstorage's runs what little they record."""

import csv
import io
from collections.abc import Iterator

from feedbench.engine.records import sample_table
from feedbench.engine.records.record import Record

SIGNATURES = ("elapsed_s,phase,rank,", "epoch,au_percent,samples_per_s", "checkpoint_bytes,")


def csv_lines(record: Record) -> Iterator[str]:
    for row in sample_table.rows(record.result, record.journal.parent if record.journal else None):
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(map(_cell, row))
        yield line.getvalue()


def _cell(value: object) -> object:
    # A spreadsheet would take these for the start of a formula.
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return round(value, 3) if isinstance(value, float) else value
