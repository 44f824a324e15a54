"""A rank's side of its probe: the plan comes in, counters and reports go out."""

import contextlib
import math
import os
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from feedbench.engine.io.problems import FileProblem
from feedbench.engine.io.session import Session
from feedbench.engine.plan.group import Group
from feedbench.engine.storage.base import Caller, Parts, Store
from feedbench.engine.storage.target import Target
from feedbench.engine.system import linux, procfs
from feedbench.engine.telemetry import counter_page, latency, rank_messages
from feedbench.engine.telemetry.counter_page import CounterPage
from feedbench.engine.telemetry.rank_messages import Assignment, Exited, Failed, Finished, Measured, Report
from feedbench.engine.telemetry.work_times import Burst
from feedbench.workloads.errors import Refusal

_START_POLL_S = 0.01


class Failure(Exception):
    """One that is already in the probe's terms."""

    def __init__(self, report: Failed | Exited) -> None:
        self.report = report


class Link:
    def __init__(self, probe: socket.socket, rank: int, group_of: Callable[[Assignment], Group]) -> None:
        self._probe, self._rank = probe, rank
        message, fds, _, _ = socket.recv_fds(probe, rank_messages.MAX_BYTES, 2)
        if not message:
            os._exit(1)
        assignment = msgspec.msgpack.decode(message, type=Assignment)
        linux.set_variables(assignment.environment)
        self.group = group_of(assignment)
        self.page = CounterPage(fds[0])
        self.stacks_fd = fds[1]
        self.ranks_here = assignment.ranks_here

    def store(self) -> Store:
        """Return the storage, for what is not measured."""
        return self.group.target.store(Caller(self._rank, self.ranks_here, self.page))

    def session(
        self, path: str, engine: str = "threads", parts: Parts | None = None, target: Target | None = None
    ) -> Session:
        """Open a folder for the I/O that is measured, on the group's target unless another is given."""
        group, cache = self.group, None
        if group.cache_dir and group.cache_bytes:
            from feedbench.engine.storage.cache.shared_cache import Cache

            cache = Cache(group.cache_dir, group.cache_bytes)
        caller = Caller(self._rank, self.ranks_here, self.page, parts or Parts())
        path_of = partial(group.file_path, self._rank)
        return Session(target or group.target, caller, path, path_of, self.failures_reported, engine, cache)

    def send(self, report: Report) -> None:
        self._probe.send(msgspec.msgpack.encode(report))

    def report(self, measured: Struct, urgent: bool = True) -> None:
        """Pass something to the job's collector in the supervisor."""
        self.send(Measured(msgspec.msgpack.encode(measured), urgent))

    def wait_for_start(self) -> None:
        """In a mix, wait until this group is to start. A load calls this when its set-up is done."""
        if self.group.mixing and not self.page.words[counter_page.START_AT]:
            self.page.enter(counter_page.WAITING)
            while not self.page.words[counter_page.START_AT]:
                time.sleep(_START_POLL_S)
            time.sleep(max(0, -self._since_start_s()))
            self.page.enter(counter_page.RUNNING)

    def left_s(self) -> float:
        """Return how long the group may go on. Only a mix sets a limit."""
        return self.group.mixing.span_s - self._since_start_s() if self.group.mixing else math.inf

    def is_over(self) -> bool:
        return self.left_s() < 0

    @contextlib.contextmanager
    def burst(self, kind: str) -> Iterator[None]:
        """Mark a piece of work between two pauses, so that a mix knows when the other groups had this beside them."""
        start_s, before = self._since_start_s(), self._moved_bytes()
        yield
        if self.group.mixing:
            self.send(Burst(kind, start_s, self._since_start_s(), self._moved_bytes() - before))

    def _since_start_s(self) -> float:
        return (time.monotonic_ns() - self.page.words[counter_page.START_AT]) / 1e9

    def _moved_bytes(self) -> int:
        return self.page.total(counter_page.READ_BYTES) + self.page.total(counter_page.WRITTEN_BYTES)

    def fetched(self, since: int | None = 0) -> int | None:
        """Return what the kernel has counted as fetched from storage for this rank and its workers."""
        now = procfs.fetched([os.getpid(), *self._workers()])
        return None if now is None or since is None else now - since

    def cpu_s(self) -> float:
        """Return the CPU time that this rank and its workers have used."""
        return time.process_time() + sum(stat.cpu_s for pid in self._workers() if (stat := procfs.stat(pid)))

    def _workers(self) -> set[int]:
        if not self.group.uses_torch:
            return set()
        return {slot[counter_page.PID] for slot in self.page.slots()} - {0, os.getpid()}

    def finished(self, wall_s: float, **more: Any) -> Finished:
        used = os.times()
        return Finished(
            wall_s=wall_s,
            busy_s=self.page.total(counter_page.BUSY_NS) / 1e9,
            user_share=used.user / (used.user + used.system),
            read_bytes=self.page.total(counter_page.READ_BYTES),
            written_bytes=self.page.total(counter_page.WRITTEN_BYTES),
            retries=self.page.words[counter_page.RETRIES],
            latency=latency.sparse(self.page.requests),
            cache=counter_page.cache_use(self.page.slots()) if self.group.cache_dir else None,
            **more,
        )

    @contextlib.contextmanager
    def failures_reported(self) -> Iterator[None]:
        """Report any failure, and end the rank at once. Exit handlers would wait in MPI for the other ranks."""
        failed: Failed | Exited
        try:
            yield
            return
        except FileProblem as problem:
            failed = Failed(error=str(problem), errno=problem.errno, file=problem.path)
        except Failure as failure:
            failed = failure.report
        except Refusal as refusal:
            failed = Failed(error=str(refusal).removesuffix("."))
        except BaseException as error:
            stack = traceback.format_exc()[-rank_messages.MAX_BYTES // 8 :]
            failed = Failed(error=f"{type(error).__name__}: {error}"[:1000], stack=stack)
        with contextlib.suppress(OSError):
            self.send(failed)
        os._exit(1)
