"""Linux calls that the standard library lacks, always or in conda's builds."""

import contextlib
import ctypes
import errno
import os
import resource
import signal
import socket
import struct
import sys
import threading
from collections.abc import Iterator

libc = ctypes.CDLL(None, use_errno=True)
_FALLOC_KEEP_SIZE = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

FAULT_SIGNALS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP}

_SET_PDEATHSIG, _SET_TIMERSLACK, _SET_CHILD_SUBREAPER = 1, 29, 36
_MFD_CLOEXEC = 1
_IN_CLOSE = 0x18
_AT_FDCWD, _AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS, _STATX_DIOALIGN = -100, 0x2000, 0x7FF, 0x2000
# stx_mask, stx_dio_mem_align and stx_dio_offset_align.
_STATX = struct.Struct("I148xII")
# System calls with these numbers on every architecture.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434


def python_module(name: str, *arguments: str) -> list[str]:
    """Return the command that runs one of our modules. -P keeps the user's folder off the import path."""
    return [sys.executable, "-P", "-m", f"feedbench.engine.{name}", *arguments]


def set_variables(values: dict[str, str]) -> None:
    """Set environment variables, and unset those whose value is empty."""
    for name, value in values.items():
        if value:
            os.environ[name] = value
        else:
            os.environ.pop(name, None)


def ranks_address(sockets_dir: str) -> str:
    """Name the ranks' socket. It is abstract, so it needs no folder, and both ends have to check the other."""
    return f"\0{os.path.basename(sockets_dir)}"


def is_same_user(link: socket.socket) -> bool:
    credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[4:8], sys.byteorder) == os.geteuid()


def how_it_ended(code: int | None) -> str:
    """Say how a process ended. `code` is negative for a signal."""
    if code is None:
        return "vanished"
    return f"exited with code {code}" if code >= 0 else f"was killed by {signal_name(-code)}"


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def die_with_parent() -> None:
    _prctl(_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """Keep descendants ours when their parents die, so that all of them can be found and ended."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def raise_limits() -> None:
    """Raise the soft limits on open files and on processes to the hard ones."""
    for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC):
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (hard, hard))


def direct_io_alignment(path: str) -> int | None:
    """Return what a file's direct I/O must be aligned to. Linux tells from 6.1 on, and not on every file system."""
    answer = ctypes.create_string_buffer(256)
    if not hasattr(libc, "statx") or libc.statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_DIOALIGN, answer):
        return None
    told, of_memory, of_offsets = _STATX.unpack_from(answer)
    return int(max(of_memory, of_offsets)) if told & _STATX_DIOALIGN else None


def stat_at_server(folder_fd: int, name: bytes) -> None:
    """Stat a file, and tell a network file system not to answer from the attributes that it has cached."""
    _checked(libc.statx(folder_fd, name, _AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS, ctypes.create_string_buffer(256)))


def sleep_precisely() -> None:
    """Remove the timer's slack, whose default of 50 microseconds is an eighth of dlrm's step."""
    _prctl(_SET_TIMERSLACK, 1)


def sync_file_system(fd: int) -> None:
    _checked(libc.syncfs(fd))


def memfd(name: str) -> int:
    return _checked(libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def pidfd(pid: int) -> int:
    return _checked(libc.syscall(_PIDFD_OPEN, pid, 0))


def kill_by_pidfd(fd: int) -> None:
    _checked(libc.syscall(_PIDFD_SEND_SIGNAL, fd, int(signal.SIGKILL), None, 0))


def inotify() -> int:
    return _checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))


def watch_for_close(inotify_fd: int, path: str) -> int:
    return _checked(libc.inotify_add_watch(inotify_fd, os.fsencode(path), _IN_CLOSE))


def _prctl(option: int, value: int) -> None:
    _checked(libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _checked(outcome: int) -> int:
    if outcome < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return outcome


@contextlib.contextmanager
def sigterm_raised() -> Iterator[None]:
    """Make SIGTERM raise `KeyboardInterrupt`. Only the main thread gets signals, so on another this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def reuse_freed_memory() -> None:
    """Have malloc keep large blocks for the next request, where it would give them back and then fault in new ones."""
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def reserve(fd: int, size: int) -> None:
    """Allocate a file's blocks without changing its size, where the file system can."""
    failed = libc.fallocate64(fd, _FALLOC_KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size))
    if failed and (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT):
        raise OSError(code, os.strerror(code))
