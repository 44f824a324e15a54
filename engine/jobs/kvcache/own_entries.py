"""An entry's header, by which our own entries are told from anybody else's."""

from collections.abc import Iterator

from feedbench.engine.storage.base import Store

HEADER_BYTES = 128
# A comment, which NumPy skips.
_MARK = b"# feedbench\n"
_MOST_ENTRIES = 1 << 24


def header(payload_bytes: int) -> bytes:
    """Return NumPy's header for an array of that many bytes."""
    text = b"{'descr': '<f2', 'fortran_order': False, 'shape': (%d,), }" % (payload_bytes // 2)
    return (b"\x93NUMPY\x01\x00" + (HEADER_BYTES - 10).to_bytes(2, "little") + text).ljust(
        HEADER_BYTES - len(_MARK)
    ) + _MARK


def in_folder(store: Store, folder: str) -> Iterator[str]:
    """Yield the paths of those that we wrote."""
    for name in store.first_names(folder, _MOST_ENTRIES):
        path = f"{folder}/{name}"
        if name.endswith(".npy") and not store.is_special(path):
            try:
                start = store.load(path, HEADER_BYTES) or b""
            except PermissionError:
                continue
            if len(start) == HEADER_BYTES and start.endswith(_MARK):
                yield path
