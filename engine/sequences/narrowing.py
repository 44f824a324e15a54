"""The search for the most accelerators that meet an AU target, as a pure function of the trials so far."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from feedbench.engine.plan.group import Group

# After a count that held, the next is this much higher, and twice that after each further one.
_FIRST_STRIDE = 0.1
# A count that missed is followed by one that is at least this much lower.
_LEAST_RETREAT = 0.05


class Trial(NamedTuple):
    ranks: int
    held: bool
    # The count that its read rate would have fed.
    fed: float = 0


class Search(NamedTuple):
    """Counts are of accelerators on each host."""

    most: int
    # A guess to start from. Without one, the count starts at 1 and doubles.
    expected: float | None = None
    # It ends when the counts that held and missed are this share apart, or next to each other.
    precision: float = 0

    def bounds(self, trials: Sequence[Trial]) -> tuple[int, int]:
        """Return the highest count that held, or 0, and the lowest that missed, or one more than the most."""
        bad = min((trial.ranks for trial in trials if not trial.held), default=self.most + 1)
        return max((trial.ranks for trial in trials if trial.held and trial.ranks < bad), default=0), bad

    def next_count(self, trials: Sequence[Trial]) -> int | None:
        """Return the count to try next, or None if the answer is known."""
        good, bad = self.bounds(trials)
        if bad - good <= max(1, self.precision * good):
            return None
        guess = (good + bad) / 2
        if not trials:
            guess = self.expected or 1
        elif bad > self.most:
            stride = 1 if self.expected is None else _FIRST_STRIDE * 2 ** (len(trials) - 1)
            guess = math.ceil(good * (1 + stride))
        elif not (last := trials[-1]).held and (fed := min(last.fed, last.ranks * (1 - _LEAST_RETREAT))) >= good + 1:
            guess = fed
        return max(good + 1, min(bad - 1, int(guess)))


def needed_bytes_per_s(group: Group) -> float:
    """Return the rate that one more accelerator on each host has to get, to meet its target."""
    each = (group.demanded_bytes_per_s or 0) / group.ranks * (group.au_threshold_percent or 0) / 100
    return each * len(group.placement.ranks_per_host)
