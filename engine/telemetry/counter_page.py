"""A rank's counter page: 64-bit words in a memfd that the rank stores to and the probe reads.

A store costs no system call and needs nothing else in the rank to work, so the page stays readable
while the rank is stopped, spinning, blocked in the kernel or dead. Times are the host's monotonic clock in ns.
The layout is defined only here: the native engine reads these constants when it is loaded.
"""

import mmap
import os
import threading
from math import log2
from time import monotonic_ns

from feedbench.engine.system import procfs
from feedbench.engine.telemetry import latency
from feedbench.engine.telemetry.samples import CacheUse, ReaderLoad

# The header, which only the rank's main thread writes.
(
    STATE,
    STATE_SINCE,
    EPOCH,
    STEP,
    COMPUTE_NS,
    IO_WAIT_NS,
    SYNC_WAIT_NS,
    IN_AU_WINDOW,
    AU_COMPUTE_NS,
    AU_TOTAL_NS,
    # The two AU counters as they stood when this epoch began, and the sum of the earlier epochs' AU in millionths.
    EARLIER_COMPUTE_NS,
    EARLIER_TOTAL_NS,
    EARLIER_AU,
    SKIPPED_BYTES,
    SLOT_COUNT,
    # Any of its threads may write these two: how many requests were sent again, and whether some may not be counted.
    RETRIES,
    RETRIES_HIDDEN,
    # A bit for each of `ENGINES` that makes its requests, and whether reads are scattered or discarded in the kernel.
    ENGINE_BITS,
    SCATTERS,
    # In a mix, the probe writes here when the rank is to start.
    START_AT,
) = range(20)
ENGINES = ("io_uring", "threads", "obstore", "python", "http")
HTTP_BIT = 1 << ENGINES.index("http")
STARTING, COMPUTING, IO_WAIT, SYNC_WAIT, RUNNING, FLUSHING, DONE, RESTING, WAITING = range(9)

# A slot, which only its own I/O thread writes. SINCE is 0 while no request is open.
THREAD_ID, FILE, BEGAN, SINCE, READ_BYTES, WRITTEN_BYTES, REQUEST_NS, PID = range(8)
# For a node-local cache.
HITS, MISSES, FETCHED_BYTES, EVICTED_BYTES = range(8, 12)
# When a long request, which fetches or uploads a whole file, last came nearer to its end; and when the last one ended.
ADVANCED, ENDED = range(12, 14)
# When the present operation began, and the time that those before it took.
LAP, BUSY_NS = range(14, 16)
SLOT_WORDS = 16

# The histograms: one of requests, in which a file's first includes opening it, and one for each operation.
REQUESTS, OPEN, READ, WRITE, SYNC, CLOSE, METADATA = range(7)
OPERATIONS = {OPEN: "open", READ: "read", WRITE: "write", SYNC: "sync", CLOSE: "close", METADATA: "metadata"}
HISTOGRAM_WORDS = 7 * latency.BUCKETS

_HISTOGRAM = 24
_MAX_SLOTS = 1024
_SLOTS = _HISTOGRAM + HISTOGRAM_WORDS
_BYTES = 8 * (_SLOTS + _MAX_SLOTS * SLOT_WORDS)


def create() -> int:
    # Every command reads this module's constants, and only the probe needs ctypes and sockets for it.
    from feedbench.engine.system import linux

    fd = linux.memfd("feedbench-page")
    os.ftruncate(fd, _BYTES)
    return fd


