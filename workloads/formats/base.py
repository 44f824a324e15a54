"""What every format provides."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple, Protocol

from feedbench.workloads.keys import key
from feedbench.workloads.manifest import Manifest
from feedbench.workloads.workload import Dataset

# Returns exactly `count` bytes at `offset`: read(offset, count).
Read = Callable[[int, int], bytes | bytearray]
# Takes all of a file in order, and raises Damaged.
Follower = Callable[[memoryview], None]


class Out(Protocol):
    """A file that is being made, in order. It is noise wherever nothing is put."""

    def put(self, data: bytes, /) -> None: ...

    def skip(self, count: int, /) -> None: ...

    def take(self, most: int, /) -> memoryview:
        """Move past some noise, and return it. It can be read or changed until the next call."""


def noise(out: Out, count: int) -> Iterator[memoryview]:
    """Leave `count` bytes of noise in place, and yield them for a checksum."""
    while count:
        yield (piece := out.take(count))
        count -= len(piece)


class Extents(NamedTuple):
    """Boundaries in a file: sample `samples[i]` begins at byte `offsets[i]`. The last entry is the end."""

    samples: list[int]
    offsets: list[int]

    def offset(self, sample: int) -> int:
        """Between two boundaries, samples share the bytes evenly."""
        at = bisect_right(self.samples, sample) - 1
        past = sample - self.samples[at]
        if not past:
            return self.offsets[at]
        span = self.offsets[at + 1] - self.offsets[at]
        return self.offsets[at] + span * past // (self.samples[at + 1] - self.samples[at])


class Format(ABC):
    # Whether `discover` can learn anything.
    counts_samples = False

    def __init__(self, dataset: Dataset, manifest: Manifest | None) -> None:
        self.dataset = dataset
        self.manifest = manifest
        # It is asked for several times a file, and takes as long as writing 20 KB does.
        self.shape = lru_cache(1)(self._shape)

    @abstractmethod
    def size(self, index: int) -> int:
        """Return the bytes that `write` produces."""

    @abstractmethod
    def write(self, index: int, out: Out) -> None: ...

    def index_text(self, index: int) -> bytes | None:
        """Return the index file that goes with a data file, for a format that has one."""
        return None

    def samples_per_range(self, transfer_size: int) -> int | None:
        """Return how many samples one range credits, or None if a file is read whole."""
        return None

    def extents(self, size: int, read: Read) -> Extents:
        return Extents([0, self.dataset.num_samples_per_file], [0, size])

    def check(self, size: int, read: Read) -> None:  # noqa: B027
        """Raise Damaged if the file's own framing says that it is short."""

    def follower(self, size: int) -> Follower | None:
        """Return a checker, for a format whose framing can only be checked from start to end."""
        return None

    def discover(self, size: int, read: Read) -> Extents:
        """Return what a file holds by its own account, whatever the plan says."""
        return self.extents(size, read)

    def _shape(self, index: int) -> tuple[int, int]:
        """Return a sample's sides in bytes. As in DLIO, each is drawn once a file around the record length's root."""
        root = math.sqrt(self.dataset.record_length_bytes)
        side = int(root)
        if not self.dataset.record_length_bytes_stdev:
            return side, side
        deviation = self.dataset.record_length_bytes_stdev / (2 * root)
        high, low = divmod(key(self.dataset.seed, index), 2**32)
        radius = deviation * math.sqrt(-2 * math.log((high + 1) / 2**32))
        angle = math.tau * low / 2**32
        return max(1, int(side + radius * math.cos(angle))), max(1, int(side + radius * math.sin(angle)))
