"""What a replaying rank reports at its end."""

from msgspec import Struct


class Replayed(Struct, kw_only=True):
    requests: int
    # The last one's time in the trace.
    span_s: float
    hit_blocks: int
    stored_blocks: int
    evicted_blocks: int
    # The time to load all of a request's hits, in the buckets of `latency`.
    loads: dict[int, int]
    # How long after the last request was due it was done.
    behind_s: float
    # Of a replay that fell behind while its transfers queued for a thread: how many times as long they took as one does
    # on its own.
    slowdown: float | None
