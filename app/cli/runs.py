"""`runs`, `attach` and `stop`."""

from argparse import Namespace
from typing import Any

from feedbench.app.cli import session
from feedbench.app.cli.batch import Printer
from feedbench.app.output import Output, table
from feedbench.app.reports import run_groups, summary
from feedbench.app.reports.run_groups import labelled
from feedbench.engine import api
from feedbench.engine.records import runs, sequence
from feedbench.engine.records.replay import Replay
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal


def home(args: Namespace, out: Output) -> int:
    if not session.on_terminal(args):
        return list_runs(args, out)
    return session.open_console(args, out).return_code or 0


def replay(args: Namespace, out: Output) -> int:
    """Play a run on the console. Without a terminal, print the events that it gave."""
    run = runs.find(args.run, args.results_dir)
    recording = Replay(run)
    if session.on_terminal(args):
        return session.open_console(args, out, run=run, replay=recording).return_code or 0
    recording.close()
    printer = Printer(out, args.all_ranks, args.verbose)
    for event in api.recorded(run):
        printer.show(event)
        if isinstance(event, Result):
            return event.exit_code
    return out.answer("The run goes on.", ["The run goes on."], run_id=run.id, run_dir=str(run.path))


def list_runs(args: Namespace, out: Output) -> int:
    entries, sequences, rows = [], [], []
    for group in run_groups.grouped(runs.listed(args.results_dir)):
        if record := group.record:
            sequences.append(_group_entry(group))
            rows.append((record.id, group.status, labelled(group.title, group.runs[-1].plan.label), record.message))
        captions = {member.run_id: member.caption for member in record.members} if record else {}
        for run in group.runs:
            try:
                entries.append(entry := _entry(run))
            except (Refusal, OSError) as problem:
                out.notice(f"Left out: {problem}")
                continue
            title = captions.get(run.id) or labelled(entry["title"], entry["label"])
            rows.append(("  " * bool(record) + run.id, entry["status"], title, entry["headline"] or ""))
    lines = table([("RUN", "STATUS", "WORKLOAD", "RESULT"), *rows]) if rows else ["No runs yet. Try `feedbench demo`."]
    return out.answer(f"{units.counted(len(entries), 'run')}.", lines, runs=entries, sequences=sequences)


def attach(args: Namespace, out: Output) -> int:
    latest = sequence.find(args.run, args.results_dir)
    run = latest or runs.find(args.run, args.results_dir)
    if run.is_live():
        run.local_owner()
    if not latest:
        _tell_of_a_failed_sequence(run, out)
    return session.follow(run, args, out, session.Interrupts(), owned=False, whole=bool(latest))


def _tell_of_a_failed_sequence(run: Run, out: Output) -> None:
    """Give notice of a sequence that failed. A detached one has nobody else to tell of that."""
    if (group := sequence.of(run)) and group.status == "failed":
        out.notice("\n".join([f"The {group.kind} that this run is part of failed. {group.message}", *group.lines]))


def stop(args: Namespace, out: Output) -> int:
    run = sequence.find(args.run, args.results_dir) or runs.find(args.run, args.results_dir)
    # Between two runs of a sequence, none is live.
    if run.is_live() or ((rest := sequence.of(run)) and rest.is_live()):
        api.stop(run)
        status, ended = api.wait(run).status, api.wait_for_sequence(run)
        message = f"{ended.record.id}: {ended.result.message}" if ended else f"{run.id}: {status}"
    else:
        message = f"{run.id} had already ended: {run.status()}"
    fields = {"run_id": run.id, "run_dir": str(run.path), "sequence_id": sequence.id_of(run)}
    return out.answer(message, [message], **fields, run_status=run.status())


def init(args: Namespace, out: Output) -> int:
    message = "Nothing to do: feedbench needs no init, and keeps its runs out of mlpstorage's tree."
    return out.answer(message, [message])


def _entry(run: Run) -> dict[str, Any]:
    result = run.result()
    return {
        "run_id": run.id,
        "run_dir": str(run.path),
        "status": run.status(),
        "title": run.subject.title,
        "headline": (result and summary.result_headline(result)) or None,
        "caveats": result.caveats if result else [],
        "label": run.plan.label,
        "sequence_id": sequence.id_of(run),
        "metrics": result.metrics.numbers() if result else None,
    }


def _group_entry(group: run_groups.SequenceRuns) -> dict[str, Any]:
    assert group.record
    return {
        "sequence_id": group.record.id,
        "kind": group.record.kind,
        "status": group.status,
        "title": group.title,
        "message": group.record.message,
        "label": group.runs[-1].plan.label,
        "run_ids": [run.id for run in group.runs],
    }
