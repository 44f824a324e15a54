"""A network, mounts and processes apart from the machine's. Closing it ends everything that was started inside."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
from support.waiting import wait_for

NOBODY = 65534
# It keeps the right to read, because the checkout or its Python may be in a folder that only root can enter.
AS_NOBODY = (
    *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
)
_SET_UP = """
set -e
ip link set lo up
mount -t tmpfs tmpfs /run
mount -t sysfs sysfs /sys
touch {folder}/up
while :; do sleep 1000 & wait; done
"""


def has(*programs):
    return os.geteuid() == 0 and all(map(shutil.which, ("unshare", "nsenter", "setpriv", "ip", *programs)))


class Sandbox:
    def __init__(self):
        # A socket's path has to be short.
        self.folder = Path(tempfile.mkdtemp(prefix="bed-", dir="/var/tmp"))
        self.folder.chmod(0o755)
        apart = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._holder = subprocess.Popen(
            ["unshare", *apart, "sh", "-c", _SET_UP.format(folder=self.folder)], stdin=subprocess.DEVNULL
        )
        wait_for((self.folder / "up").exists, "the sandbox")
        (self._first,) = psutil.Process(self._holder.pid).children()
        self.inside = ["nsenter", "-t", str(self._first.pid), "--net", "--mount", "--pid", "--"]

    def run(self, script, check=True):
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            # Files and not pipes, because a daemon would keep a pipe open.
            command = [*self.inside, "sh", "-ec", f"cd {self.folder}; {script}"]
            code = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, timeout=180)
            output.seek(0), errors.seek(0)
            assert not (check and code), f"{script}: {errors.read()}"
            return output.read()

    def process(self, name):
        return next(each for each in self._first.children(recursive=True) if each.name() == name)

    @contextlib.contextmanager
    def frozen(self, name):
        (server := self.process(name)).send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            server.send_signal(signal.SIGCONT)

    def close(self):
        self._holder.kill()
        self._holder.wait(120)
        # The first process of a namespace ends last.
        wait_for(lambda: not _lives(self._first), "the sandbox to end", 120)
        shutil.rmtree(self.folder)


def _lives(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
