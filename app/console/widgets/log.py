"""The end of a job's output. It holds still while one has scrolled back."""

from typing import Any, ClassVar

from textual.binding import Binding, BindingType
from textual.geometry import Size

from feedbench.app.console.widgets.lines import Lines, StyledLine
from feedbench.app.output import printable

_LONGEST_LINE = 1000


class LogView(Lines):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "scroll_down", show=False),
        Binding("k", "scroll_up", show=False),
    ]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._lines: list[str] = []

    def show(self, lines: list[str]) -> None:
        if lines != self._lines and self.scroll_offset.y >= self.max_scroll_y:
            self._lines = lines
            self.virtual_size = Size(min(_LONGEST_LINE, max(map(len, lines), default=0)) + 1, len(lines))
            self.on_resize()
            self.refresh()

    def on_resize(self) -> None:
        self.scroll_to(y=self.max_scroll_y, animate=False, immediate=True, force=True)

    def line(self, y: int) -> StyledLine:
        if (index := self.scroll_offset.y + y) < len(self._lines):
            return [(f" {printable(self._lines[index][:_LONGEST_LINE])}", "plain")]
        return [] if index else [(" No output.", "muted")]
