"""A run's hold on its checkpoint folder, so that no other replaces the files that it is writing or reading.

It is a kernel lock, which dies with its process, on a file, because NFS does not pass a folder's lock to other hosts.
Runs that only read can share it.
"""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator

from feedbench.engine.jobs.checkpointing.plan import CheckpointPlan
from feedbench.engine.storage import posix
from feedbench.workloads.errors import Refusal

NAME = ".feedbench-lock"


def refuse_if_held(plan: CheckpointPlan) -> None:
    """Early word for preflight. The lock that counts is taken by the run."""
    with contextlib.suppress(OSError), open(f"{plan.folder}/{NAME}", "r+b") as file:
        _lock(file.fileno(), plan)


@contextlib.contextmanager
def held(plan: CheckpointPlan) -> Iterator[None]:
    path = f"{plan.folder}/{NAME}"
    try:
        os.makedirs(plan.folder, exist_ok=True)
        fd = _open_locked(path, plan)
    except OSError as error:
        # Checkpoints can be read from where nothing can be written.
        if plan.writes or error.errno not in (errno.EROFS, errno.EACCES):
            raise
        yield
        return
    yield
    if posix.try_lock(fd, fcntl.LOCK_EX):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
    os.close(fd)


def _open_locked(path: str, plan: CheckpointPlan) -> int:
    while True:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        _lock(fd, plan)
        # A run that ended just then has removed the file, and a lock on that one would keep nobody out.
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(fd), os.stat(path)):
                return fd
        os.close(fd)


def _lock(fd: int, plan: CheckpointPlan) -> None:
    if not posix.try_lock(fd, fcntl.LOCK_EX if plan.writes else fcntl.LOCK_SH):
        raise Refusal(plan.in_use)
