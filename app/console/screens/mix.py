"""The groups of a mix while they run together: a graph for each on one time axis, and a table of them."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid
from textual.worker import get_current_worker

from feedbench.app.console.following import Following
from feedbench.app.console.screens.base import Page, footer
from feedbench.app.console.screens.findings import Findings
from feedbench.app.console.screens.live import Live
from feedbench.app.console.widgets.banner import Banner
from feedbench.app.console.widgets.graph import Graph
from feedbench.app.console.widgets.table import Table, TableColumn
from feedbench.app.console.widgets.title_bar import TitleBar
from feedbench.engine import api
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.records.sequence import SequenceRecord
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.protocol import Update
from feedbench.engine.telemetry.snapshot import Totals, rate_of, worst_p99
from feedbench.workloads import units

# The lines that a graph needs, and those that the screen has besides its graphs and the table's rows.
_GRAPH_LINES, _OTHER_LINES = 4, 5


def _state(group: Following) -> str:
    if group.result:
        return group.result.status
    return "no data" if group.stale_s else group.snapshot.phase if group.snapshot else "starting"


def _standing(group: Following) -> list[Finding]:
    return [found for found in group.findings if found.state != "cleared"]


def _figure(shown: Callable[[Totals], str]) -> Callable[[Following], str]:
    return lambda group: shown(group.snapshot.totals) if group.snapshot and not group.result else "-"


_COLUMNS: list[TableColumn[Following]] = [
    TableColumn("Group", 8, lambda group: group.subject.group_name or "", left=True, widest=12),
    TableColumn("State", 10, _state, left=True, widest=15),
    TableColumn("Throughput", 10, _figure(lambda totals: units.rate(rate_of(totals))), 1),
    TableColumn("AU", 4, _figure(lambda totals: units.percent(totals.au_percent, 0)), 2),
    TableColumn("p99", 8, _figure(lambda totals: units.duration(worst_p99(totals))), 3),
    TableColumn(
        "Findings",
        15,
        lambda group: ", ".join(found.kind for found in _standing(group)),
        4,
        left=True,
        tone=lambda group: "bad" if any(found.severity != "info" for found in _standing(group)) else "plain",
    ),
    TableColumn("Load", 24, lambda group: group.subject.title, 5, left=True, widest=60),
]


class MixLive(Page):
    AUTO_FOCUS = "Table"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "ranks", key_display="enter", tooltip="Open the group's own screen"),
        Binding("f", "findings", "findings", tooltip="List the group's findings, with their evidence"),
        Binding("s", "stop", "stop", tooltip="Stop all groups, after asking"),
        Binding("escape", "back", show=False, tooltip="Go back; the mix goes on"),
    ]
    TERMS: ClassVar[dict[str, str]] = {
        "group": "One load, with ranks of its own. All the graphs cover the same seconds.",
        "alone": "The rate at which the group worked in its baseline, with no other beside it.",
        "waiting": "Its ranks are ready, and wait for the others or for its start-after.",
        "p99": "The time that all but one in a hundred of the last second's requests stayed under.",
    }

    def __init__(self, run: Run, record: SequenceRecord) -> None:
        super().__init__()
        self._record, self._title = record, record.title(run)
        runs = {Run(run.path.with_name(member.run_id)): member.together for member in record.members}
        self._baselines = [each for each, together in runs.items() if not together]
        self._groups = [Following(each) for each, together in runs.items() if together]
        self._alone: dict[str | None, float] = {}
        self._graphs = [Graph(units.rate, f"group-{nth}") for nth in range(len(self._groups))]
        self._table = Table(_COLUMNS, lambda group: group.run.id)

    def compose(self) -> ComposeResult:
        yield TitleBar(self._title, "starting")
        yield Banner()
        yield Grid(*self._graphs)
        yield self._table
        yield footer()

    def on_mount(self) -> None:
        self.set_interval(1, self._show)
        self._follow()

    def on_resize(self) -> None:
        rows = max(1, (self.size.height - _OTHER_LINES - min(len(self._groups), 6)) // _GRAPH_LINES)
        self.query_one(Grid).styles.grid_size_columns = math.ceil(len(self._groups) / rows)
        self.call_after_refresh(self._show)

    def action_open(self) -> None:
        if group := self._table.current:
            self.app.push_screen(Live(Following(group.run), onward=False))

    def action_findings(self) -> None:
        if group := self._table.current:
            self.app.push_screen(Findings(group))

    def action_stop(self) -> None:
        self.console.ask_to_stop(self._groups[0].run)

    def action_back(self) -> None:
        self.console.go_back()

    def _show(self) -> None:
        now_s = max((group.snapshot.elapsed_s for group in self._groups if group.snapshot), default=0)
        self.query_one(TitleBar).show(f"together  {units.clock(now_s)}", "$foreground")
        self.query_one(Banner).announce([found for group in self._groups for found in group.findings])
        self._table.show(self._groups)
        for group, graph in zip(self._groups, self._graphs, strict=True):
            name = group.subject.group_name or ""
            mark = ("alone", self._alone[name]) if name in self._alone else None
            graph.show(name, group.timeline.between("rate", 0, now_s), mark)
        self._graphs[-1].border_subtitle = f"0:00 to {units.clock(now_s)}"

    def _take(self, group: Following, heard: Update | Result) -> None:
        if isinstance(heard, Result):
            group.result = heard
        else:
            group.take(heard, [])
        self.console.redraw(group)

    @work(thread=True)
    def _follow(self) -> None:
        worker, console = get_current_worker(), self.console
        with console.complaining(), contextlib.ExitStack() as cleanup:
            self._alone = dict(filter(None, (_working_rate(run.final_result()) for run in self._baselines)))
            links = {group: cleanup.enter_context(contextlib.closing(api.connect(group.run))) for group in self._groups}
            for group in self._groups:
                console.from_thread(group.adopt, group.read_past(lambda: worker.is_cancelled))
            while not worker.is_cancelled and (going := [group for group in self._groups if not group.result]):
                for group in going:
                    if heard := links[group].receive():
                        console.from_thread(self._take, group, heard)
            while not worker.is_cancelled and self._record.is_live():
                time.sleep(0.05)
            if not worker.is_cancelled:
                (last := self._groups[-1]).read_sequence()
                console.from_thread(console.run_ended, self, last, last.result, None)


def _working_rate(result: Result) -> tuple[str | None, float] | None:
    seconds = sum(end_s - start_s for start_s, end_s in result.work_times.spans()) if result.work_times else 0
    moved = sum(result.metrics.figure(name) or 0 for name in ("read_bytes", "written_bytes"))
    return (result.group, moved / seconds) if seconds else None
