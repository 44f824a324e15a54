import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from feedbench.engine.rank import waits


@pytest.mark.parametrize("spin_ns", [0, 25_000])
def test_nobody_leaves_the_barrier_before_all_have_come(spin_ns):
    memory, arrived = ctypes.create_string_buffer(waits.BARRIER_BYTES), []
    waits.make_barrier(ctypes.addressof(memory), 4)

    def take_part(_):
        for turn in range(1, 200):
            arrived.append(turn)
            waits.barrier(ctypes.addressof(memory), 4, spin_ns)
            assert arrived.count(turn) == 4

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(take_part, range(4)))


def test_a_sleep_never_ends_early():
    waits.sleep_until(deadline_ns := time.monotonic_ns() + 2_000_000, 25_000)
    assert time.monotonic_ns() >= deadline_ns
