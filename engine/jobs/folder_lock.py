"""A run's hold on a folder, so that no other replaces the files that it is writing or reading.

It is a kernel lock, which dies with its process, on a file, because NFS does not pass a folder's lock to other hosts.
Runs that only read can share it.
"""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from typing import NamedTuple

from feedbench.engine.storage import posix
from feedbench.workloads.errors import Refusal

LOCK_NAME = ".feedbench-lock"


class FolderLock(NamedTuple):
    folder: str
    writes: bool
    # What the user is told if another run has it.
    in_use: str

    @property
    def path(self) -> str:
        return f"{self.folder}/{LOCK_NAME}"

    def refuse_if_held(self) -> None:
        """Early word for preflight. The lock that counts is taken by the run."""
        with contextlib.suppress(OSError), open(self.path, "r+b") as file:
            self._lock(file.fileno())

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        try:
            os.makedirs(self.folder, exist_ok=True)
            fd = self._open_locked()
        except OSError as error:
            # Checkpoints can be read from where nothing can be written.
            if self.writes or error.errno not in (errno.EROFS, errno.EACCES):
                raise
            yield
            return
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if posix.try_lock(fd, fcntl.LOCK_EX):
                    os.unlink(self.path)
            os.close(fd)

    def _open_locked(self) -> int:
        while True:
            fd = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            self._lock(fd)
            # A run that ended just then has removed the file, and a lock on that one would keep nobody out.
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(fd), os.stat(self.path)):
                    return fd
            os.close(fd)

    def _lock(self, fd: int) -> None:
        if not posix.try_lock(fd, fcntl.LOCK_EX if self.writes else fcntl.LOCK_SH):
            raise Refusal(self.in_use)
