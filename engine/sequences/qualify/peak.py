"""Find the peak read rate, the best reader count and the limit, by reading flat out with ever more readers."""

import time
from collections.abc import Sequence

from feedbench.engine.jobs.conclusion import Conclusion, Depth, of_depths
from feedbench.engine.records.qualification import Qualification, ReaderTrial
from feedbench.engine.sequences.qualify.bench import OVERHEAD_S, Bench
from feedbench.engine.sequences.qualify.intent import PEAK_MODEL
from feedbench.engine.sequences.sweep import depth_of
from feedbench.workloads import catalog, units

_READERS = (1, 4, 16, 64, 256)
# A smaller gain may be noise.
_WORTHWHILE = 1.15
_NEARLY = 0.95
# Small batches keep the read-ahead, and so the shortest possible run, short on slow storage.
_BATCH = 4


def measure(bench: Bench, until_s: float) -> Conclusion:
    seconds, found = min(30, max(2, bench.budget_s / 60)), bench.found
    by_readers: dict[int, Depth] = {}

    def rate_with(readers: int) -> float:
        if time.monotonic() + seconds + OVERHEAD_S > until_s:
            return 0
        settings = {"reader.read_threads": readers, "reader.prefetch_size": 3 * readers, "reader.batch_size": _BATCH}
        settings["storage.storage_options.prefetch_window"] = 1
        options = bench.reading(PEAK_MODEL, found.ranks or bench.hosts, seconds, settings, flat_out=True)
        result = bench.run(options, f"reading flat out with {units.counted(readers, 'reader')} per rank", until_s)
        if not (depth := depth_of(result)):
            return 0
        bench.counted.append(result)
        by_readers[readers] = depth
        return depth.bytes_per_s

    def knee() -> int:
        peak = max(depth.bytes_per_s for depth in by_readers.values())
        return min(readers for readers, depth in by_readers.items() if depth.bytes_per_s >= _NEARLY * peak)

    rates = []
    for readers in _READERS:
        rates.append(rate_with(readers))
        if not rates[-1] or has_levelled(rates):
            break
    if not by_readers:
        text = "Cannot tell what limits the storage: not one short run ended within the time budget."
        return Conclusion(None, text, [], "Give a larger --time-budget.")
    if knee() > 1:
        rate_with(knee() // 2)
    found.readers = [ReaderTrial(readers, *depth[:2]) for readers, depth in sorted(by_readers.items())]
    found.metrics.read_threads = knee()
    found.metrics.read_bytes_per_s = max(depth.bytes_per_s for depth in by_readers.values())
    conclusion = of_depths(list(by_readers.values()))
    usual = catalog.workload(PEAK_MODEL, catalog.accelerators(PEAK_MODEL)[0]).reader.read_threads
    if knee() > 2 * usual:
        conclusion.evidence.append(
            f"The workload's own {usual} readers per rank would keep too few requests in flight to reach that peak. "
            f"Give it reader.read_threads={knee()}, or --o-direct."
        )
    return conclusion


def has_levelled(rates: Sequence[float]) -> bool:
    """It takes two steps without a gain, because a device that merges or spreads requests may gain again after one."""
    return len(rates) > 2 and max(rates[-2:]) <= _WORTHWHILE * max(rates[:-2])


def corrected(found: Qualification, conclusion: Conclusion) -> Conclusion:
    """Take back a peak, and the limit that was named at it, if the accelerators later read the same files faster."""
    trials = [trial for answer in found.models if answer.model == PEAK_MODEL for trial in answer.trials]
    peak, fastest = found.metrics.read_bytes_per_s, max((trial.read_bytes_per_s or 0 for trial in trials), default=0)
    if not peak or fastest <= _WORTHWHILE * peak:
        return conclusion
    found.metrics.read_bytes_per_s, found.metrics.read_threads = fastest, None
    return Conclusion(
        None,
        "Cannot tell what limits the storage, because its rate was not steady or depends on the number of ranks.",
        [f"Reading flat out reached {units.rate(peak)}, but the accelerators later read {units.rate(fastest)}."],
        "Qualify it again while nothing else uses it, with a larger --time-budget.",
    )
