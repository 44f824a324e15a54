"""One rank of a watched job: a group of processes, summed into the same sample that our own ranks give."""

import time
from collections.abc import Mapping, Sequence

from feedbench.engine.telemetry.samples import RankSample, Request, State, Times, Workers
from feedbench.engine.watch import tracking
from feedbench.engine.watch.process_tree import Process

# The counters of `feedbench.track`, by pid.
Tracked = Mapping[int, Sequence[int]]

# A rank's work is done by what these start.
_WRAPPERS = {"sh", "bash", "dash", "zsh", "time", "timeout", "sudo", "uv", "make", "strace", "perf", "nsys"}


class WatchedRank:
    def __init__(self, number: int, members: list[Process], from_now: bool) -> None:
        self.number, self.members = number, members
        self.top = members[0]
        self.end: State | None = None
        self.latest = RankSample(number)
        self._counted = [0.0] * 5
        self._base = self._sums() if from_now else self._counted

    @property
    def main(self) -> Process:
        return next((member for member in self.members if member.stat.name not in _WRAPPERS), self.members[0])

    @property
    def workers(self) -> list[Process]:
        main = self.main
        return [member for member in self.members if member is not main and member.stat.name not in _WRAPPERS]

    def sample(self, tracked: Tracked) -> RankSample:
        # A worker's counters pass to its parent when it ends, a moment after they go, and never come back to an orphan.
        self._counted = list(map(max, self._counted, self._sums()))
        read, written, fetched, faulted, cpu_s = (
            now - base for now, base in zip(self._counted, self._base, strict=True)
        )
        main, now = self.main, time.monotonic()
        resident = [member.resident for member in self.members if member.resident]
        waits = {wait: since for member in self.members for wait, since in member.waits.items()}
        oldest = min(waits, key=waits.__getitem__, default=None)
        visible = any(member.io for member in self.members)
        sample = RankSample(
            rank=self.number,
            pid=main.pid,
            state="stopped" if main.stat.stopped else "io-wait" if waits or main.stat.state == "D" else "running",
            read_bytes=int(read) if visible else None,
            written_bytes=int(written) if visible else None,
            fetched_bytes=int(fetched) if visible else None,
            faulted_bytes=int(faulted),
            rss_bytes=sum(memory.total for memory in resident) if resident else None,
            private_bytes=sum(memory.total - memory.mapped for memory in resident) if resident else None,
            cpu_s=cpu_s,
            spinning=main.spin.spinning,
            flushing=any(wait.flush for wait in waits),
            oldest_request=Request(oldest.file, now - waits[oldest], blocked=True) if oldest else None,
        )
        if workers := self.workers:
            stopped = next((worker.pid for worker in workers if worker.stat.stopped), None)
            sample.workers = Workers(len(workers), sum(worker.stat.cpu_s for worker in workers), stopped)
        if words := next((tracked[member.pid] for member in self.members if member.pid in tracked), None):
            since = words[tracking.WAITING_SINCE]
            sample.step, sample.epoch = words[tracking.STEPS], words[tracking.EPOCHS] or None
            sample.times = Times((words[tracking.WAITED_NS] + (time.monotonic_ns() - since if since else 0)) / 1e9)
            if sample.state == "running":
                sample.state = "io-wait" if since else "computing"
        self.latest = sample
        return sample

    def last_sample(self, tracked: Tracked) -> RankSample:
        old = self.latest
        words = tracked.get(old.pid or 0)
        return RankSample(
            self.number,
            old.pid or self.top.pid,
            self.end or "done",
            step=words[tracking.STEPS] if words else old.step,
            epoch=old.epoch,
            read_bytes=old.read_bytes,
            written_bytes=old.written_bytes,
            times=old.times,
        )

    def _sums(self) -> list[float]:
        io = [member.io for member in self.members if member.io]
        return [
            *(sum(counters[field] for counters in io) for field in range(3)),
            sum(member.faulted_bytes for member in self.members),
            sum(member.stat.cpu_s for member in self.members),
        ]
