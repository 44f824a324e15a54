"""What a console remembers of a run: its totals second by second, and a little of each rank. Both are bounded."""

from array import array
from collections import deque
from collections.abc import Sequence
from typing import Literal, get_args

from feedbench.engine.telemetry.samples import Phase
from feedbench.engine.telemetry.snapshot import RankRow, Totals, rate_of, worst_p99

GraphName = Literal["rate", "au", "rss", "requests", "in-flight", "latency"]
# The least and the most in a stretch of time, or None where nothing is known of it.
MinMax = tuple[float, float] | None

_UNKNOWN = -1.0
_SECONDS_KEPT = 2 * 86400
_RATES_KEPT = 32
_SIZES_KEPT = 128


class Timeline:
    def __init__(self) -> None:
        self._first = 0
        self._last_s: float | None = None
        self._series: dict[GraphName, array[float]] = {name: array("f") for name in get_args(GraphName)}

    def add(self, elapsed_s: float, phase: Phase, totals: Totals) -> None:
        # The last tick covers part of a second, some of it after the work.
        if phase == "ending":
            return
        second = since = int(elapsed_s)
        # Ticks drift against whole seconds. One that skips a second that way has left no gap.
        if self._last_s is not None and 0 < elapsed_s - self._last_s < 1.9:
            since = min(second, int(self._last_s) + 1)
        self._last_s = elapsed_s
        if (excess := second - self._first - _SECONDS_KEPT) > 3600:
            self._first += excess
            for values in self._series.values():
                del values[:excess]
        figures = (
            rate_of(totals),
            totals.au_percent,
            totals.memory_bytes,
            totals.requests_per_s,
            totals.in_flight,
            worst_p99(totals),
        )
        for values, figure in zip(self._series.values(), figures, strict=True):
            values.extend([_UNKNOWN] * (second + 1 - self._first - len(values)))
            for at in range(max(0, since - self._first), second + 1 - self._first):
                values[at] = _UNKNOWN if figure is None else figure

    def overlay(self, newer: "Timeline") -> None:
        """Take over whatever `newer` knows."""
        for name, values in self._series.items():
            for at, value in enumerate(newer._series[name], newer._first - self._first):
                if value != _UNKNOWN and at >= 0:
                    values.extend([_UNKNOWN] * (at + 1 - len(values)))
                    values[at] = value

    def between(self, name: GraphName, start_s: float, end_s: float) -> Sequence[float]:
        start, end = max(0, int(start_s) - self._first), max(0, int(end_s) + 1 - self._first)
        values = self._series[name][start:end]
        values.extend([_UNKNOWN] * (end - start - len(values)))
        return values


class RankHistory:
    """The latest rates, and memory over all the time seen, ever more thinly. Each entry is indexed by rank."""

    def __init__(self) -> None:
        self._rates: deque[array[float]] = deque(maxlen=_RATES_KEPT)
        self._sizes: list[tuple[float, array[float]]] = []
        self._count, self._stride = 0, 1
        self.peak_rate = 0.0

    def add(self, elapsed_s: float, rows: list[RankRow]) -> None:
        rates = array("f", [_UNKNOWN]) * (max((row.rank for row in rows), default=0) + 1)
        sizes = rates[:]
        for row in rows:
            if (rate := rate_of(row)) is not None:
                rates[row.rank] = rate
            if row.memory_bytes is not None:
                sizes[row.rank] = row.memory_bytes
        self._rates.append(rates)
        # It fades, so that one burst does not flatten every row for good.
        self.peak_rate = max(0.97 * self.peak_rate, max(rates))
        if not self._count % self._stride:
            self._sizes.append((elapsed_s, sizes))
            if len(self._sizes) > _SIZES_KEPT:
                self._sizes, self._stride = self._sizes[::2], 2 * self._stride
        self._count += 1

    def rates(self, rank: int) -> list[float]:
        return [rates[rank] if rank < len(rates) else _UNKNOWN for rates in self._rates]

    def sizes(self, rank: int) -> list[float]:
        return [sizes[rank] if rank < len(sizes) else _UNKNOWN for _, sizes in self._sizes]

    @property
    def sizes_span_s(self) -> float:
        return self._sizes[-1][0] - self._sizes[0][0] if self._sizes else 0


def columns(values: Sequence[float], width: int) -> list[MinMax]:
    """Thin values to at most `width`. Each keeps its least too, or a stall would vanish in a long run."""
    if len(values) <= width:
        # A young run gets wider bars, so that it does not huddle in a corner.
        spread = next((times for times in (4, 2) if len(values) * times <= width), 1)
        return [None if value < 0 else (value, value) for value in values for _ in range(spread)]
    found: list[MinMax] = []
    for at in range(width):
        stretch = values[at * len(values) // width : (at + 1) * len(values) // width]
        least, most = min(stretch), max(stretch)
        if least < 0 <= most:
            least = min(value for value in stretch if value >= 0)
        found.append(None if most < 0 else (least, most))
    return found
