"""A process that is paused for its stack must look as it did before. One that somebody else holds is stopped."""

import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from support.waiting import wait_for

from feedbench.engine.system import procfs
from feedbench.engine.watch.process import Process

# Any user may trace their own child. It does so from the first byte of its input to the second.
TRACER = """
import ctypes, os, sys, time
ATTACH, DETACH = 16, 17
if not (pid := os.fork()):
    exec(sys.argv[1])
print(pid, flush=True)
os.read(0, 1)
ctypes.CDLL(None).ptrace(ATTACH, pid, 0, 0)
os.read(0, 1)
ctypes.CDLL(None).ptrace(DETACH, pid, 0, 0)
os.wait()
"""
SPINS = "while True: pass"


@contextmanager
def traced(code, wrapper=()):
    """Gives the process, and a function that pauses or resumes it."""
    command = [*wrapper, sys.executable, "-S", "-c", TRACER, code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as tracer:
        pid = int(tracer.stdout.readline())

        def toggle():
            paused = procfs.stat(pid).stopped
            tracer.stdin.write(b"\n")
            wait_for(lambda: procfs.stat(pid).stopped != paused, "the tracer")

        try:
            yield Process(pid, procfs.stat(pid)), toggle
        finally:
            psutil.Process(pid).kill()


def seen(process):
    assert process.refresh()
    return process.stat.state, process.spin.spinning, process.is_parked()


@pytest.mark.parametrize(
    ("code", "usual"),
    [
        (SPINS, ("R", True, False)),
        ("time.sleep(999)", ("S", False, False)),
        ("os.read(os.pipe()[0], 1)", ("S", False, True)),
    ],
)
def test_our_own_pause_changes_nothing(code, usual):
    with traced(code) as (process, toggle):
        wait_for(lambda: seen(process) == usual, "it to settle", pause_s=0.3)
        toggle()
        assert [seen(process) for _ in range(3)] == [usual] * 3
        toggle()
        assert seen(process)[1] == usual[1]


def test_another_programs_pause_is_a_stop():
    with traced(SPINS, wrapper=["sh", "-c", '"$@"; true', "sh"]) as (process, toggle):
        toggle()
        assert (process.refresh(), process.stat.stopped) == (True, True)
