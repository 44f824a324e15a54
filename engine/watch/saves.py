"""Notice when a process saves: a burst of writes to files, which is timed more finely than by the ticks."""

import os
import time
from dataclasses import dataclass, field

from feedbench.engine.system.procfs import Io
from feedbench.engine.telemetry.samples import Save
from feedbench.engine.watch import descriptors, sleeps
from feedbench.engine.watch.byte_counts import NOTHING, less, total
from feedbench.engine.watch.process import Process
from feedbench.workloads.units import KIB, MIB

# Less than this between two looks is a log, and less than the second in all is no checkpoint.
_WRITING_BYTES, _LEAST_BYTES = 64 * KIB, MIB
_OVER_AFTER_S = 1
# A process that writes much, but to no file, is asked for its files only this often.
_ASK_EVERY_S = 0.5


@dataclass
class _Writer:
    io: Io
    looked_at: float
    asked_at: float = 0
    written_to: dict[str, int] = field(default_factory=dict)
    # The counters of its children that have ended, which pass to it when it waits for them.
    due: Io = NOTHING
    # Of the burst that is under way.
    began_at: float | None = None
    wrote_at: float = 0
    bytes: int = 0
    paths: set[str] = field(default_factory=set)


class Saves:
    def __init__(self, cache_dir: str | None) -> None:
        self._cache_dir = cache_dir
        self._writers: dict[Process, _Writer] = {}
        self._ended: list[tuple[Save, float]] = []
        # Where the latest went, and who has saved.
        self.folder: str | None = None
        self.savers: set[Process] = set()

    def look(self, process: Process, io: Io | None) -> None:
        now = time.monotonic()
        if not io:
            return
        writer = self._writers.get(process) or self._writers.setdefault(process, _Writer(io, now))
        (before, writer.io), (then, writer.looked_at) = (writer.io, io), (writer.looked_at, now)
        change = less(io, before)
        if writer.due.written and change.written >= writer.due.written:
            change, writer.due = less(change, writer.due), NOTHING
        written, dirtied = change.written, change.dirtied
        paths = self._growing_files(process, writer) if written > _WRITING_BYTES else []
        if paths or dirtied > _WRITING_BYTES or (writer.paths and written > _WRITING_BYTES):
            # It began and ended somewhere between two looks.
            writer.began_at = writer.began_at or (then + now) / 2
            writer.wrote_at = now if paths else (then + now) / 2
            writer.bytes += written if paths or writer.paths else dirtied
            writer.paths.update(paths)
            self.savers.add(process)
        elif writer.began_at and sleeps.of_thread(process.pid, process.pid).writes:
            writer.wrote_at = now
        elif now - writer.wrote_at > _OVER_AFTER_S:
            self._end(writer)

    def forget(self, process: Process) -> None:
        self.look(process, process.io)
        self.savers.discard(process)
        for parent in (writer for each, writer in self._writers.items() if each.pid == process.stat.parent):
            parent.due = total([parent.due, process.io])
        if writer := self._writers.pop(process, None):
            self._end(writer)

    def take(self) -> list[Save]:
        ended, self._ended = self._ended, []
        return [Save(save.folder, save.bytes, save.duration_s, time.monotonic() - at) for save, at in ended]

    def _growing_files(self, process: Process, writer: _Writer) -> list[str]:
        if not writer.began_at and writer.looked_at - writer.asked_at < _ASK_EVERY_S:
            return []
        # A log that is merely open must not make a save of what goes into pipes.
        before = (process.descriptors.written_to if process.descriptors else {}) | writer.written_to
        writer.written_to = now = descriptors.look(process.pid).written_to
        paths = [path for path in now if path in writer.paths or abs(now[path] - before.get(path, 0)) > _WRITING_BYTES]
        writer.asked_at = 0 if paths else writer.looked_at
        return paths

    def _end(self, writer: _Writer) -> None:
        folder = os.path.commonpath([os.path.dirname(path) for path in writer.paths]) if writer.paths else None
        cached = self._cache_dir and f"{folder}/".startswith(f"{self._cache_dir}/" if folder else "")
        if writer.began_at and writer.bytes >= _LEAST_BYTES and not cached:
            self.folder = folder or self.folder
            self._ended.append((Save(folder, writer.bytes, writer.wrote_at - writer.began_at, 0), writer.wrote_at))
        writer.began_at, writer.bytes, writer.paths = None, 0, set()
