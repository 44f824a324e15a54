"""The RAM tier and the storage tier: which of them takes an entry, and what gives way for it."""

from collections import OrderedDict

from feedbench.workloads.kvcache.steps import Gate, Steps, Transfer
from feedbench.workloads.units import GIB

# The RAM tier holds no bytes. Yet its copies have to take time, or an entry would never be demoted while it is in use.
# At this rate, option 2 reads 1.7 bytes from storage for each that it writes, as a published run did.
_RAM_BYTES_PER_S = 10 * GIB
_ROOM_WAIT_S = 0.005


class _Entry:
    __slots__ = ("size", "turn")

    def __init__(self, size: int) -> None:
        self.size = size
        # One worker at a time reads, demotes or removes it.
        self.turn = Gate(1)


class _Tier:
    def __init__(self, limit_bytes: float) -> None:
        self.limit_bytes = limit_bytes
        # Entries that are being written count too.
        self.used_bytes = 0
        # The least recently used comes first.
        self.entries: OrderedDict[int, _Entry] = OrderedDict()


class Tiers:
    def __init__(self, ram_bytes: int, storage_bytes: float, writers: int) -> None:
        self._ram, self._storage, self._allocations = _Tier(ram_bytes), _Tier(storage_bytes), Gate(writers)
        # Of new entries and of lookups, in both tiers.
        self.writes = self.written_bytes = self.reads = self.misses = self.evictions = self.too_large = 0
        self.peak_storage_bytes = 0

    def read(self, key: int) -> Steps[float | None]:
        """Return the seconds that it took, or None if there is no such entry. A read never promotes."""
        seconds = None
        if entry := self._ram.entries.get(key) or self._storage.entries.get(key):
            yield from entry.turn.enter()
            # It may have been demoted or removed meanwhile.
            for tier in (self._ram, self._storage):
                if seconds is None and tier.entries.get(key) is entry:
                    tier.entries.move_to_end(key)
                    seconds = yield self._move(tier, Transfer("read", key, entry.size))
            entry.turn.leave()
        self.reads += seconds is not None
        self.misses += seconds is None
        return seconds

    def write(self, key: int, size: int) -> Steps[float]:
        """Return the seconds that it took, without those of making room."""
        if key in self._ram.entries or key in self._storage.entries:
            return 0
        yield from self._allocations.enter()
        if not (in_ram := (yield from self._room_in_ram(size))) and not (yield from self._room_in_storage(size)):
            self._allocations.leave()
            return 0
        tier = self._ram if in_ram else self._storage
        seconds = yield self._move(tier, Transfer("write", key, size))
        tier.entries[key] = _Entry(size)
        self.writes, self.written_bytes = self.writes + 1, self.written_bytes + size
        self._allocations.leave()
        return seconds

    def _move(self, tier: _Tier, transfer: Transfer) -> Transfer | float:
        return transfer.size / _RAM_BYTES_PER_S if tier is self._ram else transfer

    def _room_in_ram(self, size: int) -> Steps[bool]:
        ram, limit = self._ram, self._ram.limit_bytes
        if size > 0.95 * limit:
            return False
        first = True
        while ram.used_bytes + size > 0.8 * limit and ram.used_bytes >= 0.05 * limit:
            held = sum(entry.size for entry in ram.entries.values())
            if not held or (first and held < 0.2 * limit and size > 0.4 * limit):
                return False
            first, (key, entry) = False, next(iter(ram.entries.items()))
            yield from entry.turn.enter()
            if ram.entries.get(key) is entry:
                if (yield from self._room_in_storage(entry.size)):
                    yield Transfer("write", key, entry.size)
                    self._storage.entries[key] = entry
                del ram.entries[key]
                ram.used_bytes -= entry.size
            entry.turn.leave()
        ram.used_bytes += size
        return True

    def _room_in_storage(self, size: int) -> Steps[bool]:
        """Take room for an entry, unless it is larger than the whole tier."""
        storage = self._storage
        if size > storage.limit_bytes:
            self.too_large += 1
            return False
        while storage.used_bytes + size > storage.limit_bytes:
            if not storage.entries:
                # The room is taken by writes and removals that are still under way.
                yield _ROOM_WAIT_S
                continue
            key, entry = next(iter(storage.entries.items()))
            yield from entry.turn.enter()
            if storage.entries.get(key) is entry:
                del storage.entries[key]
                yield Transfer("remove", key, entry.size)
                storage.used_bytes -= entry.size
                self.evictions += 1
            entry.turn.leave()
        storage.used_bytes += size
        self.peak_storage_bytes = max(self.peak_storage_bytes, storage.used_bytes)
        return True
