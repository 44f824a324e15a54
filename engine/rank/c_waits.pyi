def sleep_until(deadline_ns: int, spin_ns: int, /) -> None:
    """Return no sooner than this time on the monotonic clock. Its last `spin_ns` are spent spinning."""

def barrier(address: int, count: int, spin_ns: int, /) -> None:
    """Wait until `count` processes have called this with the same shared memory. Spin for `spin_ns`, and then sleep."""
