"""Preflight of a KV cache run, and what it shares with that of a replay."""

import math
import os
import re
from collections.abc import Callable

from msgspec.structs import replace

from feedbench.engine.jobs.folder_lock import FolderLock
from feedbench.engine.jobs.kvcache import own_entries
from feedbench.engine.jobs.kvcache.group import EntryGroup, KvGroup
from feedbench.engine.jobs.kvcache.load import WithEntries
from feedbench.engine.jobs.preflight import RANK_BYTES, CheckOutcome, Footprint, Lookup, Made, Preflight, Purpose
from feedbench.engine.storage.base import Parts, Store
from feedbench.engine.storage.sampling import nearest_existing
from feedbench.workloads import units
from feedbench.workloads.kvcache import users
from feedbench.workloads.kvcache.settings import KvWorkload, Setting
from feedbench.workloads.units import MIB

# What all of a rank's readers, and all of its writers, may have in buffers.
READ_BUFFER_BYTES, WRITE_BUFFER_BYTES = 128 * MIB, 32 * MIB
UPLOAD_PARTS = Parts(8 * MIB, 1)
_NUMPY_BYTES = 24 * MIB


class EntryPreflight(Preflight[WithEntries]):
    def settle(self, group: WithEntries, lookup: Lookup) -> WithEntries:
        if group.target.backend.has_locks and lookup.purpose != "preview":
            lock_of(group, 0).refuse_if_held()
        # How much it writes depends on the storage's speed, and it evicts what does not fit.
        lookup.new_files = group.ranks
        return replace(group, lacking_bytes=0)

    def owner_of(self, path: str, store: Store) -> Made | None:
        match = re.fullmatch(r"(.*)/rank_\d+/[^/]+", path, re.DOTALL)
        return Made("KV cache", match[1]) if match and own_entries.is_ours(store, path) else None


class KvPreflight(EntryPreflight[KvGroup]):
    def checks(self, group: KvGroup, ranks: int, purpose: Purpose) -> dict[str, Callable[[], CheckOutcome]]:
        workload = group.workload
        largest = max(largest_entry_bytes(workload, setting) for setting in workload.settings)
        return room_check(group, ranks, workload.capacity_bytes, largest, "--storage-capacity-gb")

    def footprint(self, group: KvGroup) -> Footprint:
        settings = group.workload.settings
        return footprint_of(group, max(each.workers for each in settings), max(each.writers for each in settings))


def lock_of(group: EntryGroup, rank: int) -> FolderLock:
    return FolderLock(group.rank_folder(rank), True, group.in_use)


def largest_entry_bytes(workload: KvWorkload, setting: Setting) -> int:
    return users.population(setting.users, workload.seed).context_tokens_max * workload.token_bytes(setting)


def footprint_of(group: EntryGroup, threads: int, writers: int) -> Footprint:
    uploading = 3 * writers * UPLOAD_PARTS.size if group.target.backend.uploads else 0
    buffers = min(READ_BUFFER_BYTES + WRITE_BUFFER_BYTES, 8 * MIB * threads)
    return Footprint(threads, RANK_BYTES + _NUMPY_BYTES + buffers + uploading, tasks=threads)


def room_check(
    group: EntryGroup, ranks: int, capacity_bytes: int | None, largest_bytes: int, flag: str
) -> dict[str, Callable[[], CheckOutcome]]:
    """Check that a rank may keep its largest entry, and that this host's `ranks` have room. `flag` sets a capacity."""

    def check() -> CheckOutcome:
        most = capacity_bytes or group.usual_capacity_bytes(math.inf)
        if most < largest_bytes:
            sizes = f"{units.size(most)}, and one entry takes up to {units.size(largest_bytes)}"
            return "failed", f"a rank's capacity is {sizes}. Give a larger {flag}"
        if not group.target.backend.is_mounted or not (room := os.statvfs(nearest_existing(group.folder))).f_blocks:
            return "ok", f"a rank may keep {units.size(most)}" if most < math.inf else "a rank may keep any amount"
        needed, free = ranks * (capacity_bytes or largest_bytes), room.f_bavail * room.f_frsize
        detail = f"this host's entries need {units.size(needed)}, and {units.size(free)} is free"
        # It only warns, because an earlier run's entries may be taking the space, and a short run may not need it.
        return ("warning", f"{detail}. The run fails if the disk fills") if needed > free else ("ok", detail)

    return {"entries": check}


PREFLIGHT = KvPreflight
