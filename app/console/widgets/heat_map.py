"""A cell for each rank, in order. Its shade is its throughput, and a letter marks what is wrong."""

from collections.abc import Container
from itertools import groupby
from statistics import median
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.geometry import Size

from feedbench.app.console.widgets.lines import Lines, StyledLine, Tone
from feedbench.engine.telemetry.snapshot import RankRow, rate_of
from feedbench.workloads import units

_LETTERS = {"dead": "X", "stopped": "S", "unknown": "?"}
_LEGEND = " Of the median rate: █ most  ▒ half  ░ little  _ none   ! culprit  S stopped  X dead  ? unknown"
_SHORT_LEGEND = " Rate: █ usual ▒ half ░ little _ none   ! culprit  S stopped  X dead  ? unknown"
_GUTTER = 7
_HEAD = 2


class HeatMap(Lines):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "move(1, 0)", show=False, tooltip="Next rank"),
        Binding("left,h", "move(-1, 0)", show=False, tooltip="Previous rank"),
        Binding("down,j", "move(0, 1)", show=False),
        Binding("up,k", "move(0, -1)", show=False),
        Binding("pagedown", "move(0, 10)", show=False),
        Binding("pageup", "move(0, -10)", show=False),
    ]

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._rows: list[RankRow] = []
        self._blamed: Container[int] = ()
        self._usual = 0.0
        self._cursor, self._across, self._cell = 0, 1, 1
        self._moved = False

    @property
    def current(self) -> RankRow | None:
        return self._rows[self._cursor] if self._rows else None

    def present(self, rows: list[RankRow], blamed: Container[int]) -> None:
        self._rows, self._blamed = sorted(rows, key=lambda row: row.rank), blamed
        self._usual = median([rate for row in rows if (rate := rate_of(row))] or [0])
        if not self._moved:
            self._cursor = next((at for at, row in enumerate(self._rows) if row.rank in blamed), 0)
        self.on_resize()

    def on_resize(self) -> None:
        room, height = max(8, self.size.width - _GUTTER - 1), max(1, self.size.height - _HEAD)
        # The widest cells that show every rank, in lines of a multiple of eight, as hosts have them.
        for self._cell in (4, 2, 1):
            self._across = max(1, room // self._cell // 8 * 8)
            if self._across * height >= len(self._rows):
                break
        if self.virtual_size.height != (lines := -(-len(self._rows) // self._across) + _HEAD):
            self.virtual_size = Size(0, lines)
        self._place(self._cursor)

    def action_move(self, right: int, down: int) -> None:
        self._moved = True
        self._place(self._cursor + right + down * self._across)

    def _place(self, cursor: int) -> None:
        self._cursor = max(0, min(len(self._rows) - 1, cursor))
        self.bring_into_sight(self._cursor // self._across, self.size.height - _HEAD)
        self.redraw()

    def line(self, y: int) -> StyledLine:
        if not y:
            return [(_LEGEND if len(_LEGEND) < self.size.width else _SHORT_LEGEND, "muted")]
        if y == 1:
            row = self.current
            return (
                [(f" @ rank {row.rank} on {row.host}: {row.state}, {units.rate(rate_of(row))}", "plain")] if row else []
            )
        first = (self.scroll_offset.y + y - _HEAD) * self._across
        if not (rows := self._rows[first : first + self._across]):
            return []
        cells = (self._marked(row, at == self._cursor) for at, row in enumerate(rows, first))
        runs: StyledLine = [
            ("".join(text for text, _ in run), tone) for tone, run in groupby(cells, lambda cell: cell[1])
        ]
        return [(f"{rows[0].rank:>{_GUTTER - 1}} ", "lit"), *runs]

    def _marked(self, row: RankRow, chosen: bool) -> tuple[str, Tone]:
        tone: Tone = "bad"
        if not (mark := _LETTERS.get(row.state) or "!" * (row.rank in self._blamed)):
            share = (rate_of(row) or 0) / (self._usual or 1)
            mark, tone = "█" if share > 0.7 else "▒" if share > 0.35 else "░" if share else "_", "lit"
        text = (mark * max(1, self._cell - 1)).ljust(self._cell)
        return ("@" + text[1:], tone if tone == "bad" else "header") if chosen else (text, tone)
