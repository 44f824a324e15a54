"""A verdict, rule by rule. Those that are not met come first."""

from textual.content import Content

from feedbench.app.console.widgets.text import labelled
from feedbench.app.output import printable
from feedbench.workloads.rules.verdict import Verdict

COLOURS = {"met": "$success", "closed": "$success", "invalid": "$error"}


def rule_lines(verdict: Verdict, width: int) -> Content:
    rows = [
        (
            line.rule,
            Content.assemble(
                (f"{line.outcome.upper()} ", f"bold {COLOURS.get(line.outcome, '$warning')}"),
                f"Required: {line.title}.",
                (printable(f" Found: {line.detail}."), "$text-muted"),
                printable(f" To fix: {line.fix}") if line.fix else "",
            ),
        )
        for line in sorted(verdict.lines, key=lambda line: line.outcome == "met")
    ]
    return labelled(
        [*rows, ("", Content.styled(f"Not checked: {'; '.join(verdict.not_checked)}.", "$text-muted"))], width
    )
