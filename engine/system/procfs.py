"""Reading /proc. These run for every process every second, so they parse only what we use."""

import os
import time
from collections.abc import Iterable
from typing import NamedTuple

TICKS_PER_S = os.sysconf("SC_CLK_TCK")
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_RECORD_BYTES = 4096


class Stat(NamedTuple):
    name: str
    state: str
    parent: int
    # These three include children that have ended and been waited for, as /proc/PID/io does.
    minor_faults: int
    major_faults: int
    cpu_s: float
    # Seconds after boot. With the pid, it identifies a process for good.
    started_s: float
    wait_status: int
    threads: int
    # It goes up whenever the process has waited for a child.
    children_faults: int

    @property
    def ended(self) -> bool:
        return self.state in "ZX"

    @property
    def uninterruptible(self) -> bool:
        """Lustre waits in state I, which is state D except that the load average leaves it out."""
        return self.state in "DI"

    @property
    def asleep(self) -> bool:
        return self.state in "SDI"

    @property
    def stopped(self) -> bool:
        return self.state in "Tt"


class Resident(NamedTuple):
    total: int
    # Files and shared memory. The rest is the process's own, and the kernel cannot take it back.
    mapped: int


class Io(NamedTuple):
    # Through read and write calls: cache hits and pipes count, mmap and recv do not.
    read: int
    written: int
    # What the kernel had to fetch from storage, mmap included.
    fetched: int
    # What it has given the kernel to write to storage.
    dirtied: int


def read(path: str, most: int | None = None) -> bytes | None:
    """Return a file's text, or None if the process is gone or the file is not ours to read.

    A read of a table stops before a record that does not fit the kernel's page, so only an empty read is the end.
    A file that is known to be one record of at `most` so many bytes takes a single read.
    """
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, most) if most else b"".join(iter(lambda: os.read(fd, 1 << 16), b""))
        finally:
            os.close(fd)
    except OSError:
        return None


def stat(pid: int | str) -> Stat | None:
    """Read a process's stat file. `pid` may also be "PID/task/TID"."""
    if not (data := read(f"/proc/{pid}/stat", _RECORD_BYTES)):
        return None
    # The name in brackets may hold anything. fields[0] is field 3 of proc(5).
    head, _, rest = data.rpartition(b") ")
    fields = rest.split()
    return Stat(
        name=head.partition(b"(")[2].decode(errors="replace"),
        state=fields[0].decode(),
        parent=int(fields[1]),
        minor_faults=int(fields[7]) + int(fields[8]),
        major_faults=int(fields[9]) + int(fields[10]),
        cpu_s=sum(map(int, fields[11:15])) / TICKS_PER_S,
        started_s=int(fields[19]) / TICKS_PER_S,
        wait_status=int(fields[49]),
        threads=int(fields[17]),
        children_faults=int(fields[8]),
    )


def resident(pid: int) -> Resident | None:
    fields = (read(f"/proc/{pid}/statm", _RECORD_BYTES) or b"").split()
    return Resident(int(fields[1]) * PAGE_BYTES, int(fields[2]) * PAGE_BYTES) if fields and int(fields[1]) else None


def io(pid: int) -> Io | None:
    return parse_io(read(f"/proc/{pid}/io", _RECORD_BYTES) or b"")


def parse_io(data: bytes) -> Io | None:
    fields = data.split()
    return Io(int(fields[1]), int(fields[3]), int(fields[9]), int(fields[11])) if fields else None


def fetched(pids: Iterable[int]) -> int | None:
    """Return what the kernel has fetched from storage for these processes together."""
    counters = [io(pid) for pid in pids]
    return sum(each.fetched for each in counters if each) if all(counters) else None


def wanted_cpu_s(threads: Iterable[tuple[int, int]]) -> float | None:
    """Return the time that threads, each a pid and a thread id, have been on a CPU or queued for one."""
    texts = (read(f"/proc/{pid}/task/{thread}/schedstat", _RECORD_BYTES) for pid, thread in threads)
    rows = [text.split() for text in texts if text]
    return sum(int(row[0]) + int(row[1]) for row in rows) / 1e9 if rows else None


def entries(path: str) -> list[int]:
    """Return the numbered entries of a folder of processes, threads or descriptors."""
    try:
        return [int(name) for name in os.listdir(path) if name.isdigit()]
    except OSError:
        return []


def environment(pid: int) -> dict[bytes, bytes]:
    """Return the environment that a process was given."""
    pairs = (pair.partition(b"=") for pair in (read(f"/proc/{pid}/environ") or b"").split(b"\0"))
    return {name: value for name, _, value in pairs if name}


def link(pid: int, name: str) -> str:
    """Return where one of a process's links leads, such as `cwd` or `fd/3`, or nothing if that cannot be read."""
    try:
        return os.readlink(f"/proc/{pid}/{name}".encode()).decode(errors="replace")
    except OSError:
        return ""


def is_file(link: str) -> bool:
    special = link.startswith(("/dev/", "/proc/", "/sys/", "/memfd:")) and not link.startswith("/dev/shm/")
    return link.startswith("/") and not special


def is_alive(pid: int, started_s: float) -> bool:
    found = stat(pid)
    return found is not None and found.started_s == started_s and not found.ended


def started_s(pid: int) -> float:
    """Return when a process started that cannot be gone: this one, or a child that has not been waited for."""
    found = stat(pid)
    assert found
    return found.started_s


def uptime_s() -> float:
    """Read the clock that `started_s` is on."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def numbers(path: str) -> dict[bytes, int]:
    """Read a file of "name value" or "name: value" lines."""
    rows = (line.split() for line in (read(path) or b"").splitlines())
    return {row[0].rstrip(b":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def memory_bytes() -> int:
    return numbers("/proc/meminfo")[b"MemTotal"] * 1024
