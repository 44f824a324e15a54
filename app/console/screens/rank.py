"""One rank: where its time goes, its requests, its memory, its stack and its output."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.content import Content

from feedbench.app.console.following import Following
from feedbench.app.console.screens.base import RunPage, footer
from feedbench.app.console.widgets.graph import Graph
from feedbench.app.console.widgets.text import Text, bar, heading, labelled
from feedbench.app.console.widgets.title_bar import TitleBar
from feedbench.app.output import printable
from feedbench.engine.diagnosis import deaths
from feedbench.engine.telemetry import latency, waits
from feedbench.engine.telemetry.samples import Times
from feedbench.engine.telemetry.snapshot import Detail, RankRow, culprits, rate_of
from feedbench.workloads import units

_OUTPUT_LINES = 40


class RankDetail(RunPage):
    AUTO_FOCUS = "VerticalScroll"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("t", "stack", "take stack", tooltip="Take this rank's stack now"),
        Binding("right,l", "neighbour(1)", "next rank", priority=True, tooltip="The next rank"),
        Binding("left,h", "neighbour(-1)", show=False, priority=True, tooltip="The previous rank"),
        Binding("escape", "dismiss", "back", tooltip="Go back"),
    ]

    def __init__(self, following: Following, rank: int) -> None:
        super().__init__(following)
        self._rank = rank
        self._asked_s: float | None = None

    def compose(self) -> ComposeResult:
        yield TitleBar(self.following.subject.title)
        yield Text(id="rank-facts")
        with Horizontal(id="panels"):
            yield Text(id="split", classes="panel")
            yield Graph(lambda count: f"{count:,.0f} requests", "latency")
            yield Graph(units.size, "memory")
        yield VerticalScroll(Text(id="stack"), classes="panel padded")
        yield footer()

    def on_mount(self) -> None:
        self.query_one("#split").border_title = "Time so far"
        self._inspect(self._rank)

    def on_unmount(self) -> None:
        self.following.inspected = None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return super().check_action("stop" if action == "stack" else action, parameters)

    def action_stack(self) -> None:
        seen = self.following.snapshot
        self.following.stack_wanted, self.following.paused = True, False
        self._asked_s = seen.elapsed_s if seen else 0
        self.show()

    def action_neighbour(self, direction: int) -> None:
        numbers = sorted(row.rank for row in self.following.snapshot.ranks) if self.following.snapshot else []
        if beyond := [rank for rank in numbers[::direction] if (rank - self._rank) * direction > 0]:
            self._inspect(beyond[0])
            self.show()

    def _inspect(self, rank: int) -> None:
        self._rank = self.following.inspected = rank
        self._asked_s = None
        if self.playback:
            self.playback.reload()

    def show(self) -> None:
        super().show()
        update, history = self.following.update, self.following.history
        row = next((row for row in update.snapshot.ranks if row.rank == self._rank), None) if update else None
        known = update.detail if update and update.detail and update.detail.rank == self._rank else None
        detail = known or Detail(self._rank, None, {}, None, None, None)
        self.query_one("#rank-facts", Text).show(self._facts(row, detail))
        split = self.query_one("#split", Text)
        split.show(_split(detail.sample.times if detail.sample else None, split.size.width))
        _histogram(self.query_one("#latency", Graph), detail.latency, detail.latency_width)
        memory = self.query_one("#memory", Graph)
        memory.show(
            f"{'PSS' if row and row.pss_bytes else 'RSS'} {units.size(row.memory_bytes if row else None)}",
            history.sizes(self._rank),
        )
        memory.border_subtitle = f"last {units.clock(history.sizes_span_s)}"
        self.query_one("#stack", Text).show(Content("\n\n").join([self._stack(detail), self._output()]))

    def _facts(self, row: RankRow | None, detail: Detail) -> Content:
        name = Content.styled(f"Rank {self._rank}", "bold")
        if not row:
            return Content.assemble(name, " is not among the ranks at this moment.")
        blamed = self._rank in culprits(self.following.findings)
        step = "" if row.step is None else f", step {row.step:,}"
        doing = f"{row.state}{step}, {units.rate(rate_of(row))}, CPU {units.percent(row.cpu_percent, 0)}"
        rows = [("Doing", doing + f", with {units.counted(row.workers, 'worker')}" * bool(row.workers))]
        if detail.death:
            rows.append(("Died", deaths.describe(detail.death)))
        elif row.waits_on:
            rows.append(("Waits on", waits.described(self._rank, row.waits_on)))
        elif request := detail.sample and detail.sample.oldest_request:
            rows.append(("Open request", f"{units.duration(request.age_s)} old: {request.file or 'an unknown file'}"))
        else:
            rows.append(("Open request", "none"))
        where = printable(f" on {row.host}, pid {row.pid or '-'}")
        return Content.assemble(
            name, where, ("  ! culprit" * blamed, "bold $error"), "\n", labelled(rows, self.size.width - 2)
        )

    def _stack(self, detail: Detail) -> Content:
        if detail.death and detail.death.stack:
            return Content.assemble(heading("Stack at its death\n"), printable(detail.death.stack.strip()))
        if self._asked_s is not None and (detail.stack_s or -1) < self._asked_s:
            return Content.assemble(heading("Stack\n"), "Asked for...")
        if detail.stack:
            return Content.assemble(
                heading(f"Stack at {units.clock(detail.stack_s)}\n"), printable(detail.stack.text.strip())
            )
        hint = "None had been taken by then." if self.playback else "Press t to take it."
        return Content.assemble(heading("Stack\n"), (hint, "$text-muted"))

    def _output(self) -> Content:
        """Return the rank's own output, by the labels that MPICH, Open MPI, srun and torchrun put before each line."""
        rank, seen = self._rank, self.following.snapshot
        alone = bool(seen and len(seen.ranks) == 1)
        marks = (f"[{rank}] ", f"[1,{rank}]", f"{rank}: ", f"[rank{rank}]", f"[default{rank}]")
        lines = [line for line in self.following.log if alone or line.lstrip().startswith(marks)][-_OUTPUT_LINES:]
        text = Content(printable("\n".join(lines))) or Content.styled(
            "No line is marked as this rank's.", "$text-muted"
        )
        return Content.assemble(heading("Output\n"), text)


