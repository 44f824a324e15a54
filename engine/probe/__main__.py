"""Started by the supervisor: python -m feedbench.engine.probe, with `Orders` on standard input."""

import contextlib
import os
import random
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

import msgspec
import zmq

from feedbench.engine.probe import host
from feedbench.engine.probe.host import HostCounters
from feedbench.engine.probe.own_ranks import OwnRanks
from feedbench.engine.probe.stacks import StackTaker
from feedbench.engine.probe.storage_checks import CacheWatcher, ForeignReader, SpaceWatcher
from feedbench.engine.probe.watched_ranks import WatchedRanks
from feedbench.engine.system import cgroup, linux, procfs
from feedbench.engine.system.time_scale import TICK_S
from feedbench.engine.telemetry import protocol
from feedbench.engine.telemetry.protocol import (
    End,
    FromProbe,
    Orders,
    ProbeReady,
    Sample,
    Sampled,
    Start,
    TakeStacks,
    ToProbe,
    Unable,
    Watch,
)
from feedbench.engine.telemetry.rank_messages import Assignment
from feedbench.workloads.errors import Refusal

_STDIN = 0
# A job's first seconds are when its ranks appear, and when some die before a tick could see them.
_EAGER_S, _EAGER_PERIOD_S = 5, 0.05
_GLANCE_PERIOD_S = 0.12


class Probe:
    def __init__(self, orders: Orders) -> None:
        self._orders, self._sockets_dir = orders, Path(orders.sockets_dir)
        self._started = self._glance_at = time.monotonic()
        self._host, self._spaces, self._stacks = HostCounters(), SpaceWatcher(), StackTaker()
        self._ranks: OwnRanks | WatchedRanks | None = None
        self._cache: CacheWatcher | None = None
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(linux.ranks_address(orders.sockets_dir))
        self._listener.listen(socket.SOMAXCONN)
        self._supervisor = protocol.new_socket(zmq.DEALER)
        # No limit: a report must not be dropped, and a busy supervisor must not hold the probe up.
        self._supervisor.sndhwm = 0
        if keys := orders.keys:
            self._supervisor.curve_serverkey = keys.server.encode()
            self._supervisor.curve_publickey = keys.public.encode()
            self._supervisor.curve_secretkey = keys.secret.encode()
        # The same after a reconnection.
        self._supervisor.routing_id = orders.host.encode()
        self._supervisor.ipv6 = "[" in orders.endpoint
        self._supervisor.connect(orders.endpoint)
        self._poller = zmq.Poller()
        self._poller.register(self._supervisor, zmq.POLLIN)
        # Standard input is a pipe that only the supervisor holds, so it ends when the supervisor does.
        self._poller.register(_STDIN, zmq.POLLIN)

    def run(self) -> None:
        self._send(ProbeReady(host.facts(self._orders.host)))
        heard_at = time.monotonic()
        while True:
            wait_s = 2 * TICK_S
            if isinstance(self._ranks, WatchedRanks):
                wait_s = self._between_ticks(self._ranks)
            ready = dict(self._poller.poll(int(1000 * wait_s)))
            if _STDIN in ready:
                if self._orders.run_dir:
                    shutil.rmtree(self._sockets_dir, ignore_errors=True)
                return
            if self._ranks:
                self._ranks.serve(ready)
            if self._supervisor in ready:
                heard_at = time.monotonic()
                try:
                    if not self._obey():
                        return
                except Refusal as refusal:
                    self._send(Unable(str(refusal)))
            # Behind a cut link, the pipe's end never arrives. Until the job starts, there is no word to wait for.
            elif self._orders.keys and time.monotonic() - heard_at > self._orders.give_up_s * (1 if self._ranks else 3):
                return

    def _between_ticks(self, ranks: WatchedRanks) -> float:
        """Do what is due, and return how long to wait. Looks at even intervals could always meet one part of a step."""
        if (now := time.monotonic()) >= self._glance_at:
            ranks.glance()
            self._glance_at = now + random.uniform(0.4, 1.6) * _GLANCE_PERIOD_S
        if now - self._started > _EAGER_S:
            return self._glance_at - now + 0.001
        ranks.discover()
        return _EAGER_PERIOD_S

    def close(self) -> None:
        if isinstance(self._ranks, WatchedRanks):
            self._ranks.close()

    def _obey(self) -> bool:
        match protocol.decoder(ToProbe).decode(self._supervisor.recv()):
            case Assignment() as assignment:
                self._ranks = OwnRanks(assignment, self._orders, self._listener, self._host, self._poller, self._send)
                self._cache = CacheWatcher(folder, None) if (folder := self._ranks.cache_dir) else None
            case Watch() as watch:
                self._ranks = WatchedRanks(watch, self._orders, self._host, self._poller, self._send)
                root = None if self._orders.keys else procfs.stat(watch.pid)
                started_unix_s = time.time() - (procfs.uptime_s() - root.started_s if root else 0)
                reader = ForeignReader(started_unix_s, watch.cache_bytes)
                self._cache = CacheWatcher(watch.cache_dir, reader) if watch.cache_dir else None
            case TakeStacks(numbers) if self._ranks:
                for take in filter(None, map(self._ranks.stack_taker, numbers)):
                    self._stacks.ask(take)
            case Start() if isinstance(self._ranks, OwnRanks):
                self._ranks.start()
            case Sample(closely):
                self._send(self._sample(last=False, closely=closely))
            case End(stopped, grace_s):
                if stopped and isinstance(self._ranks, WatchedRanks):
                    self._ranks.end_marked()
                sampled = self._sample(last=True)
                if grace_s and isinstance(self._ranks, OwnRanks):
                    self._ranks.let_go(grace_s)
                self._send(sampled)
                self._supervisor.close(linger=1000)
                zmq.Context.instance().term()
                return False
        return True

    def _sample(self, last: bool, closely: bool = False) -> Sampled:
        for stack in self._stacks.taken():
            self._send(stack)
        clock_s, ranks = time.monotonic() - self._started, self._ranks
        sample = self._host.sample(self._orders.host, clock_s)
        if isinstance(ranks, WatchedRanks):
            sample.ranks, sample.files, sample.saves = ranks.sample(closely), ranks.files, ranks.saves.take()
        elif ranks:
            sample.ranks, sample.usable_cpus = ranks.sample(), ranks.usable_cpus
            if ranks.storage_side:
                ranks.storage_side.add_to(sample)
        self._host.age_oom_kills()
        if ranks:
            sample.memory = cgroup.nearest_limit(ranks.cgroups())
        if ranks and not last:
            sample.spaces = self._spaces.sample([*ranks.written_folders(), *filter(None, [self._orders.run_dir])])
        if self._cache:
            sample.cache = self._cache.sample(clock_s, last)
        if isinstance(ranks, OwnRanks):
            return Sampled(sample, last, ranks.latencies(last), ranks.operations())
        return Sampled(sample, last)

    def _send(self, message: FromProbe) -> None:
        self._supervisor.send(protocol.encode(message))


if __name__ == "__main__":
    # Each rank takes three descriptors, and each watched process one.
    linux.raise_limits()
    with contextlib.suppress(PermissionError):
        os.setpgid(0, 0)
    with contextlib.closing(Probe(msgspec.json.decode(sys.stdin.buffer.readline(), type=Orders))) as probe:
        probe.run()
    # Storage checks and py-spy may still be out, and share only this process group with us.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(os.getpid(), signal.SIGTERM)
