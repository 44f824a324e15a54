"""Our own ranks on this host: each is given the plan and a counter page, and is then read from outside."""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable, Container

import msgspec
import zmq

from feedbench.engine import jobs
from feedbench.engine.launch import launcher
from feedbench.engine.probe.host import HostCounters
from feedbench.engine.probe.operations import OperationCounter
from feedbench.engine.probe.own_rank import OwnRank
from feedbench.engine.probe.storage_side import StorageSide
from feedbench.engine.system import limits, linux
from feedbench.engine.system.cgroup import Cgroup
from feedbench.engine.telemetry import counter_page, rank_messages
from feedbench.engine.telemetry.operations import Operations
from feedbench.engine.telemetry.protocol import FromProbe, Orders, Reported, decoder
from feedbench.engine.telemetry.rank_messages import Assignment, Exited, Failed, Finished, Hello, Measured, Report
from feedbench.engine.telemetry.samples import Death, RankSample, Stack

_LATENCY_EVERY = 4


class OwnRanks:
    def __init__(
        self,
        assignment: Assignment,
        orders: Orders,
        listener: socket.socket,
        host: HostCounters,
        poller: zmq.Poller,
        send: Callable[[FromProbe], None],
    ) -> None:
        self._group = jobs.assigned_group(assignment)
        self.cache_dir = self._group.cache_dir
        self._name, self._host, self._poller, self._send = orders.host, host, poller, send
        self._listener = listener
        assignment.environment |= launcher.rank_variables(self._group.placement.launching)
        self._expected = self._group.placement.ranks_of(orders.host)
        assignment.ranks_here = len(self._expected)
        self._welcoming = msgspec.msgpack.encode(assignment)
        self.usable_cpus: float | None = None
        self._links: dict[int, socket.socket] = {}
        self._by_link: dict[int, OwnRank] = {}
        self._ranks: dict[int, OwnRank] = {}
        # A launcher may bind each rank to CPUs of its own.
        self._cpus: set[int] = set()
        self._operations = OperationCounter(self._group.target.backend.operations)
        self.storage_side = StorageSide(self._group.target.mount.point) if self._group.target.mount else None
        self._turn = 0
        self._held: list[Reported] = []
        poller.register(listener.fileno(), zmq.POLLIN)

    def cgroups(self) -> list[Cgroup | None]:
        return [rank.cgroup for rank in self._ranks.values()]

    def written_folders(self) -> list[str]:
        return (
            [self._group.data_folder]
            if self._group.lacking_bytes is not None and self._group.target.backend.is_mounted
            else []
        )

    def stack_taker(self, number: int) -> Callable[[], Stack] | None:
        rank = self._ranks.get(number)
        return rank.take_stack if rank and not rank.end else None

    def serve(self, ready: Container[object]) -> None:
        for fd in [fd for fd in self._links if fd in ready]:
            self._receive(fd)
        if self._listener.fileno() in ready:
            link, _ = self._listener.accept()
            if not linux.is_same_user(link):
                link.close()
                return
            self._links[link.fileno()] = link
            self._poller.register(link.fileno(), zmq.POLLIN)

    def sample(self) -> list[RankSample]:
        self._pass_on()
        samples = []
        # Flags of the user's may have made the launcher deal the ranks in another way.
        as_planned = all(number in self._expected for number in self._ranks)
        for number in self._expected if as_planned else sorted(self._ranks):
            rank = self._ranks.get(number)
            if rank and (stat := rank.look()) and stat.ended and stat.wait_status:
                # With a thread stuck in the kernel, a killed rank never ends for its keeper.
                self._died(rank, code=os.waitstatus_to_exitcode(stat.wait_status))
            for pid, worker in rank.workers.items() if rank else ():
                # A rank that waits in the sync cannot notice it.
                if rank and worker.ended and worker.wait_status and not rank.finished:
                    self._died(rank, code=os.waitstatus_to_exitcode(worker.wait_status), worker=pid)
            samples.append(rank.sample() if rank else RankSample(number))
        return samples

    def start(self) -> None:
        """Tell the ranks of a mix when to start. Each host counts from the signal, so their clocks need not agree."""
        after_s = self._group.mixing.start_after_s if self._group.mixing else 0
        at_ns = time.monotonic_ns() + round(after_s * 1e9)
        for rank in self._ranks.values():
            rank.page.words[counter_page.START_AT] = at_ns

    def let_go(self, grace_s: float) -> None:
        """Have the keepers ask their ranks to end, and wait until they have, for `grace_s` at most."""
        for link in self._links.values():
            link.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + grace_s
        for rank in self._ranks.values():
            while (stat := rank.look()) and not (stat.ended or stat.stopped) and time.monotonic() < deadline:
                time.sleep(0.02)

    def operations(self) -> Operations:
        return self._operations.since_last(self._ranks.values())

    def latencies(self, of_all: bool) -> dict[int, dict[int, int]]:
        """Return the histograms of a few ranks each time, in turn, or of all."""
        self._turn = (self._turn + 1) % _LATENCY_EVERY
        due = (rank for rank in self._ranks.values() if of_all or rank.number % _LATENCY_EVERY == self._turn)
        return {rank.number: rank.latencies() for rank in due}

    def _receive(self, fd: int) -> None:
        link, rank = self._links[fd], self._by_link.get(fd)
        try:
            data = link.recv(rank_messages.MAX_BYTES)
        except ConnectionResetError:
            data = b""
        report = decoder(Report).decode(data) if data else None
        if report is None:
            self._poller.unregister(fd)
            self._links.pop(fd).close()
            self._by_link.pop(fd, None)
        if isinstance(report, Hello):
            self._welcome(link, report)
        elif rank is None:
            return
        elif report is None:
            self._died(rank)
        elif isinstance(report, Failed):
            self._died(rank, failed=report)
        elif isinstance(report, Exited) and report.worker:
            self._died(rank, code=report.code, worker=report.worker)
        elif isinstance(report, Exited):
            if report.code or not rank.finished:
                self._died(rank, code=report.code)
            rank.end = rank.end or "done"
        else:
            rank.finished |= isinstance(report, Finished)
            self._held.append(Reported(rank.number, report))
            if not isinstance(report, Measured) or report.urgent:
                self._pass_on()

    def _pass_on(self) -> None:
        for reported in self._held:
            self._send(reported)
        self._held.clear()

    def _welcome(self, link: socket.socket, hello: Hello) -> None:
        page_fd = counter_page.create()
        rank = self._by_link[link.fileno()] = self._ranks[hello.rank] = OwnRank(hello, self._group, page_fd)
        rank.cgroup = self._host.cgroup_of(rank.pid)
        with contextlib.suppress(ProcessLookupError):
            self._cpus |= os.sched_getaffinity(rank.pid)
            self.usable_cpus = limits.usable_cpus(rank.pid, self._cpus).usable
        # If the rank is gone already, its socket says so next.
        with contextlib.suppress(OSError):
            socket.send_fds(link, [self._welcoming], [page_fd, rank.stacks_fd])
        os.close(page_fd)

    def _died(
        self, rank: OwnRank, code: int | None = None, failed: Failed | None = None, worker: int | None = None
    ) -> None:
        if rank.end:
            return
        rank.end, killed = "dead", not failed and code in (None, -signal.SIGKILL)
        death = Death(
            rank=rank.number,
            host=self._name,
            pid=worker or rank.pid,
            worker=bool(worker),
            signal=-code if code and code < 0 else None,
            exit_code=code if code is not None and code >= 0 else None,
            oom_evidence=self._host.oom_evidence(rank.cgroup) if killed else None,
            last_file=rank.last_file(),
            rss_bytes=rank.resident.total if rank.resident and not worker else None,
            stack=rank.written_stack(),
        )
        if failed:
            death = msgspec.structs.replace(death, **msgspec.structs.asdict(failed))
        self._send(death)
