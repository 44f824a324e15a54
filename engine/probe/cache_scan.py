"""One look at a node-local cache, changing nothing: python -m feedbench.engine.probe.cache_scan DIR.

litdata keeps a reader count in SHARD.cnt and deletes a shard only at zero. The count names no
owner, so one that a dead reader never lowered keeps its shard for ever.
"""

import contextlib
import json
import os
import sys
from pathlib import Path

from feedbench.engine.system import procfs

_BOOKKEEPING = (".cnt", ".lock", ".json")


def scan(root: str) -> dict[str, int]:
    used = shards = 0
    pinned: dict[str, int] = {}
    for folder, _, names, fd in os.fwalk(root) if os.path.isdir(root) else ():
        present = set(names)
        for name in names:
            # The job deletes as we look.
            with contextlib.suppress(OSError):
                if not name.endswith(_BOOKKEEPING):
                    size = os.stat(name, dir_fd=fd, follow_symlinks=False).st_size
                    used, shards = used + size, shards + 1
                    if f"{name}.cnt" in present and _count(f"{name}.cnt", fd):
                        pinned[os.path.join(folder, name)] = size
    orphaned = pinned.keys() - _held(root) if pinned else set()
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


def _held(root: str) -> set[str | None]:
    """What any process that we may look into has open or mapped."""
    held: set[str | None] = set()
    for pid in procfs.entries("/proc"):
        held.update(procfs.open_path(pid, fd) for fd in procfs.entries(f"/proc/{pid}/fd"))
        maps = (procfs.read(f"/proc/{pid}/maps") or b"").decode(errors="replace")
        if root in maps:
            held.update(line[line.index(root) :] for line in maps.splitlines() if root in line)
    return held


if __name__ == "__main__":
    os.nice(10)
    if sys.argv[2] == "ours":
        import msgspec

        from feedbench.engine.storage.cache import cache_folder

        print(msgspec.json.encode(cache_folder.scan(Path(sys.argv[1], cache_folder.ROOT))).decode())
    else:
        print(json.dumps(scan(os.path.realpath(sys.argv[1]))))
