"""The one way from options to a plan: for a run, a dry run, `configview`, `doctor` and the console's planner."""

from typing import NamedTuple

from msgspec.structs import replace

from feedbench.engine import jobs
from feedbench.engine.jobs.kind import Draft, SizeAnswer
from feedbench.engine.jobs.preflight import Purpose
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.planning import official, refusals
from feedbench.engine.planning.draft_plan import draft, ready_to_inspect
from feedbench.engine.planning.inspection import Inspection, InspectionRequest, inspect_storage
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan
from feedbench.workloads.rules.verdict import Verdict, verdict_of


class Planned(NamedTuple):
    plan: OwnPlan
    options: RunOptions
    verdict: Verdict | None
    # The `mlpstorage` command that would run it, if there is one.
    official_command: list[str] | None
    # In a dry run: why preflight would refuse the run.
    refusal: str | None


def make(options: RunOptions, notify: Notify, purpose: Purpose = "run") -> Planned:
    """Look at the hosts and the storage, run preflight and apply the rules. Raise `Refusal` if it cannot run."""
    plan = inspect(options, purpose, notify).plan
    verdict = verdict_of(plan)
    refusals.enforce_rules(plan, verdict)
    if verdict and plan.scored and (hint := refusals.other_edition(plan)):
        notify(f"This plan is {verdict.division} in edition {plan.edition}. {hint}")
    if purpose != "preview":
        runs_of(plan, options.series, options.loops)
    for check in plan.checks:
        if check.outcome == "warning":
            notify(f"Check {check.name}: {check.detail}.")
    refusal = refusals.failed_checks(plan)
    if refusal and purpose == "run":
        raise Refusal(refusal)
    return Planned(plan, options, verdict, official.command(plan), refusal)


def inspect(options: RunOptions, purpose: Purpose, notify: Notify, drafted: Draft | None = None) -> Inspection:
    """Settle a plan against the hosts and the storage. On a hung mount this takes until a deadline."""
    drafted = drafted or draft(options, notify)
    plan = ready_to_inspect(drafted, options, purpose)
    # A dry run contacts no other host, and this one's storage and limits say nothing of theirs.
    only_a_preview = purpose == "dry-run" and plan.hosts
    request = InspectionRequest(plan=plan, given=drafted.given, purpose="preview" if only_a_preview else purpose)
    if plan.hosts and request.purpose != "preview":
        from feedbench.engine.planning import cluster

        found = cluster.inspect_hosts(request, with_storage=drafted.has_folder)
    else:
        found = inspect_storage(request)
    if only_a_preview:
        found.notices.append("A dry run contacts no other host. `feedbench doctor` checks them and their storage.")
    for notice in found.notices:
        notify(notice)
    return found


def estimate(options: RunOptions, notify: Notify) -> OwnPlan:
    """Return the plan at once, by arithmetic alone, as if the storage were empty."""
    plan = ready_to_inspect(draft(options, notify), options, "preview")
    assumed: OwnPlan = jobs.kind_named(plan.job).preflight().assumed(plan)
    return assumed


def size(options: RunOptions, notify: Notify) -> SizeAnswer:
    drafted = draft(options, notify, in_a_run=False)
    answer = jobs.kind_named(options.job).size(drafted, options, notify)
    refusals.enforce_rules(drafted.plan, answer.verdict)
    return answer


def runs_of(plan: OwnPlan, series: bool, loops: int) -> list[tuple[OwnPlan, str]]:
    """Return the plan and caption of each run that one command makes."""
    if series and loops > 1:
        raise Refusal("--series sets the number of runs itself. Leave --loops out.")
    if series:
        return jobs.kind_named(plan.job).series(replace(plan, series=True))
    return [(plan, f"run {n + 1} of {loops}") for n in range(loops)]
