"""What can stand between a plan and its start: preflight, and with --closed or --open the rules."""

from feedbench.engine.plan.group import Group
from feedbench.workloads.errors import Refusal
from feedbench.workloads.rules.verdict import Verdict, better_edition

# Rules that are also checks, and so can be skipped by name. The verdict still counts them.
RULE_CHECKS = {"dataset_size": "dataset-size", "separation": "separation"}


def enforce_rules(group: Group, verdict: Verdict | None) -> None:
    if not verdict or group.submission.mode not in ("closed", "open") or group.submission.allows_invalid:
        return
    broken = [
        f"Rule {line.rule}. {line.described}"
        for line in verdict.lines
        if not line.allows(group.submission.mode) and RULE_CHECKS.get(line.check) not in group.skipped_checks
    ]
    if broken:
        reasons = " ".join(filter(None, [*broken, other_edition(group)]))
        raise Refusal(
            f"This plan does not fit {group.submission.mode.upper()} in edition {group.submission.edition}. {reasons}"
        )


def other_edition(group: Group) -> str | None:
    """Say so if the plan would fit under another edition's rules."""
    if (facts := group.facts()) and (other := better_edition(facts)):
        return f"It fits {other.division.upper()} in edition {other.edition}: add --edition {other.edition}."
    return None


def failed_checks(group: Group) -> str | None:
    failed = [check for check in group.checks if check.outcome == "failed"]
    return " ".join(f"Check {c.name}: {c.detail}, or pass --skip-check {c.name}." for c in failed) or None
