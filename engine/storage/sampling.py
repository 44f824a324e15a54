"""Learning about a dataset of any size from a bounded number of its files."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from feedbench.engine.storage.base import Store
from feedbench.workloads.formats import format_of
from feedbench.workloads.formats.base import Read
from feedbench.workloads.keys import key
from feedbench.workloads.manifest import Manifest

_SIZES_COMPUTED = 10_000


def spread(count: int, most: int) -> Sequence[int]:
    """Pick an index from each of `most` equal stretches. Evenly spaced ones could all be one rank's files."""
    if count <= most:
        return range(count)
    return [n * count // most + key(n) % (count // most) for n in range(most)]


def estimate_bytes(manifest: Manifest, count: int) -> int:
    """Return the size of the first `count` files: exact unless they are many and differ."""
    if manifest.file_bytes:
        return manifest.file_bytes * count
    size = format_of(manifest.dataset, manifest).size
    return round(count * fmean(map(size, spread(count, _SIZES_COMPUTED))))


def nearest_existing(folder: str) -> Path:
    return next(path for path in (Path(folder), *Path(folder).parents) if path.exists())


@contextlib.contextmanager
def opened(store: Store, path: str, name: bytes) -> Iterator[tuple[int, Read]]:
    """Open a file in the folder at `path`, and yield its size and a way to read it."""
    folder = store.folder(path)
    file = folder.open(name)

    def read(offset: int, count: int) -> bytearray:
        data = bytearray(count)
        del data[folder.read(file, memoryview(data), offset, keep=True) :]
        return data

    try:
        yield folder.size(file), read
    finally:
        folder.close(file)
