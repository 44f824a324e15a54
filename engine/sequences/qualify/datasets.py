"""The datasets that a qualification reads. It keeps one at a time, as large as its time and its room allow."""

import time

from msgspec.structs import replace

from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.records.result import Result
from feedbench.engine.sequences.qualify.bench import Bench, Ended
from feedbench.workloads import catalog, units

# The peak is measured on this model's files, which are small enough to show slow opens.
PEAK_MODEL = "retinanet"
# A dataset that is no model's. Each of its files is one request of the largest size, so it takes few opens.
LARGE_FILES, _LARGE_FILE_BYTES = "large", 4 * units.MIB
# The formats' framing, and the files' last blocks.
_PADDING = 1.03
_PILOT_FILES, _MOST_RANKS_A_HOST, _MOST_ENDPOINTS_A_HOST = 128, 8, 32
# The pilot may take this share of the budget. Any other generation may take this many times its planned time.
_PILOT_SHARE, _PATIENCE = 0.2, 2


def pilot(bench: Bench) -> None:
    """Generate a few small files, to learn the hosts' cores and how much the budget has time to write."""
    found = bench.found
    bench.clear()
    files = min(files_within(PEAK_MODEL, found.max_bytes), _PILOT_FILES * bench.hosts)
    until_s = time.monotonic() + bench.overhead_s + _PILOT_SHARE * bench.budget_s
    result = _generate(bench, PEAK_MODEL, files, 2 * bench.hosts, until_s)
    if not result.finished or not result.system:
        raise Ended("failed", f"Writing {files:,} files took a fifth of the time budget. Give a larger --time-budget.")
    cores = min(host.cores for host in result.system.hosts)
    # Each rank uses one S3 endpoint, and each host should use them all.
    each = max(min(_MOST_RANKS_A_HOST, cores), min(_MOST_ENDPOINTS_A_HOST, len(bench.target.endpoints)))
    found.ranks = bench.hosts * max(1, min(each, files // bench.hosts))


def provide(bench: Bench, name: str, seconds: float, least_files: int = 0, share: float = 1) -> str | None:
    """Have a dataset on the storage that takes about so long to write, and at most this share of the room.

    `name` is a model's, or LARGE_FILES. Return why there is none, if there is none.
    """
    found, rate = bench.found, bench.found.metrics.generation_write_bytes_per_s or 1
    if (room := files_within(name, share * found.max_bytes)) < bench.hosts:
        return f"each host needs a file of {units.size(file_bytes(name))}, which is above --max-size"
    in_time = files_within(name, rate * seconds)
    files = min(room, max(2 * bench.hosts, in_time, min(least_files, _PATIENCE * in_time)))
    if found.present == name and max(files / 2, min(files, least_files)) <= found.files[name] <= room:
        return None
    until_s = min(
        bench.end_s, time.monotonic() + bench.overhead_s + _PATIENCE * max(seconds, files * file_bytes(name) / rate)
    )
    if files * file_bytes(name) / rate > 2 * _PATIENCE * seconds:
        return "the time budget had no room to write its files"
    bench.clear()
    if not _generate(bench, name, files, 2 * (found.ranks or 1), until_s).finished:
        return "the time budget had no room to write its files"
    return None


def reading(
    bench: Bench, name: str, ranks: int, seconds: float, settings: dict[str, int], flat_out: bool = False
) -> RunOptions:
    # Each run reads in an order of its own, so that it does not find the last one's files in a server's cache.
    words = (*(f"{key}={value}" for key, value in settings.items()), "reader.file_shuffle=random")
    return replace(_on_dataset(bench, "training", name, ranks, words), duration=round(seconds, 1), flat_out=flat_out)


def generating(bench: Bench, name: str, ranks: int | None = None) -> RunOptions:
    ranks = min(ranks or bench.found.ranks or 1, max(bench.hosts, bench.found.files[name]))
    return _on_dataset(bench, "datagen", name, ranks, ())


def files_within(name: str, size: float) -> int:
    return int(size / _PADDING / file_bytes(name))


def file_bytes(name: str) -> float:
    if name == LARGE_FILES:
        return _LARGE_FILE_BYTES
    dataset = catalog.workload(name, catalog.accelerators(name)[0]).dataset
    return dataset.record_bytes * dataset.num_samples_per_file


def _generate(bench: Bench, name: str, files: int, ranks: int, until_s: float) -> Result:
    found = bench.found
    found.files[name] = files
    options = generating(bench, name, ranks)
    result = bench.run(options, f"generating {units.counted(files, f'{name} file')}", until_s)
    found.present = name if result.finished else None
    if name == PEAK_MODEL and (rate := result.metrics.figure("write_bytes_per_s")):
        found.metrics.generation_write_bytes_per_s = bench.have_written(rate, "of a dataset")
        bench.repeated_by("Generation", options)
    return result


def _on_dataset(bench: Bench, job: str, name: str, ranks: int, words: tuple[str, ...]) -> RunOptions:
    files = bench.found.files[name]
    # With few files, the mean of random sizes would be far from the workload's, and so would the demand.
    sized: tuple[str, ...] = (f"dataset.num_files_train={files}", "dataset.record_length_bytes_stdev=0")
    model, folder = name, f"{bench.scratch.folder}/{name}-{files}"
    if name == LARGE_FILES:
        model, sized = PEAK_MODEL, (*sized, f"dataset.record_length_bytes={_LARGE_FILE_BYTES}")
    return bench.options(job, model=model, ranks=ranks, data_dir=folder, params=sized + words)
