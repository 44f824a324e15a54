"""A run as CSV: a row for each interval and rank, or for mlpstorage's runs what little they record."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import closing

import msgspec

from feedbench.engine.records import journal
from feedbench.engine.records.record import Record
from feedbench.engine.records.replay import Replay
from feedbench.engine.records.runs import Run
from feedbench.engine.telemetry.snapshot import RankRow

SIGNATURES = ("elapsed_s,phase,rank,", "epoch,au_percent,samples_per_s", "checkpoint_bytes,")


def csv_lines(record: Record) -> Iterator[str]:
    for row in _rows(record):
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(map(_cell, row))
        yield line.getvalue()


def _rows(record: Record) -> Iterator[Iterable[object]]:
    if record.journal:
        yield ("elapsed_s", "phase", *RankRow.__struct_fields__)
        with closing(journal.JournalReader(record.journal)) as reader:
            # A run can be killed before its first tick.
            if not reader.ticks or not reader.pulses:
                return
        with closing(Replay(Run(record.journal.parent))) as replay:
            for seen in replay.recorded():
                yield from ((seen.elapsed_s, seen.phase, *msgspec.structs.astuple(rank)) for rank in seen.ranks)
        return
    table = record.result.metrics.get("epochs") or [record.result.metrics]
    yield table[0].keys()
    yield from (row.values() for row in table)


def _cell(value: object) -> object:
    # A spreadsheet would take these for the start of a formula.
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return round(value, 3) if isinstance(value, float) else value
