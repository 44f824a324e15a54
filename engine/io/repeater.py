"""Make the requests of a `Pattern`, with many in flight: natively where that is possible, and otherwise in Python."""

import os
import threading
import time
from array import array
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from itertools import pairwise
from time import monotonic_ns
from typing import TYPE_CHECKING

from feedbench.engine.io import engines
from feedbench.engine.io.pattern import CREATING, DELETING, READING, WRITING, Pattern
from feedbench.engine.io.problems import FileProblem
from feedbench.engine.io.session import Session
from feedbench.engine.io.volumes import StripedFiles, Volume
from feedbench.engine.storage.posix import aligned_buffer
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.counter_page import SLOT_WORDS, Meter
from feedbench.workloads import pages
from feedbench.workloads.errors import Damaged
from feedbench.workloads.keys import key

if TYPE_CHECKING:
    from feedbench.engine.io import c_engine

_LONGEST_NAP_S = 0.1
_MOST_RING_BYTES = 64 << 10
_VERBS = {READING: "read", WRITING: "written", CREATING: "written", DELETING: "changed"}


class Requester:
    """One lane's requests, made in Python. Each is timed and counted."""

    def __init__(self, number: int, meter: Meter, buffer: memoryview, volume: Volume) -> None:
        self.number, self.meter, self._buffer, self._volume = number, meter, buffer, volume

    def read(self, offset: int, version: int | None = None, due_ns: int = 0) -> None:
        """Fill the buffer. With a version, raise Damaged unless the bytes are that version's."""
        file, offset_in_file = self._volume.locate(offset)
        self._volume.evict(offset, len(self._buffer))
        self.meter.begin(file)
        if due_ns:
            self.meter.slot[counter_page.SINCE] = due_ns
        self._volume.read(self._buffer, offset, keep=version is not None)
        self.meter.returned(counter_page.READ_BYTES, len(self._buffer))
        self.meter.end()
        if version is not None:
            pages.check(self._buffer, version, offset, offset_in_file)

    def write(self, offset: int, version: int) -> None:
        pages.fill(self._buffer, version, offset)
        self.meter.begin(self._volume.locate(offset)[0])
        self._volume.write(self._buffer, offset)
        self.meter.returned(counter_page.WRITTEN_BYTES, len(self._buffer))
        self.meter.end()

    def on_name(self, operation: int, name: bytes) -> None:
        self.meter.begin(-1)
        self._volume.on_name(operation, name)
        self.meter.answered(counter_page.METADATA)
        self.meter.end()


