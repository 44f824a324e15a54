"""One rank of a watched job: a group of processes, summed into the same sample that our own ranks give."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence

from feedbench.engine.telemetry.samples import Outside, RankSample, Request, State, Times, Workers
from feedbench.engine.watch import tracking
from feedbench.engine.watch.byte_counts import ByteCounts
from feedbench.engine.watch.process import BUSY_S, Process
from feedbench.engine.watch.rereads import Rereads
from feedbench.engine.watch.servers import Servers
from feedbench.engine.watch.time_use import TimeUse
from feedbench.engine.watch.wait_chains import Chain, Follower
from feedbench.workloads.units import KIB

# The counters of `feedbench.track`, by pid.
Tracked = Mapping[int, Sequence[int]]

# A rank's work is done by what these start.
_WRAPPERS = {"sh", "bash", "dash", "zsh", "busybox", "time", "timeout", "sudo", "uv", "make", "strace", "perf", "nsys"}
# In CPU seconds per sample.
_IDLE = 0.05
# A rank that has read less in a sample may be stuck, so its wait is followed afresh.
_READING_BYTES = 16 * KIB


class WatchedRank:
    def __init__(self, number: int, members: list[Process], from_now: bool, servers: Servers) -> None:
        self.number, self.members, self._servers = number, members, servers
        self.top = members[0]
        self.end: State | None = None
        self.latest = RankSample(number)
        self.counts, self.rereads = ByteCounts(members, from_now), Rereads()
        self._base = self._counted = self._sums() if from_now else [0.0, 0.0]
        # Whether the kernel shows its reads, and whether it counts those from storage on the file system in use.
        self._visible, self.storage_counted = False, True
        # Its memory has been measured at least once.
        self.measured = False
        self.time_use = TimeUse()
        self._chain: Chain | None = None
        self._by_server: Counter[str] = Counter()

    @property
    def main(self) -> Process:
        """Its first Python that is no launcher of another, or else its first process that is no wrapper."""
        pythons = [member for member in self.members if member.is_python]
        working = (member for member in pythons if not any(map(member.launches, pythons)))
        others = (member for member in self.members if member.program not in _WRAPPERS)
        return next(working, None) or next(others, self.members[0])

    @property
    def workers(self) -> list[Process]:
        later = self.members[self.members.index(self.main) + 1 :]
        return [member for member in later if member.program not in _WRAPPERS]

    def follow_wait(self) -> Chain:
        main = self.main
        if (chain := Follower(self.members, self._servers).chain(main)).first == "held" and not main.stat.stopped:
            # It is paused for its stack.
            return self._chain or chain
        self._chain = chain
        if chain.ending == "server" and any(link.kind == "pipe" for link in chain.links):
            last = chain.links[-1]
            if any(member.pid == last.pid and not member.is_python for member in self.members):
                self.counts.downloads = True
                self._by_server.setdefault(str(last.target), 0)
        return chain

    def count_sockets(self) -> None:
        for member in (each for each in self.members if each.descriptors and each.descriptors.sockets):
            for server, count in self._servers.count(member).items():
                self._by_server[str(server)] += count
                self.counts.received += count

    def member_ended(self, process: Process) -> None:
        if process is self.top:
            self._count()
            self.members = []
        else:
            self.counts.member_ended(process, self.members)
            self.members = [member for member in self.members if member is not process]

    def sample(self, tracked: Tracked, file_sizes: Mapping[str, int]) -> RankSample:
        # A worker's counters pass to its parent when it ends, a moment after they go, and never come back to an orphan.
        self._counted = list(map(max, self._counted, self._sums()))
        faulted, cpu_s = (now - base for now, base in zip(self._counted, self._base, strict=True))
        self._count()
        before, used_s = self.latest, cpu_s - (self.latest.cpu_s or 0)
        busy = used_s > BUSY_S or any(member.spin.spinning for member in self.members)
        read, fetched = self.counts.read - (before.read_bytes or 0), self.counts.fetched - (before.fetched_bytes or 0)
        self.rereads.add(read, fetched, busy and self.storage_counted, file_sizes)
        parked = used_s < _IDLE and all(member.still > 1 and member.is_parked() for member in self.members)
        memory = [member.memory() for member in self.members] if self.measured else []
        main, resident = self.main, [member.resident for member in self.members if member.resident]
        if read + self.counts.delivered - before.outside.network_read_bytes < _READING_BYTES:
            self.follow_wait()
        waits = [wait for member in self.members for wait in member.waits]
        requests = [Request(next(iter(sleep.targets), None), for_s, blocked=True) for sleep, for_s in waits]
        if (chain := self._chain) and chain.ending in ("storage", "server"):
            requests.insert(0, Request(chain.links[-1].target, chain.links[-1].for_s, blocked=True))
        sample = RankSample(
            rank=self.number,
            pid=main.pid,
            state="stopped" if main.stat.stopped else "io-wait" if requests or main.stat.uninterruptible else "running",
            faulted_bytes=int(faulted),
            pss_bytes=sum(pss for pss, _ in memory) if memory else None,
            rss_bytes=sum(memory.total for memory in resident) if resident else None,
            # Unmeasured, the largest process stands for all, because its workers share its pages.
            private_bytes=sum(private for _, private in memory)
            or max((each.total - each.mapped for each in resident), default=None),
            cpu_s=cpu_s,
            spinning=main.spin.spinning,
            flushing=any(sleep.flushes for sleep, _ in waits) or bool(chain and chain.last.flushes),
            oldest_request=max(
                requests, key=lambda request: (request.age_s > 1, bool(request.file), request.age_s), default=None
            ),
        )
        if workers := self.workers:
            stopped = next((worker.pid for worker in workers if worker.stat.stopped), None)
            spinning = any(worker.spin.spinning for worker in workers)
            sample.workers = Workers(len(workers), sum(worker.stat.cpu_s for worker in workers), stopped, spinning)
        if words := next((tracked[member.pid] for member in self.members if member.pid in tracked), None):
            since = words[tracking.WAITING_SINCE]
            sample.step, sample.epoch = words[tracking.STEPS], words[tracking.EPOCHS] or None
            sample.times = Times((words[tracking.WAITED_NS] + (time.monotonic_ns() - since if since else 0)) / 1e9)
            if sample.state == "running":
                sample.state = "io-wait" if since else "computing"
        self.latest = self._with_bytes(sample, parked)
        return sample

    def last_sample(self, tracked: Tracked) -> RankSample:
        old = self.latest
        words = tracked.get(old.pid or 0)
        sample = RankSample(
            self.number,
            old.pid or self.top.pid,
            self.end or "done",
            step=words[tracking.STEPS] if words else old.step,
            epoch=old.epoch,
            times=old.times,
        )
        return self._with_bytes(sample, parked=False)

    def _count(self) -> None:
        self.counts.update(self.members)
        self._visible |= any(member.io for member in self.members)

    def _with_bytes(self, sample: RankSample, parked: bool) -> RankSample:
        counts, (activities, moments) = self.counts, self.time_use.take()
        if self._visible:
            sample.read_bytes, sample.written_bytes, sample.fetched_bytes = counts.read, counts.written, counts.fetched
        sample.watched = Outside(
            storage_read_bytes=counts.fetched if self._visible and self.storage_counted else None,
            output_bytes=counts.output,
            socket_bytes=counts.sockets,
            reread_bytes=self.rereads.bytes,
            reread_file=self.rereads.file,
            doubtful_bytes=counts.doubtful,
            parked=parked,
            activities=activities,
            moments=moments,
            waits_on=self._chain.links if self._chain and self.members else (),
            network_read_bytes=counts.delivered,
            server=next((server for server, _ in self._by_server.most_common(1)), None),
        )
        return sample

    def _sums(self) -> list[float]:
        return [sum(member.faulted_bytes for member in self.members), sum(member.stat.cpu_s for member in self.members)]
