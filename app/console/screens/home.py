"""Live and past runs."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content

from feedbench.app.console.run_list import RunEntry, RunList
from feedbench.app.console.screens.base import Page, footer
from feedbench.app.console.screens.compare import Compare
from feedbench.app.console.screens.dialogs import Confirm, Prompt
from feedbench.app.console.widgets.edit_line import EditLine
from feedbench.app.console.widgets.lines import Tone
from feedbench.app.console.widgets.table import Table, TableColumn
from feedbench.app.console.widgets.text import Text, labelled, with_caveats
from feedbench.app.console.widgets.title_bar import TitleBar
from feedbench.app.output import printable
from feedbench.app.reports.comparison import Comparison
from feedbench.engine import api
from feedbench.engine.options import values
from feedbench.engine.options.qualify_options import QualifyOptions
from feedbench.engine.storage import URLS
from feedbench.engine.system.logs import log
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal

if TYPE_CHECKING:
    from feedbench.engine.api import Intent

_TONES: dict[str, Tone] = {"running": "lit", "passed": "good", "completed": "good", "stopped": "muted"}
_TONES |= {"below-threshold": "waiting", "inconclusive": "waiting"}
_WELCOME = (
    "feedbench reads your storage the way that ML training does, and shows whether it keeps up.\n\n"
    "Press Q to qualify a mount in ten minutes: what it can feed, and what limits it.\n"
    "Press n to plan a run. The form starts with one that takes half a minute."
)


class Home(Page):
    AUTO_FOCUS = "Table"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("n", "new", "new", tooltip="Plan a new run"),
        Binding(
            "Q", "qualify", "qualify", tooltip="Qualify a storage system: its peak, its accelerators and its limit"
        ),
        Binding(
            "right,l", "unfold(True)", show=False, priority=True, tooltip="List the runs of a series, search or sweep"
        ),
        Binding("left,h", "unfold(False)", show=False, priority=True),
        Binding("enter", "open", "open", key_display="enter", tooltip="Attach to the run, or show its result"),
        Binding("p", "replay", "replay", tooltip="Replay the run"),
        Binding("a", "again", "again", tooltip="Open the planner on this run's plan"),
        Binding("space", "mark", show=False, tooltip="Mark the run, to compare it"),
        Binding("c", "compare", "compare", tooltip="Compare the marked runs and this one"),
        Binding("s", "stop", "stop", tooltip="Stop the run, after asking"),
        Binding("slash", "filter", "filter", tooltip="Filter by status, workload or id"),
        Binding("escape", "unfilter", show=False),
    ]

    def __init__(self, results_dir: Path | None) -> None:
        super().__init__()
        self._results_dir, self._list = results_dir, RunList(results_dir)
        self._entries: list[RunEntry] | None = None
        self._marked: list[object] = []
        self._unfolded: set[str | None] = set()
        self._reading = False
        self._filter = EditLine(self._show, "Words of a status, a workload or an id")
        columns: list[TableColumn[RunEntry]] = [
            TableColumn(" Status", 16, self._status, left=True, tone=lambda entry: _TONES.get(entry.status, "bad")),
            TableColumn("Started", 11, lambda entry: entry.started, 2, left=True),
            TableColumn("Workload", 24, self._title, left=True, widest=44),
            TableColumn("Headline", 22, lambda entry: entry.headline, 1, left=True, widest=48),
            TableColumn("Id", 44, _id, 3, left=True, widest=60),
        ]
        self._table = Table(columns, lambda entry: entry.key)

    def compose(self) -> ComposeResult:
        yield TitleBar("runs")
        yield self._table
        yield self._filter
        yield Text(id="preview", classes="panel padded")
        yield footer()

    def on_mount(self) -> None:
        self.set_interval(2, self.on_screen_resume)

    def on_screen_resume(self) -> None:
        if self.is_current and not self._reading:
            self._reading = True
            self._read()

    @work(thread=True)
    def _read(self) -> None:
        console = self.console
        with console.complaining():
            console.from_thread(self._take, self._list.read())
        self._reading = False

    def _take(self, entries: list[RunEntry]) -> None:
        def drawn(listed: list[RunEntry]) -> list[object]:
            return [(entry.run.path, *entry[1:]) for entry in listed]

        if self._entries is None or drawn(entries) != drawn(self._entries):
            self._entries = entries
            self._show()

    def _show(self) -> None:
        entries, wanted = self._entries or [], self._filter.value
        self._table.empty = "No run fits the filter. Esc clears it." if entries else "No runs yet."
        entries = [entry for entry in entries if entry.heads_group or entry.group in (None, *self._unfolded)]
        self._table.show([entry for entry in entries if entry.fits(wanted)])
        live = len({entry.run.path for entry in entries if entry.status == "running"})
        count = f"/{wanted}  {len(self._table.rows)} of " * bool(wanted) + units.counted(len(entries), "run")
        self.query_one(TitleBar).show(count + f", {live} live" * bool(live))
        self.on_table_moved()

    def on_table_moved(self) -> None:
        preview, entry = self.query_one("#preview", Text), self._table.current
        preview.border_title = Content(printable(_id(entry)) if entry else "Welcome")
        if entry:
            figures = labelled(entry.rows, self.size.width - 4)
            verdict = with_caveats(Content.styled(printable(entry.message), "bold"), entry.caveats)
            preview.show(Content.assemble(verdict, "\n", figures))
        else:
            preview.show(_WELCOME)
        self.refresh_bindings()

    def on_resize(self) -> None:
        self.on_table_moved()

    def _status(self, entry: RunEntry) -> str:
        return f"{'*' if entry.key in self._marked else ' '}{entry.status}"

    def _title(self, entry: RunEntry) -> str:
        return ("- " if entry.group in self._unfolded else "+ ") * entry.heads_group + entry.title

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        entry = self._table.current
        if action == "unfold":
            return bool(entry and entry.group) and self.focused is self._table
        if action == "stop":
            return bool(entry and entry.status == "running")
        if action in ("mark", "compare"):
            return bool(entry and entry.status not in ("running", "lost", "damaged", "too new"))
        return bool(entry) or action not in ("open", "replay", "again")

    def action_new(self) -> None:
        self.console.plan()

    def action_unfold(self, wanted: bool) -> None:
        assert self._table.current
        (self._unfolded.add if wanted else self._unfolded.discard)(self._table.current.group)
        self._show()

    def action_qualify(self) -> None:
        hint = f"A folder on the storage, or {URLS}. You will be told what it does before it starts."
        self.app.push_screen(Prompt("Qualify", hint, "", self._qualify))

    def _qualify(self, typed: str) -> None:
        try:
            options = QualifyOptions(
                job="training", data_dir=values.location(typed.strip()), results_dir=self._results_dir
            )
        except ValueError as error:
            raise Refusal(f"Cannot use that: {error}.") from None
        console = self.console

        def ask(planned: "Intent") -> None:
            launch = partial(console.in_background, partial(console.launch, lambda _: api.start_qualification(planned)))
            question = Confirm("Start the qualification?", "\n".join(map(str.strip, planned.lines())), "Start")
            self.app.push_screen(question, lambda sure: launch() if sure else None)

        console.tell("Checking the host and the storage...")
        console.in_background(lambda: console.from_thread(ask, api.plan_qualification(options, log.info)))

    def action_open(self) -> None:
        assert self._table.current
        self.console.open_run(self._table.current.run)

    def action_replay(self) -> None:
        assert self._table.current
        self.console.replay(self._table.current.run)

    def action_again(self) -> None:
        assert self._table.current
        self.console.plan_again(self._table.current.run)

    def action_stop(self) -> None:
        assert self._table.current
        self.console.ask_to_stop(self._table.current.run)

    def action_mark(self) -> None:
        assert self._table.current
        key = self._table.current.key
        self._marked = [other for other in self._marked if other != key] + [key] * (key not in self._marked)
        self._table.action_move(1)

    def action_compare(self) -> None:
        assert self._table.current
        by_key = {entry.key: entry for entry in self._entries or []}
        keys = self._marked if len(self._marked) > 1 else [*self._marked, self._table.current.key]
        if len(chosen := [by_key[key] for key in dict.fromkeys(keys) if key in by_key]) < 2:
            self.notify("Mark one run with Space, and press c on another.")
            return
        with self.console.complaining():
            self.app.push_screen(Compare(list(map(_id, chosen)), Comparison([entry.record() for entry in chosen])))

    def action_filter(self) -> None:
        self._filter.open(self._table)

    def action_unfilter(self) -> None:
        self._filter.value = ""


def _id(entry: RunEntry) -> str:
    return entry.group if entry.group and entry.heads_group else entry.run.id
