"""File content: incompressible, never repeated, and a function of the seed and the file's index alone.

Random generators are slower than storage. So each MiB is a stretch of one random pool, multiplied
by an odd 64-bit number that belongs to that MiB of that file. Stored datasets are verified against
these bytes, so they can never change. The native engine makes the same ones.
"""

import hashlib
import mmap
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from feedbench.workloads import stamps
from feedbench.workloads.formats.base import noise
from feedbench.workloads.keys import key
from feedbench.workloads.noise import BLOCK_WORDS, SHIFT_BITS, UNSTAMPED, Stamp
from feedbench.workloads.units import MIB

BUFFER_BYTES = 4 * MIB
# Stays in a core's own cache between the noise, its checksum and the write.
SMALL_BUFFER_BYTES = MIB // 4


@lru_cache(1)
def pool(seed: int) -> bytes:
    return hashlib.shake_128(b"feedbench %d" % seed).digest(8 * (BLOCK_WORDS + (1 << SHIFT_BITS)))


class Content:
    """Streams one file at a time through a fixed buffer: noise, with a format's framing laid over it."""

    def __init__(self, seed: int, buffer_bytes: int = BUFFER_BYTES) -> None:
        """Make a source of bytes. Its buffer is whole MiB, or divides one, and has no effect on the content."""
        self._seed, self._capacity = seed, buffer_bytes
        self._pool = np.frombuffer(pool(seed), "<u8")
        self._view = memoryview(mmap.mmap(-1, buffer_bytes, mmap.MAP_PRIVATE))
        self._words = np.frombuffer(self._view, "<u8")

    def begin(self, index: int, size: int, sink: Callable[[memoryview], None], stamp: Stamp = UNSTAMPED) -> None:
        """Begin a file. `sink` gets each full buffer and then the rest, and is done with it when it returns."""
        self._index, self._size, self._sink, self._stamp = index, size, sink, stamp
        self._offset = self._used = 0
        self._fill()

    def put(self, data: bytes) -> None:
        end = self._used + len(data)
        if end <= self._capacity:
            self._view[self._used : end] = data
            self._used = end
            return
        rest = memoryview(data)
        for piece in noise(self, len(data)):
            piece[:] = rest[: len(piece)]
            rest = rest[len(piece) :]

    def take(self, most: int) -> memoryview:
        if self._used == self._capacity:
            self.end()
            self._fill()
        start, self._used = self._used, min(self._used + most, self._capacity)
        return self._view[start : self._used]

    def skip(self, count: int) -> None:
        while count:
            count -= len(self.take(count))

    def end(self) -> int:
        """Give the sink what it has not had yet, and return how much it has had in all."""
        if self._used:
            self._sink(self._view[: self._used])
        self._offset, self._used = self._offset + self._used, 0
        return self._offset

    def _fill(self) -> None:
        count = min(self._size - self._offset, self._capacity)
        words = -(-count // 8)
        for start in range(0, words, BLOCK_WORDS):
            block = self._words[start : min(start + BLOCK_WORDS, words)]
            number, within = divmod(self._offset // 8 + start, BLOCK_WORDS)
            factor = key(self._seed, self._index, number)
            shift = (factor >> (64 - SHIFT_BITS)) + within
            np.multiply(self._pool[shift : shift + len(block)], np.uint64(factor | 1), out=block)
        if self._stamp.run:
            stamps.put(self._view[:count], self._stamp, self._offset)
