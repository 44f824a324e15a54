"""A watched job on this host: which of its processes make up which rank, and which of them died."""

import array
import contextlib
import os
import shutil
import signal
import time
from collections import deque
from collections.abc import Callable, Container
from functools import partial
from pathlib import Path

import zmq
from msgspec.structs import replace

from feedbench.engine.probe import stacks
from feedbench.engine.probe.full_disks import FullDisks
from feedbench.engine.probe.host import HostCounters
from feedbench.engine.probe.job_inspector import Allowance, JobInspector
from feedbench.engine.system import mounts, procfs
from feedbench.engine.system.cgroup import Cgroup
from feedbench.engine.system.linux import FAULT_SIGNALS
from feedbench.engine.telemetry.protocol import FromProbe, Gone, Orders, Watch
from feedbench.engine.telemetry.samples import Death, FileSizes, RankSample, Stack
from feedbench.engine.watch import byte_counts, descriptors, tracking
from feedbench.engine.watch.process import Process
from feedbench.engine.watch.process_tree import RemoteRanks, Tree
from feedbench.engine.watch.rank_numbers import RankNumbers
from feedbench.engine.watch.saves import Saves
from feedbench.engine.watch.servers import Servers
from feedbench.engine.watch.watched_rank import Tracked, WatchedRank

_WORKER_NAMES = ("python", "pt_data_")
_DESCRIPTORS_A_SAMPLE, _PROCESSES_A_SAMPLE = 300, 12
_WAIT_LOOK_EVERY = 3
_MAX_WRITTEN_FOLDERS = 8
_LINGER_S = 5
_AFTER_AN_ERROR = (1, None, -signal.SIGABRT, -signal.SIGBUS)
# Between the ticks, so many ranks are glanced at, for at most this share of a core.
_RANKS_A_GLANCE, _GLANCES_SHARE = 2, 0.003


