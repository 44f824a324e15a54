"""What can stand between a plan and its start: preflight, and with --closed or --open the rules."""

from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan
from feedbench.workloads.rules.verdict import Verdict, better_edition

# Rules that are also checks, and so can be skipped by name. The verdict still counts them.
RULE_CHECKS = {"dataset_size": "dataset-size", "separation": "separation"}


def enforce_rules(plan: OwnPlan, verdict: Verdict | None) -> None:
    if not verdict or plan.mode not in ("closed", "open") or plan.allows_invalid:
        return
    broken = [
        f"Rule {line.rule}. {line.described}"
        for line in verdict.lines
        if not line.allows(plan.mode) and RULE_CHECKS.get(line.check) not in plan.skipped_checks
    ]
    if broken:
        reasons = " ".join(filter(None, [*broken, other_edition(plan)]))
        raise Refusal(f"This plan does not fit {plan.mode.upper()} in edition {plan.edition}. {reasons}")


def other_edition(plan: OwnPlan) -> str | None:
    """Say so if the plan would fit under another edition's rules."""
    if (facts := plan.facts()) and (other := better_edition(facts)):
        return f"It fits {other.division.upper()} in edition {other.edition}: add --edition {other.edition}."
    return None


def failed_checks(plan: OwnPlan) -> str | None:
    failed = [check for check in plan.checks if check.outcome == "failed"]
    return " ".join(f"Check {c.name}: {c.detail}, or pass --skip-check {c.name}." for c in failed) or None
