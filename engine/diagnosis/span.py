"""What happened between two ticks."""

from collections.abc import Callable, Iterator

from feedbench.engine.diagnosis.observation import Rates
from feedbench.engine.telemetry.samples import HostLoad, RankSample, Tick, earlier_samples


class Span:
    def __init__(self, before: Tick, after: Tick) -> None:
        self.seconds = max(after.elapsed_s - before.elapsed_s, 1e-3)
        self._old, self._new = earlier_samples(before.ranks, after.ranks), after.ranks
        loads = {host.host: host.load for host in before.hosts}
        self._loads = [(loads[host.host], host.load) for host in after.hosts if host.host in loads]

    @property
    def pairs(self) -> Iterator[tuple[RankSample, RankSample]]:
        return zip(self._old, self._new, strict=True)

    def by_rank(self, counter: Callable[[RankSample], float | None]) -> dict[int, float]:
        """Return each rank's rate."""
        return {new.rank: max(0, (counter(new) or 0) - (counter(old) or 0)) / self.seconds for old, new in self.pairs}

    def rate(self, counter: Callable[[RankSample], float | None]) -> float:
        changes = [(counter(new) or 0) - (counter(old) or 0) for old, new in self.pairs]
        return sum([change for change in changes if change > 0]) / self.seconds

    def host_rate(self, counter: Callable[[HostLoad], float | None]) -> float | None:
        values = [(counter(old), counter(new)) for old, new in self._loads]
        known = [max(0, new - old) for old, new in values if old is not None and new is not None]
        return sum(known) / self.seconds if known else None

    def rates(self) -> Rates:
        stalled = self.host_rate(lambda load: load.io_stalled_s)
        measured = any(rank.read_bytes is not None for rank in self._new)
        found = {
            "read_bytes_per_s": self.rate(lambda rank: rank.read_bytes) if measured else None,
            "cpu_percent": 100 * self.rate(lambda rank: rank.cpu_s),
            "disk_read_bytes_per_s": self.host_rate(lambda load: load.disk_read_bytes),
            "net_received_bytes_per_s": self.host_rate(lambda load: load.net_received_bytes),
            "io_pressure_percent": None if stalled is None else 100 * stalled / len(self._loads),
        }
        return Rates(**{name: None if value is None else round(value, 1) for name, value in found.items()})
