"""The measures of the bytes that are written. content.py and stamps.py explain them, and they can never change.

The native engine reads these when it is loaded, in ranks that must not pay for numpy.
"""

from typing import NamedTuple

from feedbench.workloads.units import MIB

BLOCK_WORDS, SHIFT_BITS = MIB // 8, 14
STAMP_EVERY, STAMP_AT = 4096, 16


class Stamp(NamedTuple):
    """What the stamps of one file are made from."""

    run: int
    salt: int


UNSTAMPED = Stamp(0, 0)
