"""Read flat out, to find the peak rate and the limit: with more readers, small requests and large files."""

import time
from collections.abc import Sequence

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.records.qualification import ReaderTrial
from feedbench.engine.sequences.qualify import datasets
from feedbench.engine.sequences.qualify.bench import Bench
from feedbench.engine.sequences.qualify.datasets import LARGE_FILES, PEAK_MODEL, file_bytes
from feedbench.engine.telemetry.conclusion import Conclusion
from feedbench.workloads import catalog, units
from feedbench.workloads.units import KIB

_READERS = (1, 4, 16, 64, 256)
_NEARLY = 0.95
# No client cuts a request of this size up, and the same bytes take ten times as many of them.
_SMALL_REQUEST_BYTES = 32 * KIB
# Batches save the client work. On slow storage they would only make the read-ahead, and so the run, longer.
_BATCH, _FILES_A_SECOND_FOR_BATCHES = 4, 1000
_BATCHES_AHEAD = 3
# The host's CPU use takes two whole samples.
SHORTEST_RUN_S, _LONGEST_RUN_S = 2.5, 30
# The share of a stage's time that is for writing its files.
_WRITING_SHARE = 0.25


def measure_small_files(bench: Bench, until_s: float) -> None:
    found = bench.found
    found.experiments, found.readers, found.metrics.small_file_read_bytes_per_s = [], [], None
    # After a generation that was cut off, the second knows the rate better.
    if all(datasets.provide(bench, PEAK_MODEL, _WRITING_SHARE * bench.work_s(until_s, 4)) for _ in range(2)):
        return _not_measured(bench)
    runs = _FlatOut(bench, until_s, 7)
    # The time for the run with small requests is kept free.
    for readers in _READERS:
        rates = [one.read_bytes_per_s for one in found.readers]
        if has_levelled(rates) or not runs.try_depth(readers, spare_runs=1.5 * bool(rates)):
            break
    if not found.readers:
        return _not_measured(bench)
    # If the storage takes no more of these in a second than it did of the large ones, they take ten times as long.
    slowest = (found.metrics.small_file_read_bytes_per_s or 0) * _SMALL_REQUEST_BYTES / file_bytes(PEAK_MODEL)
    readers = min(_READERS[-1], 4 * (found.metrics.read_threads or 1), runs.most_readers(PEAK_MODEL, slowest))
    runs.read(PEAK_MODEL, readers, _SMALL_REQUEST_BYTES)
    if (knee := found.metrics.read_threads or 1) > 1:
        runs.try_depth(knee // 2)
    usual = catalog.workload(PEAK_MODEL, catalog.accelerators(PEAK_MODEL)[0]).reader.read_threads
    if (knee := found.metrics.read_threads or 1) > 2 * usual:
        found.notes.append(
            f"{PEAK_MODEL}'s own {usual} readers per rank would keep too few requests in flight to reach the rate of "
            f"the small files. Give it reader.read_threads={knee}, or --o-direct."
        )
    return None


def measure_large_files(bench: Bench, until_s: float) -> None:
    figures = bench.found.metrics
    if why_not := datasets.provide(bench, LARGE_FILES, _WRITING_SHARE * bench.work_s(until_s, 3)):
        bench.found.notes.append(f"Large files were not tried: {why_not}.")
        return
    runs = _FlatOut(bench, until_s, 2)
    most = runs.most_readers(LARGE_FILES, figures.small_file_read_bytes_per_s or 0)
    # Each request is worth a dozen of the small files', so fewer are needed.
    first = min(most, max(2, (figures.read_threads or 1) // 4))
    for readers in dict.fromkeys((first, min(most, 4 * first))):
        runs.read(LARGE_FILES, readers)


def has_levelled(rates: Sequence[float]) -> bool:
    """Say whether two steps gained nothing. A device that merges or spreads requests may gain again after one."""
    return len(rates) > 2 and max(rates[-2:]) <= thresholds.LEVEL_TIMES * max(rates[:-2])


def _not_measured(bench: Bench) -> None:
    text = "Cannot tell what limits the storage: not one short run ended within the time budget."
    bench.driver.record.conclusion = Conclusion(None, text, [], "Give a larger --time-budget.")


class _FlatOut:
    """So many runs of one length, which have to be over by a given time."""

    def __init__(self, bench: Bench, until_s: float, count: int) -> None:
        self._bench, self._found, self._until_s = bench, bench.found, until_s
        # Each also waits for its read-ahead.
        self._seconds = min(_LONGEST_RUN_S, max(SHORTEST_RUN_S, 0.7 * bench.work_s(until_s, count) / count))

    def try_depth(self, readers: int, spare_runs: float = 0) -> bool:
        found = self._found
        if not (tried := self.read(PEAK_MODEL, readers, spare_runs=spare_runs)):
            return False
        found.readers = sorted([*found.readers, tried], key=lambda one: one.read_threads)
        best = found.metrics.small_file_read_bytes_per_s or 0
        found.metrics.read_threads = min(
            one.read_threads for one in found.readers if one.read_bytes_per_s >= _NEARLY * best
        )
        return True

    def read(self, dataset: str, readers: int, request_bytes: int = 0, spare_runs: float = 0) -> ReaderTrial | None:
        """Return None if there is no time for the run, and for so many more."""
        bench, figures, ranks = self._bench, self._found.metrics, self._ranks(dataset)
        if time.monotonic() + (1 + spare_runs) * (self._seconds + bench.overhead_s) > self._until_s:
            return None
        files_per_s = (figures.small_file_read_bytes_per_s or 0) / file_bytes(dataset) / ranks
        settings = {
            "reader.read_threads": readers,
            "reader.prefetch_size": _BATCHES_AHEAD * readers,
            "reader.batch_size": _BATCH if files_per_s > _FILES_A_SECOND_FOR_BATCHES and not request_bytes else 1,
            "storage.storage_options.prefetch_window": 1,
            **({"reader.transfer_size": request_bytes} if request_bytes else {}),
        }
        load = f"of {units.size(file_bytes(dataset))} files"
        load += f", in requests of {units.size(request_bytes)}" if request_bytes else ""
        caption = f"reading {load.removeprefix('of ')}, flat out with {units.counted(readers, 'reader')} per rank"
        options = datasets.reading(bench, dataset, ranks, self._seconds, settings, flat_out=True)
        # The limit comes before all later stages, so a run that has begun may take some of their time.
        result = bench.run(options, caption, min(bench.end_s, self._until_s + 4 * self._seconds))
        if not (evidence := bench.count(result, load, experiment=True)):
            return None
        bench.have_read(evidence.bytes_per_s, load)
        kind = "small" if dataset == PEAK_MODEL else "large"
        if not request_bytes and evidence.bytes_per_s > (figures.figure(f"{kind}_file_read_bytes_per_s") or 0):
            setattr(figures, f"{kind}_file_read_bytes_per_s", evidence.bytes_per_s)
            bench.repeated_by(f"{kind.capitalize()} files", datasets.generating(bench, dataset), options)
        return ReaderTrial(readers, evidence.in_flight or 0, evidence.bytes_per_s)

    def most_readers(self, dataset: str, bytes_per_s: float) -> int:
        """Return how many readers a rank can have, if their read-ahead is not to outlast the run at this rate."""
        files = 2 * self._seconds * bytes_per_s / file_bytes(dataset)
        return max(1, int(files / self._ranks(dataset) / _BATCHES_AHEAD))

    def _ranks(self, dataset: str) -> int:
        return min(self._found.ranks or self._bench.hosts, self._found.files[dataset])
