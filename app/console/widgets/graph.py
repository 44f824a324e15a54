"""A figure over time, from a zero baseline. A second with no data is a gap, and one with nothing is a floor."""

from collections.abc import Callable, Sequence

from textual.content import Content
from textual.widget import Widget

from feedbench.app.console.history import MinMax, columns
from feedbench.app.output import printable

_EIGHTHS = " ▁▂▃▄▅▆▇█"


def sparkline(values: Sequence[float], top: float) -> str:
    """Draw values in one line. It stops short of a full cell, so that the rows of a table stay apart."""
    return "".join(
        " " if value < 0 else _EIGHTHS[max(1, min(7, round(6 * value / top)))] if value and top else "_"
        for value in values
    )


class Graph(Widget):
    """The top line gives the scale, and what the dashed line marks."""

    def __init__(self, shown: Callable[[float], str], id: str, ceiling: float | None = None) -> None:
        super().__init__(id=id, classes="panel")
        self._shown, self._ceiling = shown, ceiling
        self._values: Sequence[float] = ()
        self._mark: tuple[str, float] | None = None
        self._colour = "$primary"

    def show(
        self, title: str, values: Sequence[float], mark: tuple[str, float] | None = None, colour: str = "$primary"
    ) -> None:
        self.border_title = Content(printable(title))
        self._values, self._mark, self._colour = values, mark, colour
        self.refresh()

    def render(self) -> Content:
        width, height = self.size.width, max(1, self.size.height - 1)
        drawn = columns(self._values, width)
        name, mark = self._mark or ("", 0)
        top = self._ceiling or max(1.25 * mark, *(1.05 * column[1] for column in drawn if column), 0)
        scale = f"0 to {self._shown(top)}" if top else ""
        legend = f"╌ {name} {self._shown(mark)}" if mark else ""
        scale = scale if len(scale + legend) < width else ""
        lines = [Content.assemble((scale, "$text-muted"), (legend.rjust(width - len(scale)), "$accent"))]
        marked = min(height - 1, int(mark / top * height)) if mark else None
        for row in reversed(range(height)):
            cells = "".join(_cell(column, row, 8 * height / (top or 1)) for column in drawn).ljust(width)
            if row == marked:
                # A notch at the edge, as the bars may hide all the rest of it.
                dashed = Content.styled(cells[:-1].replace(" ", "╌") + "╌", self._colour)
                lines.append(dashed.highlight_regex("╌+", style="$accent"))
            else:
                lines.append(Content.styled(cells, self._colour))
        return Content("\n").join(lines)


def _cell(column: MinMax, row: int, eighths_a_unit: float) -> str:
    """Solid up to the least of the column's seconds, and shaded from there to the most."""
    if column is None:
        return " "
    least, most = (max(1, round(value * eighths_a_unit)) if value else 0 for value in column)
    if least < 8 * row + 4 <= most and most - least > 4:
        return "░"
    return "_" if not least and not row else _EIGHTHS[max(0, min(8, least - 8 * row))]
