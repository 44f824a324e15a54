"""The most important finding that is open."""

from textual.content import Content

from feedbench.app.console.widgets.text import Text
from feedbench.app.output import printable
from feedbench.engine.telemetry.finding import Finding

_ORDER = {"critical": 0, "warning": 1, "info": 2}


def most_important_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda found: (found.state == "cleared", _ORDER[found.severity], -found.raised_s))


class Banner(Text):
    def announce(self, findings: list[Finding]) -> None:
        current = [found for found in most_important_first(findings) if found.state != "cleared"]
        severity = {current[0].severity} if current else set()
        if self.classes != severity:
            self.set_classes(severity)
        if current:
            top, more = current[0], f" (+{len(current) - 1})" if len(current) > 1 else ""
            text = Content.assemble((f"{top.kind}{more}  ", "bold"), printable(top.summary))
            self.show(text.truncate(self.screen.size.width - 2, ellipsis=True) if top.severity == "info" else text)
