"""The rules' verdict in words."""

from feedbench.workloads.rules.verdict import Verdict

_MEANINGS = {
    "closed": "fits the CLOSED rules",
    "open": "fits the OPEN rules",
    "whatif": "can be run, but not submitted",
    "invalid": "fits no division",
}


def headline(verdict: Verdict) -> str:
    return f"{verdict.division}: {_MEANINGS[verdict.division]} of edition {verdict.edition}"


def lines(verdict: Verdict, everything: bool) -> list[str]:
    """Short of `everything`, only the rules that are not met."""
    found = [f"Rules: {headline(verdict)}"]
    for line in verdict.lines:
        if everything or line.outcome != "met":
            found.append(f"  {line.outcome:<8}{line.rule:<7}{line.title}: {line.detail}")
            found += [f"{'':17}{line.fix}"] if line.fix else []
    if everything:
        found.append(f"  Not checked: {'; '.join(verdict.not_checked)}")
    return found
