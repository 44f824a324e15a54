"""The mount table. Reading it touches no file system, so a hung one cannot hold us up."""

import re
from pathlib import PurePath
from typing import NamedTuple

from feedbench.engine.system import procfs

IN_MEMORY = ("tmpfs", "ramfs")
# Where the kernel counts what it fetches and writes for a process. On FUSE, Lustre or GPFS a zero would prove nothing.
COUNTS_IO = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "nfs", "nfs4", "cifs", "smb3")


class Mount(NamedTuple):
    point: str
    type: str
    # The folder of the file system that shows at `point`.
    root: str
    options: list[str]


def table() -> list[Mount]:
    mounts = []
    for line in (procfs.read("/proc/self/mountinfo") or b"").decode(errors="replace").splitlines():
        own, _, shared = (part.split(" ") for part in line.partition(" - "))
        mounts.append(Mount(_unescaped(own[4]), shared[0], _unescaped(own[3]), shared[-1].split(",")))
    return mounts


def holding(path: str) -> Mount:
    """`path` has no links in it. Of mounts on one point, the last hides the others."""
    above = [mount for mount in reversed(table()) if PurePath(path).is_relative_to(mount.point)]
    return max(above, key=lambda mount: len(mount.point), default=Mount("/", "unknown", "/", []))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
