"""Preflight of a checkpointing run: what is there to read or replace, and how much room it needs."""

import re

from msgspec.structs import replace

from feedbench.engine.jobs.checkpointing import own_files
from feedbench.engine.jobs.checkpointing.group import CheckpointGroup
from feedbench.engine.jobs.folder_lock import FolderLock
from feedbench.engine.jobs.preflight import RANK_BYTES, REQUEST_BYTES, Footprint, Lookup, Made, Preflight
from feedbench.engine.storage.base import Parts, Store
from feedbench.engine.storage.sampling import spread
from feedbench.workloads.errors import Refusal
from feedbench.workloads.units import MIB

_RANKS_LOOKED_AT = 16
# A writer, four readers and the main thread.
_THREADS = 6


class CheckpointPreflight(Preflight[CheckpointGroup]):
    def settle(self, group: CheckpointGroup, lookup: Lookup) -> CheckpointGroup:
        if not group.steps:
            raise Refusal("There is nothing to do: both checkpoint counts are 0.")
        # Our own earlier files are replaced, so their space counts as free.
        lacking = 1.0 if lookup.purpose in ("preview", "doctor") else 1 - _share_there(group)
        writes, sharding = group.workload.checkpoint.num_checkpoints_write, group.sharding
        lookup.new_files = round(writes * sum(len(sharding.files(rank)) for rank in range(group.ranks)) * lacking)
        return replace(group, lacking_bytes=round(writes * sharding.checkpoint_bytes * lacking))

    def owner_of(self, path: str, store: Store) -> Made | None:
        match = re.fullmatch(r"(.*)/global_epoch1_step\d+/[^/]+\.pt", path, re.DOTALL)
        return Made("checkpoints", match[1]) if match and own_files.is_ours(store, path) else None

    def footprint(self, group: CheckpointGroup) -> Footprint:
        parts = upload_parts(max(group.placement.ranks_per_host))
        uploading = parts.size * (parts.at_once + 1) if group.target.backend.uploads else 0
        return Footprint(_THREADS, RANK_BYTES + _THREADS * REQUEST_BYTES + uploading)


def lock_of(group: CheckpointGroup) -> FolderLock:
    return FolderLock(group.folder, group.writes, group.in_use)


def upload_parts(ranks_here: int) -> Parts:
    """Choose the parts of an upload. As in DLIO, a host has about 16 on their way at a time."""
    return Parts(32 * MIB, max(2, -(-16 // ranks_here)))


def _share_there(group: CheckpointGroup) -> float:
    """Return the share of the bytes to be written that earlier checkpoints of ours already take."""
    store, counts = group.target.store(), group.workload.checkpoint
    writes, reads = counts.num_checkpoints_write, counts.num_checkpoints_read
    if reads > writes and store.size(path := group.paths(0, reads)[0][0]) is None:
        raise Refusal(f"Checkpoint {reads} cannot be read: there is no {path}. Write it first, or read fewer.")
    if group.target.backend.has_locks:
        lock_of(group).refuse_if_held()
    looked = [(rank, n + 1) for rank in spread(group.ranks, _RANKS_LOOKED_AT) for n in spread(writes, 10)]
    files = [file for rank, number in looked for file in group.paths(rank, number)]
    there = sum(min(size, own_files.replaceable_bytes(store, path) or 0) for path, size in files)
    return there / (sum(size for _, size in files) or 1)


PREFLIGHT = CheckpointPreflight
