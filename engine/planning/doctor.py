"""`doctor`: preflight on its own, for a workload or for whatever could be written to the storage."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.options.run_options import Notify
from feedbench.engine.plan.group import Check, Group
from feedbench.engine.planning import placement, planner, refusals
from feedbench.engine.planning.draft_plan import draft
from feedbench.workloads.rules.verdict import judge

_OF_THE_HOST = (
    *("hosts", "version", "host-memory", "mpi", "c-reads"),
    *("cpus", "memory", "descriptors", "processes", "drop-caches"),
)


class Checkup(NamedTuple):
    checks: list[Check]
    # Otherwise no folder was named, and only the hosts were checked.
    with_storage: bool


def examine(given: Mapping[str, Any], notify: Notify) -> Checkup:
    """Check the benchmark that the model belongs to, or else the one whose folder was named.

    `given` has the values of the flags, which are those of several loads.
    """
    loads = {load: load.options_type.among({**given, "job": load.name}).with_variables() for load in jobs.all_loads()}
    scored = [load for load in loads if jobs.subject_type(load.name).scored]
    by_model = [load for load in scored if given["model"] in load.models()]
    load = (by_model or [load for load in scored if load.folder_of(loads[load])] or scored)[0]
    options, benchmark = loads[load], jobs.benchmark_of(load.name)
    if benchmark and not (given["model"] or given["workload_file"] or given["index"]):
        options = benchmark.write_trial(options)
    drafted = draft(options, notify, usual_ranks=len(placement.allocated(options)) or 1)
    group = planner.inspect(options, "doctor", notify, drafted).group
    if drafted.has_folder:
        return Checkup([*group.checks, *_rules_as_checks(group)], with_storage=True)
    return Checkup([check for check in group.checks if check.name in _OF_THE_HOST], with_storage=False)


def _rules_as_checks(group: Group) -> Iterator[Check]:
    facts = group.facts()
    for line in (
        judge(replace(facts, separate_file_systems=group.submission.separate_file_systems)).lines if facts else ()
    ):
        if name := refusals.RULE_CHECKS.get(line.check):
            detail = f"Rule {line.rule}. {line.described}"
            if name in group.skipped_checks:
                yield Check(name, "skipped", "on request")
            elif line.outcome == "met":
                yield Check(name, "ok", detail)
            else:
                yield Check(name, "failed" if group.follows_rules else "warning", detail)
