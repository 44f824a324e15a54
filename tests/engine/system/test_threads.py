import os
import subprocess
import sys
import time

import psutil
import pytest
from support.waiting import wait_for

from feedbench.engine.system import procfs
from feedbench.engine.system.threads import Sleeps, Spin

WAITS_FOR_THE_GIL = """
import ctypes, threading
threading.Thread(target=ctypes.PyDLL(None).sleep, args=[1000]).start()
while True: pass
"""


@pytest.fixture
def start():
    """Runs code on the one core that the test has too. That is where a thread is most often caught waking."""
    cores, started = os.sched_getaffinity(0), []
    os.sched_setaffinity(0, [min(cores)])

    def run(code):
        started.append(process := subprocess.Popen([sys.executable, "-S", "-c", code], stdin=subprocess.PIPE))
        return process.pid

    yield run
    os.sched_setaffinity(0, cores)
    for process in started:
        process.kill()
        process.communicate(timeout=60)


def gil_waiter(start):
    pid = start(WAITS_FOR_THE_GIL)
    wait_for(lambda: psutil.Process(pid).num_threads() == 2, "the thread that takes the GIL")
    time.sleep(0.5)
    return pid


def test_a_thread_that_waits_for_the_gil_does_not_spin_though_caught_runnable(start):
    spin = Spin(pid := gil_waiter(start))
    for _ in range(4):
        spin.look(wait_for(lambda: (stat := procfs.stat(pid)).state == "R" and stat, "a wake", pause_s=0.0003))
        assert not spin.spinning
        time.sleep(0.5)


@pytest.mark.parametrize("code", ["while True: pass", "import os\nwhile True: os.sched_yield()"])
def test_a_spinner_that_gets_little_cpu_still_spins(start, code):
    for _ in range(4):
        start("while True: pass")
    spin = Spin(pid := start(code))
    wait_for(lambda: spin.look(procfs.stat(pid)) or spin.spinning, "it to be seen spinning", pause_s=0.5)
    assert spin.spinning


def test_in_a_halted_process_any_thread_may_be_the_spinner(start):
    for _ in range(4):
        start("while True: pass")
    spin = Spin(pid := start("import threading\nthreading.Thread(target=sum, args=[range(10**14)]).start()"))
    wait_for(lambda: spin.look(procfs.stat(pid), halted=True) or spin.spinning, "it to be seen spinning", pause_s=0.5)
    assert spin.spinning


def test_a_thread_that_waits_for_the_gil_is_never_in_a_request(start):
    pid, sleeps, looks = gil_waiter(start), Sleeps(), []
    for _ in range(150):
        # It runs between two of the probe's looks, and each is at its worst moment: just after it has run.
        before = procfs.wanted_cpu_s([(pid, pid)])
        wait_for(lambda before=before: procfs.wanted_cpu_s([(pid, pid)]) != before, "a wake", pause_s=0.0003)
        looks.append(sleeps.in_kernel(pid, pid))
    assert looks == [False] * 150


def test_a_thread_whose_read_does_not_come_back_is_in_a_request(start):
    pid, sleeps = start("import os; os.read(0, 1)"), Sleeps()
    assert wait_for(lambda: sleeps.in_kernel(pid, pid), "the read")
