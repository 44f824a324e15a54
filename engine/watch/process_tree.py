"""The processes of somebody else's job: finding them, telling their ranks, and seeing them end in order."""

import contextlib
import os
import select
from collections.abc import Mapping

from feedbench.engine.system import linux, procfs
from feedbench.engine.watch.hang_ups import HangUps
from feedbench.engine.watch.process import RANK_VARIABLES, Process
from feedbench.engine.watch.tracking import FOLDER_VARIABLE, MARK_VARIABLE

# How long after its start a process may get a rank's variables: from a wrapper, or by an exec from slow storage.
_WRAPPER_S, _EXEC_S = 2, 60


def _may_yet_be_a_rank(stat: procfs.Stat, environment: Mapping[bytes, bytes]) -> bool:
    """Say whether to look again. Before its exec a process has its parent's environment, and during it none."""
    age_s, parent = procfs.uptime_s() - stat.started_s, procfs.stat(stat.parent)
    return age_s < (_EXEC_S if not environment or (parent and parent.name == stat.name) else _WRAPPER_S)


class Tree:
    def __init__(self, root: int, adopter: int | None, others: list[int], track_dir: str = "") -> None:
        # It is in the environment of the job's processes, and of no others.
        self._track_dir = os.fsencode(track_dir)
        # Processes that are looked at again, because they may yet get a rank's variables.
        self._young: set[int] = set()
        self._root, self._adopter = root, adopter
        # Parents come before their children.
        self.processes: dict[int, Process] = {}
        # Readable when a process has ended. It hands them out in that order, which tells cause from consequence.
        self.endings = select.epoll()
        self._by_pidfd: dict[int, Process] = {}
        self._seen = set(others)
        self._hang_ups = HangUps()

    def discover(self) -> list[Process]:
        """Return the job's new processes. Only pids that are new are looked at, so a busy host costs little."""
        present = set(procfs.entries("/proc"))
        fresh = [(pid, stat) for pid in present - self._seen if (stat := procfs.stat(pid))]
        self._young, found = set(), []
        for pid, stat in sorted(fresh, key=lambda pair: (pair[1].started_s, pair[0])):
            if stat.parent in self.processes or self._starts_a_branch(pid, stat):
                found.append(process := Process(pid, stat))
                self._admit(process)
        self._seen = present - self._young.difference(self.processes)
        return found

    def _starts_a_branch(self, pid: int, stat: procfs.Stat) -> bool:
        if pid == self._root or stat.parent == self._adopter:
            return True
        # srun's ranks are children of Slurm's daemon, and not of srun.
        if not (parent := procfs.stat(stat.parent)) or parent.name != "slurmstepd":
            return False
        environment = procfs.environment(pid)
        # A task waits under the daemon's name for as long as the site's prolog takes.
        if stat.name == parent.name or _may_yet_be_a_rank(stat, environment):
            self._young.add(pid)
        return b"SLURM_PROCID" in environment and environment.get(FOLDER_VARIABLE.encode()) == self._track_dir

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
        process.finish()

    def _admit(self, process: Process) -> None:
        if parent := self.processes.get(process.stat.parent):
            process.ranks = dict(parent.ranks)
        process.read_ranks()
        process.open_counters()
        self.processes[process.pid] = process
        # Without one, on a kernel before 5.3, its end is noticed at the next sample.
        with contextlib.suppress(OSError):
            process.pidfd = linux.pidfd(process.pid)
            self._by_pidfd[process.pidfd] = process
            self.endings.register(process.pidfd, select.EPOLLIN)
        self.watch_link(process)

    def watch_link(self, process: Process) -> None:
        """Watch a rank's link to its launcher. A young process has its variables only after its exec."""
        if process.launcher_fd is not None:
            with contextlib.suppress(OSError):
                self._hang_ups.watch(process.pid, process.launcher_fd)


class RemoteRanks(Tree):
    """A job's ranks on a host that its launcher is not on: this user's processes that have a rank's variables."""

    def __init__(self, mark: str, since_s: float) -> None:
        super().__init__(0, None, [os.getpid()])
        self._mark, self._since_s = mark.encode(), since_s

    def kill_marked(self) -> None:
        """Kill the processes that are certainly of the job that we started."""
        for process in self.processes.values():
            if process.pidfd is not None and procfs.environment(process.pid).get(MARK_VARIABLE.encode()) == self._mark:
                with contextlib.suppress(OSError):
                    linux.kill_by_pidfd(process.pidfd)

    def _starts_a_branch(self, pid: int, stat: procfs.Stat) -> bool:
        if stat.started_s < self._since_s or stat.parent == os.getpid():
            return False
        environment = procfs.environment(pid)
        if not any(name in environment and witness in environment for name, witness in RANK_VARIABLES):
            if _may_yet_be_a_rank(stat, environment):
                self._young.add(pid)
            return False
        # A probe under srun has a rank's variables too.
        if b"feedbench.engine.probe" in (procfs.read(f"/proc/{pid}/cmdline") or b""):
            return False
        mine = procfs.numbers(f"/proc/{pid}/status").get(b"Uid") == os.getuid()
        return mine and environment.get(MARK_VARIABLE.encode(), self._mark) == self._mark
