"""A shuffle that stores nothing: a keyed bijection from positions to file indices."""

from collections.abc import Iterator
from importlib.util import find_spec
from itertools import chain

from feedbench.workloads.keys import key

_BLOCK = 64
_ROUNDS = 6
_MULTIPLIER, _MASK = 0x9E3779B97F4A7C15, 2**64 - 1


def shuffled(positions: range, count: int, seed: int) -> Iterator[int]:
    """Yield what stands at `positions` in the permutation of range(count) that `seed` picks."""
    half_bits = max(1, ((count - 1).bit_length() + 1) // 2)
    keys = tuple(key(seed, round_) for round_ in range(_ROUNDS))
    blocks = (positions[start : start + _BLOCK] for start in range(0, len(positions), _BLOCK))
    return chain.from_iterable(
        _fastest(block.start, block.stop, block.step, count, half_bits, keys) for block in blocks
    )


def permute(start: int, stop: int, step: int, count: int, half_bits: int, keys: tuple[int, ...], /) -> list[int]:
    found = []
    for value in range(start, stop, step):
        # The network permutes a power of four. Walking each cycle until it is back in range keeps a bijection.
        while (value := _feistel(value, half_bits, keys)) >= count:
            pass
        found.append(value)
    return found


def _feistel(value: int, half_bits: int, keys: tuple[int, ...]) -> int:
    left, right = divmod(value, 1 << half_bits)
    for round_key in keys:
        mixed = (right ^ round_key) * _MULTIPLIER & _MASK
        mixed = (mixed ^ mixed >> 32) * _MULTIPLIER & _MASK
        left, right = right, left ^ mixed >> 64 - half_bits
    return left << half_bits | right


if find_spec("feedbench.workloads.c_shuffle"):
    from feedbench.workloads import c_shuffle

    _fastest = c_shuffle.permute
else:
    _fastest = permute
