"""What a KV cache rank reports while it runs."""

from msgspec import Struct


class Rest(Struct, tag=True):
    """The pause before a trial of a CLOSED run has begun, or is over."""

    over: bool


class Trial(Struct, kw_only=True, tag=True):
    # Until its last worker had ended.
    wall_s: float
    read_bytes: int
    written_bytes: int
    offered: int
    # By class, the interactive first.
    served: list[int]
    tokens: int
    # The served requests' time in reads and writes.
    io_s: float
    # Of both tiers.
    entry_writes: int
    entry_bytes: int
    entry_reads: int
    misses: int
    evictions: int
    # Entries that were not stored, because each was larger than the whole capacity.
    too_large: int
    request_p95_s: float | None
    read_p95_s: float | None
    sync_p95_s: float | None
