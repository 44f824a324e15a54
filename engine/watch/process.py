"""One process of a watched job, and its counters."""

import contextlib
import fcntl
import os
import select
import struct
from collections.abc import Mapping
from typing import NamedTuple

from feedbench.engine.system import procfs
from feedbench.engine.system.cgroup import Cgroup
from feedbench.engine.system.threads import Spin, is_paused_by_us
from feedbench.engine.watch.descriptors import Descriptors
from feedbench.engine.watch.storage_waits import Wait
from feedbench.workloads import units

# Each with a variable that tells it from a batch script or a namesake.
RANK_VARIABLES = (
    (b"RANK", b"WORLD_SIZE"),
    (b"OMPI_COMM_WORLD_RANK", b"OMPI_COMM_WORLD_SIZE"),
    (b"PMI_RANK", b"PMI_RANK"),
    (b"PMIX_RANK", b"PMIX_RANK"),
    (b"SLURM_PROCID", b"SLURM_STEP_ID"),
    # Lightning's own launcher.
    (b"LOCAL_RANK", b"WORLD_SIZE"),
)


# Between fork and exec a process has its parent's environment, and a wrapper may yet move it to a cgroup.
_LOOKS_WHILE_YOUNG = 3


# How long the ends of other ranks are held back for one that began to exit before them.
_EXIT_PATIENCE_MS = 2000
# Linux 6.15 tells any holder of a pidfd how its process ended: PIDFD_GET_INFO with PIDFD_INFO_EXIT.
_GET_INFO, _INFO_EXIT, _INFO = 0xC040FF0B, 8, struct.Struct("Q52xi")
# After this, a process whose mapped memory grows is taken to receive batches, and not to load libraries.
_START_UP_S = 20
_TIMERS = (b"hrtimer_nanosleep", b"do_nanosleep")


class Shares(NamedTuple):
    """From smaps_rollup, which takes too long to read every second."""

    pss: int
    # The part that the kernel cannot take back.
    pss_private: int
    # Its private RSS at that moment, from which growth since is reckoned.
    rss_private: int


