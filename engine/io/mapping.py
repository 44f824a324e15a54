"""Read a file through a memory mapping. The storage then sees page faults and the kernel's read-ahead, and no calls."""

import mmap
import os
from typing import Self

import numpy as np

from feedbench.engine.io.problems import short
from feedbench.engine.io.reader import Reader
from feedbench.engine.telemetry.counter_page import READ_BYTES


class Mapped:
    """A mapped file. Each copy out of it counts as a request of the reader, and is at most as large as its buffer."""

    def __init__(self, reader: Reader, name: bytes) -> None:
        self._meter, self._buffer = reader.meter, np.frombuffer(reader.buffer, np.uint8)
        fd = reader.open(name)
        try:
            # As PyTorch maps a file: privately, and with a hint that doubles the kernel's read-ahead.
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_SEQUENTIAL)
            self._memory = mmap.mmap(fd, reader.size(fd), mmap.MAP_PRIVATE, mmap.PROT_READ)
        finally:
            reader.close(fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._memory.close()

    def read(self, offset: int, count: int) -> bytes:
        self.copy(offset, count)
        return self._memory[offset : offset + count]

    def copy(self, start: int, length: int, stripes: int = 1, stride: int = 0) -> None:
        """Copy so many stripes of this length, each a stride after the one before."""
        if (end := start + (stripes - 1) * stride + length) > len(self._memory):
            raise short(len(self._memory), end)
        width = min(length, len(self._buffer))
        at_once = len(self._buffer) // max(1, width)
        for first in range(0, stripes if length else 0, at_once):
            for offset in range(0, length, width):
                shape = min(at_once, stripes - first), min(width, length - offset)
                self._meter.resume()
                part = np.ndarray(shape, np.uint8, self._memory, start + first * stride + offset, (stride, 1))
                # memcpy would touch the last page first, which upsets the read-ahead. NumPy lets other threads run.
                part[:, :: mmap.PAGESIZE].max()
                self._buffer[: part.size].reshape(shape)[:] = part
                self._meter.returned(READ_BYTES, part.size)
