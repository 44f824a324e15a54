"""A scrolling view that draws only the lines in sight, so that thousands cost no more than ten."""

from typing import Any, ClassVar, Literal, get_args

from rich.segment import Segment
from textual.geometry import Region
from textual.scroll_view import ScrollView
from textual.strip import Strip

Tone = Literal["plain", "header", "muted", "good", "waiting", "bad", "lit"]
StyledLine = list[tuple[str, Tone]]


class Lines(ScrollView, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {f"lines--{tone}" for tone in (*get_args(Tone), "cursor")}

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._drawn: dict[int, tuple[bool, StyledLine]] = {}

    def redraw(self) -> None:
        """Send the lines that have changed to the terminal."""
        for y in range(self.size.height):
            if self._drawn.get(y) != (self.is_cursor(y), self.line(y)):
                self.refresh(Region(0, y, self.size.width, 1))

    def line(self, y: int) -> StyledLine:
        """Return one line. `y` counts from the top of what is in sight."""
        raise NotImplementedError

    def is_cursor(self, y: int) -> bool:
        return False

    def render_line(self, y: int) -> Strip:
        is_cursor, line = self._drawn[y] = self.is_cursor(y), self.line(y)
        base = self.get_component_rich_style("lines--cursor") if is_cursor else self.rich_style
        segments = [
            Segment(
                text, base if tone == "plain" else base + self.get_component_rich_style(f"lines--{tone}", partial=True)
            )
            for text, tone in line
        ]
        left, width = self.scroll_offset.x, self.scrollable_content_region.width
        # Each change of style costs an SSH link some 40 bytes.
        return Strip(segments).crop_extend(left, left + width, base).simplify()

    def bring_into_sight(self, line: int, height: int) -> None:
        top = min(line, max(line - height + 1, self.scroll_offset.y))
        self.scroll_to(y=top, animate=False, immediate=True, force=True)
