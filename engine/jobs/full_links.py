"""Which network links were full for most of a run.

A link's mean would hide that. It is idle while caches are dropped between epochs, and nearly so while the last
requests come in, and on a short run that takes the mean well below its speed.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from feedbench.engine.telemetry import rates
from feedbench.engine.telemetry.samples import Tick

# Headers take up to a tenth of a link. One that carries more than its stated speed does not have that speed.
_FULL_PERCENT, _TOO_FULL_PERCENT = 85, 105


class FullLink(NamedTuple):
    name: str
    # These two are means over the samples in which it was full.
    bytes_per_s: float
    used_percent: float
    time_percent: float


class _Sums(NamedTuple):
    samples: int = 0
    bytes_per_s: float = 0
    used_percent: float = 0


class FullLinks:
    def __init__(self) -> None:
        self._samples: Counter[str] = Counter()
        self._full: defaultdict[str, dict[str, _Sums]] = defaultdict(dict)

    def add(self, before: Tick, now: Tick) -> None:
        """Take two ticks in a row at which the ranks were working."""
        for host, change in zip(now.hosts, rates.changes(before, now), strict=True):
            self._samples[host.host] += 1
            for link in change.link_rows():
                if (used := link.used_percent or 0) >= _FULL_PERCENT:
                    old = self._full[host.host].get(link.name, _Sums())
                    sums = _Sums(old.samples + 1, old.bytes_per_s + link.bytes_per_s, old.used_percent + used)
                    self._full[host.host][link.name] = sums

    def on(self, host: str) -> list[FullLink]:
        links = (
            FullLink(name, rate / samples, used / samples, 100 * samples / self._samples[host])
            for name, (samples, rate, used) in self._full[host].items()
        )
        return [link for link in links if link.time_percent >= 50 and link.used_percent <= _TOO_FULL_PERCENT]