class Repeater:
    def __init__(self, session: Session, volume: Volume, most_lanes: int, most_bytes: int) -> None:
        """Get ready for so many requests in flight, which have at most so many bytes together."""
        self._session, self.volume, self._most_lanes = session, volume, most_lanes
        self._meters, self._slots = session.lane_meters(most_lanes)
        self._buffers = aligned_buffer(most_bytes, most_bytes)
        # So that no trial pays for the page faults.
        self._buffers[:: pages.PAGE_BYTES] = bytes(most_bytes // pages.PAGE_BYTES)
        self._threads, self._taking = ThreadPoolExecutor(most_lanes, "lane"), threading.Lock()
        # Together the ranks' rings must be able to fill all CPUs, or they would be a limit that nobody sees. A rank
        # that may use only some CPUs may have those to itself.
        cpus = len(os.sched_getaffinity(0))
        self._rings = -(-cpus // session.ranks_here) if cpus == os.cpu_count() else cpus
        # The next turn that a lane will take.
        self.turn = array("q", [0])

    def run(self, pattern: Pattern, lanes: int, first_turn: int = 0) -> int:
        """Make a pattern's requests. Return the number of the first turn that was not taken."""
        session, self.turn[0] = self._session, first_turn
        if session.engine in engines.NATIVE:
            self._run_natively(pattern, lanes)
        else:
            self.in_lanes(lanes, pattern.request_bytes, partial(self._take_turns, pattern), pattern.operation)
        return min(self.turn[0], pattern.last_turn)

    def in_lanes(self, lanes: int, request_bytes: int, work: Callable[[Requester], None], operation: int = -1) -> None:
        """Call `work` for each lane at once, and raise a FileProblem for the first that fails."""
        self._session.page.note_engine("python" if isinstance(self.volume, StripedFiles) else "obstore")

        def serve(lane: int) -> None:
            work(
                Requester(lane, self._meters[lane], self._buffers[lane * request_bytes :][:request_bytes], self.volume)
            )

        self._at_once(range(lanes), serve, operation)

    def sync(self) -> None:
        """Return when all that was written is on stable storage."""
        fds = self.volume.unsynced()

        def serve(lane: int) -> None:
            for file in range(lane, len(fds), self._most_lanes):
                # It is no request: it may be long and silent, and that is no hang.
                self._meters[lane].slot[counter_page.FILE] = file
                self._meters[lane].resume()
                os.fsync(fds[file])
                self._meters[lane].lap(counter_page.SYNC)

        self._at_once(range(min(len(fds), self._most_lanes)), serve, WRITING)

    def stop(self) -> None:
        """Begin no further request, and return when those in flight are back."""
        self._session.stop()
        self._threads.shutdown()

    def _run_natively(self, pattern: Pattern, lanes: int) -> None:
        session, size = self._session, pattern.request_bytes
        is_simple_read = pattern.operation == READING and pattern.per_turn == 1 and not pattern.every_ns
        if session.engine == "io_uring" and is_simple_read and size <= _MOST_RING_BYTES and lanes > self._rings:
            return self._run_in_rings(pattern, lanes)
        engine = self._engine_of(range(lanes), size)
        session.page.note_engine("threads")
        self._at_once(range(lanes), partial(self._repeat, engine, pattern), pattern.operation)
        return session.forget(engine)

    def _run_in_rings(self, pattern: Pattern, lanes: int) -> None:
        """Share the lanes out among a thread for each CPU. A thread for each would cost more than a small read does."""
        session, cuts = self._session, [lanes * nth // self._rings for nth in range(self._rings + 1)]
        ends = dict(pairwise(cuts))
        session.page.note_engine("io_uring")

        def serve(first: int) -> None:
            engine = self._engine_of(own := range(first, ends[first]), pattern.request_bytes)
            for lane in own:
                self._meters[lane].claim()
            try:
                engine.use_ring(False, True)
                self._repeat(engine, pattern, 0)
            finally:
                session.forget(engine)
                for lane in own:
                    self._meters[lane].end()

        self._at_once(ends, serve, READING)

    def _engine_of(self, lanes: range, request_bytes: int) -> "c_engine.Engine":
        each = max(1, request_bytes)
        slots = self._slots[lanes.start * SLOT_WORDS : lanes.stop * SLOT_WORDS]
        return self._session.native(
            slots, self._session.page.histograms, self._buffers[lanes.start * each : lanes.stop * each]
        )

    def _repeat(self, engine: "c_engine.Engine", pattern: Pattern, lane: int) -> None:
        volume = self.volume
        assert isinstance(volume, StripedFiles)
        if code := engine.repeat(lane, pattern, volume.fds, volume.stripe_bytes, self.turn):
            raise OSError(code, os.strerror(code)) if code > 0 else Damaged("is shorter than it was written")

    def _at_once(self, lanes: Iterable[int], serve: Callable[[int], None], operation: int) -> None:
        def named(lane: int) -> None:
            (meter := self._meters[lane]).claim()
            try:
                serve(lane)
            except (OSError, Damaged) as error:
                path = self._session.path_of(meter.slot[counter_page.FILE])
                raise FileProblem(path, error, _VERBS.get(operation, "used")) from None
            finally:
                meter.end()

        running = []
        try:
            running += [self._threads.submit(named, lane) for lane in lanes]
            for ended in wait(running, return_when=FIRST_EXCEPTION).done:
                ended.result()
        except BaseException:
            self.stop()
            raise

    def _take_turns(self, pattern: Pattern, lane: Requester) -> None:
        def goes_on() -> bool:
            return monotonic_ns() < pattern.until_ns and not self._session.stopping

        while goes_on():
            with self._taking:
                turn, self.turn[0] = self.turn[0], self.turn[0] + 1
            due_ns = pattern.every_ns and pattern.first_due_ns + turn * pattern.every_ns
            if turn >= pattern.last_turn or due_ns >= pattern.until_ns:
                return
            while (early_ns := due_ns - monotonic_ns()) > 0 and not self._session.stopping:
                time.sleep(min(_LONGEST_NAP_S, early_ns / 1e9))
            place = (key(pattern.salt + turn) if pattern.shuffled else turn) % pattern.places
            for nth in range(0 if self._session.stopping else pattern.per_turn):
                offset = (place * pattern.per_turn + nth) * pattern.request_bytes
                if pattern.operation == READING:
                    lane.read(offset, due_ns=due_ns)
                elif pattern.operation == WRITING:
                    lane.write(offset, pattern.salt + turn)
                else:
                    lane.on_name(pattern.operation, pattern.names.file(place))
                if not goes_on():
                    return
