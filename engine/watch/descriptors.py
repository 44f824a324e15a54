"""What a process has open: data files, pipes and sockets. Looking touches only /proc, and never the storage."""

import contextlib
import os
import re
import stat
from dataclasses import dataclass, field
from functools import lru_cache

from feedbench.engine.system import mounts, procfs

# Code, libraries, fonts and logs are not what a job trains on.
_NOT_DATA = re.compile(
    r"^/(?:usr|etc|lib\w*|run|dev)/|/(?:site|dist)-packages/|/lib/python3|/feedbench-\w+/track/"
    r"|\.(?:py|pyc|log|lock|so(?:\.\d+)*)$| \(deleted\)$"
)
_MOST_LOOKED_AT, _MOST_POSITIONS = 256, 8
_LEAST_MAPPED_BYTES = 64 << 10


@dataclass
class Descriptors:
    read: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    pipes_read: set[str] = field(default_factory=set)
    pipes_written: set[str] = field(default_factory=set)
    sockets: list[int] = field(default_factory=list)
    # How far it has come in the first few files that it reads, and in those that it writes.
    positions: dict[str, int] = field(default_factory=dict)
    written_to: dict[str, int] = field(default_factory=dict)
    # How many were looked at.
    count: int = 0


def look(pid: int) -> Descriptors:
    found, fds = Descriptors(), procfs.entries(f"/proc/{pid}/fd")
    # A job with thousands has its pipes and connections among the first, and its current files among the last.
    for fd in fds if len(fds) <= _MOST_LOOKED_AT else [*fds[: _MOST_LOOKED_AT // 2], *fds[-_MOST_LOOKED_AT // 2 :]]:
        found.count += 1
        with contextlib.suppress(OSError):
            link = os.readlink(path := b"/proc/%d/fd/%d" % (pid, fd)).decode(errors="replace")
            if link.startswith("socket:"):
                found.sockets.append(int(link[8:-1]))
            elif link.startswith("pipe:"):
                (found.pipes_written if _is_for_writing(path) else found.pipes_read).add(link)
            elif is_data(link) and _is_for_writing(path):
                found.written.append(link)
                found.written_to[link] = _position(pid, fd)
            elif is_data(link):
                found.read.append(link)
                if len(found.positions) < _MOST_POSITIONS:
                    found.positions[link] = _position(pid, fd)
    return found


def were_read(before: Descriptors | None, now: Descriptors) -> list[str]:
    """Return the files that were closed or read on between two looks. One that is merely open may be idle."""
    return (
        [path for path, position in before.positions.items() if now.positions.get(path) != position] if before else []
    )


def is_data(path: str) -> bool:
    # Shared memory has no folders, so one there is somebody's dataset.
    in_shm = path.startswith("/dev/shm/") and path.count("/") > 3
    return procfs.is_file(path) and not _NOT_DATA.search(path.removeprefix("/dev") if in_shm else path)


@lru_cache(256)
def file_system(folder: str) -> str:
    return mounts.holding(folder).type


def _position(pid: int, fd: int) -> int:
    return procfs.numbers(f"/proc/{pid}/fdinfo/{fd}").get(b"pos", 0)


def _is_for_writing(link: bytes) -> bool:
    """Say whether a descriptor is open for writing, which the mode of its link shows."""
    return bool(os.lstat(link).st_mode & stat.S_IWUSR)


def mapped_data(pid: int) -> list[str]:
    """Return the data files that a process has mapped."""
    rows = [
        line.split(None, 5) for line in (procfs.read(f"/proc/{pid}/maps") or b"").decode(errors="replace").splitlines()
    ]
    files = [row for row in rows if len(row) == 6 and is_data(row[5])]
    code = {row[5] for row in files if "x" in row[1]}
    sizes = {row[5]: int(row[0].partition("-")[2], 16) - int(row[0].partition("-")[0], 16) for row in files}
    return [path for path, size in sizes.items() if size >= _LEAST_MAPPED_BYTES and path not in code]
