"""Our own run folders."""

import contextlib
from typing import Any

from feedbench.engine.jobs.metrics import facts_after
from feedbench.engine.records.record import Record
from feedbench.engine.records.runs import Run
from feedbench.engine.supervisor import client
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import DatasetPlan, OwnPlan, WatchPlan


def load(run: Run) -> Record:
    if run.status() == "running":
        raise Refusal(f"Run {run.id} has not ended. Follow it with `feedbench attach {run.id}`.")
    plan, result, owner = run.plan, client.final_result(run), run.owner()
    return Record(
        producer="feedbench",
        title=plan.title,
        result=result,
        facts=None if isinstance(plan, WatchPlan) else facts_after(plan, result.metrics, result.finished),
        start_unix_s=owner.created_unix_s if owner else None,
        end_unix_s=result.ended_unix_s,
        journal=run.journal_file if run.journal_file.exists() else None,
        series=None if isinstance(plan, WatchPlan) or not plan.series else plan.sequence,
        options={} if isinstance(plan, WatchPlan) else _options(plan),
    )


def _options(plan: OwnPlan) -> dict[str, Any]:
    options: dict[str, Any] = {"drop_caches": plan.drop_caches, "cache_dir": plan.cache_dir}
    options |= {"cache_bytes": plan.cache_bytes, "launcher": plan.launching.kind}
    if isinstance(plan, DatasetPlan):
        return options | {"loader": plan.loader, "index": plan.index}
    return options | {"direct": plan.direct}


def series_of(record: Record) -> list[Record]:
    """The runs beside this one that were started by the same --series, oldest first."""
    if not record.series or not record.journal:
        return [record]
    found = []
    for path in record.journal.parent.parent.glob("*/plan.json"):
        with contextlib.suppress(Refusal):
            run = Run(path.parent)
            if not isinstance(run.plan, WatchPlan) and run.plan.sequence == record.series:
                found.append(load(run))
    return sorted(found, key=lambda member: member.start_unix_s or 0)
