"""Preflight of a checkpointing run: what is there to read or replace, and how much room it needs."""

import re

from msgspec.structs import replace

from feedbench.engine.jobs.checkpointing import own_files
from feedbench.engine.jobs.checkpointing.plan import CheckpointPlan
from feedbench.engine.jobs.folder_lock import FolderLock
from feedbench.engine.jobs.preflight import RANK_BYTES, REQUEST_BYTES, Footprint, Lookup, Made, Preflight
from feedbench.engine.storage import backend_of, store_of
from feedbench.engine.storage.base import Parts, Store
from feedbench.engine.storage.sampling import spread
from feedbench.workloads.errors import Refusal
from feedbench.workloads.units import MIB

_RANKS_LOOKED_AT = 16
# A writer, four readers and the main thread.
_THREADS = 6


class CheckpointPreflight(Preflight[CheckpointPlan]):
    def settle(self, plan: CheckpointPlan, lookup: Lookup) -> CheckpointPlan:
        if not plan.steps:
            raise Refusal("There is nothing to do: both checkpoint counts are 0.")
        # Our own earlier files are replaced, so their space counts as free.
        lacking = 1.0 if lookup.purpose in ("preview", "doctor") else 1 - _share_there(plan)
        writes, sharding = plan.workload.checkpoint.num_checkpoints_write, plan.sharding
        lookup.new_files = round(writes * sum(len(sharding.files(rank)) for rank in range(plan.ranks)) * lacking)
        return replace(plan, lacking_bytes=round(writes * sharding.checkpoint_bytes * lacking))

    def owner_of(self, path: str, store: Store) -> Made | None:
        match = re.fullmatch(r"(.*)/global_epoch1_step\d+/[^/]+\.pt", path, re.DOTALL)
        return Made("checkpoints", match[1]) if match and own_files.is_ours(store, path) else None

    def footprint(self, plan: CheckpointPlan) -> Footprint:
        parts = upload_parts(max(plan.ranks_per_host))
        uploading = parts.size * (parts.at_once + 1) if backend_of(plan.folder).uploads else 0
        return Footprint(_THREADS, RANK_BYTES + _THREADS * REQUEST_BYTES + uploading)


def lock_of(plan: CheckpointPlan) -> FolderLock:
    return FolderLock(plan.folder, plan.writes, plan.in_use)


def upload_parts(ranks_here: int) -> Parts:
    """As in DLIO, about 16 parts are on their way at a time."""
    return Parts(32 * MIB, max(2, -(-16 // ranks_here)))


def _share_there(plan: CheckpointPlan) -> float:
    """Return the share of the bytes to be written that earlier checkpoints of ours already take."""
    store, counts = store_of(plan), plan.workload.checkpoint
    writes, reads = counts.num_checkpoints_write, counts.num_checkpoints_read
    if reads > writes and store.size(path := plan.paths(0, reads)[0][0]) is None:
        raise Refusal(f"Checkpoint {reads} cannot be read: there is no {path}. Write it first, or read fewer.")
    if backend_of(plan.folder).has_locks:
        lock_of(plan).refuse_if_held()
    looked = [(rank, n + 1) for rank in spread(plan.ranks, _RANKS_LOOKED_AT) for n in spread(writes, 10)]
    files = [file for rank, number in looked for file in plan.paths(rank, number)]
    there = sum(min(size, own_files.replaceable_bytes(store, path) or 0) for path, size in files)
    return there / (sum(size for _, size in files) or 1)
