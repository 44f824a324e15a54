"""Log-scale latency histograms, which merge by adding. Bucket b starts at 2 ** (b / 8) ns."""

import math
from collections.abc import Iterable, Mapping

BUCKETS_PER_OCTAVE = 8
BUCKETS = 64 * BUCKETS_PER_OCTAVE
# The middle of a bucket is within this share of anything in it.
ERROR = 2 ** (0.5 / BUCKETS_PER_OCTAVE) - 1

_QUANTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p99_9": 0.999, "max": 1.0}


def sparse(counts: Iterable[int]) -> dict[int, int]:
    return {bucket: count for bucket, count in enumerate(counts) if count}


def bucket_of(seconds: float) -> int:
    return int(math.log2(1e9 * seconds + 1) * BUCKETS_PER_OCTAVE)


def seconds(bucket: int, width: int = 1) -> float:
    """Return the middle of `width` buckets from this one."""
    return float(2 ** ((bucket + width / 2) / BUCKETS_PER_OCTAVE) / 1e9)


def percentiles(histogram: Mapping[int, int], width: int = 1) -> dict[str, float] | None:
    total, seen = sum(histogram.values()), 0
    found: dict[str, float] = {}
    for bucket, count in sorted(histogram.items()):
        seen += count
        for name, share in _QUANTILES.items():
            if seen >= share * total:
                found.setdefault(name, seconds(bucket, width))
    return found or None


def total_s(histogram: Mapping[int, int]) -> float:
    return sum(count * seconds(bucket) for bucket, count in histogram.items())


def in_rows(histogram: Mapping[int, int], most: int) -> list[tuple[float, int]]:
    """Merge buckets into at most `most` rows of whole octaves. Each has its upper end in seconds, and its count."""
    first, last = min(histogram) // BUCKETS_PER_OCTAVE, max(histogram) // BUCKETS_PER_OCTAVE
    each = (last - first) // most + 1
    counts = [0] * ((last - first) // each + 1)
    for bucket, count in histogram.items():
        counts[(bucket // BUCKETS_PER_OCTAVE - first) // each] += count
    return [(2 ** (first + each * row) / 1e9, count) for row, count in enumerate(counts, 1)]