class WatchedRanks:
    def __init__(
        self, watch: Watch, orders: Orders, host: HostCounters, poller: zmq.Poller, send: Callable[[FromProbe], None]
    ) -> None:
        self._root, self._name, self._host, self._send = watch.pid, orders.host, host, send
        self._track_dir = Path(orders.sockets_dir, "track")
        self._among_others, self._made = watch.has_other_hosts, False
        self._tree: Tree
        if orders.keys:
            self._root = 0
            self._tree = RemoteRanks(
                self._track_dir.parent.name, since_s=0 if watch.is_older else procfs.started_s(os.getpid())
            )
            with contextlib.suppress(OSError):
                self._track_dir.parent.mkdir(0o700)
                self._made = True
                self._track_dir.mkdir()
        else:
            self._tree = Tree(watch.pid, watch.adopter, [*watch.others, os.getpid()], str(self._track_dir))
        self._ranks: dict[int, WatchedRank] = {}
        self._numbers, self._inspector = RankNumbers(), JobInspector(self._among_others)
        self._servers, self._full_disks = Servers(self._tree.processes, watch.is_older), FullDisks()
        self.saves, self._glances, self._glanced = Saves(watch.cache_dir), Allowance(_GLANCES_SHARE, 0.3), 0
        # The counters of the processes that belong to no rank, and the ranks whose last moments these will inherit.
        self._launchers_io = self._root_io = byte_counts.NOTHING
        self._just_ended: list[WatchedRank] = []
        self._turns: deque[Process] = deque()
        self._written: dict[str, None] = dict.fromkeys(filter(None, [watch.cache_dir]))
        self._root_gone = False
        self._last_end_s = 0.0
        poller.register(self._tree.endings.fileno(), zmq.POLLIN)
        self.discover()
        self._refresh()
        # What a job did before we came is not ours to show as a rate.
        self._regroup(known=set(self._tree.processes) if watch.is_older else set())
        if self._root and self._root not in self._tree.processes:
            self._on_root_gone(None)

    def end_marked(self) -> None:
        """End the job's processes on another host than the launcher's, which may have left ranks behind."""
        if isinstance(self._tree, RemoteRanks):
            self._tree.kill_marked()

    def close(self) -> None:
        if self._made:
            shutil.rmtree(self._track_dir.parent, ignore_errors=True)

    def discover(self) -> None:
        if found := self._tree.discover():
            for process in found:
                process.cgroup = self._host.cgroup_of(process.pid)
            self._turns.extendleft(found)
            self._regroup({pid for pid, process in self._tree.processes.items() if process.io})

    def serve(self, ready: Container[object]) -> None:
        if self._tree.endings.fileno() in ready:
            for process in self._tree.ended():
                self._on_end(process)

    def glance(self) -> None:
        """Look at what a few ranks wait on, and whether they save. Call this at random moments between the ticks."""
        if not self._glances.available():
            return
        started_s, live = time.thread_time(), [rank for rank in self._ranks.values() if rank.members]
        for _ in live[:_RANKS_A_GLANCE]:
            self._glanced += 1
            rank = live[self._glanced % len(live)]
            if not rank.main.loading and (chain := rank.follow_wait()).first != "held":
                rank.time_use.add_moment(chain, rank.members)
                if chain.last.kind == "file" and not chain.last.writes:
                    self._saw_open(rank, paths := list(filter(descriptors.is_data, chain.last.targets)))
                    self._inspector.saw_read(paths)
        for process in {*(rank.main for rank in live[:_RANKS_A_GLANCE]), *self.saves.savers}:
            self.saves.look(process, process.read_io())
        self._glances.spend(time.thread_time() - started_s)

    @property
    def files(self) -> FileSizes | None:
        return self._inspector.files

    def sample(self, closely: bool = False) -> list[RankSample]:
        self.serve([self._tree.endings.fileno()])
        self.discover()
        known = {pid for pid, process in self._tree.processes.items() if not process.young}
        self._refresh()
        self._regroup(known)
        live = [rank for rank in self._ranks.values() if rank.members]
        self._servers.has_several_ranks = self._among_others or len(live) > 1
        self._full_disks.look_at_the_start()
        self._inspector.take_answers(live)
        self._look_at_descriptors(live)
        self._count_last_moments(live)
        tracked, sizes = self._tracked(), self._inspector.sizes
        ranks = (self._ranks[number] for number in sorted(self._ranks))
        samples = [rank.sample(tracked, sizes) if rank.members else rank.last_sample(tracked) for rank in ranks]
        self._inspector.ask(live, closely)
        return samples

    def cgroups(self) -> list[Cgroup | None]:
        return [process.cgroup for process in self._tree.processes.values()]

    def written_folders(self) -> list[str]:
        return [*filter(None, [self.saves.folder]), *self._written]

    def stack_taker(self, number: int) -> Callable[[], Stack] | None:
        if not (rank := self._ranks.get(number)) or not rank.members:
            return None
        # Where a worker is stuck or does the work, its stack says more than the loop's that waits for it.
        telling = [m for m in rank.members if m.waits or m.stat.stopped or m.spin.spinning]
        process = rank.main if rank.main in telling or not telling else telling[0]
        can_pause = not process.waits and process.stat.state in "RS"
        workers = [worker.pid for worker in rank.workers if worker is not process]
        return partial(stacks.spy_with_workers, number, process.pid, can_pause, workers)

    def _refresh(self) -> None:
        for process in list(self._tree.processes.values()):
            if process.pid not in self._tree.processes:
                continue
            if not process.refresh():
                # Others may have ended before it, and the order matters.
                for ended in dict.fromkeys([*self._tree.ended(), process]):
                    self._on_end(ended)
                continue
            if process.young:
                self._tree.watch_link(process)
                process.cgroup = self._host.cgroup_of(process.pid)
            if not process.still or process in self.saves.savers:
                self.saves.look(process, process.io)
            if not process.still:
                process.waits, process.awaits_a_child = [], False
            elif process.waits or process.still % _WAIT_LOOK_EVERY == 1:
                process.find_waits()

    def _regroup(self, known: Container[int]) -> None:
        """Sort processes into ranks. A `known` one counts from now, as its counters hold its children's past."""
        processes = list(self._tree.processes.values())
        launcher = self._numbers.choose(self._tree.processes, self._ranks)
        groups: dict[int, list[Process]] = {}
        for process in processes:
            # A launcher alone is no rank, where those are on other hosts.
            if (launcher is None and not self._among_others) or launcher in process.ranks:
                groups.setdefault(0 if launcher is None else process.ranks[launcher], []).append(process)
        if launcher != self._numbers.launcher:
            # The ranks stay on show for a while, because their launcher is most likely about to exit too.
            if launcher is None and self._ranks and procfs.uptime_s() - self._last_end_s < _LINGER_S:
                return
            self._ranks, self._numbers.launcher = {}, launcher
        # One that turns out to be a launcher was no rank.
        self._ranks = {
            number: rank
            for number, rank in self._ranks.items()
            if number in groups or not rank.members or launcher in (None, *rank.top.ranks)
        }
        for number, members in groups.items():
            rank = self._ranks.get(number)
            if rank and rank.top is members[0]:
                rank.members = members
            # A worker that outlives its rank does not make a new one.
            elif not (rank and rank.end and members[0].stat.started_s < self._last_end_s):
                self._ranks[number] = WatchedRank(number, members, members[0].pid in known, self._servers)

    def _on_end(self, process: Process) -> None:
        code = process.exit_code()
        self._tree.remove(process)
        self.saves.forget(process)
        rank = next((rank for rank in self._ranks.values() if process in rank.members), None)
        if rank:
            leads = process in (rank.top, rank.main) and (self._numbers.launcher is not None or process is rank.top)
            # A job may well kill some other program that it started, after a timeout say.
            loads = process.stat.name == rank.main.stat.name or process.stat.name.startswith(_WORKER_NAMES)
            fatal = code is not None and -code in FAULT_SIGNALS | ({signal.SIGKILL} if loads else set())
            raised = process is rank.main and process.is_python and code in (1, None)
            if (code != 0 and leads) or fatal or raised:
                self._send(replace(self._death(rank, process, code), under_script=(raised and not leads) or None))
            rank.member_ended(process)
            if not rank.members:
                self._just_ended += [rank] * (process.pid != self._root)
                rank.end = "dead" if code else "done"
                self._last_end_s = procfs.uptime_s()
        if process.pid == self._root:
            self._root_io = byte_counts.total([None if rank else process.io])
            self._on_root_gone(code)

    def _on_root_gone(self, code: int | None) -> None:
        if not self._root_gone:
            self._root_gone = True
            self._send(Gone(code))

    def _death(self, rank: WatchedRank, process: Process, code: int | None) -> Death:
        return Death(
            rank=rank.number,
            host=self._name,
            pid=process.pid,
            worker=process not in (rank.top, rank.main),
            signal=-code if code and code < 0 else None,
            exit_code=code if code and code > 0 else None,
            oom_evidence=self._host.oom_evidence(process.cgroup) if code in (None, -signal.SIGKILL) else None,
            last_file=process.last_file or next((m.last_file for m in rank.members if m.last_file), None),
            rss_bytes=process.resident.total if process.resident else None,
            full_disk=self._full_disks.find(self.written_folders()) if code in _AFTER_AN_ERROR else None,
        )

    def _look_at_descriptors(self, live: list[WatchedRank]) -> None:
        """Look at a few processes in turn, and count the bytes of all sockets that are known."""
        self._turns = deque(process for process in self._turns if process.pid in self._tree.processes)
        rank_of, left = {member: rank for rank in live for member in rank.members}, _DESCRIPTORS_A_SAMPLE
        for _ in range(min(_PROCESSES_A_SAMPLE, len(self._turns))):
            process = self._turns[0]
            self._turns.rotate(-1)
            found = descriptors.look(process.pid)
            self._inspector.saw_read(descriptors.were_read(process.descriptors, found))
            process.descriptors = found
            process.last_file = next(reversed([*found.written, *found.read]), process.last_file)
            self._written |= dict.fromkeys(
                map(os.path.dirname, found.written[: _MAX_WRITTEN_FOLDERS - len(self._written)])
            )
            if (rank := rank_of.get(process)) and not process.still:
                rank.rereads.saw(found.read)
                self._saw_open(rank, found.read)
            if rank and process.mapped_files:
                self._saw_open(rank, process.mapped_files[:_PROCESSES_A_SAMPLE])
            if (left := left - found.count) <= 0:
                break
        for rank in live:
            rank.count_sockets()

    def _saw_open(self, rank: WatchedRank, paths: list[str]) -> None:
        self._inspector.saw(paths)
        kinds = {descriptors.file_system(os.path.dirname(path)) for path in paths}
        rank.storage_counted &= kinds <= {*mounts.COUNTS_IO, *mounts.IN_MEMORY, "overlay"}

    def _count_last_moments(self, live: list[WatchedRank]) -> None:
        """Credit ended ranks with their last reads, which the launcher has in its own counters once it has waited."""
        members = {member for rank in live for member in rank.members}
        others = (process.io for process in self._tree.processes.values() if process not in members)
        before, self._launchers_io = self._launchers_io, byte_counts.total([self._root_io, *others])
        ended, self._just_ended = self._just_ended, []
        unseen = byte_counts.less(self._launchers_io, byte_counts.total([before, *(rank.counts.raw for rank in ended)]))
        for rank in ended:
            rank.counts.add_unseen(procfs.Io(*(count // len(ended) for count in unseen)))

    def _tracked(self) -> Tracked:
        wanted = {*self._tree.processes, *(rank.latest.pid for rank in self._ranks.values())}
        pids = wanted.intersection(procfs.entries(str(self._track_dir)))
        files = ((pid, procfs.read(f"{self._track_dir}/{pid}")) for pid in pids if pid)
        return {pid: array.array("q", data) for pid, data in files if data and len(data) == tracking.FILE_BYTES}
