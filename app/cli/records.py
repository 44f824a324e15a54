"""`report` and `compare`."""

from argparse import Namespace
from typing import Any

from feedbench.app.output import Output, table
from feedbench.app.reports import summary, verdicts
from feedbench.app.reports.comparison import Comparison
from feedbench.app.reports.export import export
from feedbench.engine.records import lookup
from feedbench.engine.records.record import Record
from feedbench.workloads.errors import Refusal


def report(args: Namespace, out: Output) -> int:
    record = _one(args.run, args, out)
    result = record.result
    written = export(record, args.html, args.csv, args.workload)
    lines = [f"{record.title}, by {record.producer}", *summary.result_lines(result)]
    lines += ["", *verdicts.lines(result.verdict, everything=False)] if result.verdict else []
    return out.answer(result.message, [*lines, *(f"Wrote {path}" for path in written)], **identity(record))


def compare(args: Namespace, out: Output) -> int:
    if len(args.runs) < 2:
        raise Refusal("Name two or more runs to compare.")
    found = [_one(name, args, out) for name in args.runs]
    compared = Comparison(found)
    message = f"{len(compared.settings)} settings and {len(compared.figures)} figures differ."
    lines = table([("", *(record.result.run_id for record in found)), *compared.rows()])
    return out.answer(message, lines, runs=list(map(identity, found)), plan=compared.settings, metrics=compared.figures)


def find(name: str | None, args: Namespace, out: Output) -> lookup.FoundRuns:
    found = lookup.find(name, args.results_dir)
    for notice in (*(notice for record in found.records for notice in record.notices), *found.unreadable):
        out.notice(notice)
    return found


def _one(name: str | None, args: Namespace, out: Output) -> Record:
    return lookup.only_run(find(name, args, out), name)


def identity(record: Record) -> dict[str, Any]:
    result = record.result
    known = {
        name: getattr(result, name) for name in ("run_id", "run_dir", "division", "metrics", "caveats", "findings")
    }
    return known | {"run_status": result.status, "producer": record.producer}
