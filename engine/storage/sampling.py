"""Learning about a dataset of any size from a bounded number of its files."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from feedbench.workloads.formats import format_of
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
