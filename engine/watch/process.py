"""One process of a watched job, and its counters."""

import contextlib
import fcntl
import os
import select
import struct
import time
from typing import NamedTuple

from feedbench.engine.system import procfs
from feedbench.engine.system.cgroup import Cgroup
from feedbench.engine.system.threads import Spin, is_paused_by_us
from feedbench.engine.watch import sleeps
from feedbench.engine.watch.descriptors import Descriptors
from feedbench.engine.watch.sleeps import Sleep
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


# A process that uses this much CPU in a sample is working.
BUSY_S = 0.5
# Between fork and exec a process has its parent's environment, and a wrapper may yet move it to a cgroup.
_LOOKS_WHILE_YOUNG = 3


# How long the ends of other ranks are held back for one that began to exit before them.
_EXIT_PATIENCE_MS = 2000
# Linux 6.15 tells any holder of a pidfd how its process ended: PIDFD_GET_INFO with PIDFD_INFO_EXIT.
_GET_INFO, _INFO_EXIT, _INFO = 0xC040FF0B, 8, struct.Struct("Q52xi")
# After this, a process whose mapped memory grows is taken to receive batches, and not to load libraries.
_START_UP_S = 20
# A process that has written to pipes in so many samples feeds another. One that has had page faults in so many
# samples in a row, without using much CPU, is reading mapped files.
_FEEDING_SAMPLES, _FAULTING_SAMPLES = 2, 3
# A sleep that has not been looked at for this long may have ended and begun again.
_FORGOTTEN_S = 4


class Shares(NamedTuple):
    """From smaps_rollup, which takes too long to read every second."""

    pss: int
    # The part that the kernel cannot take back.
    pss_private: int
    # Its private RSS at that moment, from which growth since is reckoned.
    rss_private: int


class _Slept(NamedTuple):
    sleep: Sleep
    runs: bytes
    since: float
    seen_at: float


