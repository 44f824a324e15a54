"""What this host's kernel counts of the storage under test. Reading that asks nothing of the storage itself."""

import glob
import os
import re
from collections.abc import Iterator

from feedbench.engine.probe.fuse_daemons import FuseDaemons
from feedbench.engine.system import mounts, procfs
from feedbench.engine.system.mounts import Mount
from feedbench.engine.telemetry.samples import HostSample, Served

# Since Lustre 2.12 they are in debugfs, which only root may read.
_LUSTRE_FOLDERS = ("/proc/fs/lustre/llite", "/sys/kernel/debug/lustre/llite")
_LUSTRE_LINE = re.compile(r"^(\w+) +(\d+) samples \[(usecs?|regs|reqs|bytes)\](?: +\d+ +\d+ +(\d+))?", re.MULTILINE)
_LUSTRE_TRANSFERS = ("read_bytes", "write_bytes")
# These say how a file is used: how long it lies closed, and how often it is opened.
_LUSTRE_NO_OPERATIONS = ("openclosetime", "opencount")
_NFS_LINE = re.compile(r"^\s+([A-Z_]+): (\d+) (\d+) \d+ \d+ \d+ \d+ (\d+) \d+", re.MULTILINE)


class StorageSide:
    def __init__(self, mount_point: str) -> None:
        self._mount = mounts.holding(mount_point)
        self._first = {served.source: served for served in self._read()}
        self._first_read_bytes = self._read_bytes()
        self._daemons = FuseDaemons(self._mount) if mounts.is_fuse(self._mount.type) else None

    def add_to(self, sample: HostSample) -> None:
        """Add what has been counted since the run began."""
        sample.served = self._served()
        sample.daemon_cpu_s = self._daemons.cpu_s() if self._daemons else None
        if self._first_read_bytes is not None and (read_bytes := self._read_bytes()) is not None:
            sample.mount_read_bytes = read_bytes - self._first_read_bytes

    def _read_bytes(self) -> int | None:
        is_nfs = self._mount.type in mounts.NFS
        return nfs_read_bytes(_text("/proc/self/mountstats"), self._mount) if is_nfs else None

    def _served(self) -> list[Served]:
        found = []
        for now in self._read():
            first = self._first.get(now.source) or Served(now.source, 0)
            if now.count > first.count:
                total_s = now.total_s and now.total_s - (first.total_s or 0)
                busy_s = now.busy_s and now.busy_s - (first.busy_s or 0)
                found.append(Served(now.source, now.count - first.count, total_s, busy_s))
        return found

    def _read(self) -> Iterator[Served]:
        mount = self._mount
        if mount.type in mounts.NFS:
            yield from of_nfs(_text("/proc/self/mountstats"), mount)
        elif mount.type == "lustre":
            name = glob.escape(mount.source.partition(":/")[2].partition("/")[0])
            paths = [path for folder in _LUSTRE_FOLDERS for path in glob.glob(f"{folder}/{name}-*/stats")]
            # Each mount of a file system has its own, and nothing says which is whose.
            yield from of_lustre(_text(paths[0])) if len(paths) == 1 else ()
        else:
            yield from of_device(_text("/proc/diskstats"), mount)


def of_device(diskstats: str, mount: Mount) -> Iterator[Served]:
    """Return a mount's disk counters. btrfs has a device number of its own, so there the name is used."""
    name = os.path.basename(mount.source) if mount.source.startswith("/dev/") else None
    for row in map(str.split, diskstats.splitlines()):
        if f"{row[0]}:{row[1]}" == mount.device or row[2] == name:
            reads, read_ms, writes, write_ms, busy_ms = (int(row[at]) for at in (3, 6, 7, 10, 12))
            yield Served(f"disk {row[2]}", reads + writes, (read_ms + write_ms) / 1000, busy_ms / 1000)
            return


def of_nfs(mountstats: str, mount: Mount) -> Iterator[Served]:
    """Return an NFS mount's counters. An operation's time is its round trip, without the client's queue."""
    resent = 0
    for name, count, sent, round_trip_ms in _NFS_LINE.findall(_nfs_record(mountstats, mount)):
        resent += max(0, int(sent) - int(count))
        yield Served(f"NFS {name}", int(count), int(round_trip_ms) / 1000)
    yield Served("NFS sent again", resent)


def nfs_read_bytes(mountstats: str, mount: Mount) -> int | None:
    """Return what the server has sent in answer to reads. It is the fifth number on the line "bytes:"."""
    found = re.search(r"^\s+bytes:\s+(?:\d+ ){4}(\d+)", _nfs_record(mountstats, mount), re.MULTILINE)
    return int(found[1]) if found else None


def _nfs_record(mountstats: str, mount: Mount) -> str:
    heading = f" mounted on {mount.point.replace(' ', chr(92) + '040')} with fstype nfs"
    records = [record for record in f"\n{mountstats}".split("\ndevice ") if heading in record.partition("\n")[0]]
    return records[-1] if records else ""


def of_lustre(stats: str) -> Iterator[Served]:
    """Yield a Lustre client's operations. Older clients do not time them, and count reads only under read_bytes."""
    lines = {name: rest for name, *rest in _LUSTRE_LINE.findall(stats)}
    for name, (count, unit, total) in lines.items():
        counted_twice = unit == "bytes" and (name.removesuffix("_bytes") in lines or name not in _LUSTRE_TRANSFERS)
        if not counted_twice and name not in _LUSTRE_NO_OPERATIONS:
            total_s = int(total) / 1e6 if total and unit.startswith("usec") else None
            yield Served(f"Lustre {name.removesuffix('_bytes')}", int(count), total_s)


def _text(path: str) -> str:
    return (procfs.read(path) or b"").decode(errors="replace")
