"""File content: incompressible, never repeated, and a function of the seed and the file's index alone.

Random generators are slower than storage. So each MiB is a stretch of one random pool, multiplied
by an odd 64-bit number that belongs to that MiB of that file. Stored datasets are verified against
these bytes, so they can never change.
"""

import hashlib
import mmap
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from feedbench.workloads.keys import key
from feedbench.workloads.units import MIB

_BLOCK_WORDS = MIB // 8
_SHIFT_BITS = 14
BUFFER_BYTES = 4 * MIB
# Stays in a core's own cache between the noise, its checksum and the write.
SMALL_BUFFER_BYTES = MIB // 4


@lru_cache(1)
def _pool(seed: int) -> bytes:
    return hashlib.shake_128(b"feedbench %d" % seed).digest(8 * (_BLOCK_WORDS + (1 << _SHIFT_BITS)))


class Content:
    """Streams one file at a time through a fixed buffer: noise, with a format's framing laid over it."""

    def __init__(self, seed: int, buffer_bytes: int = BUFFER_BYTES) -> None:
        """Make a source of bytes. Its buffer is whole MiB, or divides one, and has no effect on the content."""
        self._seed, self._capacity = seed, buffer_bytes
        self._pool = np.frombuffer(_pool(seed), "<u8")
        self._view = memoryview(mmap.mmap(-1, buffer_bytes, mmap.MAP_PRIVATE))
        self._words = np.frombuffer(self._view, "<u8")

    def begin(self, index: int, size: int, sink: Callable[[memoryview], None]) -> None:
        """Begin a file. `sink` gets each full buffer and then the rest, and is done with it when it returns."""
        self._index, self._size, self._sink = index, size, sink
        self._offset = self._used = 0
        self._fill()

    def block(self, index: int, size: int) -> memoryview:
        """Up to a buffer of bare noise. It is valid until the next call."""
        self._index, self._size, self._offset = index, size, 0
        self._fill()
        return self._view[:size]

    def put(self, data: bytes) -> None:
        end = self._used + len(data)
        if end <= self._capacity:
            self._view[self._used : end] = data
            self._used = end
            return
        rest = memoryview(data)
        for piece in self.noise(len(data)):
            piece[:] = rest[: len(piece)]
            rest = rest[len(piece) :]

    def noise(self, count: int) -> Iterator[memoryview]:
        """Leave `count` bytes of noise in place, and yield them for a checksum."""
        while count:
            if self._used == self._capacity:
                self._flush()
                self._fill()
            start = self._used
            self._used = min(start + count, self._capacity)
            count -= self._used - start
            yield self._view[start : self._used]

    def skip(self, count: int) -> None:
        if self._used + count <= self._capacity:
            self._used += count
            return
        for _ in self.noise(count):
            pass

    def end(self) -> None:
        self._flush()
        assert self._offset == self._size, "a format wrote another size than it announced"

    def _flush(self) -> None:
        self._sink(self._view[: self._used])
        self._offset += self._used
        self._used = 0

    def _fill(self) -> None:
        words = -(-min(self._size - self._offset, self._capacity) // 8)
        for start in range(0, words, _BLOCK_WORDS):
            block = self._words[start : min(start + _BLOCK_WORDS, words)]
            number, within = divmod(self._offset // 8 + start, _BLOCK_WORDS)
            factor = key(self._seed, self._index, number)
            shift = (factor >> (64 - _SHIFT_BITS)) + within
            np.multiply(self._pool[shift : shift + len(block)], np.uint64(factor | 1), out=block)
