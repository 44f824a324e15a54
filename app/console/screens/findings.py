"""Every finding, the worst first, with its advice, numbers and stacks. Each leads to its culprit."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content

from feedbench.app.console.screens.base import RunPage, footer
from feedbench.app.console.screens.rank import RankDetail
from feedbench.app.console.widgets.banner import most_important_first
from feedbench.app.console.widgets.lines import Tone
from feedbench.app.console.widgets.table import Table, TableColumn
from feedbench.app.console.widgets.text import Text, labelled
from feedbench.app.console.widgets.title_bar import TitleBar
from feedbench.app.output import printable
from feedbench.app.reports import summary
from feedbench.engine.telemetry.finding import Finding, name_ranks
from feedbench.workloads import units

_TONES: dict[str, Tone] = {"critical": "bad", "warning": "waiting", "info": "lit", "cleared": "muted"}


def _level(finding: Finding) -> str:
    return "cleared" if finding.state == "cleared" else finding.severity


_COLUMNS: list[TableColumn[Finding]] = [
    TableColumn("Raised", 7, lambda found: units.clock(found.raised_s), 1),
    TableColumn("Level", 8, _level, left=True, tone=lambda found: _TONES[_level(found)]),
    TableColumn("Kind", 14, lambda found: found.kind, left=True),
    TableColumn(
        "Culprits", 20, lambda found: name_ranks(found.culprits) if found.culprits else "-", 2, True, widest=60
    ),
]


class Findings(RunPage):
    AUTO_FOCUS = "Table"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "enter", "culprit", "culprit", key_display="enter", tooltip="Open the culprit, or the first rank affected"
        ),
        Binding("tab", "app.focus_next", "evidence", tooltip="Move between the list and the evidence"),
        Binding("escape,f", "dismiss", "back", tooltip="Go back"),
    ]

    def compose(self) -> ComposeResult:
        self._table = Table(_COLUMNS, lambda found: found.id)
        self._table.empty = "Nothing was found wrong." if self.following.result else "Nothing is wrong so far."
        yield TitleBar(self.following.subject.title)
        yield self._table
        yield VerticalScroll(Text(id="evidence"), classes="panel padded")
        yield footer()

    def show(self) -> None:
        super().show()
        self._table.show(most_important_first(self.following.findings))
        self.on_table_moved()

    def on_table_moved(self) -> None:
        finding = self._table.current
        self.query_one("#evidence", Text).show(_described(finding, self.size.width - 5) if finding else "")

    def action_culprit(self) -> None:
        if not (finding := self._table.current):
            return
        if not (ranks := finding.culprits or finding.ranks):
            self.notify("This finding is about no rank in particular.")
        elif self.following.result:
            self.console.replay(self.following.run, finding=finding)
        else:
            self.app.push_screen(RankDetail(self.following, ranks[0]))


def _described(finding: Finding, width: int) -> Content:
    facts = [("cleared at", units.clock(finding.elapsed_s))] if finding.state == "cleared" else []
    shown = (item for item in finding.evidence.items() if item[1] and not item[0].startswith(("stack", "waits_on")))
    facts += [(summary.in_words(name), summary.in_units(name, value)) for name, value in shown]
    parts = [
        Content.assemble((printable(finding.summary), "bold"), "\n", printable(finding.advice)),
        labelled(facts, width),
        Content(printable("\n".join(summary.stack_lines(finding, every_thread=True)))),
    ]
    return Content("\n\n").join(filter(None, parts))
