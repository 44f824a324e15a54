"""Ranks as table rows: their columns, their orders, and the filter."""

from collections.abc import Callable, Container

from feedbench.app.console.following import Following
from feedbench.app.console.widgets.graph import sparkline
from feedbench.app.console.widgets.lines import Tone
from feedbench.app.console.widgets.table import Table, TableColumn
from feedbench.engine.telemetry.snapshot import RankRow, rate_of, worst_first
from feedbench.workloads import units

BAD_STATES = ("stopped", "dead", "unknown")
# Each order starts at its telling end: the slowest, the furthest behind, the largest.
ORDERS: dict[str, Callable[[RankRow], float] | None] = {
    "worst first": None,
    "by rank": lambda row: row.rank,
    "by throughput": lambda row: rate_of(row) or 0,
    "by step": lambda row: row.step or 0,
    "by I/O wait": lambda row: -(row.io_wait_percent or 0),
    "by memory": lambda row: -(row.memory_bytes or 0),
    "by CPU": lambda row: -(row.cpu_percent or 0),
}


def state_tone(row: RankRow) -> Tone:
    return "bad" if row.state in BAD_STATES else "waiting" if row.state.endswith("-wait") else "plain"


def matching(rows: list[RankRow], wanted: str, blamed: Container[int]) -> list[RankRow]:
    """Return the rows that every word fits: a rank, a span such as 8-15, ! for culprits, a state or a host."""
    for word in wanted.lower().split():
        first, _, last = word.partition("-")
        if word == "!":
            rows = [row for row in rows if row.rank in blamed]
        elif first.isdecimal() and (not last or last.isdecimal()):
            span = range(int(first), int(last or first) + 1)
            rows = [row for row in rows if row.rank in span]
        else:
            rows = [row for row in rows if word in row.state or word in row.host.lower()]
    return rows


def _wait(row: RankRow) -> str:
    return units.percent(row.io_wait_percent, 0) if (row.io_wait_percent or 0) >= 0.5 else ""


class RankTable(Table[RankRow]):
    def __init__(self, following: Following, id: str) -> None:
        self._following = following
        self._blamed: Container[int] = ()
        self.order, self.reverse = next(iter(ORDERS)), False
        subject = following.subject
        self._trend_column = TableColumn("Trend", 14, self._trend, 5, left=True)
        self._wait_column: TableColumn[RankRow] = TableColumn("", 4, _wait, 6)
        columns: list[TableColumn[RankRow]] = [
            TableColumn("Rank", 6, lambda row: f"{'! ' * (row.rank in self._blamed)}{row.rank}", tone=self._rank_tone),
            TableColumn("State", 9, lambda row: row.state, left=True, tone=state_tone),
            TableColumn(subject.step_title, 7, lambda row: "-" if row.step is None else f"{row.step:,}", 1, widest=9),
            TableColumn("Throughput", 10, lambda row: units.rate(rate_of(row)), 2),
            self._trend_column,
            TableColumn(
                "Memory" if not subject.counts_requests else "RSS", 8, lambda row: units.size(row.memory_bytes), 3
            ),
            TableColumn("CPU", 5, lambda row: units.percent(row.cpu_percent, 0), 4),
            self._wait_column,
            TableColumn("PID", 7, lambda row: str(row.pid or "-"), 8),
            *[TableColumn[RankRow]("Workers", 7, lambda row: str(row.workers or "-"), 9)]
            * (not subject.counts_requests),
            TableColumn("Host", 10, lambda row: row.host, 7, left=True, widest=40),
        ]
        super().__init__(columns, lambda row: row.rank, id=id)

    def present(self, rows: list[RankRow], blamed: Container[int]) -> None:
        self._blamed, key = blamed, ORDERS[self.order]
        # The column says nothing until some rank has waited.
        if not self._wait_column.title and any(map(_wait, rows)):
            self._wait_column.title = "Wait"
        ordered = sorted(rows, key=key) if key else worst_first(rows, blamed)
        self.show(ordered[::-1] if self.reverse else ordered)

    def on_resize(self) -> None:
        self._trend_column.width = 32 if self.size.width >= 130 else 14

    def _rank_tone(self, row: RankRow) -> Tone:
        return "bad" if row.rank in self._blamed else "plain"

    def _trend(self, row: RankRow) -> str:
        history = self._following.history
        return sparkline(history.rates(row.rank)[-self._trend_column.width :], history.peak_rate)
