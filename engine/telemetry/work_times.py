"""When a group of a mix was at work."""

from msgspec import Struct


class Burst(Struct, tag=True):
    """A piece of work with a rate of its own, such as a checkpoint. Its times count from the group's start."""

    # Bursts of one kind do the same work.
    kind: str
    start_s: float
    end_s: float
    moved_bytes: int


class WorkTimes(Struct):
    # On the run's clock, which all groups of a mix share.
    start_s: float
    end_s: float
    # None for a load that works without a pause.
    bursts: list[Burst] | None

    def spans(self) -> list[tuple[float, float]]:
        """Return the times at which it was at work, on the run's clock."""
        if self.bursts is None:
            return [(self.start_s, self.end_s)]
        return [(self.start_s + burst.start_s, self.start_s + burst.end_s) for burst in self.bursts]
