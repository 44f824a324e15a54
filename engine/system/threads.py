"""What a thread is doing, where one look would mislead.

A thread that waits for the GIL wakes 200 times a second. One look may catch it runnable, or asleep in no named place.
"""

import os
import time

from feedbench.engine.system import procfs

# With 16 busy processes to a core, a spinner wants a CPU over 0.95 of the time, and one that waits for the GIL 0.3.
_RESTLESS_SHARE = 0.7
# A process that uses less CPU from one look to the next is idle.
_WORK_S = 0.025


def is_held(pid: int, thread: int) -> bool:
    """Say whether a signal, a debugger or a frozen cgroup holds a thread, which then still shows its last call."""
    task = f"{pid}/task/{thread}"
    stat = procfs.stat(task)
    return bool(stat and stat.stopped) or procfs.read(f"/proc/{task}/wchan") == b"do_freezer_trap"


def is_paused_by_us(pid: int, stat: procfs.Stat) -> bool:
    """Say whether a child of ours holds it, to take its stack. On a busy host that can last for seconds."""
    if stat.state != "t":
        return False
    tracer = procfs.stat(procfs.numbers(f"/proc/{pid}/status").get(b"TracerPid", 0))
    # With no tracer any more, the pause has just ended.
    return not tracer or tracer.parent == os.getpid()


class Spin:
    """Whether a process has a thread that never rests. The CPU that it gets cannot tell: a busy host gives little."""

    def __init__(self, pid: int) -> None:
        self._pid, self._cpu_s = pid, 0.0
        # When its threads were last looked at, and the time that each had wanted a CPU for by then.
        self._looked_s = 0.0
        self._wanted_s: dict[int, float] = {}
        self.spinning = False

    def look(self, stat: procfs.Stat, halted: bool = False) -> None:
        """Look at the main thread, or at all if the process has `halted` and yet works. Each costs a read."""
        works, self._cpu_s = stat.cpu_s > self._cpu_s + _WORK_S, stat.cpu_s
        main = [self._pid] if stat.state == "R" else []
        threads = procfs.entries(f"/proc/{self._pid}/task") if halted and works else main
        wanted = {each: seconds for each in threads if (seconds := procfs.wanted_cpu_s([(self._pid, each)]))}
        if not wanted:
            self.spinning = False
            return
        now = time.monotonic()
        if grown := [seconds - self._wanted_s[each] for each, seconds in wanted.items() if each in self._wanted_s]:
            self.spinning = max(grown) > _RESTLESS_SHARE * (now - self._looked_s)
        self._looked_s, self._wanted_s = now, wanted

    def skip(self) -> None:
        """Leave out the time from the last look to the next."""
        self._wanted_s = {}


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
