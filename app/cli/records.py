"""`check`, `report` and `compare`."""

from argparse import Namespace
from typing import Any

from msgspec.structs import replace

from feedbench.app import summary, verdicts
from feedbench.app.output import Output, table
from feedbench.app.reports.comparison import Comparison
from feedbench.app.reports.export import export
from feedbench.engine import records
from feedbench.engine.records import ours
from feedbench.engine.records.record import Record, judge_together
from feedbench.engine.result import EXIT_CODES
from feedbench.workloads.errors import Refusal


def check(args: Namespace, out: Output) -> int:
    found = _find(args.run, args, out)
    named = found[-1]
    together = ours.series_of(named) if len(found) == 1 else found
    for record in together:
        if args.edition and record.facts:
            record.facts = replace(record.facts, edition=args.edition)
    if not (verdict := judge_together(together)):
        raise Refusal(
            f"{named.result.run_id} is a watched job, and has no plan. Check the folder that mlpstorage wrote."
        )
    met = verdict.division in ("closed", "open") and named.result.finished
    message = f"{named.title}{f', {len(together)} runs,' if len(together) > 1 else ''} is {verdict.division}."
    message += "" if named.result.finished else f" It did not finish: {named.result.message}"
    out.lines([message, *verdicts.lines(verdict, everything=True)])
    status = "completed" if met else "below-threshold"
    out.event(
        "result",
        status=status,
        message=message,
        **_identity(named) | {"division": verdict.division, "verdict": verdict},
    )
    return EXIT_CODES["completed" if met else "below-threshold"]


def report(args: Namespace, out: Output) -> int:
    record = _one(args.run, args, out)
    result = record.result
    written = export(record, args.html, args.csv)
    lines = [f"{record.title}, by {record.producer}", *summary.result_lines(result)]
    lines += ["", *verdicts.lines(result.verdict, everything=False)] if result.verdict else []
    return out.answer(result.message, [*lines, *(f"Wrote {path}" for path in written)], **_identity(record))


def compare(args: Namespace, out: Output) -> int:
    if len(args.runs) < 2:
        raise Refusal("Name two or more runs to compare.")
    found = [_one(name, args, out) for name in args.runs]
    compared = Comparison(found)
    message = f"{len(compared.settings)} settings and {len(compared.figures)} figures differ."
    lines = table([("", *(record.result.run_id for record in found)), *compared.rows()])
    return out.answer(
        message, lines, runs=list(map(_identity, found)), plan=compared.settings, metrics=compared.figures
    )


def _find(name: str | None, args: Namespace, out: Output) -> list[Record]:
    found = records.find(name, args.results_dir)
    for notice in (notice for record in found for notice in record.notices):
        out.notice(notice)
    return found


def _one(name: str | None, args: Namespace, out: Output) -> Record:
    found = _find(name, args, out)
    if len(found) > 1:
        raise Refusal(f"{name} holds {len(found)} runs. Name one, such as {found[-1].result.run_dir}.")
    return found[0]


def _identity(record: Record) -> dict[str, Any]:
    result = record.result
    known = {
        name: getattr(result, name) for name in ("run_id", "run_dir", "division", "metrics", "caveats", "findings")
    }
    return known | {"run_status": result.status, "producer": record.producer}
