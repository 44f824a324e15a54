"""What one check says, and the checks that training and checkpointing share."""

from collections.abc import Container
from typing import Any, Literal, NamedTuple

from feedbench.workloads import params
from feedbench.workloads.catalog import Edition
from feedbench.workloads.rules.facts import Facts

# Past "warning", each is the best division that is still possible.
Outcome = Literal["met", "warning", "open", "whatif", "invalid"]


class Judgement(NamedTuple):
    outcome: Outcome
    detail: str
    fix: str | None = None


def demand(met: bool, detail: str, fix: str, otherwise: Outcome = "invalid") -> Judgement:
    return Judgement("met", detail) if met else Judgement(otherwise, detail, fix)


def overrides(changes: dict[str, Any], closed: Container[str], open_: Container[str]) -> Judgement:
    def listed(keys: list[str]) -> str:
        return ", ".join(
            f"{key}={params.text(changes[key])}" if not isinstance(changes[key], tuple) else key for key in keys
        )

    if barred := [key for key in changes if key not in closed and key not in open_]:
        return Judgement("invalid", f"no division allows {listed(barred)}", "Leave these at the workload's own values.")
    if opening := [key for key in changes if key not in closed]:
        return Judgement(
            "open", f"only OPEN allows {listed(opening)}", "For CLOSED, leave these at the workload's values."
        )
    return Judgement("met", f"CLOSED allows {', '.join(changes)}" if changes else "no parameter is changed")


def paths(facts: Facts, edition: Edition) -> Judgement | None:
    if not facts.data_path or not facts.results_path:
        return None
    detail = f"{facts.data_path} and {facts.results_path}"
    return demand(facts.data_path != facts.results_path, detail, "Choose another --results-dir.")


def separation(facts: Facts, edition: Edition) -> Judgement | None:
    if (separate := facts.separate_file_systems) is None:
        return None
    detail = "different file systems" if separate else "both on the same file system"
    return demand(separate, detail, "Put --results-dir on another file system.")
