"""Telling our own checkpoint files from anybody else's."""

from feedbench.engine.storage.base import Store
from feedbench.workloads.checkpoint import MARK
from feedbench.workloads.errors import Refusal


def replaceable_bytes(store: Store, path: str) -> int | None:
    """The size of a file that we wrote earlier, or None if there is no file. Any other file is refused."""
    if store.is_special(path):
        start: bytes | None = b"no file"
    elif (start := store.load(path, len(MARK))) is None:
        return None
    if MARK.startswith(start or b""):
        return store.size(path)
    raise Refusal(f"{path} was not written by feedbench. Choose another --checkpoint-folder, or remove it yourself.")
