"""A generator's hold on a dataset's folder. It is a kernel lock on the manifest, so it dies with its process."""

import fcntl
import os
from pathlib import Path

from feedbench.engine.storage import posix
from feedbench.engine.storage.base import Store
from feedbench.workloads import manifest
from feedbench.workloads.errors import Refusal
from feedbench.workloads.manifest import Manifest


class Claim:
    def __init__(self, root: Path, wanted: Manifest) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self._complete = root / manifest.COMPLETE
        self._path = self._complete if self._complete.exists() else root / manifest.UNFINISHED
        self._fd = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        _lock(self._fd, fcntl.LOCK_EX, root)
        # Again under the lock: another generator may have come and gone since the plan was made.
        found = manifest.decode(os.pread(self._fd, 1 << 24, 0), str(self._path))
        if found is None:
            with open(self._fd, "wb", closefd=False) as file:
                file.write(wanted.encode())
            os.fsync(self._fd)
        elif found != wanted:
            raise Refusal(f"Another dataset has been started in {root}. Choose another --data-dir.")

    def complete(self) -> None:
        self._path.rename(self._complete)
        folder = os.open(self._path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
        os.close(self._fd)


class ObjectClaim:
    """With no locks, two generators can meet, but only on one manifest, where both write the same bytes."""

    def __init__(self, store: Store, root: str, wanted: Manifest) -> None:
        self._store, self._text = store, wanted.encode()
        self._complete, self._unfinished = f"{root}/{manifest.COMPLETE}", f"{root}/{manifest.UNFINISHED}"
        if (store.manifest(self._complete) or store.manifest(self._unfinished) or wanted) != wanted:
            raise Refusal(f"Another dataset has been started in {root}. Choose another --data-dir.")
        store.save(self._unfinished, self._text)

    def complete(self) -> None:
        self._store.save(self._complete, self._text)
        self._store.remove(self._unfinished)


def not_ours(path: str) -> str:
    return f"{path} was not written by feedbench, so it is left alone. Move it away, and give this command again."


def refuse_if_held(path: Path) -> None:
    with path.open("rb") as file:
        _lock(file.fileno(), fcntl.LOCK_SH, path.parent)


def _lock(fd: int, kind: int, root: Path) -> None:
    if not posix.try_lock(fd, kind):
        raise Refusal(f"Another datagen is writing to {root}. Wait for it, or stop it.")
