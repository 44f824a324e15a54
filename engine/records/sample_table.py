"""A run as a table: a row for each interval and rank, or for mlpstorage's runs what little they record."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from feedbench.engine.records import journal
from feedbench.engine.records.replay import Replay
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.telemetry.snapshot import RankRow, Snapshot


def snapshots(run: Run) -> Iterator[Snapshot]:
    """Yield one for each recorded tick. A run that was killed before its first tick has none."""
    if not run.journal_file.exists():
        return
    with closing(journal.JournalReader(run.journal_file)) as reader:
        if not reader.ticks or not reader.pulses:
            return
    with closing(Replay(run)) as replay:
        yield from replay.recorded()


def rows(result: Result, folder: Path | None) -> Iterator[Iterable[object]]:
    """Yield the columns' names, and then the rows. `folder` is the run's, if it has a journal."""
    if folder:
        yield ("elapsed_s", "phase", *RankRow.__struct_fields__, "unix_s")
        for seen in snapshots(run := Run(folder)):
            unix_s = run.unix_s(seen.elapsed_s)
            yield from ((seen.elapsed_s, seen.phase, *msgspec.structs.astuple(rank), unix_s) for rank in seen.ranks)
    else:
        table = result.metrics.table()
        yield table[0].keys()
        yield from (row.values() for row in table)


def as_arrow(result: Result) -> Any:
    import pyarrow

    run = Run(Path(result.run_dir))
    found = rows(result, run.path if run.plan_file.exists() else None)
    columns: dict[object, list[object]] = {name: [] for name in next(found)}
    for row in found:
        for column, value in zip(columns.values(), row, strict=True):
            column.append(value)
    return pyarrow.table(columns)
