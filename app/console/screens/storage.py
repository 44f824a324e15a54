"""The storage's side of a run: four graphs on one time axis, a latency histogram, and what the host counts."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content

from feedbench.app.console.following import Following
from feedbench.app.console.history import GraphName
from feedbench.app.console.screens.base import RunPage, footer
from feedbench.app.console.widgets.graph import Graph
from feedbench.app.console.widgets.text import Text, bar, heading, labelled
from feedbench.app.console.widgets.title_bar import TitleBar
from feedbench.app.output import table
from feedbench.app.reports import live_text
from feedbench.engine.telemetry import latency
from feedbench.engine.telemetry.operations import Histogram
from feedbench.engine.telemetry.snapshot import Snapshot, Totals, rate_of, worst_p99
from feedbench.workloads import units

# Each graph's title, its figure, and how that is written.
_GRAPHS: dict[GraphName, tuple[str, Callable[[Totals], float | None], Callable[[float], str]]] = {
    "rate": ("Throughput", rate_of, units.rate),
    "requests": ("Requests", lambda totals: totals.requests_per_s, "{:,.0f}/s".format),
    "in-flight": ("In flight", lambda totals: totals.in_flight, "{:,.1f}".format),
    "latency": ("Latency p99", worst_p99, units.duration),
}


class StorageView(RunPage):
    AUTO_FOCUS = "VerticalScroll"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("o", "operation", "operation", tooltip="Show the next operation's histogram"),
        Binding("z", "zoom", "zoom", tooltip="Graph the whole run, or the latest seconds"),
        Binding("escape,5", "dismiss", "back", tooltip="Go back"),
    ]
    TERMS: ClassVar[dict[str, str]] = {
        "Requests": "The reads and writes of all ranks. Opens and closes are not counted.",
        "In flight": "How many operations were open at once, over all ranks.",
        "p50, p99": "The time within which half, or 99 of 100, were answered. The graph has the slowest operation's.",
        "The host": "What its kernel counts of the mount and its links. That includes other programs' requests.",
    }

    def __init__(self, following: Following) -> None:
        super().__init__(following)
        self._graphs = {name: Graph(shown, f"storage-{name}") for name, (_, _, shown) in _GRAPHS.items()}
        self._whole_run, self._turn = False, 0

    def compose(self) -> ComposeResult:
        yield TitleBar(self.following.subject.title)
        with Horizontal():
            yield Vertical(*self._graphs.values(), id="storage-graphs")
            yield VerticalScroll(Text(id="storage-figures"), classes="panel padded")
        yield footer()

    def action_operation(self) -> None:
        self._turn += 1
        self.show()

    def action_zoom(self) -> None:
        self._whole_run = not self._whole_run
        self.show()

    def show(self) -> None:
        super().show()
        if not (seen := self.following.snapshot):
            return
        now = seen.elapsed_s
        start = 0 if self._whole_run else max(0, int(now) - self._graphs["rate"].size.width + 1)
        for name, (title, figure, shown) in _GRAPHS.items():
            value = figure(seen.totals)
            self._graphs[name].show(
                f"{title} {'-' if value is None else shown(value)}", self.following.timeline.between(name, start, now)
            )
        self._graphs["latency"].border_subtitle = f"all from {units.clock(start)} to {units.clock(now)}"
        figures = self.query_one("#storage-figures", Text)
        figures.show(Content("\n\n").join(filter(None, self._figures(seen, figures.size.width))))

    def _figures(self, seen: Snapshot, width: int) -> list[Content]:
        if not seen.histograms:
            return [Content("No request has been timed.")]
        # The operation that has taken the most time comes first.
        names = sorted(seen.histograms, key=lambda name: -seen.histograms[name].total_s)
        chosen, last = names[self._turn % len(names)], seen.totals.latency_s
        rows = [[name, *(units.duration(last.get(name, {}).get(share)) for share in ("p50", "p99"))] for name in names]
        titles, *lines = table([["Last second", "p50", "p99"], *rows])
        counted = live_text.host_counters(seen.hosts)
        return [
            Content.assemble(heading(titles + "\n"), "\n".join(lines)),
            Content.assemble(
                heading(f"Each {chosen} so far took up to\n"),
                _histogram(seen.histograms[chosen], width, self.size.height // 3),
            ),
            Content.assemble(heading("The host\n"), labelled(counted, width)) if counted else Content(),
        ]


def _histogram(histogram: Histogram, width: int, most_rows: int) -> Content:
    rows = latency.in_rows(histogram.counts, max(1, most_rows))
    total, most = sum(count for _, count in rows), max(count for _, count in rows)
    return Content("\n").join(
        Content.assemble(
            (f"{units.duration(end_s):>8} ", "$text-muted"), bar(count / most, width - 16), _share(count, total)
        )
        for end_s, count in rows
    )


def _share(count: int, total: int) -> str:
    """Format a share of the requests. The few slow ones matter most, and must not be rounded to nothing."""
    return f"{'' if not count else '<0.1%' if count < total / 1000 else units.percent(100 * count / total):>7}"