def _split(times: Times | None, width: int) -> Content:
    parts = {"compute": times.compute_s, "I/O wait": times.io_wait_s, "sync wait": times.sync_wait_s} if times else {}
    if not times or not times.compute_s:
        return labelled([("I/O wait", units.duration(times.io_wait_s))], width) if times else Content("Not measured.")
    total = sum(parts.values())
    return Content("\n").join(
        Content.assemble(
            (f"{name:<10}", "$text-muted"), f"{100 * seconds / total:3.0f}% ", bar(seconds / total, width - 15)
        )
        for name, seconds in parts.items()
    )


def _histogram(graph: Graph, counts: dict[int, int], width: int) -> None:
    if not (found := latency.percentiles(counts, width)):
        graph.show("No request timed", ())
        graph.border_subtitle = ""
        return
    buckets = range(min(counts), max(counts) + 1, width)
    # Where there are more buckets than columns, neighbours are added up.
    merged = -(-len(buckets) // max(1, graph.size.width))
    values = [
        sum(counts.get(bucket, 0) for bucket in buckets[at : at + merged]) for at in range(0, len(buckets), merged)
    ]
    spread = max(1, graph.size.width // len(values))
    ends = (latency.seconds(bucket, width) for bucket in (buckets[0], buckets[-1]))
    title = f"Latency p99 {'~' * (width > 1)}{units.duration(found['p99'])}"
    graph.show(title, [value for value in values for _ in range(spread)])
    graph.border_subtitle = " to ".join(map(units.duration, ends))
