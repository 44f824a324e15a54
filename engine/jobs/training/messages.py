"""What a training rank reports while it runs."""

from msgspec import Struct


class FirstStep(Struct, tag=True):
    pass


class Epoch(Struct, tag=True):
    epoch: int
    steps: int
    wall_s: float
    compute_s: float
    io_wait_s: float
    sync_wait_s: float
    # The official window: the epoch less its first step's wait and compute.
    window_s: float
    window_compute_s: float
    read_bytes: int
    # From the epoch's start until its last read came back.
    reading_s: float = 0
    first_step_s: float = 0
    # Of the steps after the first.
    longest_step_s: float = 0
    longest_compute_s: float = 0
