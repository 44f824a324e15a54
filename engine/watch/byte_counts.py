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
# A process that sends more than this over TCP in a sample writes to sockets, and not to its pipes.
_NETWORKED_BYTES = 16 * KIB


class _Seen(NamedTuple):
    io: Io
    children_faults: int
    sent_bytes: int
    received_bytes: int
    mapped_bytes: int
    faulted_bytes: int
    delivered_bytes: int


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
        # What servers sent: as its connections show it, and as it came from children that lived too briefly for that.
        self.received = self._piped_in = 0
        # A child of it has been seen to pass a server's answer into a pipe, as `curl` does.
        self.downloads = False
        # For how many more samples the children that a member waits for are known to have fed no pipe.
        self._explained = 0
        # The members that read a download from a pipe, and for how many more samples they are taken to.
        self._downloading: dict[int, int] = {}

    @property
    def read(self) -> int:
        """The bytes read. Reads through mmap are only partly seen, but whatever came from storage was read."""
        return max(self._called, self.fetched)

    @property
    def delivered(self) -> int:
        return max(self.received, self._piped_in)

    def member_ended(self, process: Process, members: list[Process]) -> None:
        if not any(member.pid == process.stat.parent for member in members):
            self._departed = total([self._departed, process.io])
        # What a download has passed on is exact, and its connection was last seen a while ago.
        if process.io and _pipes_a_download(process):
            self.downloads = True
            self.received += max(0, process.io.written - process.delivered_bytes)
        fed_nothing = process.descriptors and not self.downloads and not _feeds_a_pipe(process, members)
        self._explained = 2 if fed_nothing else 0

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
        self._downloading = {pid: left - 1 for pid, left in self._downloading.items() if left}
        self._downloading |= {_reader_of(member, members): 1 for member in members if _pipes_a_download(member)}
        piped = unseen = from_children = to_other_files = from_sockets = 0
        for member, now in self._seen.items():
            old = before.get(member) or _Seen(NOTHING, 0, 0, 0, 0, 0, 0)
            if now == old:
                continue
            read = max(0, now.io.read - old.io.read)
            self._piped_in += read * (member.pid in self._downloading)
            if not member.remaps:
                self._called += now.mapped_bytes - old.mapped_bytes
            elif now.io.fetched == old.io.fetched:
                self.doubtful += now.faulted_bytes - old.faulted_bytes
            sent, received = now.sent_bytes - old.sent_bytes, now.received_bytes - old.received_bytes
            self.sockets += sent + received
            # TLS libraries read their sockets as files are read.
            if member.descriptors and not member.descriptors.read:
                from_sockets += min(now.delivered_bytes - old.delivered_bytes, read)
            unstored = max(0, now.io.written - old.io.written - (now.io.dirtied - old.io.dirtied))
            if not unstored or sent > _NETWORKED_BYTES:
                continue
            if now.children_faults != old.children_faults:
                unseen += 0 if self._explained else unstored
                from_children += min(unstored, read) * (member.pid not in self._downloading)
            elif _feeds_a_pipe(member, members):
                piped += unstored
            elif _writes_uncounted_files(member):
                to_other_files += unstored
        # What one member writes into a pipe, another reads from it.
        most = min(change.read, max(0, change.written - change.dirtied))
        piped = min(piped, most)
        unseen = min(unseen, most - piped)
        # A download's counters are missing between its end and its parent's wait, while its pipe is still read.
        if not self._downloading or any(member.descriptors and member.descriptors.read for member in members):
            self._called += max(0, change.read - piped - unseen - from_sockets)
        if self.downloads:
            self._piped_in += min(unseen, from_children)
        else:
            self.doubtful += unseen
        self.fetched += change.fetched
        self.written += change.dirtied + to_other_files
        self.output += change.written
        self._explained = max(0, self._explained - 1)


def _seen(process: Process) -> _Seen:
    return _Seen(
        process.io or NOTHING,
        process.stat.children_faults,
        process.sent_bytes,
        process.received_bytes,
        process.mapped_bytes,
        process.faulted_bytes,
        process.delivered_bytes,
    )


def _feeds_a_pipe(process: Process, members: list[Process]) -> bool:
    ends = process.descriptors.pipes_written if process.descriptors else set()
    return any(other.descriptors and ends & other.descriptors.pipes_read for other in members if other is not process)


def _pipes_a_download(process: Process) -> bool:
    held = process.descriptors
    return bool(
        process.delivered_bytes and not process.is_python and held and held.pipes_written and not process.last_file
    )


def _reader_of(download: Process, members: list[Process]) -> int:
    """Return the pid of the Python that started a download, through a shell or not, or 0 if it reads files too."""
    by_pid, above = {member.pid: member for member in members}, download
    while not above.is_python and above.stat.parent in by_pid:
        above = by_pid[above.stat.parent]
    return above.pid if above.is_python and not (above.descriptors and above.descriptors.read) else 0


def _writes_uncounted_files(process: Process) -> bool:
    written = process.descriptors.written if process.descriptors else ()
    return any(file_system(os.path.dirname(path)) not in mounts.COUNTS_IO for path in written)
