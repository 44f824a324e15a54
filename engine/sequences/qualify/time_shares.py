"""Divide what is left of the time budget among the stages, which come in the order of their importance."""

from collections.abc import Sequence
from typing import NamedTuple


class Need(NamedTuple):
    # With less time the stage shows little.
    least_s: float
    # Its part of the time that is over when the stages have their least.
    weight: float


def first_share_s(needs: Sequence[Need], left_s: float) -> float:
    """Return the time of the first stage. It gets more than its least only if every later one can have its own."""
    spare_s, weights = left_s - needs[0].least_s, needs[0].weight
    if spare_s <= 0:
        return left_s
    for need in needs[1:]:
        if need.least_s > spare_s:
            return needs[0].least_s
        spare_s, weights = spare_s - need.least_s, weights + need.weight
    return needs[0].least_s + spare_s * needs[0].weight / weights
