"""The one way from options to a plan: for a run, a dry run, `configview`, `doctor` and the console's planner."""

from typing import Any, NamedTuple

from feedbench.engine import jobs
from feedbench.engine.jobs.benchmark import SizeAnswer
from feedbench.engine.jobs.load import Draft
from feedbench.engine.jobs.preflight import Purpose
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.plan import Plan
from feedbench.engine.plan.group import Group
from feedbench.engine.planning import official, refusals
from feedbench.engine.planning.draft_plan import draft, plan_of, ready_to_inspect
from feedbench.engine.planning.inspection import Inspection, InspectionRequest, inspect_storage
from feedbench.workloads.errors import Refusal
from feedbench.workloads.rules.verdict import Verdict


class Planned(NamedTuple):
    group: Group
    options: RunOptions
    verdict: Verdict | None
    # The `mlpstorage` command that would run it, if there is one.
    official_command: list[str] | None
    # In a dry run: why preflight would refuse the run.
    refusal: str | None

    @property
    def plan(self) -> Plan:
        return plan_of(self.group, self.options)


def make(options: RunOptions, notify: Notify, purpose: Purpose = "run") -> Planned:
    """Look at the hosts and the storage, run preflight and apply the rules. Raise `Refusal` if it cannot run."""
    group = inspect(options, purpose, notify).group
    verdict = group.verdict()
    refusals.enforce_rules(group, verdict)
    if verdict and group.scored and (hint := refusals.other_edition(group)):
        notify(f"This plan is {verdict.division} in edition {group.submission.edition}. {hint}")
    if purpose != "preview":
        runs_of(group, options.series, options.loops)
    for check in group.checks:
        if check.outcome == "warning":
            notify(f"Check {check.name}: {check.detail}.")
    refusal = refusals.failed_checks(group)
    if refusal and purpose == "run":
        raise Refusal(refusal)
    return Planned(group, options, verdict, official.command(group), refusal)


def inspect(options: RunOptions, purpose: Purpose, notify: Notify, drafted: Draft | None = None) -> Inspection[Any]:
    """Settle a plan against the hosts and the storage. On a hung mount this takes until a deadline."""
    drafted = drafted or draft(options, notify)
    group = ready_to_inspect(drafted, options, purpose)
    # A dry run contacts no other host, and this one's storage and limits say nothing of theirs.
    only_a_preview = purpose == "dry-run" and group.placement.hosts
    request = InspectionRequest(group=group, given=drafted.given, purpose="preview" if only_a_preview else purpose)
    if group.placement.hosts and request.purpose != "preview":
        from feedbench.engine.planning import cluster

        found = cluster.inspect_hosts(request, with_storage=drafted.has_folder)
    else:
        found = inspect_storage(request)
    if only_a_preview:
        found.notices.append("A dry run contacts no other host. `feedbench doctor` checks them and their storage.")
    for notice in found.notices:
        notify(notice)
    return found


def estimate(options: RunOptions, notify: Notify) -> Group:
    """Return the plan at once, by arithmetic alone, as if the storage were empty."""
    group = ready_to_inspect(draft(options, notify), options, "preview")
    assumed: Group = jobs.preflight_of(group.job).assumed(group)
    return assumed


def size(options: RunOptions, notify: Notify) -> SizeAnswer:
    drafted = draft(options, notify, in_a_run=False)
    answer: SizeAnswer = jobs.module(options.job, "size").answer(drafted, options, notify)
    refusals.enforce_rules(drafted.group, answer.verdict)
    return answer


def runs_of(group: Group, series: bool, loops: int) -> list[tuple[Group, str]]:
    """Return the plan and caption of each run that one command makes."""
    if series and loops > 1:
        raise Refusal("--series sets the number of runs itself. Leave --loops out.")
    if series and (benchmark := jobs.benchmark_of(group.job)):
        return benchmark.series(group.with_submission(series=True))
    return [(group, f"run {n + 1} of {loops}") for n in range(loops)]
