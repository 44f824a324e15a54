"""Read flat out, to find the peak rate and the limit: with more readers, small requests and large files."""

import time
from collections.abc import Sequence

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.records.qualification import ReaderTrial
from feedbench.engine.sequences.qualify.bench import LARGE_FILES, OVERHEAD_S, Bench, file_bytes
from feedbench.engine.sequences.qualify.intent import PEAK_MODEL
from feedbench.engine.telemetry.evidence import Evidence
from feedbench.workloads import catalog, units
from feedbench.workloads.units import KIB

_READERS = (1, 4, 16, 64, 256)
_NEARLY = 0.95
# No client cuts a request of this size up, and the same bytes take ten times as many of them.
_SMALL_REQUEST_BYTES = 32 * KIB
# Batches save the client work. On slow storage they would only make the read-ahead, and so the run, longer.
_BATCH, _FILES_A_SECOND_FOR_BATCHES = 4, 1000
_BATCHES_AHEAD = 3
_SMALL_FILES = "of 315 KiB files"


def measure_small_files(bench: Bench, until_s: float) -> None:
    found = bench.found
    found.experiments, found.readers = [], []
    # The time for the run with small requests is kept free.
    depths_until_s = until_s - 1.5 * _seconds(bench) - OVERHEAD_S
    for readers in _READERS:
        if not _try_depth(bench, readers, depths_until_s) or has_levelled(
            [one.read_bytes_per_s for one in found.readers]
        ):
            break
    if not found.readers:
        return
    # If the storage takes no more of these in a second than it did of the large ones, they take ten times as long.
    slowest = (found.metrics.small_file_read_bytes_per_s or 0) * _SMALL_REQUEST_BYTES / file_bytes(PEAK_MODEL)
    readers = min(_READERS[-1], 4 * (found.metrics.read_threads or 1), _most_readers(bench, PEAK_MODEL, slowest))
    _read(bench, PEAK_MODEL, readers, until_s, _SMALL_REQUEST_BYTES)
    if (knee := found.metrics.read_threads or 1) > 1:
        _try_depth(bench, knee // 2, until_s)
    usual = catalog.workload(PEAK_MODEL, catalog.accelerators(PEAK_MODEL)[0]).reader.read_threads
    if (knee := found.metrics.read_threads or 1) > 2 * usual:
        found.notes.append(
            f"{PEAK_MODEL}'s own {usual} readers per rank would keep too few requests in flight to reach the rate of "
            f"the small files. Give it reader.read_threads={knee}, or --o-direct."
        )


def measure_large_files(bench: Bench, until_s: float) -> None:
    figures = bench.found.metrics
    most = _most_readers(bench, LARGE_FILES, figures.small_file_read_bytes_per_s or 0)
    # Each request is worth a dozen of the small files', so fewer are needed.
    first = min(most, max(2, (figures.read_threads or 1) // 4))
    for readers in dict.fromkeys((first, min(most, 4 * first))):
        if evidence := _read(bench, LARGE_FILES, readers, until_s):
            figures.large_file_read_bytes_per_s = max(figures.large_file_read_bytes_per_s or 0, evidence.bytes_per_s)


def has_levelled(rates: Sequence[float]) -> bool:
    """Say whether two steps gained nothing. A device that merges or spreads requests may gain again after one."""
    return len(rates) > 2 and max(rates[-2:]) <= thresholds.LEVEL_TIMES * max(rates[:-2])


def _try_depth(bench: Bench, readers: int, until_s: float) -> bool:
    found = bench.found
    if not (evidence := _read(bench, PEAK_MODEL, readers, until_s)):
        return False
    found.readers.append(ReaderTrial(readers, evidence.in_flight or 0, evidence.bytes_per_s))
    found.readers.sort(key=lambda one: one.read_threads)
    best = found.metrics.small_file_read_bytes_per_s = max(one.read_bytes_per_s for one in found.readers)
    found.metrics.read_threads = min(
        one.read_threads for one in found.readers if one.read_bytes_per_s >= _NEARLY * best
    )
    return True


def _read(bench: Bench, dataset: str, readers: int, until_s: float, request_bytes: int = 0) -> Evidence | None:
    """Return None if the time budget had no room for the run."""
    found, seconds = bench.found, _seconds(bench)
    if time.monotonic() + seconds + OVERHEAD_S > until_s:
        return None
    ranks = _ranks(bench, dataset)
    files_per_s = (found.metrics.small_file_read_bytes_per_s or 0) / file_bytes(dataset) / ranks
    settings = {
        "reader.read_threads": readers,
        "reader.prefetch_size": _BATCHES_AHEAD * readers,
        "reader.batch_size": _BATCH if files_per_s > _FILES_A_SECOND_FOR_BATCHES and not request_bytes else 1,
        "storage.storage_options.prefetch_window": 1,
        **({"reader.transfer_size": request_bytes} if request_bytes else {}),
    }
    load = _SMALL_FILES if dataset == PEAK_MODEL else f"of {units.size(file_bytes(dataset))} files"
    load += f", in requests of {units.size(request_bytes)}" if request_bytes else ""
    caption = f"reading {load.removeprefix('of ')}, flat out with {units.counted(readers, 'reader')} per rank"
    result = bench.run(bench.reading(dataset, ranks, seconds, settings, flat_out=True), caption, until_s)
    return bench.count(result, load, experiment=True)


def _most_readers(bench: Bench, dataset: str, bytes_per_s: float) -> int:
    """Return how many readers a rank can have, if their read-ahead is not to outlast the run at this rate."""
    files = 2 * _seconds(bench) * bytes_per_s / file_bytes(dataset)
    return max(1, int(files / _ranks(bench, dataset) / _BATCHES_AHEAD))


def _ranks(bench: Bench, dataset: str) -> int:
    return min(bench.found.ranks or bench.hosts, bench.found.files[dataset])


def _seconds(bench: Bench) -> float:
    # The host's CPU use takes two whole samples.
    return min(30, max(2.5, bench.budget_s / 60))
