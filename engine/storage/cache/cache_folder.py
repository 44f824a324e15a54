"""A node-local cache's folder: its layout, what it holds, and emptying it."""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from pathlib import Path

from feedbench.engine.system import procfs
from feedbench.engine.telemetry.samples import CacheScan

# The user's folder may hold anything else. The number is the layout's version.
ROOT = "feedbench-cache-1"
SHARDS, PARTS = "shards", "parts"
# Each user holds a shared lock on it. It says which boot the cache is of, and its limit.
USERS = "users"
# The ledger's files, and for each shard its row and its name.
FIXED_BYTES, SHARD_BYTES = 320 << 10, 256
_KEY = re.compile(r"[0-9a-f]{32}")


def charge(size: int) -> int:
    """Return what a file counts for against the limit."""
    return size + -size % 4096 + SHARD_BYTES


def entries(root: Path, *folders: str) -> Iterator[os.DirEntry[str]]:
    """List the cache's files, which are only those under names such as we give."""
    for folder in folders:
        with contextlib.suppress(FileNotFoundError), os.scandir(root / folder) as listed:
            yield from (
                entry for entry in listed if _KEY.fullmatch(entry.name) and entry.is_file(follow_symlinks=False)
            )


def remove_unless_held(path: str) -> int | None:
    """Remove a file, and return its size: 0 if it was not there, or None if a live process holds it."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return 0
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.unlink(path)
        return os.fstat(fd).st_size
    except BlockingIOError:
        return None
    finally:
        os.close(fd)


def scan(root: Path) -> CacheScan:
    """Count what the cache holds. This takes no lock, so it holds nobody up."""
    rows = (line.split() for line in (procfs.read("/proc/locks") or b"").splitlines())
    locked = {int(row[5].rpartition(b":")[2]) for row in rows if row[1] == b"FLOCK"}
    found = CacheScan(0, 0, 0, 0, 0)
    pinned_bytes = 0
    # Parts last: one that is published meanwhile is then missed, and not counted twice.
    for folder in (SHARDS, PARTS):
        for entry in entries(root, folder):
            with contextlib.suppress(FileNotFoundError):
                size, held = entry.stat().st_size, entry.inode() in locked
                orphaned = folder == PARTS and not held
                found.used_bytes, found.shards = found.used_bytes + size, found.shards + 1
                found.pinned_shards, pinned_bytes = found.pinned_shards + held, pinned_bytes + size * held
                found.orphaned_shards += orphaned
                found.orphaned_bytes += size * orphaned
    found.pinned_bytes = pinned_bytes
    return found


def limit_of(root: Path) -> int | None:
    words = (procfs.read(str(root / USERS)) or b"").split()
    return int(words[1]) if len(words) == 2 and words[1].isdigit() else None
