"""Work out how many of the reads the client's page cache answered, from what the kernel fetched meanwhile."""

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.diagnosis.observation import CachedReads, Grounds, Observation
from feedbench.engine.plan.group import Group
from feedbench.engine.storage.own_caches import OwnCache, own_cache
from feedbench.engine.system import mounts


def cached_percent(group: Group, read: float, fetched: float | None, from_server: float | None = None) -> float | None:
    """Return the percentage of the bytes read that came from the client's memory, or None if that was not measured.

    `fetched` is the kernel's count for the ranks, and `from_server` its count for the whole mount.
    """
    if group.cache_dir or not read:
        return None
    if group.target.in_memory:
        return 100
    if not group.target.backend.has_page_cache:
        return 0
    counted = (
        group.target.file_system in mounts.COUNTS_IO
        and own_cache(group.target) is OwnCache.NONE
        and fetched is not None
    )
    if not counted and from_server is not None and not group.has_neighbours:
        counted, fetched = True, from_server
    percent = None if fetched is None else max(0, 100 * (1 - fetched / read))
    # Elsewhere, as on an overlay, a count may leave reads out. So it can show that they were cold, but not the reverse.
    confirms = (
        percent is not None and percent <= thresholds.MOST_CACHED_PERCENT and own_cache(group.target) is OwnCache.NONE
    )
    return percent if counted or confirms else None


def observe(group: Group, percent: float | None) -> list[Observation[Grounds]]:
    if percent is None or percent <= thresholds.MOST_CACHED_PERCENT:
        return []
    return [
        Observation(
            kind="page-cache",
            severity="info",
            summary=f"{percent:.0f}% of the reads came from the client's memory, not from the storage.",
            advice=remedy(group),
            ranks=list(range(group.ranks)),
            evidence=CachedReads(page_cache_percent=round(percent, 1), file_system=group.target.file_system),
        )
    ]


def remedy(group: Group) -> str:
    """Say what to run instead, to get reads that are cold."""
    if group.target.in_memory:
        return f"The data is on {group.target.file_system}, which is memory."
    if group.follows_rules:
        return (
            f"The rules rely on data of five times the memory. Use that much, or leave --{group.submission.mode} out."
        )
    if group.options.get("drop-caches") == "no":
        return "Leave --no-drop-caches out."
    if group.target.reads_direct or own_cache(group.target) is not OwnCache.NONE:
        return "Use data of five times the clients' memory, or mount the storage with its cache switched off."
    return "Eviction spares files that are dirty, mapped or being read. Use --o-direct, or more data."
