"""What the storage was asked to do, operation by operation, and how long it took."""

from collections import Counter

from msgspec import Struct, field

from feedbench.engine.telemetry import latency

READS, WRITES = ("read", "get"), ("write", "put")
# How many of `latency`'s buckets a `Histogram` puts in one. That is half an octave.
HISTOGRAM_WIDTH = 4


class Histogram(Struct, array_like=True):
    """One operation's latencies, coarsely enough to be sent and stored every second."""

    counts: dict[int, int]
    total_s: float


class Operations(Struct):
    """Those of some ranks over some time."""

    # By the operation's name, in the buckets of `latency`.
    histograms: dict[str, dict[int, int]] = field(default_factory=dict)
    # Of the reads and writes, of which a file's first includes opening it.
    requests: dict[int, int] = field(default_factory=dict)
    # The sum of their times. Divided by the time that has passed, it is how many were in flight.
    busy_s: float = 0
    engines: set[str] = field(default_factory=set)
    scatters: bool = False

    def add(self, other: "Operations") -> None:
        for name, counts in other.histograms.items():
            _add(self.histograms.setdefault(name, {}), counts)
        _add(self.requests, other.requests)
        self.busy_s += other.busy_s
        self.engines |= other.engines
        self.scatters |= other.scatters

    def read_latencies(self) -> dict[int, int]:
        """Return the reads' latencies. As in a result they include the opens, unless there are writes too."""
        reads = next((self.histograms[name] for name in READS if name in self.histograms), {})
        return self.requests if reads and not any(name in self.histograms for name in WRITES) else reads

    def coarse(self, width: int = HISTOGRAM_WIDTH) -> dict[str, Histogram]:
        found = {}
        for name, counts in self.histograms.items():
            merged: Counter[int] = Counter()
            for bucket, count in counts.items():
                merged[bucket - bucket % width] += count
            found[name] = Histogram(dict(merged), latency.total_s(counts))
        return found


def _add(total: dict[int, int], more: dict[int, int]) -> None:
    for bucket, count in more.items():
        total[bucket] = total.get(bucket, 0) + count
