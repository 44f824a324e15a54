from array import array

from feedbench.engine.io.pattern import Pattern
from feedbench.engine.io.reader import FileEntry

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
    def read_files(self, files: list[FileEntry], /) -> Failure | None:
        """Read them on the calling thread, as the first lane."""
    def read_range(self, fd: int, start: int, stop: int, /) -> Failure | None: ...
    def submit(self, files: list[FileEntry], per_task: int, /) -> None:
        """Queue them for the threads that serve."""
    def wait(self, count: int, /) -> None:
        """Return once the first `count` of all files that were ever submitted have been read, or after a stop."""
    def serve(self, lane: int, /) -> Failure | None:
        """Run this lane, or with a ring all lanes, until a read fails or the engine is stopped."""
    def repeat(self, lane: int, pattern: Pattern, fds: array[int], stripe_bytes: int, turn: array[int], /) -> int:
        """Take turns of a pattern as this lane. Return an errno, -1 if a file is short, or 0."""
    def stop(self) -> None:
        """Begin no more requests. A read that is cut short fails with ECANCELED once its request is back."""
    def resume(self) -> None:
        """Take reads again after a stop. That is only for an engine that no thread serves."""
