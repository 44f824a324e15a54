"""Choose how a run keeps its reads out of the client's caches, and try that on the storage under test."""

import os

from msgspec.structs import replace

from feedbench.engine.jobs.preflight import CheckOutcome, Lookup
from feedbench.engine.planning import direct_io
from feedbench.engine.planning.trial_file import trial_file
from feedbench.engine.storage import backend_of
from feedbench.engine.storage.own_caches import OwnCache, own_cache
from feedbench.engine.system import mounts, page_cache
from feedbench.workloads.plan import OwnPlan


def settle(plan: OwnPlan, lookup: Lookup) -> OwnPlan:
    """Keep the ways that the draft allows and this storage needs."""
    if not backend_of(plan.folder).has_page_cache or plan.file_system in mounts.IN_MEMORY:
        return replace(plan, evicts=False, bypasses_cache=False)
    has_own_cache = own_cache(plan) is not OwnCache.NONE
    if plan.direct or not (plan.bypasses_cache and (has_own_cache or plan.reads_overlap)):
        return replace(plan, bypasses_cache=False)
    if lookup.purpose == "run":
        plan = _with_direct_reads(plan)
    if plan.bypasses_cache and has_own_cache:
        lookup.notices.append(
            f"Evicting a file does not reach the cache that a {plan.file_system} client may keep, so reads use direct "
            "I/O. Their sizes and their number in flight are those of a buffered run."
        )
    return plan


def needs_trial(plan: OwnPlan) -> bool:
    """Say whether only a trial can show the reads to be cold, because the kernel will not count them."""
    counted = plan.file_system in (*mounts.COUNTS_IO, *mounts.IN_MEMORY) and not plan.cache_dir
    return plan.reads and (plan.evicts or plan.reads_direct) and not counted


def check(plan: OwnPlan) -> CheckOutcome:
    try:
        if plan.reads_direct and not direct_io.is_cached(plan):
            return "ok", "a direct read left nothing in the page cache"
        if plan.evicts and _can_evict(plan):
            return "ok", "a file that had been read could be evicted from the page cache"
    except OSError as error:
        return "warning", f"could not be tried: {error.strerror}. The run may end as inconclusive"
    return "warning", f"the page cache keeps what is read in {plan.folder}, so the run may end as inconclusive"


def _with_direct_reads(plan: OwnPlan) -> OwnPlan:
    # FUSE seldom wants any alignment, and without one the requests are exactly the buffered run's.
    if mounts.is_fuse(plan.file_system) and direct_io.works(unaligned := replace(plan, direct_alignment=1)):
        return unaligned
    aligned = direct_io.with_alignment(plan)
    return aligned if direct_io.works(aligned) else replace(plan, bypasses_cache=False)


def _can_evict(plan: OwnPlan) -> bool:
    with trial_file(plan) as path, open(path, "rb", buffering=0) as file:
        # With no read-ahead, whose pages could not be evicted until it had ended.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        file.read(1)
        page_cache.evict(file.fileno())
        return not page_cache.holds_start(file.fileno())
