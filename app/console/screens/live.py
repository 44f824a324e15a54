"""The live screen: findings, progress and graphs above one of four views. It also keeps `Following` fed."""

import time
from contextlib import closing
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.worker import get_current_worker

from feedbench.app.console.following import Following
from feedbench.app.console.screens.base import RunPage, footer
from feedbench.app.console.screens.findings import Findings
from feedbench.app.console.screens.rank import RankDetail
from feedbench.app.console.screens.storage import StorageView
from feedbench.app.console.widgets.banner import Banner
from feedbench.app.console.widgets.edit_line import EditLine
from feedbench.app.console.widgets.heat_map import HeatMap
from feedbench.app.console.widgets.hosts import HostTable
from feedbench.app.console.widgets.lines import Lines
from feedbench.app.console.widgets.log import LogView
from feedbench.app.console.widgets.overview import Overview
from feedbench.app.console.widgets.ranks import ORDERS, RankTable, matching
from feedbench.app.console.widgets.text import Text
from feedbench.app.console.widgets.title_bar import TitleBar
from feedbench.app.reports import live_text
from feedbench.engine import api
from feedbench.engine.records.result import Result
from feedbench.engine.telemetry.protocol import Update
from feedbench.engine.telemetry.snapshot import Snapshot, culprits
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal

_VIEWS = ("Ranks", "Map", "Hosts", "Log")
_REPLAY_KEYS = "Replay:  [ ] step  , . skip  - + speed  g go to  n N finding"


