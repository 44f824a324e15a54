"""Text that is redrawn only when it changes, and small pieces of it."""

from collections.abc import Iterable
from typing import Any

from textual.content import Content
from textual.widgets import Static

from feedbench.app.output import printable
from feedbench.app.reports import summary
from feedbench.engine.jobs.metrics import Caveat


class Text(Static):
    """Never markup, because paths and a job's output end up here."""

    def __init__(self, content: Content | str = "", **options: Any) -> None:
        super().__init__(content, markup=False, **options)
        self._shown = Content(content) if isinstance(content, str) else content

    def show(self, content: Content | str) -> None:
        content = Content(printable(content)) if isinstance(content, str) else content
        if not content.is_same(self._shown):
            self._shown = content
            self.update(content, layout=bool(self.styles.height and self.styles.height.is_auto))


def heading(text: str) -> Content:
    return Content.styled(text, "bold $primary")


def with_caveats(verdict: Content, caveats: Iterable[Caveat]) -> Content:
    doubts = (Content.styled(printable(line), "$warning") for line in summary.caveat_lines(caveats, verdict.plain))
    return Content("\n").join([verdict, *doubts])


def labelled(rows: Iterable[tuple[str, str | Content]], width: int) -> Content:
    """Lay rows out in two columns, of which the second wraps."""
    listed = list(rows)
    indent = max((len(label) for label, _ in listed), default=0) + 2
    lines = []
    for label, text in listed:
        content = Content(printable(text)) if isinstance(text, str) else text
        for nth, line in enumerate(content.wrap(max(10, width - indent)) or [Content()]):
            lines.append(Content.assemble((("" if nth else label).ljust(indent), "$text-muted"), line))
    return Content("\n").join(lines)


def bar(share: float, width: int, colour: str = "$primary") -> Content:
    filled = round(max(0, width) * max(0, min(1, share)))
    return Content.assemble(("━" * filled, colour), ("─" * (width - filled), "$text-muted"))