class Process:
    def __init__(self, pid: int, stat: procfs.Stat) -> None:
        self.pid, self.stat = pid, stat
        # The file that it runs. A script's own name would hide its interpreter.
        self.program = stat.name
        self._arguments = b""
        self.pidfd: int | None = None
        # Its rank under each launcher that has given it one, by place in RANK_VARIABLES.
        self.ranks: dict[int, int] = {}
        # Its link to MPICH's launcher.
        self.launcher_fd: int | None = None
        self.rendezvous_port: int | None = None
        self.cgroup: Cgroup | None = None
        self.io: procfs.Io | None = None
        self.resident: procfs.Resident | None = None
        # Kept open, because only a descriptor from its lifetime can read a zombie's counters without root.
        self._io_fd: int | None = None
        self.shares: Shares | None = None
        self.descriptors: Descriptors | None = None
        self.faulted_bytes = self.mapped_bytes = 0
        # Over TCP. Of what it received, `delivered_bytes` came from servers of data.
        self.sent_bytes = self.received_bytes = self.delivered_bytes = 0
        # Once it has had a data file mapped, growth of its resident file pages is reading.
        self.mapped_files: list[str] = []
        self.mapped_at = 0.0
        # It maps file after file, so what is resident at a tick says nothing of what it has read.
        self.remaps = False
        self._file_bytes: int | None = None
        # It was seen to load libraries in the last sample.
        self.loading = True
        self.spin = Spin(pid)
        self._paused = self._parked = False
        # Samples in a row in which it read and wrote nothing.
        self.still = 0
        # Its threads' waits for storage, each with its length so far.
        self.waits: list[tuple[Sleep, float]] = []
        self.awaits_a_child = False
        self._slept: dict[int, _Slept] = {}
        self._fed = self._faulting = 0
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
        io, resident = self.read_io(), procfs.resident(self.pid)
        self.loading = bool(resident and (not self.resident or resident.mapped > self.resident.mapped + units.MIB))
        self.loading &= procfs.uptime_s() - stat.started_s < _START_UP_S
        if self.mapped_files:
            self.loading = False
            file_bytes = 1024 * procfs.numbers(f"/proc/{self.pid}/status").get(b"RssFile", 0)
            self.mapped_bytes += max(0, file_bytes - (self._file_bytes or file_bytes))
            self._file_bytes = file_bytes
        if resident and not self.shares:
            # Until it is measured, only what it adds counts: the rest may be its parent's pages.
            self.shares = Shares(0, 0, resident.total - resident.mapped)
        self.still = self.still + 1 if io == self.io else 0
        self._fed += bool(io and self.io and io.written - io.dirtied > self.io.written - self.io.dirtied)
        own_faults = stat.minor_faults - stat.children_faults > before.minor_faults - before.children_faults
        self._faulting = self._faulting + 1 if own_faults and stat.cpu_s - before.cpu_s < BUSY_S else 0
        # Faults also come with new private memory, so they count as reads only while mapped memory changes, or keep on.
        if (
            resident and self.resident and resident.mapped != self.resident.mapped
        ) or self._faulting >= _FAULTING_SAMPLES:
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
        self.io = self.read_io() or self.io
        if (stat := procfs.stat(self.pid)) and stat.started_s == self.stat.started_s:
            self.stat = stat
        for fd in filter(None, (self._io_fd, self.pidfd)):
            os.close(fd)
        self._io_fd = self.pidfd = None

    @property
    def is_python(self) -> bool:
        return self.program.startswith("python")

    def launches(self, other: "Process") -> bool:
        """Say whether it only runs its child: it waits for that to end, or its own command ends with the child's."""
        passed_on = other._arguments and self._arguments.endswith(b"\0" + other._arguments)
        return other.stat.parent == self.pid and (self.awaits_a_child or bool(passed_on))

    @property
    def feeds(self) -> bool:
        """Whether it keeps passing something on, as a loader's worker does and a compiler does not."""
        return self._fed >= _FEEDING_SAMPLES or bool(self.delivered_bytes)

    def have_mapped(self, paths: list[str]) -> None:
        self.remaps |= bool(paths and self.mapped_files) and set(paths).isdisjoint(self.mapped_files)
        self.mapped_files, self.mapped_at = paths or self.mapped_files, time.monotonic()

    def slept_s(self, thread: int, sleep: Sleep) -> float:
        """Return how long a thread is known to have been in this sleep. A wait that times out and goes on is one."""
        now, runs, old = time.monotonic(), sleeps.runs(self.pid, thread), self._slept.get(thread)
        polls = self.still and not sleep.on_storage and old and now - old.seen_at < _FORGOTTEN_S
        since = old.since if old and old.sleep == sleep and (old.runs == runs or polls) else now
        self._slept[thread] = _Slept(sleep, runs, since, now)
        return round(now - since, 1)

    def find_waits(self) -> None:
        """Look at every thread of a process that moves no bytes."""
        asleep = {thread: sleeps.of_thread(self.pid, thread) for thread in procfs.entries(f"/proc/{self.pid}/task")}
        self._slept = {thread: slept for thread, slept in self._slept.items() if thread in asleep}
        self.waits = [(sleep, self.slept_s(thread, sleep)) for thread, sleep in asleep.items() if sleep.on_storage]
        self.awaits_a_child = self.pid in asleep and asleep[self.pid].kind == "child"

    def memory(self) -> tuple[int, int]:
        """Return its PSS and the private part of that: the last measurement, and the growth since."""
        if not self.shares or not self.resident:
            return 0, 0
        grown = self.resident.total - self.resident.mapped - self.shares.rss_private
        return max(0, self.shares.pss + grown), max(0, self.shares.pss_private + grown)

    def is_parked(self) -> bool:
        """Say whether its main thread is blocked, and not merely asleep on a timer."""
        if not self._paused:
            self._parked = sleeps.of_thread(self.pid, self.pid).kind not in ("running", "timer", "unknown")
        return self._parked

    def read_io(self) -> procfs.Io | None:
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
        if (text := environment.get(b"MASTER_PORT", b"")).isdigit() and len(text) < 10:
            self.rendezvous_port = int(text)
        self._arguments = (procfs.read(f"/proc/{self.pid}/cmdline") or b"").partition(b"\0")[2]
        self.program = os.path.basename(procfs.link(self.pid, "exe")) or self.program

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
