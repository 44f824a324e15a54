"""The page cache: evicting one file, which anyone may do, and dropping all of it, which takes root. Nothing prompts."""

import ctypes
import mmap
import os
import resource
import subprocess

from feedbench.engine.system.linux import libc

# The cache keeps a file in pieces of up to this size, and spares a piece that a range covers only in part.
LARGEST_FOLIO = 2 << 20
# As in DLIO's checkpoints, a stream leaves the cache in chunks. After each, a writer drops this much that is behind it.
CHUNK_BYTES = 32 << 20
DROPPED_BYTES = 8 * CHUNK_BYTES

_CONTROL = "/proc/sys/vm/drop_caches"
# DLIO's own command, to the letter, because that is what sites allow in sudoers.
_DROP = ["sh", "-c", f"echo 3 > {_CONTROL}"]
_NO_SUDO = f"{_CONTROL} is not writable, and there is no sudo"


class DropFailed(Exception):
    """The text says why. After a time-out it is worth trying again, and after a refusal it is not."""

    def __init__(self, reason: str, timed_out: bool = False) -> None:
        super().__init__(reason)
        self.timed_out = timed_out


def evict(fd: int, start: int = 0, stop: int = 0) -> None:
    """Remove a range of a file from the cache. A `stop` of 0 is the file's end. Dirty and mapped pages stay."""
    start -= start % LARGEST_FOLIO
    os.posix_fadvise(fd, start, stop and stop + -stop % LARGEST_FOLIO - start, os.POSIX_FADV_DONTNEED)


def holds_start(fd: int) -> bool:
    """Say whether the cache holds the first page of a file that is not empty."""
    with mmap.mmap(fd, 1, access=mmap.ACCESS_COPY) as page:
        resident = ctypes.c_ubyte()
        libc.mincore(ctypes.byref(ctypes.c_char.from_buffer(page)), ctypes.c_size_t(1), ctypes.byref(resident))
        # mincore calls every page resident if the caller may not write to the file. A page fault tells anyone.
        return bool(resident.value & 1) and not _is_fetched_when_touched(page)


def _is_fetched_when_touched(page: mmap.mmap) -> bool:
    page.madvise(mmap.MADV_RANDOM)
    reading, writing = os.pipe()
    try:
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_majflt
        # The kernel touches it for us, so that a failed read is an error and not a SIGBUS.
        os.write(writing, page)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_majflt > before
    finally:
        os.close(reading)
        os.close(writing)


def drop(deadline_s: float) -> None:
    # The kernel drops only pages that are clean.
    _run(["sync"], deadline_s)
    _run(_DROP if os.access(_CONTROL, os.W_OK) else ["sudo", "-n", *_DROP], deadline_s)


def obstacle() -> str | None:
    if os.access(_CONTROL, os.W_OK):
        return None
    if not os.geteuid():
        return f"{_CONTROL} is not writable, even for root"
    try:
        # Asks whether the command is allowed, and does not run it.
        _run(["sudo", "-n", "-l", *_DROP], 5)
    except DropFailed as failure:
        return str(failure)
    return None


def _run(command: list[str], deadline_s: float) -> None:
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    except OSError as error:
        no_sudo = command[0] == "sudo" and isinstance(error, FileNotFoundError)
        raise DropFailed(_NO_SUDO if no_sudo else f"{command[0]}: {error.strerror}") from None
    try:
        complaint = child.communicate(timeout=deadline_s)[1].decode(errors="replace").strip()
    except subprocess.TimeoutExpired:
        raise DropFailed(f"it took more than {deadline_s:g} s", timed_out=True) from None
    if child.returncode:
        raise DropFailed(complaint or f"sudo does not allow sh -c '{_DROP[2]}'")
