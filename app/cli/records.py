"""`report`, `compare` and `bundle`."""

from argparse import Namespace
from typing import Any

from feedbench.app.output import Output, table
from feedbench.app.reports import export, sequence_summary, summary, verdicts
from feedbench.app.reports.comparison import Comparison, Gate
from feedbench.engine.records import lookup
from feedbench.engine.records.record import Record
from feedbench.engine.records.result import EXIT_CODES
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal

_OF_A_RESULT = ("run_id", "run_dir", "division", "metrics", "caveats", "findings", "label", "system", "conclusion")


def report(args: Namespace, out: Output) -> int:
    record = _one(args.run, args, out)
    result, fields = record.result, identity(record)
    written = export.export(record, args.html, args.csv, args.workload)
    lines = [f"{record.title}, by {record.producer}", *table(result.system.rows() if result.system else [], "  ")]
    if record.group:
        lines += [f"{result.status}: {result.message}", *sequence_summary.lines(*record.group)]
        whole = record.group[1].to_dict()
        fields |= {key: value for key, value in whole.items() if key not in ("event", "status", "message")}
    else:
        lines += summary.result_lines(result)
        lines += verdicts.lines(result.verdict, everything=False) if result.verdict else []
    return out.answer(result.message, [*lines, *(f"Wrote {path}" for path in written)], **fields)


def compare(args: Namespace, out: Output) -> int:
    if len(args.runs) < 2:
        raise Refusal("Name two or more runs to compare.")
    found = [lookup.as_one(find(name, args, out), name) for name in args.runs]
    compared = Comparison(found)
    gate = Gate([], []) if args.max_regression is None else compared.gate(args.max_regression)
    written = export.export_comparison(compared, args.html, args.csv)
    out.lines(table([("", *(record.result.run_id for record in found)), *compared.rows()]))
    out.lines([*(f"Regression: {text}" for text in gate.regressions), *(f"Cannot tell: {why}" for why in gate.doubts)])
    out.lines(f"Wrote {path}" for path in written)
    counts = f"{units.counted(len(compared.settings), 'setting')} and {units.counted(len(compared.figures), 'figure')}"
    out.event(
        "result",
        status=gate.status,
        message=" ".join([f"{counts} differ.", *gate.regressions, *gate.doubts]),
        runs=list(map(identity, found)),
        plan=compared.settings,
        system=compared.systems,
        metrics=compared.figures,
        regressions=gate.regressions,
    )
    return EXIT_CODES[gate.status]


def bundle(args: Namespace, out: Output) -> int:
    from feedbench.app.reports.bundle import write

    names = write(_one(args.run, args, out), args.output)
    message = f"Packed {units.counted(len(names), 'file')} into {args.output}."
    warning = "Secrets are blanked as far as they can be recognised. Host names, paths and the job's output are in it."
    return out.answer(message, [message, warning], output=str(args.output), files=names)


def find(name: str | None, args: Namespace, out: Output) -> lookup.FoundRuns:
    found = lookup.find(name, args.results_dir)
    for notice in (*(notice for record in found.records for notice in record.notices), *found.unreadable):
        out.notice(notice)
    return found


def _one(name: str | None, args: Namespace, out: Output) -> Record:
    return lookup.only_run(find(name, args, out), name)


def identity(record: Record) -> dict[str, Any]:
    known = {name: getattr(record.result, name) for name in _OF_A_RESULT}
    return known | {"run_status": record.result.status, "producer": record.producer}
