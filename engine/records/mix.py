"""What a mix found of each of its groups."""

from msgspec import Struct

from feedbench.engine.jobs.metrics import Metrics, Status


class Pace(Struct, kw_only=True):
    """A group's figures over a part of a run."""

    # For training that computes, it is the rate at which steps used the data, so that read-ahead does not count.
    bytes_per_s: float
    au_percent: float | None
    # By operation, with the one that took the most time first.
    p99_s: dict[str, float]


class Overlap(Struct, kw_only=True):
    """A group's figures while the others were active, and those of the same work in its baseline."""

    seconds: float
    # The share of those seconds in which another group really was at work.
    others_active_percent: float
    beside: Pace
    alone: Pace | None

    @property
    def slowdown_percent(self) -> float | None:
        return (
            100 * (1 - self.beside.bytes_per_s / self.alone.bytes_per_s)
            if self.alone and self.alone.bytes_per_s
            else None
        )


class Mix(Struct, kw_only=True):
    file: str
    duration_s: float
    # By the group's name, in the file's order. None until it has been measured.
    overlaps: dict[str, Overlap | None]


class Baseline(Struct):
    status: Status
    metrics: Metrics
    run_id: str


class GroupResult(Struct, kw_only=True):
    """How a group did beside the others. One that never got there has the status of its baseline, if that broke off."""

    status: Status
    message: str
    metrics: Metrics | None
    run_id: str | None
    alone: Baseline | None
    slowdown_percent: float | None
    overlap: Overlap | None
