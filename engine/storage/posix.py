"""Files on a mounted file system, buffered or with direct I/O."""

import contextlib
import errno
import fcntl
import mmap
import os
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from feedbench.engine.storage.base import Backend, Caller, Folder, Store, Version
from feedbench.engine.storage.target import Target
from feedbench.engine.system import linux, page_cache

# Less would gain nothing, and many devices serve a part of a 4 KiB block slowly.
_LEAST_ALIGNMENT = 4096
HUGE_PAGE = 2 << 20
# Nobody looks at the bytes, so a large request is scattered over one small stretch of the buffer, again and again.
# Storage sees the same request, and the kernel's copy stays in the CPU's cache. It is safe only where the kernel
# copies: Lustre or FUSE may receive straight into our pages and checksum them there.
_FOLD_BYTES, MOST_FOLDS = 64 << 10, 1000
_COPYING = ("tmpfs", "ext4", "xfs", "btrfs", "nfs", "nfs4")


def try_lock(fd: int, kind: int) -> bool:
    """Lock a file, or return False if another process is in the way. A file system with no locks counts as locked."""
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
    return True


def aligned_buffer(size: int, usual_request: float) -> memoryview:
    """Make a page-aligned buffer. Direct I/O needs that, and buffered reads are four times faster with it."""
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    # Huge pages speed large requests up, but would be mostly wasted on small ones. Not every kernel has them.
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE if usual_request >= HUGE_PAGE else mmap.MADV_NOHUGEPAGE)
    return memoryview(memory)[:size]


def round_up(count: int, alignment: int) -> int:
    return count + -count % alignment


def direct_alignment(path: str) -> int:
    """Return what direct I/O on this file must be aligned to. Where the kernel does not tell, that is a page."""
    return max(_LEAST_ALIGNMENT, linux.direct_io_alignment(path) or mmap.PAGESIZE)


class Access(NamedTuple):
    """How the files of a folder are read and written."""

    direct: bool = False
    alignment: int = 1
    # The stretch that large reads are scattered over, or 0.
    fold_bytes: int = 0
    evicts: bool = False

    @classmethod
    def of(cls, target: Target) -> "Access":
        direct, file_system = target.reads_direct, target.file_system
        return cls(
            direct=direct,
            alignment=target.direct_alignment if direct else 1,
            fold_bytes=_FOLD_BYTES if target.scatters and not direct and file_system in _COPYING else 0,
            evicts=target.evicts,
        )


class PosixFolder(Folder[int]):
    """Opens names relative to a descriptor, so that the path to the folder is walked once."""

    def __init__(self, path: str, access: Access) -> None:
        self.fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self.access, self.alignment, self.fold_bytes = access, access.alignment, access.fold_bytes
        self._flags = os.O_DIRECT if access.direct else 0

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):
            os.close(self.fd)

    def open(self, name: bytes) -> int:
        return os.open(name, self._flags, dir_fd=self.fd)

    close = staticmethod(os.close)  # type: ignore[assignment]

    def evict(self, file: int, start: int = 0, stop: int = 0) -> None:
        if self.access.evicts:
            page_cache.evict(file, start, stop)

    def size(self, file: int, then_reading: int = 0) -> int:
        return os.fstat(file).st_size

    def read(self, file: int, target: memoryview, offset: int, keep: bool) -> int:
        if not keep and 2 * self.fold_bytes < len(target) <= MOST_FOLDS * self.fold_bytes:
            folds, rest = divmod(len(target), _FOLD_BYTES)
            return os.preadv(file, [target[:_FOLD_BYTES]] * folds + [target[:rest]], offset)
        return os.preadv(file, (target,), offset)

    def version(self, name: bytes) -> Version | None:
        try:
            found = os.stat(name, dir_fd=self.fd)
        except FileNotFoundError:
            return None
        # The change time, because the modification time can be set back.
        return Version(found.st_size, f"{found.st_ino} {found.st_mtime_ns} {found.st_ctime_ns}")


class FileSystem(Store):
    def __init__(self, access: Access) -> None:
        self._access = access

    def folder(self, path: str) -> PosixFolder:
        return PosixFolder(path, self._access)

    def size(self, path: str) -> int | None:
        try:
            return os.stat(path).st_size
        except FileNotFoundError:
            return None

    def load(self, path: str, most: int | None = None) -> bytes | None:
        try:
            with open(path, "rb") as file:
                return file.read(most)
        except FileNotFoundError:
            return None

    def save(self, path: str, data: bytes) -> None:
        with open(path, "wb") as file:
            file.write(data)

    def save_new(self, path: str, data: bytes) -> None:
        with open(path, "xb") as file:
            file.write(data)

    def remove(self, path: str) -> None:
        os.unlink(path)

    def remove_if_empty(self, path: str) -> None:
        # An empty folder that has to stay is no reason to fail the work that is done.
        with contextlib.suppress(OSError):
            os.rmdir(path)

    def files_below(self, path: str) -> Iterator[str]:
        folders = [path]
        while folders:
            # Such as lost+found, and other users' folders.
            with contextlib.suppress(FileNotFoundError, PermissionError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif entry.is_file(follow_symlinks=False):
                        yield entry.path

    def first_names(self, path: str, most: int) -> list[str]:
        try:
            with os.scandir(path) as entries:
                return [entry.name for entry in islice(entries, most)]
        except FileNotFoundError:
            return []

    def is_folder(self, path: str) -> bool:
        return Path(path).is_dir()

    def is_special(self, path: str) -> bool:
        return os.path.lexists(path) and not stat.S_ISREG(os.lstat(path).st_mode)

    def make_folder(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)


class FileSystems(Backend):
    name = official_name = "file"

    def open(self, target: Target, caller: Caller) -> Store:
        # A look at the storage is not measured, and has no need of direct I/O or eviction.
        return FileSystem(Access.of(target) if caller.page else Access())

    def settled(self, target: Target) -> Target:
        return replace(target, verifies_tls=True)


BACKEND = FileSystems()


def write(fd: int, data: memoryview) -> None:
    while data:
        data = data[os.write(fd, data) :]
