"""A rank's access to one folder of its target."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from feedbench.engine.io import engines, problems
from feedbench.engine.io.gets import Gets
from feedbench.engine.io.problems import FileProblem
from feedbench.engine.io.queues import Lane, NativeQueue, Queue, ThreadQueue
from feedbench.engine.io.reader import FileEntry, Inspect, Reader
from feedbench.engine.io.writer import FileWriter, Uploader, Writer, Writing
from feedbench.engine.storage.base import Caller, Source
from feedbench.engine.storage.posix import PosixFolder, aligned_buffer, round_up
from feedbench.engine.storage.target import Target
from feedbench.engine.system import page_cache
from feedbench.engine.telemetry.counter_page import FILE, Meter
from feedbench.workloads.errors import Damaged

if TYPE_CHECKING:
    from feedbench.engine.io import c_engine
    from feedbench.engine.storage.cache.shared_cache import Cache
    from feedbench.engine.storage.objects import Prefix


class Session:
    def __init__(
        self,
        target: Target,
        caller: Caller,
        path: str,
        path_of: Callable[[int], str],
        guard: Callable[[], AbstractContextManager[None]],
        engine: str = "threads",
        cache: "Cache | None" = None,
    ) -> None:
        """Open the folder at `path`, for the engine that is nearest to the one that is wanted.

        `path_of` names the file that the counters know by a number, and `guard` takes what fails in a lane's thread.
        """
        assert caller.page
        self.target, self.page, self.path_of, self.guard = target, caller.page, path_of, guard
        self.store, self._path, self._cache = target.store(caller), path, cache
        self.engine, self.ranks_here = engines.nearest(target, "python" if cache else engine), caller.ranks_here
        with problems.named(path):
            self.folder = self.store.folder(path)
            self.gets = Gets(cast("Prefix", self.folder), self.page) if self.engine == "http" else None
        self.is_native = self.engine in engines.NATIVE or bool(self.gets)
        # The stretch that large reads are scattered over, or 0.
        self.fold_bytes = self.folder.fold_bytes if isinstance(self.folder, PosixFolder) else 0
        self.stopping = False
        self._natives: list[c_engine.Engine | c_engine.Stream] = []
        # By their size. A range is read into the one that was used last, which is still in the CPU's cache.
        self.spare_buffers: defaultdict[int, list[memoryview]] = defaultdict(list)
        # Writers take these in turn, so that there are only as many buffers as files that are written at once.
        self._spare_streams: defaultdict[Writing, list[Any]] = defaultdict(list)
        # A page has only so many slots, so a queue of files takes over those of the last one that had as many lanes.
        self.lane_meters = functools.cache(self.page.new_meters)

    def reader(self, request_bytes: int, usual_bytes: float | None = None, meter: Meter | None = None) -> Reader:
        """Make a reader whose requests are at most of the first size, and usually of the second."""
        touched_bytes, meter = self._note_reads(usual_bytes or request_bytes), meter or self.page.new_meter()
        source: Source[Any] = self.folder
        if self._cache:
            from feedbench.engine.storage.cache.cached_source import Cached

            source = Cached(self._cache, self.folder, self._path, aligned_buffer(request_bytes, touched_bytes), meter)
        return Reader(self, source, meter, aligned_buffer(request_bytes, touched_bytes))

    def readers(self, count: int, request_bytes: int) -> list[Reader]:
        """Make readers that fill their buffers. Together those can be in huge pages, where direct I/O costs least."""
        touched_bytes = self._note_reads(request_bytes)
        buffers = aligned_buffer(count * request_bytes, count * request_bytes if self.target.direct else touched_bytes)
        starts = range(0, len(buffers), request_bytes)
        return [Reader(self, self.folder, self.page.new_meter(), buffers[at : at + request_bytes]) for at in starts]

    def file_queue(
        self, lanes: int, request_bytes: int, usual_bytes: float, largest_bytes: int | None, inspect: Inspect | None
    ) -> Queue[FileEntry]:
        """Make a queue that reads whole files, when the last has stopped. `largest_bytes` is their size, if known."""
        if not self.is_native:
            readers = (self.reader(request_bytes, usual_bytes, meter) for meter in self.lane_meters(lanes)[0])
            return ThreadQueue(self, (Lane(each.claim, partial(each.read_files, inspect=inspect)) for each in readers))
        each = min(request_bytes, round_up(largest_bytes or request_bytes, max(4096, self.folder.alignment)))
        touched_bytes = self._note_reads(usual_bytes)
        # Direct I/O costs least in huge pages. Where buffers are filled, those waste nothing.
        filled = self.target.direct and 2 * (largest_bytes or usual_bytes) >= each
        return NativeQueue(self, lanes, aligned_buffer(each * lanes, each * lanes if filled else touched_bytes), filled)

    def writer(self, how: Writing, meter: Meter | None = None) -> Writer:
        meter, spares = meter or self.page.new_meter(), self._spare_streams[how]
        if isinstance(self.folder, PosixFolder):
            self.page.note_engine("threads" if self.is_native else "python")
            return FileWriter(self, meter, how, spares)
        self.page.note_engine("obstore")
        return Uploader(self, meter, how, spares)

    def size(self, name: bytes) -> int | None:
        """Return the size of a file, or None if it is not there."""
        return version.size if (version := self.folder.version(name)) else None

    def evict(self, number: int) -> bool:
        """Evict a whole file from the page cache, and say whether that worked. A dirty one is written out first."""
        with self.named(number), open(self.path_of(number), "rb", buffering=0) as file:
            fd = file.fileno()
            # A read-only mount may refuse this, and has no dirty page.
            with contextlib.suppress(OSError):
                os.fdatasync(fd)
            page_cache.evict(fd)
            stays = page_cache.holds_start(fd)
            # That look may have fetched a page.
            page_cache.evict(fd)
            return not stays

    def remove(self, number: int) -> None:
        self.store.remove(self.path_of(number))

    def stop(self) -> None:
        """Make every transfer raise `Stopped` once the request that it has under way is back."""
        self.stopping = True
        # A copy, because a lane's thread may let go of one meanwhile.
        for engine in self._natives[:]:
            engine.stop()

    def resume(self) -> None:
        """Let readers and writers work again. A queue stays stopped."""
        self.stopping = False
        for engine in self._natives:
            engine.resume()

    def named(self, number: int, verb: str = "read") -> AbstractContextManager[None]:
        return problems.named(self.path_of(number), verb)

    @contextlib.contextmanager
    def working(self, meter: Meter, number: int, verb: str = "read") -> Iterator[None]:
        """Show the probe that the calling thread works on this file, and name it in any error."""
        meter.claim()
        meter.begin(number)
        try:
            yield
        except (OSError, Damaged) as error:
            raise FileProblem(self.path_of(number), error, verb) from None
        finally:
            meter.end()

    def native(self, slots: memoryview, histograms: memoryview, buffers: memoryview) -> "c_engine.Engine":
        if self.gets:
            engine = engines.for_objects(self.gets, self.target.scatters, self.page.words, histograms, slots, buffers)
        else:
            engine = engines.for_files(cast(PosixFolder, self.folder), histograms, slots, buffers)
        self.adopt(engine)
        return engine

    def urls(self, entries: list[FileEntry]) -> list[str] | None:
        """Return the URLs with which a native engine can read these, if they are objects."""
        if not self.gets or not entries:
            return None
        with self.named(entries[0][0]):
            return self.gets.urls(name for _, name, _, _ in entries)

    def run_lane(self, meter: Meter, read: "Callable[..., c_engine.Failure | None]", *arguments: Any) -> None:
        """Have a native engine read whole files, and name the one that fails."""
        try:
            failure = read(*arguments)
        except OSError as error:
            raise FileProblem(self.path_of(meter.slot[FILE]), error) from None
        if failure:
            with self.named(failure[0]):
                raise engines.cause_of(failure)

    def adopt(self, engine: "c_engine.Engine | c_engine.Stream") -> None:
        """Have an engine stop and resume with the session."""
        self._natives.append(engine)
        if self.stopping:
            engine.stop()

    def forget(self, engine: "c_engine.Engine") -> None:
        """Let go of an engine that has stopped, and so of its buffers."""
        self._natives.remove(engine)

    def _note_reads(self, usual_bytes: float) -> float:
        """Record how reads are made, and return how much of its buffer a request usually touches."""
        # An object store's lanes note it themselves, because each answer decides.
        if not self.gets:
            self.page.note_engine(self.engine, scatters=0 < 2 * self.fold_bytes < usual_bytes and not self._cache)
        return self.fold_bytes or usual_bytes
