"""A host's own counters: CPU, disks, network, I/O pressure, and how near the job is to a memory limit."""

import os
import re
from collections import deque

import msgspec

from feedbench.engine.probe.links import Links
from feedbench.engine.system import cgroup, procfs
from feedbench.engine.system.cgroup import Cgroup
from feedbench.engine.telemetry.samples import HostLoad, HostSample
from feedbench.engine.telemetry.system import HostFacts

_SECTOR_BYTES = 512
# Giving back hundreds of GB takes a killed process a while.
_SAMPLES_TO_DIE = 30
_HOST_OOM_KILLS = "/proc/vmstat"


class HostCounters:
    def __init__(self) -> None:
        # Real devices only. Partitions, loops and RAID or LVM volumes would count the same bytes again.
        disks = {name for name in _names("/sys/block") if os.path.exists(f"/sys/block/{name}/device")}
        # NVMe multipath counts a request on its path, as nvme0c1n1, and in newer kernels again on the head, nvme0n1.
        heads = {f"{path[1]}{path[2]}" for name in disks if (path := re.fullmatch(r"(nvme\d+)c\d+(n\d+)", name))}
        self._disks = {name.encode() for name in disks - heads}
        self._links = Links()
        self._cpus = {b"cpu%d" % number for number in os.sched_getaffinity(0)}
        self._first = self._read_load()
        self._cgroups: dict[str, Cgroup | None] = {}
        self._oom_kills: deque[dict[str, int]] = deque([{}], maxlen=_SAMPLES_TO_DIE)

    def sample(self, name: str, clock_s: float) -> HostSample:
        pairs = zip(msgspec.structs.astuple(self._first), msgspec.structs.astuple(self._read_load()), strict=True)
        load = HostLoad(*(None if first is None or now is None else now - first for first, now in pairs))
        if moved := self._links.since_start():
            load.net_received_bytes, load.net_sent_bytes = map(sum, zip(*moved.values(), strict=True))
        return HostSample(name, clock_s, [], load, links=self._links.busy(moved))

    def cgroup_of(self, pid: int) -> Cgroup | None:
        """Ask while the process lives. From then on, OOM kills in its cgroup are noticed."""
        listed = cgroup.memberships(pid)
        if listed not in self._cgroups:
            found = self._cgroups[listed] = cgroup.locate(listed)
            if counted := _oom_kills(found):
                self._oom_kills[-1].setdefault(*counted)
        return self._cgroups[listed]

    def oom_evidence(self, group: Cgroup | None) -> str | None:
        """Return what shows an OOM kill, if anything does. The kernel counts one before it sends the signal."""
        if not (counted := _oom_kills(group)):
            return None
        path, count = counted
        before = min((counts[path] for counts in self._oom_kills if path in counts), default=count)
        return f"oom_kill in {path} went from {before} to {count}" if count > before else None

    def age_oom_kills(self) -> None:
        """Once a sample. A count includes the neighbours, so an old kill must not explain a new death."""
        self._oom_kills.append(dict(filter(None, map(_oom_kills, set(self._cgroups.values())))))

    def _read_load(self) -> HostLoad:
        load = HostLoad()
        cpus = [row for row in _rows("/proc/stat") if row[0] in self._cpus]
        if cpus:
            load.cpu_total_s = sum(sum(map(int, row[1:9])) for row in cpus) / procfs.TICKS_PER_S
            load.cpu_busy_s = load.cpu_total_s - sum(int(row[4]) + int(row[5]) for row in cpus) / procfs.TICKS_PER_S
            load.cpu_system_s = _sum(cpus, 3) / procfs.TICKS_PER_S
            load.cpu_interrupt_s = (_sum(cpus, 6) + _sum(cpus, 7)) / procfs.TICKS_PER_S
        if disks := [row for row in _rows("/proc/diskstats") if row[2] in self._disks]:
            load.disk_read_bytes, load.disk_written_bytes = (_SECTOR_BYTES * _sum(disks, at) for at in (5, 9))
        if stalled := re.match(rb"some .* total=(\d+)", procfs.read("/proc/pressure/io") or b""):
            load.io_stalled_s = int(stalled[1]) / 1e6
        return load


def facts(name: str) -> HostFacts:
    model = re.search(rb"^model name\s*: (.*)", procfs.read("/proc/cpuinfo") or b"", re.MULTILINE)
    cpu = model[1].decode(errors="replace") if model else os.uname().machine
    return HostFacts(name, os.uname().release, cpu, os.cpu_count() or 1, procfs.memory_bytes())


def _oom_kills(group: Cgroup | None) -> tuple[str, int] | None:
    if group and (counted := group.oom_kills()):
        return counted
    count = procfs.numbers(_HOST_OOM_KILLS).get(b"oom_kill")
    return None if count is None else (_HOST_OOM_KILLS, count)


def _names(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _rows(path: str) -> list[list[bytes]]:
    return [line.replace(b":", b" ", 1).split(maxsplit=12) for line in (procfs.read(path) or b"").splitlines() if line]


def _sum(rows: list[list[bytes]], column: int) -> int:
    return sum(int(row[column]) for row in rows)
