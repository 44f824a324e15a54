"""Bytes in which every 4 KiB differs from every other, and from every other version of itself.

Each page is one random page, multiplied by an odd number that follows from its offset and its version. So the bytes
neither compress nor deduplicate, and can be checked when they are read back. The native engine makes the same ones.
"""

import numpy as np
from numpy.typing import NDArray

from feedbench.workloads.errors import Damaged
from feedbench.workloads.keys import key

PAGE_BYTES = 4096
_POOL = np.array([key(word) | 1 for word in range(PAGE_BYTES // 8)], np.uint64)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def fill(data: memoryview, version: int, offset: int) -> None:
    np.multiply(_factors(data, version, offset), _POOL, out=_words(data))


def check(data: memoryview, version: int, offset: int, offset_in_file: int) -> None:
    """Raise Damaged unless these are the bytes that `fill` made."""
    if (wrong := _words(data) != _factors(data, version, offset) * _POOL).any():
        at = offset_in_file + 8 * int(wrong.argmax())
        raise Damaged(f"is damaged: the bytes at offset {at:,} are not those that were last written there")


def _words(data: memoryview) -> NDArray[np.uint64]:
    return np.frombuffer(data, np.uint64).reshape(-1, len(_POOL))


def _factors(data: memoryview, version: int, offset: int) -> NDArray[np.uint64]:
    pages = np.arange(offset // PAGE_BYTES, (offset + len(data)) // PAGE_BYTES, dtype=np.uint64)
    factors: NDArray[np.uint64] = ((pages * _GOLDEN + np.uint64(key(version))) | np.uint64(1))[:, None]
    return factors
