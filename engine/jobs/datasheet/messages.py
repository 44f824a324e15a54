"""What a rank reports."""

from msgspec import Struct


class Tried(Struct, tag=True, kw_only=True):
    """Its part in one trial of one operation."""

    point: int
    operation: str
    # How many ranks report on this trial.
    ranks: int
    count: int
    seconds: float
    latency: dict[int, int] = {}
    busy_s: float = 0
    # The CPU that it used, in cores and as a share of its host's.
    cores: float = 0
    host_share: float = 0
    # The data that its requests went round.
    data_bytes: int = 0
    # At a given rate: it sent nearly all the requests that were due.
    kept_pace: bool = True


class Mounting(Struct, tag=True):
    """How its host has mounted the storage."""

    source: str
    options: list[str]


class Seconds(Struct, tag=True):
    """The bytes that it moved in some whole seconds of a soak."""

    started_unix_s: float
    first: int
    moved: list[int]
    # What it has read and checked since its last report.
    checked_bytes: int


class Silence(Struct, tag=True):
    """A time in a soak in which none of its requests came back."""

    start_s: float
    end_s: float
    # Otherwise it goes on, and a later report with the same start replaces this one.
    ended: bool = True


Report = Tried | Mounting | Seconds | Silence
