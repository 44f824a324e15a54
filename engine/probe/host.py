"""A host's own counters: CPU, disks, network, I/O pressure, and how near the job is to a memory limit."""

import glob
import os
import re
from collections import deque
from pathlib import Path

import msgspec

from feedbench.engine.system import cgroup, procfs
from feedbench.engine.system.cgroup import Cgroup
from feedbench.engine.telemetry.samples import Load

_SECTOR_BYTES, _RDMA_WORD_BYTES = 512, 4
_INFINIBAND = b"32\n"
# Giving back hundreds of GB takes a killed process a while.
_SAMPLES_TO_DIE = 30
_HOST_OOM_KILLS = "/proc/vmstat"


class HostCounters:
    def __init__(self) -> None:
        # Real devices only. Partitions, loops and RAID or LVM volumes would count the same bytes again.
        self._disks = {name.encode() for name in _names("/sys/block") if os.path.exists(f"/sys/block/{name}/device")}
        # Likewise a bond, a bridge or a VLAN, whose members are counted.
        stacked = (name for name in _names("/sys/class/net") if any(map(_is_lower, _names(f"/sys/class/net/{name}"))))
        self._stacked = {name.encode() for name in stacked}
        # RDMA, over InfiniBand or RoCE, goes round the interfaces' counters. Each port has counters of its own.
        self._rdma_ports = glob.glob("/sys/class/infiniband/*/ports/*/counters")
        if self._rdma_ports:
            # Those hold IP over InfiniBand too.
            kinds = {name: procfs.read(f"/sys/class/net/{name}/type") for name in _names("/sys/class/net")}
            self._stacked |= {name.encode() for name, kind in kinds.items() if kind == _INFINIBAND}
        self._cpus = {b"cpu%d" % number for number in os.sched_getaffinity(0)}
        self._first = self._read_load()
        self._cgroups: dict[str, Cgroup | None] = {}
        self._oom_kills: deque[dict[str, int]] = deque([{}], maxlen=_SAMPLES_TO_DIE)

    def load(self) -> Load:
        pairs = zip(msgspec.structs.astuple(self._first), msgspec.structs.astuple(self._read_load()), strict=True)
        return Load(*(None if first is None or now is None else now - first for first, now in pairs))

    def cgroup_of(self, pid: int) -> Cgroup | None:
        """Ask while the process lives. From then on, OOM kills in its cgroup are noticed."""
        listed = cgroup.memberships(pid)
        if listed not in self._cgroups:
            found = self._cgroups[listed] = cgroup.locate(listed)
            if counted := _oom_kills(found):
                self._oom_kills[-1].setdefault(*counted)
        return self._cgroups[listed]

    def oom_evidence(self, group: Cgroup | None) -> str | None:
        """The kernel counts a kill before it sends the signal."""
        if not (counted := _oom_kills(group)):
            return None
        path, count = counted
        before = min((counts[path] for counts in self._oom_kills if path in counts), default=count)
        return f"oom_kill in {path} went from {before} to {count}" if count > before else None

    def age_oom_kills(self) -> None:
        """Once a sample. A count includes the neighbours, so an old kill must not explain a new death."""
        self._oom_kills.append(dict(filter(None, map(_oom_kills, set(self._cgroups.values())))))

    def _read_load(self) -> Load:
        load = Load()
        cpus = [row for row in _rows("/proc/stat") if row[0] in self._cpus]
        if cpus:
            load.cpu_total_s = sum(sum(map(int, row[1:9])) for row in cpus) / procfs.TICKS_PER_S
            load.cpu_busy_s = load.cpu_total_s - sum(int(row[4]) + int(row[5]) for row in cpus) / procfs.TICKS_PER_S
        if disks := [row for row in _rows("/proc/diskstats") if row[2] in self._disks]:
            load.disk_read_bytes, load.disk_written_bytes = (_SECTOR_BYTES * _sum(disks, at) for at in (5, 9))
        if links := [row for row in _rows("/proc/net/dev")[2:] if row[0] not in self._stacked]:
            load.net_received_bytes, load.net_sent_bytes = _sum(links, 1), _sum(links, 9)
            load.net_received_bytes += self._rdma_bytes("port_rcv_data")
            load.net_sent_bytes += self._rdma_bytes("port_xmit_data")
        if stalled := re.match(rb"some .* total=(\d+)", procfs.read("/proc/pressure/io") or b""):
            load.io_stalled_s = int(stalled[1]) / 1e6
        return load

    def _rdma_bytes(self, counter: str) -> int:
        return _RDMA_WORD_BYTES * sum(cgroup.number(Path(port, counter)) or 0 for port in self._rdma_ports)


def _oom_kills(group: Cgroup | None) -> tuple[str, int] | None:
    if group and (counted := group.oom_kills()):
        return counted
    count = procfs.numbers(_HOST_OOM_KILLS).get(b"oom_kill")
    return None if count is None else (_HOST_OOM_KILLS, count)


def _is_lower(name: str) -> bool:
    return name.startswith("lower_")


def _names(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _rows(path: str) -> list[list[bytes]]:
    return [line.replace(b":", b" ", 1).split(maxsplit=12) for line in (procfs.read(path) or b"").splitlines() if line]


def _sum(rows: list[list[bytes]], column: int) -> int:
    return sum(int(row[column]) for row in rows)
