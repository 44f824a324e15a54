"""Hosts as table rows: each one's ranks together, beside its own counters."""

from collections.abc import Container
from typing import NamedTuple

from feedbench.app.console.widgets.ranks import BAD_STATES
from feedbench.app.console.widgets.table import Table, TableColumn
from feedbench.app.reports.live_text import both_ways
from feedbench.engine.telemetry.snapshot import HostRow, RankRow, rate_of
from feedbench.workloads import units


class HostLine(NamedTuple):
    host: HostRow
    ranks: int
    troubled: int
    rate: float | None
    rss_bytes: int | None


_COLUMNS: list[TableColumn[HostLine]] = [
    TableColumn("Host", 11, lambda line: line.host.host, left=True, widest=32),
    TableColumn(
        "Ranks",
        8,
        lambda line: f"{f'{line.troubled}! of ' * bool(line.troubled)}{line.ranks}",
        tone=lambda line: "bad" if line.troubled else "plain",
        widest=11,
    ),
    TableColumn("Throughput", 10, lambda line: units.rate(line.rate), 1),
    TableColumn("Memory", 8, lambda line: units.size(line.rss_bytes), 6),
    TableColumn("Free RAM", 8, lambda line: units.size(line.host.memory_free_bytes), 5),
    TableColumn("CPU", 4, lambda line: units.percent(line.host.cpu_percent, 0), 2),
    TableColumn(
        "Disk", 10, lambda line: both_ways(line.host.disk_read_bytes_per_s, line.host.disk_write_bytes_per_s), 3
    ),
    TableColumn(
        "Network", 10, lambda line: both_ways(line.host.net_received_bytes_per_s, line.host.net_sent_bytes_per_s), 4
    ),
    TableColumn("I/O pressure", 12, lambda line: units.percent(line.host.io_pressure_percent, 0), 7),
    TableColumn("Free disk", 9, lambda line: units.size(line.host.disk_free_bytes), 8),
]


class HostTable(Table[HostLine]):
    def __init__(self, id: str) -> None:
        super().__init__(_COLUMNS, lambda line: line.host.host, id=id)

    def present(self, hosts: list[HostRow], rows: list[RankRow], blamed: Container[int]) -> None:
        by_host: dict[str, list[RankRow]] = {}
        for row in rows:
            by_host.setdefault(row.host, []).append(row)
        lines = []
        for host in hosts:
            own = by_host.get(host.host, [])
            rates = [rate for row in own if (rate := rate_of(row)) is not None]
            troubled = sum(row.rank in blamed or row.state in BAD_STATES for row in own)
            rss_bytes = sum(row.memory_bytes or 0 for row in own) or None
            lines.append(HostLine(host, len(own), troubled, sum(rates) if rates else None, rss_bytes))
        self.show(sorted(lines, key=lambda line: not line.troubled))