class CounterPage:
    def __init__(self, fd: int) -> None:
        self.words = memoryview(mmap.mmap(fd, _BYTES)).cast("q")
        self.histograms = self.words[_HISTOGRAM:_SLOTS]
        self.requests = self.histograms[: latency.BUCKETS]

    def enter(self, state: int) -> int:
        now = self.words[STATE_SINCE] = monotonic_ns()
        self.words[STATE] = state
        return now

    def count_retry(self) -> None:
        self.words[RETRIES] += 1

    def hide_retries(self) -> None:
        self.words[RETRIES_HIDDEN] = 1

    def retries(self) -> int | None:
        return self.words[RETRIES] or (None if self.words[RETRIES_HIDDEN] else 0)

    def note_engine(self, name: str, scatters: bool = False) -> None:
        self.words[ENGINE_BITS] |= 1 << ENGINES.index(name)
        self.words[SCATTERS] |= scatters

    def new_meter(self) -> "Meter":
        return self.new_meters(1)[0][0]

    def new_meters(self, count: int) -> tuple[list["Meter"], memoryview]:
        """Make several meters, and return them with their slots in one piece."""
        slots = self.words[_SLOTS + self.words[SLOT_COUNT] * SLOT_WORDS :][: count * SLOT_WORDS]
        meters = [Meter(slots[at : at + SLOT_WORDS], self.histograms) for at in range(0, len(slots), SLOT_WORDS)]
        for meter in meters:
            meter.slot[FILE] = -1
        self.words[SLOT_COUNT] += count
        return meters, slots

    def slots(self) -> list[list[int]]:
        words = self.words[_SLOTS : _SLOTS + self.words[SLOT_COUNT] * SLOT_WORDS].tolist()
        return [words[start : start + SLOT_WORDS] for start in range(0, len(words), SLOT_WORDS)]

    def reader_load(self) -> ReaderLoad | None:
        slots = self.slots()
        threads = {(slot[PID], slot[THREAD_ID]) for slot in slots}
        if (wanted_s := procfs.wanted_cpu_s(threads)) is None:
            return None
        each = len(slots) if len(threads) == 1 else 1
        return ReaderLoad(sum(slot[REQUEST_NS] for slot in slots) / 1e9, wanted_s, each)

    def total(self, field: int) -> int:
        return sum(slot[field] for slot in self.slots())


def private_meter() -> "Meter":
    """Return a meter that is on no page, so that nobody else sees what it counts."""
    return Meter(*(memoryview(bytearray(8 * words)).cast("q") for words in (SLOT_WORDS, HISTOGRAM_WORDS)))


def cache_use(slots: list[list[int]]) -> CacheUse:
    return CacheUse(*(sum(slot[field] for slot in slots) for field in (HITS, MISSES, FETCHED_BYTES, EVICTED_BYTES)))


class Meter:
    """Counts and times one thread's requests. A file's first request includes opening it."""

    def __init__(self, slot: memoryview, histograms: memoryview) -> None:
        self.slot, self.histograms = slot, histograms

    def claim(self) -> None:
        self.slot[PID], self.slot[THREAD_ID] = os.getpid(), threading.get_native_id()

    def counting_into(self, histograms: memoryview) -> "Meter":
        """Return this meter for another process, whose additions to the page's histograms would race with others'."""
        return Meter(self.slot, histograms)

    def add(self, field: int, count: int) -> None:
        self.slot[field] += count

    def advancing(self) -> None:
        self.slot[ADVANCED] = monotonic_ns()

    def uploading(self, count: int) -> None:
        """Count bytes that were handed to an upload. `returned` times the upload once it is answered."""
        self.add(WRITTEN_BYTES, count)
        self.advancing()

    def begin(self, file: int) -> None:
        slot = self.slot
        slot[FILE] = file
        slot[BEGAN] = slot[SINCE] = slot[LAP] = monotonic_ns()

    def resume(self) -> None:
        """Begin an operation. The time since the last one was our own."""
        self.slot[LAP] = monotonic_ns()

    def leave_out(self) -> None:
        """Leave the time since the last operation, which was our own, out of the request under way."""
        slot, now = self.slot, monotonic_ns()
        slot[SINCE] += now - slot[LAP]
        slot[LAP] = now

    def lap(self, operation: int) -> int:
        """Count an operation that is back, begin the next, and return the time."""
        slot, now = self.slot, monotonic_ns()
        took, slot[LAP] = now - slot[LAP], now
        slot[BUSY_NS] += took
        self.histograms[operation * latency.BUCKETS + int(log2(took + 1) * latency.BUCKETS_PER_OCTAVE)] += 1
        return now

    def returned(self, field: int, count: int) -> None:
        """Count a request that is back, and begin the next."""
        self.slot[field] += count
        self.answered(READ if field == READ_BYTES else WRITE)

    def answered(self, operation: int) -> None:
        slot, now = self.slot, self.lap(operation)
        took = now - slot[SINCE]
        slot[SINCE] = now
        slot[REQUEST_NS] += took
        self.histograms[int(log2(took + 1) * latency.BUCKETS_PER_OCTAVE)] += 1

    def end(self) -> None:
        self.slot[SINCE], self.slot[ENDED] = 0, monotonic_ns()
