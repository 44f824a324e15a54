"""A tick as a window keeps it. Packed, it takes a fifth of the memory, and what every rule needs stays at hand."""

from array import array
from functools import lru_cache
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from feedbench.engine.telemetry.samples import HostSample, Tick


class Footprint(NamedTuple):
    """The memory of one host's ranks."""

    private_bytes: int = 0
    # Files and shared memory.
    mapped_bytes: int = 0
    # The ranks that have any.
    living: "array[int]" = array("i")

    @classmethod
    def of(cls, host: HostSample) -> "Footprint":
        private = sum([rank.private_bytes or 0 for rank in host.ranks])
        resident = sum([rank.rss_bytes or 0 for rank in host.ranks])
        return cls(private, resident - private, array("i", [rank.rank for rank in host.ranks if rank.rss_bytes]))


class KeptTick:
    def __init__(self, tick: Tick) -> None:
        self.elapsed_s, self.phase, self.step = tick.elapsed_s, tick.phase, tick.step
        # Less their ranks.
        self.hosts = [replace(host, ranks=[]) for host in tick.hosts]
        self.footprints = {host.host: Footprint.of(host) for host in tick.hosts}
        self._whole: Tick | bytes = tick

    def pack(self) -> None:
        if isinstance(self._whole, Tick):
            self._whole = msgpack.encode(self._whole)

    def whole(self) -> Tick:
        return self._whole if isinstance(self._whole, Tick) else _unpacked(self._whole)


# A rule looks at two ticks, and may do so for each host in turn.
@lru_cache(2)
def _unpacked(packed: bytes) -> Tick:
    return msgpack.decode(packed, type=Tick)
