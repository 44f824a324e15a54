"""Every rule of an edition applied to the facts. The division is the worst that any rule leaves."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from feedbench.workloads import catalog
from feedbench.workloads.errors import Refusal
from feedbench.workloads.rules import checkpointing, kvcache, training
from feedbench.workloads.rules.facts import Facts
from feedbench.workloads.rules.judgement import Outcome

Division = Literal["closed", "open", "whatif", "invalid"]

BEST_FIRST: tuple[Division, ...] = ("closed", "open", "whatif", "invalid")


class RuleLine(Struct):
    check: str
    rule: str
    title: str
    outcome: Outcome
    detail: str
    fix: str | None

    @property
    def described(self) -> str:
        return f"Required: {self.title}. Found: {self.detail}." + (f" To fix: {self.fix}" if self.fix else "")

    def allows(self, division: Division) -> bool:
        return self.outcome in ("met", "warning", *BEST_FIRST[: BEST_FIRST.index(division) + 1])


class Verdict(Struct):
    division: Division
    edition: str
    lines: list[RuleLine]
    # Each rule's number and title.
    not_checked: list[str]

    @property
    def submittable(self) -> bool:
        return self.division in ("closed", "open")


def judge(facts: Facts) -> Verdict:
    edition = catalog.edition(facts.edition)
    if facts.job not in edition.rules:
        raise Refusal(f"Edition {edition.name} has no {facts.job} benchmark. Leave --edition out.")
    checks = {"training": training, "checkpointing": checkpointing, "kvcache": kvcache}[facts.job].CHECKS
    lines, not_checked = [], []
    for name, (rule, title) in edition.rules[facts.job].items():
        if name in checks and (found := checks[name](facts, edition)):
            lines.append(RuleLine(name, rule, title, *found))
        else:
            not_checked.append(f"{rule} {title}")
    division = next(best for best in BEST_FIRST if all(line.allows(best) for line in lines))
    return Verdict(division, edition.name, lines, not_checked)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the worst verdict, and of equals the first."""
    return max(verdicts, key=lambda verdict: BEST_FIRST.index(verdict.division))


def better_edition(facts: Facts) -> Verdict | None:
    """Return the verdict of another edition, if that admits what this one does not."""
    own = judge(facts)
    having = (name for name in catalog.editions() if facts.job in catalog.edition(name).rules)
    others = (judge(replace(facts, edition=name)) for name in having if name != facts.edition)
    return next((other for other in others if other.submittable and not own.submittable), None)