class Live(RunPage):
    AUTO_FOCUS = "#ranks"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "detail", key_display="enter", tooltip="Open the rank, or list the host's ranks"),
        Binding("f", "findings", "findings", tooltip="List the findings, with their evidence"),
        Binding("slash", "filter", "filter", tooltip="Filter by state, host or rank; or the log, by its text"),
        Binding("o", "order", show=False, tooltip="Sort the ranks by the next column"),
        Binding("O", "reverse", show=False, tooltip="Reverse the order"),
        Binding("z", "zoom", show=False, tooltip="Graph the whole run, or the latest seconds"),
        *(Binding(str(n + 1), f"view({n})", show=False, tooltip=f"Show the {v.lower()}") for n, v in enumerate(_VIEWS)),
        Binding(
            "5", "storage", show=False, tooltip="Show the storage's side: requests, latency and the host's counters"
        ),
        Binding("tab", "next_view", show=False),
        Binding("escape", "back", show=False, tooltip="Clear the filter, or go back; the run goes on"),
    ]
    TERMS: ClassVar[dict[str, str]] = {
        "AU": "Accelerator utilisation: the share of the time spent computing, and not waiting for data.",
        "demand": "What the ranks would read if no step ever waited.",
        "rank": "One process that stands for one accelerator. ! marks the culprit of a finding.",
        "Trend": "A rank's throughput over its last samples. All rows have one scale, and _ is zero.",
        "Wait": "The share of the last second in which the rank waited for data.",
        "RSS": "The memory that the processes hold. PSS, for a watched job, counts shared pages only once.",
        "░": "In a graph: between the least and the most of that column's seconds.",
    }

    def __init__(self, following: Following, onward: bool) -> None:
        """Show a run. With `onward`, the runs that the same command starts next are followed too."""
        super().__init__(following)
        self._onward = onward
        self._ranks, self._map, self._hosts = RankTable(following, "ranks"), HeatMap("map"), HostTable("hosts")
        self._output = LogView(id="log")
        self._views: list[Lines] = [self._ranks, self._map, self._hosts, self._output]
        self._view: Lines = self._ranks
        self._filter = EditLine(
            self._show_view, "A state, a host, a rank, 8-15, or ! for culprits. In the log, any text."
        )

    def compose(self) -> ComposeResult:
        yield TitleBar(self.following.subject.title, "starting")
        yield Banner()
        yield Overview(self.following)
        yield Text(id="tabs")
        yield from self._views
        yield self._filter
        yield Text(id="host-line")
        if self.playback:
            yield Text(_REPLAY_KEYS, id="replay-keys")
        yield footer()

    def on_mount(self) -> None:
        self.action_view(0)
        self._read_past()
        self.set_interval(1, self._each_second)
        if not self.playback:
            self._follow()

    def on_unmount(self) -> None:
        if self.playback:
            self.playback.close()

    def show(self) -> None:
        super().show()
        self.query_one(Banner).announce(self.following.findings)
        self.query_one(Overview).show()
        self._show_view()

    def _show_view(self) -> None:
        wanted, seen, note = self._filter.value, self.following.snapshot, ""
        if self._output.display:
            lowered = wanted.lower() if self._view is self._output else ""
            lines = [*self.following.log, *(seen.status_lines if seen else ())]
            self._output.show([line for line in lines if lowered in line.lower()])
        if seen:
            self.query_one("#host-line", Text).show(
                live_text.host_line(self.following.subject, seen.hosts, seen.totals)
            )
            note = "" if self._view is self._output else self._show_ranks(seen, wanted)
        tabs = Content(" ").join(
            Content.styled(f"[{n} {name}]", "bold $primary") if view is self._view else Content(f" {n} {name} ")
            for n, (name, view) in enumerate(zip(_VIEWS, self._views, strict=True), 1)
        )
        tabs = tabs + "  5 Storage" * (self.following.subject.counts_requests)
        note = f"/{wanted}  {note}" if wanted else note
        line = self.query_one("#tabs", Text)
        line.show(Content.assemble(tabs, (f" {note}".rjust(line.size.width - tabs.cell_length), "$text-muted")))

    def _show_ranks(self, seen: Snapshot, wanted: str) -> str:
        blamed = culprits(seen.findings)
        rows = matching(seen.ranks, wanted, blamed)
        count = f"{len(rows):,} of " * bool(wanted) + units.counted(len(seen.ranks), "rank")
        if self._view is self._hosts:
            named = {row.host for row in rows}
            self._hosts.present([host for host in seen.hosts if host.host in named or not wanted], seen.ranks, blamed)
            return units.counted(len(seen.hosts), "host")
        if self._view is self._map:
            self._map.present(rows, blamed)
            return count
        self._ranks.empty = "No rank fits the filter. Esc clears it." if wanted else "No rank has been seen yet."
        self._ranks.present(rows, blamed)
        order = self._ranks.order + ", reversed" * self._ranks.reverse
        if self.size.width > 80:
            return f"{count}, {order} (o sorts)"
        # The tabs leave no room for all of it.
        return order if self._ranks.reverse and not wanted else f"{count}, {order}"

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("order", "reverse"):
            return self._view is self._ranks
        return (
            self.following.subject.counts_requests if action == "storage" else super().check_action(action, parameters)
        )

    def action_storage(self) -> None:
        self.app.push_screen(StorageView(self.following))

    def action_view(self, nth: int) -> None:
        self._view = self._views[nth]
        # What a watched job prints matters as much as its ranks.
        beside = self._view is self._ranks and not self.following.subject.counts_requests
        self.set_class(beside, "with-log")
        for view in self._views:
            view.display = view is self._view or (beside and view is self._output)
        self.set_focus(self._view)
        self._show_view()

    def action_next_view(self) -> None:
        self.action_view((self._views.index(self._view) + 1) % len(self._views))

    def action_open(self) -> None:
        if self._view is self._hosts:
            self._filter.value = self._hosts.current.host.host if self._hosts.current else ""
            self.action_view(0)
        elif isinstance(self._view, RankTable | HeatMap) and (row := self._view.current):
            self.app.push_screen(RankDetail(self.following, row.rank))

    def action_findings(self) -> None:
        self.app.push_screen(Findings(self.following))

    def action_filter(self) -> None:
        self._filter.open(self._view)

    def action_order(self) -> None:
        names = list(ORDERS)
        self._ranks.order, self._ranks.reverse = names[(names.index(self._ranks.order) + 1) % len(names)], False
        self._ranks.go_to_top()
        self._show_view()

    def action_reverse(self) -> None:
        self._ranks.reverse = not self._ranks.reverse
        self._ranks.go_to_top()
        self._show_view()

    def action_zoom(self) -> None:
        overview = self.query_one(Overview)
        overview.whole_run = not overview.whole_run
        overview.show()

    def action_back(self) -> None:
        if self._filter.value:
            self._filter.value = ""
        else:
            self.console.go_back()

    def _each_second(self) -> None:
        if self.playback and not self.playback.paused:
            try:
                self.playback.play(1)
            except Refusal as damage:
                self.playback.paused = True
                self.console.complain(damage)
            self.console.redraw(self.following)
        elif self.following.stale_s:
            self.console.redraw(self.following)

    def _take(self, update: Update, log: list[str]) -> None:
        self.following.take(update, log)
        self.console.redraw(self.following)

    @work(thread=True)
    def _read_past(self) -> None:
        worker, console = get_current_worker(), self.console
        with console.complaining():
            past = self.following.read_past(lambda: worker.is_cancelled)
            console.from_thread(self.following.adopt, past)
            console.from_thread(console.redraw, self.following)

    @work(thread=True)
    def _follow(self) -> None:
        worker, following, console = get_current_worker(), self.following, self.console
        with console.complaining(), closing(api.connect(following.run)) as connection:
            following.read_sequence()
            while not isinstance(received := connection.receive(following.inspected), Result):
                if worker.is_cancelled:
                    return
                if following.stack_wanted and following.inspected is not None:
                    following.stack_wanted = False
                    connection.ask_for_stack(following.inspected)
                if received:
                    # Waits for the screen, so the next snapshot is asked for only when it can be shown.
                    console.from_thread(self._take, received, following.read_log(received.output_bytes))
            while self._onward and following.sequence and not worker.is_cancelled:
                going = following.sequence.is_live()
                following.read_sequence()
                if following.successor() or not going:
                    break
                time.sleep(0.05)
            console.from_thread(
                console.run_ended, self, following, received, following.successor() if self._onward else None
            )
