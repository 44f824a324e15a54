"""Work out how many of the reads the client's page cache answered, from what the kernel fetched meanwhile."""

from feedbench.engine.storage import backend_of
from feedbench.engine.storage.own_caches import OwnCache, own_cache
from feedbench.engine.system import mounts
from feedbench.engine.telemetry.finding import Observation
from feedbench.workloads.plan import OwnPlan

# The rules' dataset of five times the memory lets this much come from memory.
MOST_CACHED_PERCENT = 20


def cached_percent(plan: OwnPlan, read: float, fetched: float | None, from_server: float | None = None) -> float | None:
    """Return the percentage of the bytes read that came from the client's memory, or None if that was not measured.

    `fetched` is the kernel's count for the ranks, and `from_server` its count for the whole mount.
    """
    if plan.cache_dir or not read:
        return None
    if plan.file_system in mounts.IN_MEMORY:
        return 100
    if not backend_of(plan.folder).has_page_cache:
        return 0
    counted = plan.file_system in mounts.COUNTS_IO and own_cache(plan) is OwnCache.NONE and fetched is not None
    if not counted and from_server is not None:
        counted, fetched = True, from_server
    percent = None if fetched is None else max(0, 100 * (1 - fetched / read))
    # Elsewhere, as on an overlay, a count may leave reads out. So it can show that they were cold, but not the reverse.
    confirms = percent is not None and percent <= MOST_CACHED_PERCENT and own_cache(plan) is OwnCache.NONE
    return percent if counted or confirms else None


def observe(plan: OwnPlan, percent: float | None) -> list[Observation]:
    if percent is None or percent <= MOST_CACHED_PERCENT:
        return []
    return [
        Observation(
            kind="page-cache",
            severity="info",
            summary=f"{percent:.0f}% of the reads came from the client's memory, not from the storage.",
            advice=remedy(plan),
            ranks=list(range(plan.ranks)),
            evidence={"page_cache_percent": round(percent, 1), "file_system": plan.file_system},
        )
    ]


def remedy(plan: OwnPlan) -> str:
    """Say what to run instead, to get reads that are cold."""
    if plan.file_system in mounts.IN_MEMORY:
        return f"The data is on {plan.file_system}, which is memory."
    if plan.follows_rules:
        return f"The rules rely on data of five times the memory. Use that much, or leave --{plan.mode} out."
    if plan.options.get("drop-caches") == "no":
        return "Leave --no-drop-caches out."
    if plan.reads_direct or own_cache(plan) is not OwnCache.NONE:
        return "Use data of five times the clients' memory, or mount the storage with its cache switched off."
    return "Eviction spares files that are dirty, mapped or being read. Use --o-direct, or more data."
