"""The processes that a supervisor started, and all that they started in turn."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Container
from typing import Any

import psutil

from feedbench.engine.system import linux

_KILL_WAIT_S = 3


class Children:
    def __init__(self) -> None:
        linux.adopt_orphans()
        self._started: dict[int, subprocess.Popen[bytes]] = {}
        # This child is left a zombie when it ends, so that its last counters can be read. Others then wait too.
        self.held: int | None = None

    def start(self, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        """Start a child with no terminal and no input, so that it cannot ask a question that nobody sees."""
        options.setdefault("stdin", subprocess.DEVNULL)
        child = subprocess.Popen(command, start_new_session=True, **options)
        self._started[child.pid] = child
        return child

    def reap(self) -> None:
        """Collect the children that have ended, and the adopted orphans, which no Popen waits for."""
        with contextlib.suppress(ChildProcessError):
            while (
                peeked := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            ) and peeked.si_pid != self.held:
                ended = os.waitpid(peeked.si_pid, 0)
                if child := self._started.pop(ended[0], None):
                    child.returncode = os.waitstatus_to_exitcode(ended[1])

    def wait(self, child: subprocess.Popen[bytes], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while child.returncode is None and time.monotonic() < deadline:
            time.sleep(0.005)
            self.reap()

    def descendants(self, spared: Container[int] = ()) -> list[psutil.Process]:
        """Return all processes below this one, except the subtrees of `spared`."""
        self.reap()
        found = []
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                found += [] if child.pid in spared else [child, *child.children(recursive=True)]
        return found

    def end_all(self, grace_s: float = 0, spared: Container[int] = ()) -> list[int]:
        """End all descendants, after SIGTERM if there is any grace, and return those that would not die."""
        kill_at = time.monotonic() + grace_s
        if grace_s:
            _send(self.descendants(spared), signal.SIGTERM, signal.SIGCONT)
        while (left := self.descendants(spared)) and time.monotonic() < kill_at + _KILL_WAIT_S:
            if time.monotonic() >= kill_at:
                _send(left, signal.SIGKILL)
            time.sleep(0.02)
        return [process.pid for process in left]


def _send(processes: list[psutil.Process], *numbers: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            for number in numbers:
                process.send_signal(number)
