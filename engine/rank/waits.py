"""A step's sleep, and the barrier among one host's ranks. Without the C module, neither spins."""

import ctypes
import os
from importlib.util import find_spec
from time import monotonic_ns, sleep

from feedbench.engine.system.linux import libc

# More than either kind of barrier takes on any Linux.
BARRIER_BYTES = 128
_PROCESS_SHARED = 1
# It is built only where the installation found a C compiler.
HAS_C_WAITS = find_spec("feedbench.engine.rank.c_waits") is not None

if HAS_C_WAITS:
    from feedbench.engine.rank import c_waits

    sleep_until, barrier = c_waits.sleep_until, c_waits.barrier
else:

    def sleep_until(deadline_ns: int, spin_ns: int, /) -> None:
        sleep(max(0, deadline_ns - monotonic_ns()) / 1e9)

    def barrier(address: int, count: int, spin_ns: int, /) -> None:
        libc.pthread_barrier_wait(ctypes.c_void_p(address))


def make_barrier(address: int, count: int) -> None:
    ctypes.memset(address, 0, BARRIER_BYTES)
    if not HAS_C_WAITS:
        attributes = ctypes.create_string_buffer(BARRIER_BYTES)
        libc.pthread_barrierattr_init(attributes)
        libc.pthread_barrierattr_setpshared(attributes, _PROCESS_SHARED)
        if code := libc.pthread_barrier_init(ctypes.c_void_p(address), attributes, count):
            raise OSError(code, os.strerror(code))
