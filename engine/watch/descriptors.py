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
_MOST_LOOKED_AT = 256


@dataclass
class Descriptors:
    read: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    pipes_read: set[str] = field(default_factory=set)
    pipes_written: set[str] = field(default_factory=set)
    sockets: list[int] = field(default_factory=list)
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
            elif is_data(link):
                (found.written if _is_for_writing(path) else found.read).append(link)
    return found


def is_data(path: str) -> bool:
    # Shared memory has no folders, so one there is somebody's dataset.
    in_shm = path.startswith("/dev/shm/") and path.count("/") > 3
    return procfs.is_file(path) and not _NOT_DATA.search(path.removeprefix("/dev") if in_shm else path)


@lru_cache(256)
def file_system(folder: str) -> str:
    return mounts.holding(folder).type


def _is_for_writing(link: bytes) -> bool:
    """Say whether a descriptor is open for writing, which the mode of its link shows."""
    return bool(os.lstat(link).st_mode & stat.S_IWUSR)
