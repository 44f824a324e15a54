"""Decide which of a job's processes belong to which rank."""

from collections.abc import Container, Iterable, Mapping

from feedbench.engine.system import procfs
from feedbench.engine.watch.process import RANK_VARIABLES, Process

_GLOBAL, _LOCAL = 0, len(RANK_VARIABLES) - 1
# Stands for a launcher where no variable gives the ranks.
_BY_THREADS = len(RANK_VARIABLES)
# A process that has joined a torch.distributed group has threads with such names.
_GROUP_THREADS = (b"gloo_tcp_loop", b"pt_gloo_runloop", b"pt_nccl_watchdg", b"pt_nccl_heartbt")
_LEAST_GROUP_THREADS = 3


class RankNumbers:
    def __init__(self) -> None:
        # What numbers the ranks, as a key of `Process.ranks`. None if the job has no ranks.
        self.launcher: int | None = None
        self._threads_seen: dict[Process, int] = {}
        self._in_a_group: list[Process] = []

    def choose(self, processes: Mapping[int, Process], known: Iterable[int]) -> int | None:
        """Return the launcher that tells most ranks apart. Of equals, the outermost: a script may pass RANK on."""
        _number_lightnings_first(processes)
        _leave_out_launchers(processes)
        told = _told(processes.values())
        if all(len(numbers) < 2 for launcher, numbers in told.items() if launcher != _BY_THREADS):
            self._number_by_threads(processes)
            told = _told(processes.values())
        # Ranks that have ended still count, or the choice would change as a job goes down.
        if self.launcher in told:
            told[self.launcher].update(known)
        return max(told, key=lambda launcher: len(told[launcher]), default=None)

    def _number_by_threads(self, processes: Mapping[int, Process]) -> None:
        """Number the ranks of torch.multiprocessing.spawn, which sets no variable but starts them in order."""
        before, self._threads_seen = self._threads_seen, {each: each.stat.threads for each in processes.values()}
        joined = [
            process
            for process, count in self._threads_seen.items()
            if count >= _LEAST_GROUP_THREADS
            and count != before.get(process)
            and process not in self._in_a_group
            and _has_group_threads(process.pid)
        ]
        if not joined:
            return
        if not any(each.pid in processes for each in self._in_a_group):
            self._in_a_group = []
        self._in_a_group = sorted([*self._in_a_group, *joined], key=lambda each: (each.stat.started_s, each.pid))
        if len(self._in_a_group) > 1:
            for number, process in enumerate(self._in_a_group):
                process.ranks[_BY_THREADS] = number
            _pass_down(processes, _BY_THREADS, self._in_a_group)


def _told(processes: Iterable[Process]) -> dict[int, set[int]]:
    told: dict[int, set[int]] = {}
    for process in processes:
        for launcher, number in process.ranks.items():
            told.setdefault(launcher, set()).add(number)
    return told


def _number_lightnings_first(processes: Mapping[int, Process]) -> None:
    """Find Lightning's rank 0, which starts the others and sets its own LOCAL_RANK too late for /proc to show."""
    numbered = [process for process in processes.values() if _LOCAL in process.ranks]
    if numbered and all(process.ranks[_LOCAL] for process in numbered):
        first = numbered[0]
        parent = processes.get(first.stat.parent)
        own_launcher = parent and first.ranks.keys() - parent.ranks.keys() == {_LOCAL}
        if parent and own_launcher and parent.stat.name.startswith(("python", first.stat.name)):
            parent.ranks[_LOCAL] = 0
            _pass_down(processes, _LOCAL, numbered)


def _leave_out_launchers(processes: Mapping[int, Process]) -> None:
    """Take RANK from those above torchrun's ranks. Kubeflow gives each pod one, which counts pods."""
    for rank in (process for process in processes.values() if {_GLOBAL, _LOCAL} <= process.ranks.keys()):
        above = processes.get(rank.stat.parent)
        while above and _LOCAL not in above.ranks:
            above.ranks.pop(_GLOBAL, None)
            above = processes.get(above.stat.parent)


def _pass_down(processes: Mapping[int, Process], launcher: int, numbered: Container[Process]) -> None:
    for process in processes.values():
        if process not in numbered and (parent := processes.get(process.stat.parent)) and launcher in parent.ranks:
            process.ranks[launcher] = parent.ranks[launcher]


def _has_group_threads(pid: int) -> bool:
    names = (procfs.read(f"/proc/{pid}/task/{thread}/comm") or b"" for thread in procfs.entries(f"/proc/{pid}/task"))
    return any(name.startswith(_GROUP_THREADS) for name in names)
