"""`doctor`: preflight on its own, for a workload or for whatever could be written to the storage."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.planning import placement, planner, refusals
from feedbench.engine.planning.draft_plan import draft
from feedbench.workloads.plan import Check, OwnPlan
from feedbench.workloads.rules.verdict import judge

_OF_THE_HOST = (
    *("hosts", "version", "host-memory", "mpi", "c-reads"),
    *("cpus", "memory", "descriptors", "processes", "drop-caches"),
)


class Checkup(NamedTuple):
    checks: list[Check]
    # Otherwise no folder was named, and only the hosts were checked.
    with_storage: bool


def examine(options: RunOptions, notify: Notify) -> Checkup:
    """The kind of job is the one that the model belongs to, or else the one whose folder was named."""
    kinds = [kind for kind in jobs.all_kinds() if jobs.plan_type(kind.name).scored]
    by_model = [kind for kind in kinds if options.model in kind.models()]
    kind = (by_model or [kind for kind in kinds if kind.folder_of(options)] or kinds)[0]
    options = replace(options, job=kind.name)
    if not (options.model or options.workload_file or options.index):
        options = kind.write_trial(options)
    drafted = draft(options, notify, usual_ranks=len(placement.allocated(options)) or 1)
    plan = planner.inspect(options, "doctor", notify, drafted).plan
    if drafted.has_folder:
        return Checkup([*plan.checks, *_rules_as_checks(plan)], with_storage=True)
    return Checkup([check for check in plan.checks if check.name in _OF_THE_HOST], with_storage=False)


def _rules_as_checks(plan: OwnPlan) -> Iterator[Check]:
    facts = plan.facts()
    for line in judge(replace(facts, separate_file_systems=plan.separate_file_systems)).lines if facts else ():
        if name := refusals.RULE_CHECKS.get(line.check):
            detail = f"Rule {line.rule}. {line.described}"
            if name in plan.skipped_checks:
                yield Check(name, "skipped", "on request")
            elif line.outcome == "met":
                yield Check(name, "ok", detail)
            else:
                yield Check(name, "failed" if plan.follows_rules else "warning", detail)
