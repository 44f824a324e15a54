"""Our own run folders."""

import contextlib

from msgspec.structs import replace

from feedbench.engine.jobs.metrics import Metrics
from feedbench.engine.records import sequence
from feedbench.engine.records.record import Record
from feedbench.engine.records.result import facts_after
from feedbench.engine.records.runs import Run
from feedbench.workloads.errors import Refusal


def load(run: Run) -> Record:
    if run.status() == "running":
        raise Refusal(f"Run {run.id} has not ended. Follow it with `feedbench attach {run.id}`.")
    plan, result, owner = run.plan, run.final_result(), run.owner()
    return Record(
        producer="feedbench",
        title=plan.subject.title,
        result=result,
        facts=facts_after(plan.subject, result.metrics, result.finished),
        start_unix_s=owner.created_unix_s if owner else None,
        end_unix_s=result.ended_unix_s,
        journal=run.journal_file if run.journal_file.exists() else None,
        series=plan.sequence if any(group.submission.series for group in plan.groups) else None,
        options=plan.subject.choices(),
    )


def load_group(last: Run) -> Record:
    """Return the sequence that this run is the latest of."""
    record = sequence.of(last)
    assert record
    if record.is_live():
        raise Refusal(f"The {record.kind} has not ended. Follow it with `feedbench attach {record.id}`.")
    own, whole = load(last), sequence.result_of(record, last.path.parent)
    result = replace(
        own.result,
        status=whole.status,
        message=whole.message,
        run_id=record.id,
        run_dir=str(last.path.parent),
        division=record.verdict.division if record.verdict else None,
        verdict=record.verdict,
        metrics=whole.metrics or Metrics(),
        caveats=whole.caveats,
        findings=whole.findings,
        conclusion=whole.conclusion,
    )
    if record.mix:
        settings = {
            f"{run.subject.group_name}: {key}": value
            for run in record.runs(last.path.parent)
            for key, value in load(run).settings.items()
        }
        own = replace(own, facts=None, options={"duration_s": record.mix.duration_s} | settings)
    return replace(own, title=record.title(last), result=result, group=(record, whole))


def series_of(record: Record) -> list[Record]:
    """Return the runs beside this one that were started by the same --series, oldest first."""
    if not record.series or not record.journal:
        return [record]
    found = []
    for path in record.journal.parent.parent.glob("*/plan.json"):
        with contextlib.suppress(Refusal):
            run = Run(path.parent)
            if run.plan.sequence == record.series:
                found.append(load(run))
    return sorted(found, key=lambda member: member.start_unix_s or 0)
