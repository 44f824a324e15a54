"""What a checkpointing rank reports while it runs."""

from msgspec import Struct


class Checkpointed(Struct, tag=True):
    saving: bool
    seconds: float
    # Files that another tool wrote can be larger than the plan's.
    moved_bytes: int
    # The end of a mix cut it short.
    partial: bool
    unchecked_files: int = 0
