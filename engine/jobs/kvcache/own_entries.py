"""An entry's header, by which our own entries are told from anybody else's."""

import contextlib
import re

from feedbench.engine.storage.base import Store

HEADER_BYTES = 128
# A comment, which NumPy skips.
_MARK = b"# feedbench\n"
_MOST_ENTRIES = 1 << 24
_NAME = re.compile(r"(block_\d{9}|rag_doc_\d{4}(_chunk_\d+)?|conv_user_\d{4}_\d+_turn_\d+|user_\d{4}_req_\d{6,})\.npy")


def header(payload_bytes: int) -> bytes:
    """Return NumPy's header for an array of that many bytes."""
    text = b"{'descr': '<f2', 'fortran_order': False, 'shape': (%d,), }" % (payload_bytes // 2)
    return (b"\x93NUMPY\x01\x00" + (HEADER_BYTES - 10).to_bytes(2, "little") + text).ljust(
        HEADER_BYTES - len(_MARK)
    ) + _MARK


def is_ours(store: Store, path: str) -> bool:
    """Say whether a file has our mark, or has one of our names and was cut off before its first byte."""
    name = path.rpartition("/")[2]
    if not name.endswith(".npy") or store.is_special(path):
        return False
    try:
        start = store.load(path, HEADER_BYTES)
    except PermissionError:
        return False
    return bool(_NAME.fullmatch(name)) if start == b"" else bool(start and start[HEADER_BYTES - len(_MARK) :] == _MARK)


def remove_from(store: Store, folder: str) -> None:
    """Remove the entries that we wrote in a rank's folder."""
    for name in store.first_names(folder, _MOST_ENTRIES):
        if is_ours(store, path := f"{folder}/{name}"):
            # Another host may be clearing the same folder.
            with contextlib.suppress(FileNotFoundError):
                store.remove(path)
