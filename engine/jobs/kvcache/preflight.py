"""Preflight of a KV cache run, and what it shares with that of a replay."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain

from msgspec.structs import replace

from feedbench.engine.jobs.folder_lock import FolderLock
from feedbench.engine.jobs.kvcache import own_entries
from feedbench.engine.jobs.kvcache.kind import WithEntries
from feedbench.engine.jobs.kvcache.plan import EntryPlan, KvPlan
from feedbench.engine.jobs.preflight import RANK_BYTES, CheckOutcome, Footprint, Lookup, Preflight, Purpose
from feedbench.engine.storage import backend_of, store_of
from feedbench.engine.storage.base import Parts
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
    def settle(self, plan: WithEntries, lookup: Lookup) -> WithEntries:
        if backend_of(plan.folder).has_locks and lookup.purpose != "preview":
            lock_of(plan, 0).refuse_if_held()
        # How much it writes depends on the storage's speed, and it evicts what does not fit.
        lookup.new_files = plan.ranks
        return replace(plan, lacking_bytes=0)

    def made(self, plan: WithEntries) -> tuple[Iterable[str], list[str]]:
        store, folders = store_of(plan), list(map(plan.rank_folder, range(plan.ranks)))
        entries = (path for folder in folders for path in own_entries.in_folder(store, folder))
        return chain(entries, (lock_of(plan, rank).path for rank in range(plan.ranks))), [*folders, plan.folder]


class KvPreflight(EntryPreflight[KvPlan]):
    def checks(self, plan: KvPlan, ranks: int, purpose: Purpose) -> dict[str, Callable[[], CheckOutcome]]:
        workload = plan.workload
        at_once = max(setting.writers * largest_entry_bytes(workload, setting) for setting in workload.settings) // 2
        return room_check(plan, ranks * max(at_once, workload.capacity_bytes or 0))

    def footprint(self, plan: KvPlan) -> Footprint:
        settings = plan.workload.settings
        return footprint_of(plan, max(each.workers for each in settings), max(each.writers for each in settings))


def lock_of(plan: EntryPlan, rank: int) -> FolderLock:
    return FolderLock(plan.rank_folder(rank), True, plan.in_use)


def largest_entry_bytes(workload: KvWorkload, setting: Setting) -> int:
    return users.population(setting.users, workload.seed).context_tokens_max * workload.token_bytes(setting)


def footprint_of(plan: EntryPlan, threads: int, writers: int) -> Footprint:
    uploading = 3 * writers * UPLOAD_PARTS.size if backend_of(plan.folder).uploads else 0
    buffers = min(READ_BUFFER_BYTES + WRITE_BUFFER_BYTES, 8 * MIB * threads)
    return Footprint(threads, RANK_BYTES + _NUMPY_BYTES + buffers + uploading, tasks=threads)


def room_check(plan: EntryPlan, needed: float) -> dict[str, Callable[[], CheckOutcome]]:
    return {"entries": partial(_room, plan, needed)} if backend_of(plan.folder).is_mounted else {}


def _room(plan: EntryPlan, needed: float) -> CheckOutcome:
    """It only warns, because an earlier run's entries may be taking the space, and a short run may not need it."""
    room = os.statvfs(nearest_existing(plan.folder))
    free = room.f_bavail * room.f_frsize
    detail = f"this host's entries may take {units.size(needed)}, and {units.size(free)} is free"
    return (
        ("warning", f"{detail}. The run fails if the disk fills") if room.f_blocks and needed > free else ("ok", detail)
    )
