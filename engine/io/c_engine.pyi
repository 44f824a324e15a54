from array import array
from collections.abc import Callable

from feedbench.engine.io.pattern import Pattern
from feedbench.engine.io.reader import FileEntry
from feedbench.workloads.noise import Stamp

# The file's index, an errno or 0 if the file is short, the byte that was reached, and the end that was wanted.
Failure = tuple[int, int, int, int]

class Engine:
    def __new__(
        cls,
        folder_fd: int,
        direct: bool,
        evicts: bool,
        alignment: int,
        fold_bytes: int,
        histograms: memoryview,
        slots: memoryview,
        buffers: memoryview,
        /,
    ) -> Engine:
        """Make a lane for each of the counter page's `slots`, with an equal share of `buffers`."""
    def use_ring(self, may_block: bool, pin_buffers: bool, /) -> None:
        """Go through io_uring, from the calling thread alone and before any `submit`. Raise `OSError` if it may not."""
    def use_server(
        self,
        host_port_and_authority: tuple[str, str, str],
        discards: bool,
        through_obstore: Callable[[bytes, int, int, bool, int], tuple[int, int]],
        urls: Callable[[list[bytes]], list[str] | None],
        fresh_ns: int,
        header: memoryview,
        /,
    ) -> None:
        """Read objects, and not files. `Gets` explains the functions, and what they raise is passed on."""
    def read_files(self, files: list[FileEntry], urls: list[str] | None = None, /) -> Failure | None:
        """Read them on the calling thread, as the first lane."""
    def read_range(
        self, buffer: memoryview, fd: int, start: int, stop: int, name: bytes = b"", urls: list[str] | None = None, /
    ) -> Failure | None:
        """Read a part of an open file, or of the object with this name and one URL, into a buffer like the lane's."""
    def submit(self, files: list[FileEntry], per_task: int, urls: list[str] | None = None, /) -> None:
        """Queue them for the threads that serve."""
    def wait(self, count: int, /) -> None:
        """Return once the first `count` of all files that were ever submitted have been read, or after a stop."""
    def serve(self, lane: int, /) -> Failure | None:
        """Run this lane, or with a ring all lanes, until a read fails or the engine is stopped."""
    def repeat(self, lane: int, pattern: Pattern, fds: array[int], stripe_bytes: int, turn: array[int], /) -> int:
        """Take a pattern's turns as this lane, or with a ring as all. Return an errno, -1 if a file is short, or 0."""
    def stop(self) -> None:
        """Begin no more requests. A read that is cut short fails with STOPPED once its request is back."""
    def resume(self) -> None:
        """Take reads again after a stop. That is only for an engine that no thread serves."""

class Stream:
    """It writes one file at a time, from one thread at a time. `PythonStream` makes the same requests."""

    def __new__(
        cls,
        folder_fd: int,
        open_flags: int,
        alignment: int,
        request_bytes: int,
        reserves: bool,
        streams: bool,
        seed: int,
        pool: memoryview,
        buffers: memoryview,
        /,
    ) -> Stream: ...
    def open(
        self, slot: memoryview, histograms: memoryview, name: bytes, size: int, index: int, stamp: Stamp, /
    ) -> int:
        """Make a file whose noise follows from `index`, and return its descriptor."""
    def put(self, data: bytes, /) -> None: ...
    def skip(self, count: int, /) -> None: ...
    def take(self, most: int, /) -> memoryview: ...
    def end(self) -> int:
        """Write what is left in the buffer, and return how much has been written in all."""
    def close(self) -> int: ...
    def stop(self) -> None:
        """Raise `Stopped` after each request, until `resume`."""
    def resume(self) -> None: ...
