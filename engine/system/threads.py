"""What a thread is doing, where one look would mislead.

A thread that waits for the GIL wakes 200 times a second. One look may catch it runnable, or asleep in no named place.
"""

import os
import time

from feedbench.engine.system import procfs

# With 16 busy processes to a core, a spinner wants a CPU over 0.95 of the time, and one that waits for the GIL 0.3.
_RESTLESS_SHARE = 0.7


def is_held(pid: int, thread: int) -> bool:
    """Whether a signal, a debugger or a frozen cgroup holds it. It then still shows the call that it was leaving."""
    task = f"{pid}/task/{thread}"
    stat = procfs.stat(task)
    return bool(stat and stat.stopped) or procfs.read(f"/proc/{task}/wchan") == b"do_freezer_trap"


def is_paused_by_us(pid: int, stat: procfs.Stat) -> bool:
    """Whether a child of ours holds it, to take its stack. On a busy host that can last for seconds."""
    if stat.state != "t":
        return False
    tracer = procfs.stat(procfs.numbers(f"/proc/{pid}/status").get(b"TracerPid", 0))
    # With no tracer any more, the pause has just ended.
    return not tracer or tracer.parent == os.getpid()


class Spin:
    """Whether a main thread never rests. The CPU that it gets cannot tell: on a busy host a spinner gets little."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        # The clock, and the time that it had wanted a CPU for, when it was last seen runnable.
        self._before: tuple[float, float] | None = None
        self.spinning = False

    def look(self, stat: procfs.Stat) -> None:
        if stat.state != "R" or (wanted_s := procfs.wanted_cpu_s([(self._pid, self._pid)])) is None:
            self.spinning = False
            return
        now = time.monotonic()
        if self._before:
            self.spinning = wanted_s - self._before[1] > _RESTLESS_SHARE * (now - self._before[0])
        self._before = now, wanted_s

    def skip(self) -> None:
        """Leave out the time from the last look to the next."""
        self._before = None


class Sleeps:
    """Whether threads are asleep in a call, and not merely on a lock such as the GIL."""

    def __init__(self) -> None:
        # Each thread's scheduler counters, when it was last seen asleep in no named place.
        self._counters: dict[int, bytes] = {}

    def in_kernel(self, pid: int, thread: int) -> bool:
        task = f"{pid}/task/{thread}"
        stat = procfs.stat(task)
        if not stat or not stat.asleep:
            return False
        if (place := procfs.read(f"/proc/{task}/wchan")) and place != b"0":
            return b"futex" not in place
        # Some kernels never name the place, and none does for a thread that has only just fallen asleep.
        before = self._counters.get(thread)
        self._counters[thread] = procfs.read(f"/proc/{task}/schedstat") or b""
        return self._counters[thread] == before
