"""What stands between a plan and its start: preflight, and with --closed or --open the rules."""

from argparse import Namespace

from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan
from feedbench.workloads.rules import facts
from feedbench.workloads.rules.verdict import Verdict, better_edition

# Rules that are also checks, and so can be skipped by name. The verdict still counts them.
RULE_CHECKS = {"dataset_size": "dataset-size", "separation": "separation"}


def enforce_rules(plan: OwnPlan, verdict: Verdict, args: Namespace) -> None:
    if plan.mode not in ("closed", "open") or args.allow_invalid_params:
        return
    broken = [
        f"Rule {line.rule}, {line.title}: {line.detail}. {line.fix}"
        for line in verdict.lines
        if not line.allows(plan.mode) and RULE_CHECKS.get(line.check) not in plan.skipped_checks
    ]
    if broken:
        reasons = " ".join([*broken, *other_edition(plan)])
        raise Refusal(f"This plan does not fit {plan.mode.upper()} in edition {plan.edition}. {reasons}")


def other_edition(plan: OwnPlan) -> list[str]:
    """A sentence, if the plan would fit under another edition's rules."""
    other = better_edition(facts.of_plan(plan))
    return (
        [f"It fits {other.division.upper()} in edition {other.edition}: add --edition {other.edition}."]
        if other
        else []
    )


def enforce_checks(plan: OwnPlan) -> None:
    if failed := [check for check in plan.checks if check.outcome == "failed"]:
        details = (f"Check {check.name}: {check.detail}, or pass --skip-check {check.name}." for check in failed)
        raise Refusal(" ".join(details))
