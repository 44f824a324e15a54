"""Choose how a run keeps its reads out of the client's caches, and try that on the storage under test."""

import os

from feedbench.engine.jobs.preflight import CheckOutcome, Lookup
from feedbench.engine.plan.group import Group
from feedbench.engine.planning import direct_io
from feedbench.engine.planning.trial_file import trial_file
from feedbench.engine.storage.own_caches import OwnCache, own_cache
from feedbench.engine.system import mounts, page_cache


def settle(group: Group, lookup: Lookup) -> Group:
    """Keep the ways that the draft allows and this storage needs."""
    if not group.target.backend.has_page_cache or group.target.in_memory:
        return group.with_target(evicts=False, bypasses_cache=False)
    has_own_cache = own_cache(group.target) is not OwnCache.NONE
    if group.target.direct or not (group.target.bypasses_cache and (has_own_cache or group.reads_overlap)):
        return group.with_target(bypasses_cache=False)
    if lookup.purpose == "run":
        group = _with_direct_reads(group)
    if group.target.bypasses_cache and has_own_cache:
        lookup.notices.append(
            f"Evicting a file does not reach the cache that a {group.target.file_system} client may keep, so reads use "
            "direct I/O. Their sizes and their number in flight are those of a buffered run."
        )
    return group


def needs_trial(group: Group) -> bool:
    """Say whether only a trial can show the reads to be cold, because the kernel will not count them."""
    counted = group.target.file_system in (*mounts.COUNTS_IO, *mounts.IN_MEMORY) and not group.cache_dir
    return group.reads and (group.target.evicts or group.target.reads_direct) and not counted


def check(group: Group) -> CheckOutcome:
    try:
        if group.target.reads_direct and not direct_io.is_cached(group):
            return "ok", "a direct read left nothing in the page cache"
        if group.target.evicts and _can_evict(group):
            return "ok", "a file that had been read could be evicted from the page cache"
    except OSError as error:
        return "warning", f"could not be tried: {error.strerror}. The run may end as inconclusive"
    return "warning", f"the page cache keeps what is read in {group.folder}, so the run may end as inconclusive"


def _with_direct_reads(group: Group) -> Group:
    # FUSE seldom wants any alignment, and without one the requests are exactly the buffered run's.
    if mounts.is_fuse(group.target.file_system) and direct_io.works(unaligned := group.with_target(direct_alignment=1)):
        return unaligned
    aligned = direct_io.with_alignment(group)
    return aligned if direct_io.works(aligned) else group.with_target(bypasses_cache=False)


def _can_evict(group: Group) -> bool:
    with trial_file(group) as path, open(path, "rb", buffering=0) as file:
        # With no read-ahead, whose pages could not be evicted until it had ended.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        file.read(1)
        page_cache.evict(file.fileno())
        return not page_cache.holds_start(file.fileno())
