"""Stamps in a checkpoint's files, by which a read tells whether it got the bytes that were written there.

Bytes 16 to 31 of every 4 KiB are two 64-bit words. The first is the run's number, mixed with the file's name and the
offset. The second is a function of the first, so a stamp can be told from other bytes without knowing the run. Both
look random, so the files still neither compress nor deduplicate. Stored checkpoints depend on all of this.
"""

import zlib
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from feedbench.workloads.errors import Damaged
from feedbench.workloads.keys import key
from feedbench.workloads.noise import STAMP_AT, STAMP_EVERY, Stamp

_BYTES = 16
_SPREAD, _SEAL = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)
# Stands for the run of a block that has no stamp.
_NO_RUN = 0
_MOST_RUNS_KEPT = 16


def run_number(seed: int) -> int:
    return key(seed) | 1


def of_file(run: int, name: str) -> Stamp:
    """`name` is the file's path below the model's folder."""
    return Stamp(run, _salt(name))


def put(block: memoryview, stamp: Stamp, offset: int) -> None:
    """Stamp the bytes that go at this offset of a file."""
    words, offsets = _places(block, offset)
    words[:, 0] = _position(stamp.salt, offsets) ^ np.uint64(stamp.run)
    words[:, 1] = _sealed(words[:, 0])


class Seen:
    """The runs that the stamps in a file, or in a part of one, claim to be from."""

    def __init__(self, name: str) -> None:
        self._salt = _salt(name)
        self._blocks: Counter[int] = Counter()
        self._first_offsets: dict[int, int] = {}

    def add(self, piece: memoryview, offset: int) -> None:
        words, offsets = _places(piece, offset)
        first = words[:, 0].copy()
        runs = np.where(words[:, 1] == _sealed(first), first ^ _position(self._salt, offsets), np.uint64(_NO_RUN))
        if len(runs) and (runs == runs[0]).all():
            self._note(int(runs[0]), int(offsets[0]), len(runs))
            return
        values, places, counts = np.unique(runs, return_index=True, return_counts=True)
        # Bytes from another place seem to be from another run in every block. The earliest and the commonest will do.
        for nth in {*np.argsort(places)[:2], *np.argsort(counts)[-1:]}:
            self._note(int(values[nth]), int(offsets[places[nth]]), int(counts[nth]))

    def merge(self, other: "Seen") -> None:
        for run, offset in other._first_offsets.items():
            self._blocks[run] += other._blocks[run]
            self._first_offsets[run] = min(offset, self._first_offsets.get(run, offset))

    def run(self, expected: int | None) -> int | None:
        """Return the run that wrote the file, or None if it has no stamps. Raise Damaged unless all stamps agree."""
        stamped = [run for run, _ in self._blocks.most_common() if run != _NO_RUN]
        if not (wanted := expected or next(iter(stamped), None)):
            return None
        if wrong := {offset: run for run, offset in self._first_offsets.items() if run != wanted}:
            # Where no two stamps agree, not even the first is right.
            at = min(wrong) if expected or self._blocks[wanted] > 1 else min(self._first_offsets.values())
            what = "not those that were written" if wrong.get(at) == _NO_RUN else "from another run, file or offset"
            raise Damaged(f"is damaged: the bytes at offset {at - STAMP_AT:,} are {what}")
        return wanted

    def _note(self, run: int, offset: int, blocks: int) -> None:
        if run in self._blocks or blocks > 1 or len(self._blocks) < _MOST_RUNS_KEPT:
            self._blocks[run] += blocks
            self._first_offsets.setdefault(run, offset)


def _places(data: memoryview, offset: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """Return a view of the stamps that lie wholly in these bytes, and their offsets in the file."""
    first = (STAMP_AT - offset) % STAMP_EVERY
    count = max(0, (len(data) - first - _BYTES) // STAMP_EVERY + 1)
    words: NDArray[np.uint64] = np.ndarray((count, 2), "<u8", data, first if count else 0, (STAMP_EVERY, 8))
    return words, np.arange(offset + first, offset + first + count * STAMP_EVERY, STAMP_EVERY, dtype=np.uint64)


def _salt(name: str) -> int:
    return key(zlib.crc32(name.encode()))


def _position(salt: int, offsets: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return _sealed(offsets + np.uint64(salt))


def _sealed(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    # The addition keeps zeros from being a stamp.
    mixed = (words + _SPREAD) * _SEAL
    sealed: NDArray[np.uint64] = (mixed ^ (mixed >> np.uint64(29))) * _SPREAD
    return sealed
