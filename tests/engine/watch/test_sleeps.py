import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.waiting import wait_for

from feedbench.engine.system import mounts
from feedbench.engine.watch import sleeps

# It is in a read nearly all the time.
READER = """
import os, sys
fd, buffer = os.open(sys.argv[1], os.O_RDONLY), bytearray(16 << 20)
os.preadv(fd, [buffer], 0)
print(flush=True)
while True:
    os.preadv(fd, [buffer], 0)
"""


@pytest.fixture
def reader(tmp_path):
    (file := tmp_path / "data").write_bytes(bytes(16 << 20))
    with subprocess.Popen([sys.executable, "-c", READER, file], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_a_process_that_was_stopped_in_a_read_does_not_wait_for_storage(reader):
    reader.send_signal(signal.SIGSTOP)
    os.waitpid(reader.pid, os.WUNTRACED)
    assert sleeps.of_thread(reader.pid, reader.pid).kind == "held"


def test_a_process_that_was_frozen_in_a_read_does_not_wait_for_storage(reader, needs):
    top = next((mount.point for mount in mounts.table() if mount.type == "cgroup2"), None)
    needs(os.geteuid() == 0, "root, for a cgroup")
    if not top or not os.access(top, os.W_OK):
        pytest.skip("this host offers no cgroups of version 2")
    with contextlib.ExitStack() as cleanup:
        folder = Path(tempfile.mkdtemp(prefix="feedbench-", dir=top))
        for step in (folder.rmdir, reader.wait, reader.kill):
            cleanup.callback(step)
        (folder / "cgroup.procs").write_text(str(reader.pid))
        (folder / "cgroup.freeze").write_text("1")
        wait_for(lambda: "frozen 1" in (folder / "cgroup.events").read_text(), "the freeze")
        task = Path(f"/proc/{reader.pid}")
        wait_for(lambda: not (task / "syscall").read_text().startswith("running"), "the reader to leave its CPU")
        if (task / "wchan").read_text() == "0":
            pytest.skip("this kernel does not name where a thread sleeps")
        assert sleeps.of_thread(reader.pid, reader.pid).kind == "held"
