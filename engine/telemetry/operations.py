"""What the storage was asked to do, operation by operation, and how long it took."""

from msgspec import Struct, field


class Operations(Struct):
    """Those of some ranks over some time."""

    # By the operation's name, in the buckets of `latency`.
    histograms: dict[str, dict[int, int]] = field(default_factory=dict)
    # The sum of their times. Divided by the time that has passed, it is how many were in flight.
    busy_s: float = 0
    engines: set[str] = field(default_factory=set)
    scatters: bool = False

    def add(self, other: "Operations") -> None:
        for name, counts in other.histograms.items():
            own = self.histograms.setdefault(name, {})
            for bucket, count in counts.items():
                own[bucket] = own.get(bucket, 0) + count
        self.busy_s += other.busy_s
        self.engines |= other.engines
        self.scatters |= other.scatters
