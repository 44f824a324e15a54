"""Ends a dead supervisor's launcher and ssh sessions: python -m feedbench.engine.launch.reaper GRACE_S PID...

They would end by themselves once the ranks had, but behind a cut link they never hear of that. Only the supervisor
holds our standard input, so that ends when it does. One that ends in order kills this process first.
"""

import contextlib
import sys

import psutil


def reap(roots: list[psutil.Process], grace_s: float) -> None:
    # Now, because a launcher that exits leaves its ssh sessions to no parent that we know.
    family = list(roots)
    for root in roots:
        with contextlib.suppress(psutil.Error):
            family += root.children(recursive=True)
    for process in psutil.wait_procs(family, grace_s)[1]:
        # psutil checks the start time, so a pid that has been used again is safe.
        with contextlib.suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    started = []
    for pid in sys.argv[2:]:
        with contextlib.suppress(psutil.Error):
            started.append(psutil.Process(int(pid)))
    sys.stdin.buffer.read()
    reap(started, float(sys.argv[1]))
