"""The processes of somebody else's job: finding them, telling their ranks, and seeing them end in order."""

import contextlib
import fcntl
import os
import select
import struct

from feedbench.engine.system import linux, procfs
from feedbench.engine.system.cgroup import Cgroup
from feedbench.engine.system.threads import Spin
from feedbench.engine.watch.hang_ups import HangUps
from feedbench.engine.watch.storage_waits import Wait
from feedbench.engine.watch.tracking import MARK_VARIABLE

# Each with a variable that tells it from a batch script or a namesake.
RANK_VARIABLES = (
    (b"RANK", b"WORLD_SIZE"),
    (b"OMPI_COMM_WORLD_RANK", b"OMPI_COMM_WORLD_SIZE"),
    (b"PMI_RANK", b"PMI_RANK"),
    (b"PMIX_RANK", b"PMIX_RANK"),
    (b"SLURM_PROCID", b"SLURM_STEP_ID"),
)
# Linux 6.15 tells any holder of a pidfd how its process ended: PIDFD_GET_INFO with PIDFD_INFO_EXIT.
_GET_INFO, _INFO_EXIT, _INFO = 0xC040FF0B, 8, struct.Struct("Q52xi")
# Between fork and exec a process has its parent's environment, and a wrapper may yet move it to a cgroup.
_LOOKS_WHILE_YOUNG = 3
# How long the ends of other ranks are held back for one that began to exit before them.
_EXIT_PATIENCE_MS = 2000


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
        self.faulted_bytes = 0
        self.spin = Spin(pid)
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
        before, self.stat = self.stat, stat
        if stat.ended:
            return False
        self.spin.look(stat)
        io, resident = procfs.io(self.pid), procfs.resident(self.pid)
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


class Tree:
    def __init__(self, root: int, adopter: int | None, others: list[int]) -> None:
        self._root, self._adopter = root, adopter
        # Parents come before their children.
        self.processes: dict[int, Process] = {}
        # Readable when a process has ended. It hands them out in that order, which tells cause from consequence.
        self.endings = select.epoll()
        self._by_pidfd: dict[int, Process] = {}
        self._seen = set(others)
        self._hang_ups = HangUps()

    def discover(self) -> list[Process]:
        """Only pids that are new since the last time are looked at, so a busy host costs little."""
        present = set(procfs.entries("/proc"))
        fresh = [(pid, stat) for pid in present - self._seen if (stat := procfs.stat(pid))]
        self._seen = present
        found = []
        for pid, stat in sorted(fresh, key=lambda pair: (pair[1].started_s, pair[0])):
            if stat.parent in self.processes or self._starts_a_branch(pid, stat):
                found.append(process := Process(pid, stat))
                self._admit(process)
        return found

    def _starts_a_branch(self, pid: int, stat: procfs.Stat) -> bool:
        return pid == self._root or stat.parent == self._adopter

    def ended(self) -> list[Process]:
        """Return the processes that have ended, with the one whose end caused the others' first."""
        ended = [self._by_pidfd[pidfd] for pidfd, _ in self.endings.poll(0)]
        if not ended:
            return []
        closed = [process for pid in self._hang_ups.take() if (process := self.processes.get(pid))]
        return list(dict.fromkeys([*(process for process in closed if process.ends_shortly()), *ended]))

    def remove(self, process: Process) -> None:
        del self.processes[process.pid]
        if process.pidfd is not None:
            del self._by_pidfd[process.pidfd]
            self.endings.unregister(process.pidfd)
            os.close(process.pidfd)

    def _admit(self, process: Process) -> None:
        if parent := self.processes.get(process.stat.parent):
            process.ranks = dict(parent.ranks)
        process.read_ranks()
        self.processes[process.pid] = process
        # Without one, on a kernel before 5.3, its end is noticed at the next sample.
        with contextlib.suppress(OSError):
            process.pidfd = linux.pidfd(process.pid)
            self._by_pidfd[process.pidfd] = process
            self.endings.register(process.pidfd, select.EPOLLIN)
        self.watch_link(process)

    def watch_link(self, process: Process) -> None:
        """A young process may have its launcher's variables only after its exec, so it is tried again."""
        if process.launcher_fd is not None:
            with contextlib.suppress(OSError):
                self._hang_ups.watch(process.pid, process.launcher_fd)


class RemoteRanks(Tree):
    """A job's ranks on a host that its launcher is not on: this user's processes that have a rank's variables."""

    def __init__(self, mark: str, since_s: float) -> None:
        super().__init__(0, None, [os.getpid()])
        self._mark, self._since_s = mark.encode(), since_s
        self._young: set[int] = set()

    def discover(self) -> list[Process]:
        found = super().discover()
        # Between fork and exec a rank still has its daemon's environment, so a young process is looked at again.
        self._seen -= self._young
        self._young = set()
        return found

    def kill_marked(self) -> None:
        """Only those that are certainly of the job that we started."""
        for process in self.processes.values():
            if process.pidfd is not None and procfs.environment(process.pid).get(MARK_VARIABLE.encode()) == self._mark:
                with contextlib.suppress(OSError):
                    linux.kill_by_pidfd(process.pidfd)

    def _starts_a_branch(self, pid: int, stat: procfs.Stat) -> bool:
        environment = procfs.environment(pid) if stat.started_s >= self._since_s and stat.parent != os.getpid() else {}
        ranked = any(name in environment and witness in environment for name, witness in RANK_VARIABLES)
        if not ranked:
            if environment and procfs.uptime_s() - stat.started_s < 2:
                self._young.add(pid)
            return False
        # A probe under srun has a rank's variables too.
        if b"feedbench.engine.probe" in (procfs.read(f"/proc/{pid}/cmdline") or b""):
            return False
        mine = procfs.numbers(f"/proc/{pid}/status").get(b"Uid") == os.getuid()
        return mine and environment.get(MARK_VARIABLE.encode(), self._mark) == self._mark
