"""Work out what a rank read from files and wrote to files, from kernel counters that also count pipes and sockets."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from feedbench.engine.system import mounts
from feedbench.engine.system.procfs import Io
from feedbench.engine.watch.descriptors import file_system
from feedbench.engine.watch.process import Process
from feedbench.workloads.units import KIB

NOTHING = Io(0, 0, 0, 0)
# A process that moves more than this over TCP in a sample writes to sockets, and not to its pipes.
_NETWORKED_BYTES = 16 * KIB


class _Seen(NamedTuple):
    io: Io
    children_faults: int
    socket_bytes: int
    mapped_bytes: int


def total(counters: Iterable[Io | None]) -> Io:
    return Io(*map(sum, zip(NOTHING, *filter(None, counters), strict=True)))


def less(now: Io, before: Io) -> Io:
    return Io(*(max(0, new - old) for new, old in zip(now, before, strict=True)))


class ByteCounts:
    def __init__(self, members: list[Process], from_now: bool) -> None:
        # The kernel's counters of the whole rank. A process's counters pass to its parent when it ends.
        self.raw = total(member.io for member in members) if from_now else NOTHING
        self._departed = NOTHING
        self._seen = {member: _seen(member) for member in members} if from_now else {}
        self._called = self.fetched = self.written = self.output = self.sockets = self.doubtful = 0
        # For how many more samples the children that a member waits for are known to have fed no pipe.
        self._explained = 0

    @property
    def read(self) -> int:
        """The bytes read. Reads through mmap are only partly seen, but whatever came from storage was read."""
        return max(self._called, self.fetched)

    def member_ended(self, process: Process, members: list[Process]) -> None:
        if not any(member.pid == process.stat.parent for member in members):
            self._departed = total([self._departed, process.io])
        self._explained = 2 if process.descriptors and not _feeds_a_pipe(process, members) else 0

    def add_unseen(self, change: Io) -> None:
        """Count the last moments of a rank, which only its launcher's counters have kept."""
        self._called += change.read
        self.fetched += change.fetched
        self.written += change.dirtied

    def update(self, members: list[Process]) -> None:
        # An ended member's counters reach its parent a moment after they have gone.
        raw = Io(*map(max, self.raw, total([self._departed, *(member.io for member in members)])))
        change, self.raw = less(raw, self.raw), raw
        before, self._seen = self._seen, {member: _seen(member) for member in members}
        piped = unseen = to_other_files = 0
        for member, now in self._seen.items():
            old = before.get(member) or _Seen(NOTHING, 0, 0, 0)
            if now == old:
                continue
            self._called += now.mapped_bytes - old.mapped_bytes
            self.sockets += (networked := now.socket_bytes - old.socket_bytes)
            unstored = max(0, now.io.written - old.io.written - (now.io.dirtied - old.io.dirtied))
            if not unstored or networked > _NETWORKED_BYTES:
                continue
            if now.children_faults != old.children_faults:
                unseen += 0 if self._explained else unstored
            elif _feeds_a_pipe(member, members):
                piped += unstored
            elif _writes_uncounted_files(member):
                to_other_files += unstored
        # What one member writes into a pipe, another reads from it.
        most = min(change.read, max(0, change.written - change.dirtied))
        piped = min(piped, most)
        unseen = min(unseen, most - piped)
        self._called += change.read - piped - unseen
        self.doubtful += unseen
        self.fetched += change.fetched
        self.written += change.dirtied + to_other_files
        self.output += change.written
        self._explained = max(0, self._explained - 1)


def _seen(process: Process) -> _Seen:
    return _Seen(process.io or NOTHING, process.stat.children_faults, process.socket_bytes, process.mapped_bytes)


def _feeds_a_pipe(process: Process, members: list[Process]) -> bool:
    ends = process.descriptors.pipes_written if process.descriptors else set()
    return any(other.descriptors and ends & other.descriptors.pipes_read for other in members if other is not process)


def _writes_uncounted_files(process: Process) -> bool:
    written = process.descriptors.written if process.descriptors else ()
    return any(file_system(os.path.dirname(path)) not in mounts.COUNTS_IO for path in written)
