"""A process's memory cgroup, in version 1 or 2: its real limit, and the kernel's count of OOM kills in it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from msgspec import Struct

from feedbench.engine.system import mounts, procfs
from feedbench.engine.system.mounts import Mount


class Memory(Struct, array_like=True):
    """The nearer of the host's limit and the job's cgroup's."""

    limit_bytes: int
    # Cache that the kernel can take back counts as free.
    free_bytes: int
    # None for the host's limit.
    cgroup: str | None = None


class _Names(NamedTuple):
    limit: str
    usage: str
    events: str
    stat_prefix: bytes


_V1 = _Names("memory.limit_in_bytes", "memory.usage_in_bytes", "memory.oom_control", b"total_")
_V2 = _Names("memory.max", "memory.current", "memory.events", b"")
# Version 1 spells "no limit" as a number near 2 ** 63.
_UNLIMITED = 2**60


class Cgroup(NamedTuple):
    folder: Path
    top: Path
    version: int

    @property
    def names(self) -> _Names:
        return _V1 if self.version == 1 else _V2

    def limits(self) -> Iterator[Memory]:
        """Yield every limit from here up, because a parent's binds too."""
        names = self.names
        for folder in (self.folder, *self.folder.parents):
            limit, usage = number(folder / names.limit), None
            if limit is not None and limit < _UNLIMITED and (usage := number(folder / names.usage)) is not None:
                stat = procfs.numbers(str(folder / "memory.stat"))
                cache = sum(stat.get(names.stat_prefix + name, 0) for name in (b"active_file", b"inactive_file"))
                yield Memory(limit, max(0, limit - usage + cache), str(folder))
            if folder == self.top:
                return

    def oom_kills(self) -> tuple[str, int] | None:
        """Return the nearest count of OOM kills, and its file. In version 2, a cgroup may have none of its own."""
        for folder in (self.folder, *self.folder.parents):
            path = str(folder / self.names.events)
            if (count := procfs.numbers(path).get(b"oom_kill")) is not None:
                return path, count
            if folder == self.top:
                break
        return None


def nearest_limit(cgroups: Iterable[Cgroup | None]) -> Memory:
    info = procfs.numbers("/proc/meminfo")
    limits = [Memory(info[b"MemTotal"] * 1024, info[b"MemAvailable"] * 1024)]
    limits += [limit for group in set(cgroups) if group for limit in group.limits()]
    return min(limits, key=lambda limit: limit.free_bytes)


def own_limit() -> Memory:
    return nearest_limit([locate(memberships(os.getpid()))])


def memberships(pid: int) -> str:
    return (procfs.read(f"/proc/{pid}/cgroup") or b"").decode(errors="replace")


def locate(listed: str, table: list[Mount] | None = None, controller: str = "memory") -> Cgroup | None:
    """Find a process's cgroup from the text of /proc/PID/cgroup. If both versions are mounted, it is in 1."""
    rows = [line.split(":", 2) for line in listed.splitlines()]
    paths = {1: [path for _, names, path in rows if controller in names.split(",")]}
    paths[2] = [path for hierarchy, _, path in rows if hierarchy == "0"]
    version = 1 if paths[1] else 2
    for mount in mounts.table() if table is None else table:
        fits = mount.type == "cgroup" and controller in mount.options if version == 1 else mount.type == "cgroup2"
        if fits and paths[version] and (path := PurePath(paths[version][0])).is_relative_to(mount.root):
            return Cgroup(Path(mount.point, path.relative_to(mount.root)), Path(mount.point), version)
    return None


def number(path: Path) -> int | None:
    text = (procfs.read(str(path)) or b"").strip()
    return int(text) if text.isdigit() else None
