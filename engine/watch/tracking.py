"""`feedbench.track`: a training loop's steps and its wait for data, in a small file that a probe reads.

This runs inside other people's jobs, so it imports nothing heavy and never raises on its own account.
"""

import mmap
import os
from collections.abc import Iterable, Iterator
from time import monotonic_ns
from typing import TypeVar

Batch = TypeVar("Batch")

FOLDER_VARIABLE = "FEEDBENCH_TRACK_DIR"
# Tells a watched job's ranks from others on a host. Open MPI passes on only the names that begin like this.
MARK_VARIABLE = "OMPI_FEEDBENCH_RUN"
# WAITING_SINCE is 0 while the loop's body runs. A job may have another feedbench than its watcher: only add.
STEPS, EPOCHS, WAITED_NS, WAITING_SINCE = range(4)
FILE_BYTES = 64

_counters: dict[int, memoryview] = {}


def track(batches: Iterable[Batch]) -> Iterable[Batch]:
    """Under `feedbench watch`, count each batch as a step and time the wait for it. Otherwise return `batches`."""
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder:
        return batches
    return _SizedTracked(batches, folder) if hasattr(batches, "__len__") else _Tracked(batches, folder)


class _Tracked(Iterable[Batch]):
    """Stands in for the loader, so that a loop behaves the same watched and unwatched."""

    def __init__(self, batches: Iterable[Batch], folder: str) -> None:
        self._batches, self._folder = batches, folder
        self._pass: Iterator[Batch] | None = None

    def __getattr__(self, name: str) -> object:
        if name == "_batches":
            raise AttributeError(name)
        return getattr(self._batches, name)

    def __next__(self) -> Batch:
        self._pass = self._pass or iter(self)
        return next(self._pass)

    def __iter__(self) -> Iterator[Batch]:
        words = _words(self._folder)
        words[EPOCHS] += 1
        try:
            words[WAITING_SINCE] = monotonic_ns()
            for batch in self._batches:
                words[WAITED_NS] += monotonic_ns() - (words[WAITING_SINCE] or monotonic_ns())
                words[WAITING_SINCE] = 0
                yield batch
                # Or the old batch would stay in memory while the next one loads.
                del batch
                words[STEPS] += 1
                words[WAITING_SINCE] = monotonic_ns()
        finally:
            words[WAITING_SINCE] = 0


class _SizedTracked(_Tracked[Batch]):
    def __len__(self) -> int:
        return len(self._batches)  # type: ignore[arg-type]


def _words(folder: str) -> memoryview:
    """Map this process's counters. The file is named by pid, so that a forked child does not count into it."""
    pid = os.getpid()
    if pid not in _counters:
        try:
            with open(os.path.join(folder, str(pid)), "w+b") as file:
                file.write(bytes(FILE_BYTES))
                file.flush()
                _counters[pid] = memoryview(mmap.mmap(file.fileno(), FILE_BYTES)).cast("q")
        except OSError:
            # The watcher is gone, or is on another host. The job goes on uncounted.
            _counters[pid] = memoryview(bytearray(FILE_BYTES)).cast("q")
    return _counters[pid]
