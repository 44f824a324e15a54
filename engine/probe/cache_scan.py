"""Look at a node-local cache and change nothing. This runs in a child of the probe.

litdata keeps a reader count in SHARD.cnt and deletes a shard only at zero. The count names no
owner, so one that a dead reader never lowered keeps its shard for ever. A live reader also counts
the shards that it has fetched ahead and not yet opened. So a count is taken for an orphan's only
if it is older than the job, or if more than the cache's whole limit has been counted since.
"""

import contextlib
import os
from pathlib import Path

from feedbench.engine.system import procfs

_BOOKKEEPING = (".cnt", ".lock", ".json")


def of_foreign_cache(path: str, started_unix_s: float, limit_bytes: int) -> dict[str, int]:
    os.nice(10)
    root, used, shards = os.path.realpath(path), 0, 0
    pinned: dict[str, int] = {}
    counted_at: dict[str, float] = {}
    for folder, _, names, fd in os.fwalk(root) if os.path.isdir(root) else ():
        present = set(names)
        for name in names:
            # The job deletes as we look.
            with contextlib.suppress(OSError):
                if not name.endswith(_BOOKKEEPING):
                    size = os.stat(name, dir_fd=fd, follow_symlinks=False).st_size
                    used, shards = used + size, shards + 1
                    if f"{name}.cnt" in present and _count(f"{name}.cnt", fd):
                        counted_at[path := os.path.join(folder, name)] = os.stat(f"{name}.cnt", dir_fd=fd).st_mtime
                        pinned[path] = size
    stale, newer_bytes = set(), 0
    for path in sorted(pinned, key=counted_at.__getitem__, reverse=True):
        if counted_at[path] < started_unix_s or 0 < limit_bytes < newer_bytes:
            stale.add(path)
        newer_bytes += pinned[path]
    orphaned = stale - _held(root) if stale else stale
    return {
        "used_bytes": used,
        "shards": shards,
        "pinned_shards": len(pinned),
        "orphaned_shards": len(orphaned),
        "orphaned_bytes": sum(pinned[path] for path in orphaned),
    }


def _count(name: str, folder_fd: int) -> int:
    fd = os.open(name, os.O_RDONLY | os.O_NONBLOCK, dir_fd=folder_fd)
    try:
        text = os.read(fd, 32).strip()
    finally:
        os.close(fd)
    return int(text) if text.isdigit() else 0


def _held(root: str) -> set[str]:
    """Return the files that any process that we may look into has open or mapped."""
    held: set[str] = set()
    for pid in procfs.entries("/proc"):
        held.update(procfs.link(pid, f"fd/{fd}") for fd in procfs.entries(f"/proc/{pid}/fd"))
        maps = (procfs.read(f"/proc/{pid}/maps") or b"").decode(errors="replace")
        if root in maps:
            held.update(line[line.index(root) :] for line in maps.splitlines() if root in line)
    return held


def of_own_cache(folder: str) -> object:
    from feedbench.engine.storage.cache import cache_folder

    os.nice(10)
    return cache_folder.scan(Path(folder, cache_folder.ROOT))
