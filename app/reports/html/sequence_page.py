"""The page of a series, loops, a search, a sweep, a qualification or a mix."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from feedbench.app.reports import sequence_summary, summary
from feedbench.app.reports.html import markup, mix_plots, plot, qualification_page
from feedbench.engine.jobs.metrics import Unit
from feedbench.engine.records.record import Record
from feedbench.engine.records.sequence import SequenceRecord, SequenceResult
from feedbench.workloads import params

_BY_RUN: dict[str, tuple[str, Unit]] = {
    "read_bytes_per_s": ("Read rate", "bytes/s"),
    "write_bytes_per_s": ("Write rate", "bytes/s"),
    "au_percent": ("AU", "percent"),
    "mean_in_flight": ("Requests in flight", "count"),
}


def page(record: Record) -> Iterator[str]:
    assert record.group
    group, whole = record.group
    found = group.qualification
    body = qualification_page.body(record, found) if found else _body(record, group, whole)
    title = record.title[0].upper() + record.title[1:]
    return markup.document(title, markup.about(record), chain(body, _every_run(group, whole), markup.closing(record)))


def _body(record: Record, group: SequenceRecord, whole: SequenceResult) -> Iterator[str]:
    yield from markup.opening(record)
    figures = markup.labelled(sequence_summary.rows(group)) + "".join(
        map(markup.paragraph, sequence_summary.notes(group, whole))
    )
    yield markup.section("Figures", figures)
    tables = markup.tables(sequence_summary.tables(group, whole))
    if group.mix:
        yield from (*tables, *mix_plots.over_time(whole, Path(record.result.run_dir)))
    else:
        yield from (*_by_run(group, whole), *tables)


def _every_run(group: SequenceRecord, whole: SequenceResult) -> Iterator[str]:
    captions = {member.run_id: member.caption for member in group.members}
    runs = [
        [captions[run.run_id], run.status, summary.result_headline(run), run.run_id.rpartition("-")[2]]
        for run in whole.runs
    ]
    yield markup.section("Every run", markup.columns([["Run", "Status", "Result", "Id ends in"], *runs]))


def _by_run(group: SequenceRecord, whole: SequenceResult) -> Iterator[str]:
    across, names = "Run", [member.caption for member in group.members]
    if group.values:
        across, names = (
            ", ".join(group.values[0]),
            [", ".join(map(params.text, each.values())).lower() for each in group.values],
        )
    elif group.points:
        across, names = "Accelerators, in the order of the runs", [str(point.accelerators) for point in group.points]
    name_of = {member.run_id: name for member, name in zip(group.members, names, strict=False)}
    target = whole.runs[0].metrics.figure("au_threshold_percent") if whole.runs else None
    for key, (title, unit) in _BY_RUN.items():
        values = [(name_of[run.run_id], run.metrics.figure(key)) for run in whole.runs if run.run_id in name_of]
        yield plot.bars(title, across, unit, values, ("target", target) if target and unit == "percent" else None)
