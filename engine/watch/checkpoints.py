"""Put the saves of a watched job's processes together into checkpoints."""

import os

from msgspec import Struct

from feedbench.engine.telemetry.samples import HostSample, Lap

# Saves that are no further apart are one checkpoint. A host's free space may be this much older than its sample.
_GAP_S, _SPACE_AGE_S = 1, 3
_LAPS_SHOWN = 8


class Checkpoint(Struct):
    # None if its files were closed again too soon to be seen.
    folder: str | None
    bytes: int
    duration_s: float
    start_s: float


class Checkpoints:
    def __init__(self) -> None:
        self.found: list[Checkpoint] = []
        # The free space where they go, and when that was seen.
        self._free: tuple[int, float] | None = None

    def add(self, hosts: list[HostSample], elapsed_s: float) -> None:
        # A silent host's sample is an earlier one again.
        for host in (host for host in hosts if not host.silent_s and not host.gone):
            for save in host.saves:
                self._merge(
                    Checkpoint(save.folder, save.bytes, save.duration_s, elapsed_s - save.ago_s - save.duration_s)
                )
            folders = {each.folder for each in self.found[-_LAPS_SHOWN:]}
            for space in host.spaces:
                if any(f"{space.path}/".startswith(f"{each}/") for each in folders):
                    self._free = space.free_bytes, elapsed_s

    def laps(self) -> list[Lap]:
        latest = list(enumerate(self.found, 1))[-_LAPS_SHOWN:]
        return [Lap(True, number, each.duration_s, each.bytes) for number, each in latest]

    def more_that_fit(self) -> int | None:
        if not self._free:
            return None
        free, seen_s = self._free
        free -= sum(each.bytes for each in self.found if each.start_s > seen_s - _SPACE_AGE_S)
        return max(0, free) // max(each.bytes for each in self.found[-_LAPS_SHOWN:])

    def _merge(self, new: Checkpoint) -> None:
        last = self.found[-1] if self.found else None
        if not last or new.start_s > last.start_s + last.duration_s + _GAP_S:
            self.found.append(new)
            return
        end_s = max(each.start_s + each.duration_s for each in (last, new))
        folders = [each.folder for each in (last, new) if each.folder]
        last.start_s, last.bytes = min(last.start_s, new.start_s), last.bytes + new.bytes
        last.duration_s, last.folder = end_s - last.start_s, os.path.commonpath(folders) if folders else None
