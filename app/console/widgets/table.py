"""A table whose cursor follows a row and not a place. Columns give way by priority when it is narrow."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from rich.cells import cell_len, set_cell_size
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message

from feedbench.app.console.widgets.lines import Lines, StyledLine, Tone
from feedbench.app.output import printable

RowType = TypeVar("RowType")


@dataclass
class TableColumn(Generic[RowType]):
    title: str
    width: int
    text: Callable[[RowType], str]
    # The highest number goes first.
    priority: int = 0
    left: bool = False
    # It takes what room is left, up to this width.
    widest: int = 0
    tone: Callable[[RowType], Tone] | None = None
    # Where both ends do not fit, the end is what tells.
    keeps_end: bool = False

    def fitted(self, text: str, width: int) -> str:
        if cell_len(text) > width:
            text = "…" + text[1 - width :] if self.keeps_end else set_cell_size(text, width - 1) + "…"
        return set_cell_size(text if self.left else text.rjust(width), width)


class Table(Lines, Generic[RowType]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", show=False, tooltip="Next row"),
        Binding("up,k", "move(-1)", show=False, tooltip="Previous row"),
        Binding("pagedown", "page(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("home", "page(-1000000)", show=False),
        Binding("end", "page(1000000)", show=False),
    ]

    class Moved(Message):
        pass

    def __init__(self, columns: list[TableColumn[RowType]], key: Callable[[RowType], Hashable], **options: Any) -> None:
        super().__init__(**options)
        self.columns, self._key = columns, key
        self.rows: list[RowType] = []
        self.empty = ""
        self._header = int(any(column.title for column in columns))
        self._cursor = 0
        # Until it is moved, the cursor stays at the top, where the worst or the newest is.
        self._held: Hashable = None

    @property
    def current(self) -> RowType | None:
        return self.rows[self._cursor] if self.rows else None

    def show(self, rows: list[RowType]) -> None:
        self.rows, before = rows, self._cursor
        if self._held is not None:
            self._cursor = next((at for at, row in enumerate(rows) if self._key(row) == self._held), before)
        self._cursor = max(0, min(self._cursor, len(rows) - 1))
        if self.virtual_size.height != len(rows) + self._header:
            self.virtual_size = Size(0, len(rows) + self._header)
        if self._cursor != before:
            self.bring_into_sight(self._cursor, self.size.height - self._header)
        self.redraw()

    def go_to_top(self) -> None:
        self.action_move(-self._cursor)
        self._held = None

    def action_move(self, by: int) -> None:
        if self.rows:
            self._cursor = max(0, min(len(self.rows) - 1, self._cursor + by))
            self._held = self._key(self.rows[self._cursor])
            self.bring_into_sight(self._cursor, self.size.height - self._header)
            self.redraw()
            self.post_message(self.Moved())

    def action_page(self, by: int) -> None:
        self.action_move(by * (self.size.height - 1))

    def on_click(self, click: events.Click) -> None:
        if place := click.get_content_offset(self):
            self.action_move(self._index(place.y) - self._cursor)

    def is_cursor(self, y: int) -> bool:
        return bool(self.rows) and y >= self._header and self._index(y) == self._cursor

    def line(self, y: int) -> StyledLine:
        if y < self._header:
            return [(" " + "".join(f"{c.fitted(c.title, width)}  " for c, width in self._layout()), "header")]
        if (index := self._index(y)) >= len(self.rows):
            return [(f" {self.empty}", "muted")] if not index else []
        row = self.rows[index]
        cells: StyledLine = [(">" if index == self._cursor else " ", "plain")]
        for column, width in self._layout():
            text = column.fitted(printable(column.text(row)).replace("\n", " "), width)
            cells.append((f"{text}  ", column.tone(row) if column.tone else "plain"))
        return cells

    def _index(self, y: int) -> int:
        return self.scroll_offset.y + y - self._header

    def _layout(self) -> list[tuple[TableColumn[RowType], int]]:
        shown, room = list(self.columns), self.scrollable_content_region.width + 1
        while (spare := room - sum(column.width + 2 for column in shown)) < 0 and len(shown) > 2:
            shown.remove(max(shown, key=lambda column: column.priority))
        widths = []
        for column in shown:
            extra = max(0, min(spare, column.widest - column.width))
            widths.append(column.width + extra)
            spare -= extra
        return list(zip(shown, widths, strict=True))
