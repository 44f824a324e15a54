"""Telling our own checkpoint files from anybody else's."""

from feedbench.engine.storage.base import Store
from feedbench.workloads.checkpoint import MARK
from feedbench.workloads.errors import Refusal


def is_ours(store: Store, path: str) -> bool:
    """Say whether a file begins with our mark, or with as much of it as was written before a stop."""
    return not store.is_special(path) and MARK.startswith(store.load(path, len(MARK)) or b"")


def replaceable_bytes(store: Store, path: str) -> int | None:
    """Return the size of a file that we wrote earlier, or None if there is no file. Any other file is refused."""
    if is_ours(store, path):
        return store.size(path)
    raise Refusal(f"{path} was not written by feedbench. Choose another --checkpoint-folder, or remove it yourself.")
