"""What one thread sleeps in, by its system call. Only /proc is read, and never the storage."""

import os
import re
import struct
from typing import Literal, NamedTuple

from feedbench.engine.system import procfs, threads

Kind = Literal["running", "held", "file", "mapped-file", "descriptors", "child", "lock", "timer", "unknown"]

# Calls by what their arguments are, with their numbers on x86_64 and on aarch64.
_CALLS = {
    # read, pread, readv, preadv, preadv2, getdents64, recvfrom, recvmsg, connect
    "read": ((0, 17, 19, 295, 327, 217, 45, 47, 42), (63, 67, 65, 69, 286, 61, 207, 212, 203)),
    # write, pwrite, writev, pwritev, pwritev2, sendto, sendmsg, close, ftruncate, fallocate
    "write": ((1, 18, 20, 296, 328, 44, 46, 3, 77, 285), (64, 68, 66, 70, 287, 206, 211, 57, 46, 47)),
    # fsync, fdatasync, syncfs, sync, msync
    "flush": ((74, 75, 306, 162, 26), (82, 83, 267, 81, 227)),
    # openat, newfstatat, statx, unlinkat, mkdirat, renameat
    "second is a path": ((257, 262, 332, 263, 258, 264), (56, 79, 291, 35, 34, 38)),
    # open, stat, lstat, access, rename, mkdir, unlink, statfs
    "first is a path": ((2, 4, 6, 21, 82, 83, 87, 137), (43,)),
    "poll": ((7, 271), (73,)),
    "select": ((23, 270), (72,)),
    "epoll": ((232, 281, 441), (22, 441)),
    "timer": ((35, 230), (101, 115)),
    # wait4, waitid, and the rt_sigsuspend in which shells and `timeout` wait
    "child": ((61, 247, 130), (260, 95, 133)),
    "futex": ((202,), (98,)),
    # flock, fcntl
    "file lock": ((73, 72), (32, 25)),
}
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(os.uname().machine)
_CALL_OF = {} if _COLUMN is None else {number: name for name, rows in _CALLS.items() for number in rows[_COLUMN]}
# Without the right to trace, the kernel's function tells the kind of a wait, though not what it is for.
_PLACES: dict[Kind, tuple[bytes, ...]] = {
    "mapped-file": (b"filemap_fault",),
    "file": (b"request_wait_answer", b"fuse_", b"rpc_wait", b"nfs_", b"folio_wait", b"wait_on_page"),
    "timer": (b"hrtimer_nanosleep", b"do_nanosleep"),
    "lock": (b"futex", b"__futex"),
    "child": (b"do_wait",),
    "descriptors": (b"pipe_", b"anon_pipe_", b"unix_stream", b"wait_woken", b"sk_wait", b"ep_poll", b"do_epoll"),
}
_DROP_CACHES = "/proc/sys/vm/drop_caches"
_MOST_DESCRIPTORS, _POLLED = 64, struct.Struct("ihh")
_RECORD_BYTES = 256


class Sleep(NamedTuple):
    kind: Kind
    # A file's path. For `descriptors`, what /proc calls each, as in "pipe:[4711]", or nothing if that is not known.
    targets: tuple[str, ...] = ()
    writes: bool = False
    flushes: bool = False

    @property
    def on_storage(self) -> bool:
        return self.kind in ("file", "mapped-file")


def of_thread(pid: int, thread: int) -> Sleep:
    task = f"{pid}/task/{thread}"
    words = (procfs.read(f"/proc/{task}/syscall", _RECORD_BYTES) or b"").split()
    if words == [b"running"]:
        return Sleep("running")
    found = _in_call(pid, _CALL_OF.get(int(words[0])), [int(word, 16) for word in words[1:3]]) if words[3:] else None
    if found and found.kind == "lock":
        return found
    # One that is stopped or frozen still shows its last call.
    if threads.is_held(pid, thread):
        return Sleep("held")
    return found or _by_place(task, in_a_fault=words[:1] == [b"-1"])


def runs(pid: int, thread: int) -> bytes:
    """Return how often a thread has run. While that stays the same, it is in one and the same wait."""
    return (procfs.read(f"/proc/{pid}/task/{thread}/schedstat", _RECORD_BYTES) or b"").rpartition(b" ")[2]


def _in_call(pid: int, call: str | None, arguments: list[int]) -> Sleep | None:
    first, second = arguments
    match call:
        case "read" | "write" | "flush":
            link = procfs.link(pid, f"fd/{first}")
            if procfs.is_file(link) or call == "flush" or link == _DROP_CACHES:
                path = (link,) * procfs.is_file(link)
                return Sleep("file", path, writes=call != "read", flushes=call == "flush" or not path)
            return Sleep("descriptors", (link,), writes=call == "write")
        case "first is a path" | "second is a path":
            name = _memory(pid, first if call == "first is a path" else second, 4096).partition(b"\0")[0]
            return Sleep("file", (os.path.join(_base(pid, call, first), name.decode(errors="replace")).rstrip("/"),))
        case "poll" | "select" | "epoll":
            if not (second if call == "poll" else first or call == "epoll"):
                return Sleep("timer")
            return Sleep("descriptors", tuple(procfs.link(pid, f"fd/{fd}") for fd in _polled(pid, call, first, second)))
        case "timer" | "child":
            return Sleep(call)
        case "futex":
            return Sleep("lock")
        case "file lock":
            return Sleep("lock", (procfs.link(pid, f"fd/{first}"),))
    return None


def _base(pid: int, call: str, folder_fd: int) -> str:
    """Return the folder that a call's relative path starts from. AT_FDCWD is negative."""
    return procfs.link(pid, f"fd/{folder_fd}" if call == "second is a path" and not folder_fd & 1 << 31 else "cwd")


def _polled(pid: int, call: str, first: int, second: int) -> list[int]:
    if call == "epoll":
        listed = procfs.read(f"/proc/{pid}/fdinfo/{first}") or b""
        return [int(fd) for fd in re.findall(rb"tfd: +(\d+)", listed)[-_MOST_DESCRIPTORS:]]
    if call == "select":
        bits = int.from_bytes(_memory(pid, second, (first + 7) // 8), "little")
        return [fd for fd in range(min(first, bits.bit_length())) if bits >> fd & 1][:_MOST_DESCRIPTORS]
    entries = _memory(pid, first, _POLLED.size * min(second, _MOST_DESCRIPTORS))
    return [fd for fd, _, _ in _POLLED.iter_unpack(entries[: len(entries) // _POLLED.size * _POLLED.size])]


def _by_place(task: str, in_a_fault: bool) -> Sleep:
    if not (stat := procfs.stat(task)) or not stat.asleep:
        return Sleep("running" if stat and stat.state == "R" else "unknown")
    place = procfs.read(f"/proc/{task}/wchan") or b""
    kind = next((kind for kind, names in _PLACES.items() if place.startswith(names)), None)
    if kind == "file" or (not kind and stat.uninterruptible):
        return Sleep("mapped-file" if in_a_fault else "file")
    return Sleep(kind or "unknown")


def _memory(pid: int, address: int, count: int) -> bytes:
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), count, address)
    except (OSError, OverflowError):
        return b""
