"""What differed between runs."""

from operator import itemgetter
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from feedbench.app.console.screens.base import Page, footer
from feedbench.app.console.widgets.table import Table, TableColumn
from feedbench.app.console.widgets.title_bar import TitleBar
from feedbench.app.reports.comparison import Comparison

ComparedRow = tuple[str, ...]


class Compare(Page):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "back", tooltip="Go back")]

    def __init__(self, names: list[str], comparison: Comparison) -> None:
        super().__init__()
        self._rows = list(comparison.rows())
        widest = max(len(row[0]) for row in self._rows)
        columns: list[TableColumn[ComparedRow]] = [
            TableColumn(
                "",
                min(30, widest),
                itemgetter(0),
                left=True,
                tone=lambda row: "plain" if row[0][0] == " " else "header",
            )
        ]
        columns += [
            TableColumn(name, 22, itemgetter(nth), nth, left=True, widest=len(name), keeps_end=True)
            for nth, name in enumerate(names, 1)
        ]
        self._table = Table(columns, itemgetter(0))

    def compose(self) -> ComposeResult:
        yield TitleBar("compare", f"{len(self._table.columns) - 1} runs, against the first")
        yield self._table
        yield footer()

    def on_mount(self) -> None:
        self._table.show(self._rows)
