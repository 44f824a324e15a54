"""The figures of a KV cache run: upstream's own, and beside them those over the time that was really taken."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from feedbench.engine.jobs.metrics import Caveat, ReadingMetrics, Row, Status, Table, transfer_rows
from feedbench.workloads import units
from feedbench.workloads.units import GIB


class OptionFigures(Struct, kw_only=True):
    """Of a run that mlpstorage made, only the keys of its summary.json are known."""

    option: int | None
    model: str | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    requests: int | None = None
    offered_requests: int | None = None
    read_bytes_per_s: float | None = None
    write_bytes_per_s: float | None = None
    tokens_per_s: float | None = None
    wall_s: float | None = None
    # Of the requests that were served.
    interactive_percent: float | None = None
    # These three are over both tiers.
    mean_entry_bytes: float | None = None
    reads_per_write: float | None = None
    hit_percent: float | None = None
    evictions: int | None = None
    # What a token would take on a real server, where that cannot divide it as far as --tensor-parallel does.
    server_token_bytes: int | None = None
    # Upstream's rates are over the planned time, though requests go on after it. Its "gbps" is GiB/s.
    aggregated_read_bandwidth_gbps: float
    aggregated_write_bandwidth_gbps: float
    aggregated_avg_throughput_tokens_per_sec: float
    aggregated_storage_throughput_tokens_per_sec: float | None = None
    aggregated_p95_latency_ms: float | None = None
    aggregated_storage_read_p95_ms: float | None = None
    storage_write_device_p95_ms: float | None = None
    rank_count: int
    trial_count: int
    partial_failure: bool = False

    @property
    def name(self) -> str:
        return f"option {self.option}" if self.option else self.model or ""


class KvMetrics(ReadingMetrics, kw_only=True):
    read_bytes: int | None = None
    written_bytes: int | None = None
    requests: int | None = None
    offered_requests: int | None = None
    read_bytes_per_s: float | None = None
    write_bytes_per_s: float | None = None
    tokens_per_s: float | None = None
    # Of all trials, without the rests between them.
    wall_s: float | None = None
    options: list[OptionFigures] = msgspec.field(default_factory=list)

    def rows(self, status: Status) -> list[Row]:
        rows = [
            *transfer_rows("Read", self.read_bytes, self.read_bytes_per_s),
            *transfer_rows("Write", self.written_bytes, self.write_bytes_per_s),
        ]
        if self.requests is not None:
            offered = f" of {self.offered_requests:,} offered" if self.offered_requests else ""
            rows.append(("Requests", f"{self.requests:,} served{offered}"))
        rows += [] if self.tokens_per_s is None else [("Tokens/s", f"{self.tokens_per_s:,.1f}")]
        for model, size in {each.model: each.server_token_bytes for each in self.options}.items():
            rows += server_rows(size, f" of {model}")
        return [*rows, *self.cache_rows()]

    def tables(self) -> dict[str, Table]:
        real = [
            [
                each.name,
                *map(units.rate, (each.read_bytes_per_s, each.write_bytes_per_s)),
                f"{each.tokens_per_s:,.1f}",
                f"{each.requests:,} of {each.offered_requests:,}",
                units.duration(each.wall_s),
            ]
            for each in self.options
            if each.wall_s
        ]
        official = [
            [
                each.name,
                *(
                    units.rate(GIB * rate)
                    for rate in (each.aggregated_read_bandwidth_gbps, each.aggregated_write_bandwidth_gbps)
                ),
                f"{each.aggregated_avg_throughput_tokens_per_sec:,.1f}",
                *(
                    units.duration(ms and ms / 1000)
                    for ms in (each.aggregated_p95_latency_ms, each.aggregated_storage_read_p95_ms)
                ),
            ]
            for each in self.options
        ]
        found = {
            "Measured over the elapsed time": [["Measured", "read", "written", "tokens/s", "served", "in"], *real],
            "As mlpstorage reports it, over the planned time": [
                ["As mlpstorage reports it", "read", "written", "tokens/s", "request P95", "read P95"],
                *official,
            ],
        }
        return {title: cells for title, cells in found.items() if cells[1:]} | super().tables()

    def table(self) -> list[dict[str, Any]]:
        return list(map(msgspec.structs.asdict, self.options)) or super().table()

    def by_name(self) -> dict[str, float | None]:
        return {
            f"{each.name.replace(' ', '_')}_{name}": None if value is None else value * unit
            for each in self.options
            for name, value, unit in (
                ("upstream_read_bytes_per_s", each.aggregated_read_bandwidth_gbps, GIB),
                ("upstream_write_bytes_per_s", each.aggregated_write_bandwidth_gbps, GIB),
                ("upstream_tokens_per_s", each.aggregated_avg_throughput_tokens_per_sec, 1),
                ("request_p95_s", each.aggregated_p95_latency_ms, 1e-3),
                ("read_p95_s", each.aggregated_storage_read_p95_ms, 1e-3),
                ("write_p95_s", each.storage_write_device_p95_ms, 1e-3),
            )
        }


def server_rows(token_bytes: int | None, of_model: str = "") -> list[Row]:
    text = f"would keep {token_bytes or 0:,} bytes a token{of_model} on each GPU, which is more than was used here"
    return [("A real server", text)] if token_bytes else []


def caveats_of_options(options: Iterable[OptionFigures]) -> Iterator[Caveat]:
    """Yield the options' caveats. They go by upstream's keys, so that they apply to mlpstorage's results too."""
    for each in options:
        if not (each.aggregated_read_bandwidth_gbps or each.aggregated_write_bandwidth_gbps):
            if each.aggregated_avg_throughput_tokens_per_sec or each.mean_entry_bytes:
                kind, why = "page-cache", ", because the RAM tier took every entry. Give a smaller --cpu-mem-gb."
            else:
                kind, why = "no-io", ". Give a longer --duration."
            yield Caveat(kind, f"In {each.name}, the storage moved nothing{why}", inconclusive=True)
        elif each.requests == 0:
            yield Caveat("short-run", f"In {each.name}, no request was served to its end. Give a longer --duration.")


METRICS = KvMetrics
