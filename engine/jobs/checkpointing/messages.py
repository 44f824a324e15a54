"""What a checkpointing rank reports while it runs."""

from msgspec import Struct


class Checkpointed(Struct, tag=True):
    saving: bool
    seconds: float
    # Files that another tool wrote can be larger than the plan's.
    moved_bytes: int
    # It ended after a mix had, and so had the storage to itself for a time.
    late: bool
    unchecked_files: int = 0
