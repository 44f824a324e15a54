"""What a process that tells us nothing is waiting for, from the system calls that its threads are asleep in."""

import os
from typing import NamedTuple

from feedbench.engine.system import procfs, threads


class _Numbers(NamedTuple):
    # read, write and their p and v forms, and getdents64: the first argument is a descriptor.
    on_descriptor: set[int]
    # openat, newfstatat, statx: the second is a path.
    on_path: set[int]
    # fsync, fdatasync, sync, syncfs, msync.
    flushes: set[int]


_BY_MACHINE = {
    "x86_64": _Numbers({0, 1, 17, 18, 19, 20, 295, 296, 327, 328, 217}, {257, 262, 332}, {74, 75, 162, 306, 26}),
    "aarch64": _Numbers({63, 64, 65, 66, 67, 68, 69, 70, 286, 287, 61}, {56, 79, 291}, {82, 83, 81, 267, 227}),
}
_NUMBERS = _BY_MACHINE.get(os.uname().machine, _Numbers(set(), set(), set()))
# Where a thread sleeps on FUSE and on NFS. Other storage leaves it in state D or I.
_STORAGE_WAITS = (b"request_wait_answer", b"fuse_", b"rpc_wait", b"nfs_", b"folio_wait", b"wait_on_page")
_DROP_CACHES = b"/proc/sys/vm/drop_caches"


class Wait(NamedTuple):
    thread: int
    # How often the thread has run. While this stays the same, it is the same wait.
    runs: bytes
    file: str | None
    flush: bool


def storage_waits(pid: int) -> list[Wait]:
    waits = []
    for thread in procfs.entries(f"/proc/{pid}/task"):
        task = f"/proc/{pid}/task/{thread}"
        # This takes the right to trace the process. Without it we see the wait, but not its file.
        call = (procfs.read(f"{task}/syscall") or b"").split()
        number = int(call[0]) if len(call) > 3 else None
        file, flush = None, number in _NUMBERS.flushes
        if number in _NUMBERS.on_descriptor or flush:
            file = procfs.open_path(pid, int(call[1], 16))
            flush = flush or (not file and _drops_caches(pid, int(call[1], 16)))
        elif number in _NUMBERS.on_path:
            file = _string_at(pid, int(call[2], 16))
        waiting = file or flush or (number is None and _sleeps_on_storage(pid, thread))
        if waiting and not threads.is_held(pid, thread):
            runs = (procfs.read(f"{task}/schedstat") or b"").rpartition(b" ")[2]
            waits.append(Wait(thread, runs, file, flush))
    return waits


def _sleeps_on_storage(pid: int, thread: int) -> bool:
    stat = procfs.stat(f"{pid}/task/{thread}")
    if not stat or not stat.asleep:
        return False
    return stat.uninterruptible or (procfs.read(f"/proc/{pid}/task/{thread}/wchan") or b"").startswith(_STORAGE_WAITS)


def _drops_caches(pid: int, fd: int) -> bool:
    try:
        return os.readlink(b"/proc/%d/fd/%d" % (pid, fd)) == _DROP_CACHES
    except OSError:
        return False


def _string_at(pid: int, address: int) -> str | None:
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), 4096, address).partition(b"\0")[0].decode(errors="replace") or None
    except (OSError, OverflowError):
        return None
