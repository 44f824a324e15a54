"""Mounting `fuse_server`, and reading its account of what was asked of it."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from support.waiting import wait_for


class Call(NamedTuple):
    at: float
    name: str
    # An open's flags stand here.
    offset: int
    size: int


def fuse_available():
    return shutil.which("fusermount3") and os.access("/dev/fuse", os.R_OK | os.W_OK)


class Storage:
    """A view of `source`, which is read-only unless it is `writable`. The options are the server's flags."""

    def __init__(self, source, scratch, **given):
        self.path = scratch / "mount"
        self.path.mkdir(parents=True)
        # Each request looks here, and must not wait for a busy disk.
        self._control = Path(tempfile.mkdtemp(prefix="feedbench-test-", dir="/dev/shm"))
        server = Path(__file__).with_name("fuse_server.py")
        options = [
            f"--{name.replace('_', '-')}{f'={value}' * (value is not True)}" for name, value in given.items() if value
        ]
        self._server = subprocess.Popen(
            [sys.executable, server, source, self.path, self._control, *options],
            env=os.environ | {"FUSE_LIBRARY_NAME": "fuse3"},
            stderr=(scratch / "stderr").open("w"),
        )
        wait_for(lambda: self.path.is_mount(), "the FUSE mount")

    def mark(self, fault, name="all"):
        """`fault` is hold, slow or fail for reads, holdsync or keepfolders."""
        (self._control / f"{fault}-{name}").touch()

    def clear(self, fault="*"):
        for mark in self._control.glob(f"{fault}-*"):
            mark.unlink()

    @contextlib.contextmanager
    def frozen(self):
        self._server.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._server.send_signal(signal.SIGCONT)

    def calls(self, kind, named=r"img.*|.*\.(npy|safetensors)"):
        rows = (line.split("\t") for line in (self._control / "log").read_text().splitlines())
        found = [Call(float(at), name, int(a), int(b)) for at, what, name, a, b in rows if what == kind]
        return [call for call in found if re.fullmatch(named, call.name)]

    def close(self):
        self.clear()
        subprocess.run(["fusermount3", "-uz", self.path], check=True)
        self._server.kill()
        self._server.wait(60)
        shutil.rmtree(self._control)