class Process:
    def __init__(self, pid: int, stat: procfs.Stat) -> None:
        self.pid, self.stat = pid, stat
        self.pidfd: int | None = None
        # Its rank under each launcher that has given it one, by place in RANK_VARIABLES.
        self.ranks: dict[int, int] = {}
        # Its link to MPICH's launcher.
        self.launcher_fd: int | None = None
        self.cgroup: Cgroup | None = None
        self.io: procfs.Io | None = None
        self.resident: procfs.Resident | None = None
        # Kept open, because only a descriptor from its lifetime can read a zombie's counters without root.
        self._io_fd: int | None = None
        self.shares: Shares | None = None
        self.descriptors: Descriptors | None = None
        self.faulted_bytes = self.mapped_bytes = self.socket_bytes = 0
        # It has a data file mapped, so growth of its resident file pages is reading.
        self.maps_data = False
        self._file_bytes: int | None = None
        # It was seen to load libraries in the last sample.
        self.loading = True
        self._connections: dict[int, int] = {}
        self.spin = Spin(pid)
        self._paused = self._parked = False
        # Samples in a row in which it read and wrote nothing.
        self.still = 0
        # Each wait for storage, and when it was first seen.
        self.waits: dict[Wait, float] = {}
        self.last_file: str | None = None
        self._looks = 0

    def refresh(self) -> bool:
        """Read its counters again, and return False once it has ended."""
        stat = procfs.stat(self.pid)
        if not stat or stat.started_s != self.stat.started_s:
            return False
        self._paused = is_paused_by_us(self.pid, stat)
        if self._paused:
            # It is still doing what it did before.
            self.spin.skip()
            return True
        before, self.stat = self.stat, stat
        if stat.ended:
            return False
        self.spin.look(stat, halted=self.still > 1)
        io, resident = self._read_io(), procfs.resident(self.pid)
        self.loading = bool(resident and (not self.resident or resident.mapped > self.resident.mapped + units.MIB))
        self.loading &= procfs.uptime_s() - stat.started_s < _START_UP_S
        if self.maps_data:
            self.loading = False
            file_bytes = 1024 * procfs.numbers(f"/proc/{self.pid}/status").get(b"RssFile", 0)
            self.mapped_bytes += max(0, file_bytes - (self._file_bytes or file_bytes))
            self._file_bytes = file_bytes
        if resident and not self.shares:
            # Until it is measured, only what it adds counts: the rest may be its parent's pages.
            self.shares = Shares(0, 0, resident.total - resident.mapped)
        self.still = self.still + 1 if io == self.io else 0
        # Faults also come with new private memory, so they count as reads only while mapped memory changes.
        if resident and self.resident and resident.mapped != self.resident.mapped:
            self.faulted_bytes += max(0, stat.minor_faults - before.minor_faults) * procfs.PAGE_BYTES
        self.faulted_bytes += max(0, stat.major_faults - before.major_faults) * procfs.PAGE_BYTES
        self.io, self.resident = io or self.io, resident or self.resident
        self._looks = 0 if stat.name != before.name else self._looks + 1
        if self.young:
            self.read_ranks()
        return True

    def open_counters(self) -> None:
        if not self._io_fd:
            with contextlib.suppress(OSError):
                self._io_fd = os.open(f"/proc/{self.pid}/io", os.O_RDONLY)

    def finish(self) -> None:
        """Read its last counters if its parent has not yet waited for it, and close what was open."""
        self.io = self._read_io() or self.io
        if (stat := procfs.stat(self.pid)) and stat.started_s == self.stat.started_s:
            self.stat = stat
        for fd in filter(None, (self._io_fd, self.pidfd)):
            os.close(fd)
        self._io_fd = self.pidfd = None

    def count_sockets(self, moved: Mapping[int, int]) -> None:
        now = {
            inode: moved[inode] for inode in (self.descriptors.sockets if self.descriptors else ()) if inode in moved
        }
        self.socket_bytes += sum(max(0, count - self._connections.get(inode, 0)) for inode, count in now.items())
        self._connections = now

    def memory(self) -> tuple[int, int]:
        """Return its PSS and the private part of that: the last measurement, and the growth since."""
        if not self.shares or not self.resident:
            return 0, 0
        grown = self.resident.total - self.resident.mapped - self.shares.rss_private
        return max(0, self.shares.pss + grown), max(0, self.shares.pss_private + grown)

    def is_parked(self) -> bool:
        """Say whether its main thread is blocked, and not merely asleep on a timer."""
        if not self._paused:
            place = None if self.stat.state == "R" else procfs.read(f"/proc/{self.pid}/wchan")
            self._parked = not (place or b"0").startswith((*_TIMERS, b"0"))
        return self._parked

    def _read_io(self) -> procfs.Io | None:
        self.open_counters()
        try:
            return procfs.parse_io(os.pread(self._io_fd, 512, 0)) if self._io_fd else None
        except OSError:
            return None

    @property
    def young(self) -> bool:
        return self._looks <= _LOOKS_WHILE_YOUNG

    def read_ranks(self) -> None:
        environment = procfs.environment(self.pid)
        for launcher, (name, witness) in enumerate(RANK_VARIABLES):
            if witness in environment and (text := environment.get(name, b"")).isdigit() and len(text) < 10:
                self.ranks[launcher] = int(text)
        if (text := environment.get(b"PMI_FD", b"")).isdigit() and len(text) < 10:
            self.launcher_fd = int(text)

    def ends_shortly(self) -> bool:
        """Wait for a process that is exiting, which has no command line any more, and say whether it has ended."""
        if self.pidfd is None or procfs.read(f"/proc/{self.pid}/cmdline"):
            return False
        poller = select.poll()
        poller.register(self.pidfd, select.POLLIN)
        return bool(poller.poll(_EXIT_PATIENCE_MS))

    def exit_code(self) -> int | None:
        """Negative for a signal. An older kernel tells only until the parent has waited for it."""
        stat = procfs.stat(self.pid)
        if stat and stat.ended and stat.started_s == self.stat.started_s:
            # To one who may not read its counters, this field reads as zero.
            return (
                os.waitstatus_to_exitcode(stat.wait_status) if stat.wait_status or self.io or not os.geteuid() else None
            )
        with contextlib.suppress(OSError):
            if self.pidfd is not None:
                told, status = _INFO.unpack(fcntl.ioctl(self.pidfd, _GET_INFO, _INFO.pack(_INFO_EXIT, 0)))
                return os.waitstatus_to_exitcode(status) if told & _INFO_EXIT else None
        return None
