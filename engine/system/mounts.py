"""The mount table. Reading it touches no file system, so a hung one cannot hold us up."""

import os
import re
from pathlib import PurePath
from typing import NamedTuple

from feedbench.engine.system import procfs

IN_MEMORY = ("tmpfs", "ramfs")
ON_A_DEVICE = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs")
NFS = ("nfs", "nfs4")
# Where the kernel counts what it fetches and writes for a process. On FUSE, Lustre or GPFS a zero would prove nothing.
# NFS has done so since Linux 6.3.
_KERNEL = [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]]
COUNTS_IO = (*ON_A_DEVICE, "cifs", "smb3", *NFS * (_KERNEL >= [6, 3]))


class Mount(NamedTuple):
    point: str
    type: str
    # The folder of the file system that shows at `point`.
    root: str
    options: list[str]
    source: str = ""
    # Its major and minor number.
    device: str = ""
    # Those of this one mount, such as noatime. `options` are the file system's.
    own_options: tuple[str, ...] = ()


def table() -> list[Mount]:
    mounts = []
    for line in (procfs.read("/proc/self/mountinfo") or b"").decode(errors="replace").splitlines():
        own, _, shared = (part.split(" ") for part in line.partition(" - "))
        point, root, source = map(_unescaped, (own[4], own[3], shared[1]))
        mounts.append(Mount(point, shared[0], root, shared[-1].split(","), source, own[2], tuple(own[5].split(","))))
    return mounts


def holding(path: str) -> Mount:
    """Return the mount that holds a path with no links in it. Of mounts on one point, the last hides the others."""
    above = [mount for mount in reversed(table()) if PurePath(path).is_relative_to(mount.point)]
    return max(above, key=lambda mount: len(mount.point), default=Mount("/", "unknown", "/", []))


def is_fuse(file_system: str | None) -> bool:
    return (file_system or "").partition(".")[0] in ("fuse", "fuseblk")


def free_inodes(total: int, free: int) -> int | None:
    """Return None where there is no fixed number. CephFS says so with -1 free, and others with 0 in all."""
    return free if total and 0 <= free < 2**63 else None


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
