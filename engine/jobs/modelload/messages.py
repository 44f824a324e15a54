"""What a rank reports after each method."""

from msgspec import Struct


class Loaded(Struct):
    seconds: float
    read_bytes: int
    # Of those, the bytes that another rank of this host reads too, so that the page cache should answer them.
    shared_bytes: int
    fetched_bytes: int | None
    # It ended after a mix had, and so had the storage to itself for a time.
    late: bool
