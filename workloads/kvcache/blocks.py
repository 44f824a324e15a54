"""A store of fixed blocks with LRU eviction. It decides in the trace's order, so its counts do not depend on timing."""

from collections import OrderedDict
from itertools import count, takewhile
from typing import NamedTuple


class Storing(NamedTuple):
    """Files are numbered as they are written, so that a block which comes back does not meet its old file."""

    file: int
    # The file that is removed first, to make room.
    replaces: int | None


class BlockStore:
    def __init__(self, capacity: float) -> None:
        """Make a store of `capacity` blocks, which is one or more."""
        self._capacity, self._numbers = capacity, count()
        # Each block's file, with the least recently used first.
        self._files: OrderedDict[int, int] = OrderedDict()
        self.hits = self.stored = self.evicted = 0

    def serve(self, blocks: list[int]) -> tuple[list[int], list[Storing]]:
        """Return the files of the longest stored prefix, and what to write for the rest."""
        prefix = list(takewhile(self._files.__contains__, blocks))
        for block in prefix:
            self._files.move_to_end(block)
        self.hits += len(prefix)
        return [self._files[block] for block in prefix], list(map(self._store, blocks[len(prefix) :]))

    def _store(self, block: int) -> Storing:
        if (replaces := self._files.pop(block, None)) is None and len(self._files) + 1 > self._capacity:
            _, replaces = self._files.popitem(last=False)
            self.evicted += 1
        self._files[block] = next(self._numbers)
        self.stored += 1
        return Storing(self._files[block], replaces)
