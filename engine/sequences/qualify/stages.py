"""The stages of a qualification, in order. One that is resumed skips those that are done."""

import math
import time
from pathlib import Path

import msgspec

from feedbench.engine.jobs.caveats import with_doubts
from feedbench.engine.jobs.checkpointing.group import CheckpointGroup
from feedbench.engine.jobs.kvcache.metrics import KvMetrics
from feedbench.engine.jobs.metrics import Status
from feedbench.engine.options.qualify_options import QualifyOptions
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.plan.group import Group
from feedbench.engine.planning import planner
from feedbench.engine.records.qualification import ModelAnswer
from feedbench.engine.sequences.driver import Driver, SequenceOrders
from feedbench.engine.sequences.qualify import accelerators, peak
from feedbench.engine.sequences.qualify.bench import LARGE_FILES, OVERHEAD_S, Bench, Ended, file_bytes
from feedbench.engine.sequences.qualify.intent import PEAK_MODEL
from feedbench.engine.system.logs import log
from feedbench.engine.telemetry.conclusion import Conclusion
from feedbench.workloads import catalog, units
from feedbench.workloads.errors import Refusal

# The share of the budget by which each stage is over. The rest is for removing what was made.
_PILOT, _DATA, _PEAK, _FIRST_MODEL, _LARGE, _MODELS, _CHECKPOINT, _KVCACHE = (
    0.2,
    0.25,
    0.5,
    0.62,
    0.74,
    0.82,
    0.89,
    0.95,
)
# The shares that the writing of the first dataset, of each other one and of the checkpoint is meant to take.
_FIRST_DATASET, _OTHER_DATASET, _WRITING = 0.08, 0.04, 0.025
_PILOT_FILES, _MOST_RANKS_A_HOST, _MOST_ENDPOINTS_A_HOST = 128, 8, 32
# A model so narrow that a layer takes 12 MB, so that its layers can make a checkpoint of almost any size.
_NARROW = tuple(f"model.transformer.{key}" for key in ("hidden_size=256", "ffn_hidden_size=896", "vocab_size=256"))
_MOST_LAYERS = 10_000
_KV_USERS, _KV_WRITERS, _KV_LARGEST_BYTES = 16, 4, 25_000 * 24_576


def run_all(driver: Driver, group: Group, orders: SequenceOrders) -> None:
    found, record = orders.qualification, driver.record
    assert found
    record.qualification = found
    if earlier := orders.earlier:
        record.members, record.conclusion, record.caveats = earlier.members, earlier.conclusion, earlier.caveats
    options = msgspec.json.decode(orders.options, type=QualifyOptions, dec_hook=lambda _, text: Path(text))
    bench = Bench(driver, options, group, found)
    driver.save()
    bench.scratch.claim(record.id)
    try:
        _measure(driver, bench)
        status: Status = "completed" if found.metrics.read_bytes_per_s else "inconclusive"
        ending = Ended(*with_doubts(status, _answer(bench), record.caveats))
    except Ended as early:
        ending = early
    except Refusal as refusal:
        ending = Ended("failed", str(refusal))
    if ending.status == "stopped":
        ending.message += (
            f" The same command resumes it. Its data stays in {bench.scratch.folder} until then, or until that command "
            "is given with --discard."
        )
    elif left := bench.scratch.release(record.id):
        found.notes.append(left)
    driver.record_end(ending.status, ending.message)


def _measure(driver: Driver, bench: Bench) -> None:
    found, models = bench.found, bench.found.brief.models
    if "data" not in found.done:
        _first_dataset(bench)
        bench.finish("data")
    if "peak" not in found.done:
        peak.measure_small_files(bench, bench.at(_PEAK))
        if not found.experiments:
            text = "Cannot tell what limits the storage: not one short run ended within the time budget."
            driver.record.conclusion = Conclusion(None, text, [], "Give a larger --time-budget.")
        bench.finish("peak")
    # This model goes first, while its files are still there.
    if PEAK_MODEL in models and PEAK_MODEL not in found.done:
        _add_model(bench, accelerators.search(bench, PEAK_MODEL, bench.at(_FIRST_MODEL)))
    if LARGE_FILES not in found.done:
        if why_not := _another_dataset(bench, LARGE_FILES, bench.at(_LARGE)):
            found.notes.append(f"Large files were not tried: {why_not}.")
        else:
            peak.measure_large_files(bench, bench.at(_LARGE))
        bench.finish(LARGE_FILES)
    left = [model for model in models if model not in found.done]
    for number, model in enumerate(left):
        until_s = time.monotonic() + (bench.at(_MODELS) - time.monotonic()) / (len(left) - number)
        if why_not := _another_dataset(bench, model, until_s):
            answer = ModelAnswer(model=model, accelerator=catalog.accelerators(model)[0], basis=f"not tried: {why_not}")
        else:
            answer = accelerators.search(bench, model, until_s)
        _add_model(bench, answer)
    if "checkpoint" not in found.done:
        bench.scratch.remove()
        _checkpoint(bench)
        bench.finish("checkpoint")
    if "kvcache" not in found.done:
        bench.scratch.remove()
        _kvcache(bench)
        bench.finish("kvcache")


def _first_dataset(bench: Bench) -> None:
    """Generate the small files. A few come first, to show how many the budget has room for."""
    found = bench.found
    room = bench.files_within(PEAK_MODEL, found.max_bytes)
    pilot = min(room, _PILOT_FILES * bench.hosts)
    if not found.ranks:
        result = bench.generate(PEAK_MODEL, pilot, 2 * bench.hosts, bench.at(_PILOT))
        if not result.finished or not result.system:
            raise Ended(
                "failed", f"Writing {pilot:,} files took a fifth of the time budget. Give a larger --time-budget."
            )
        cores = min(host.cores for host in result.system.hosts)
        # Each rank uses one S3 endpoint, and each host should use them all.
        each = max(min(_MOST_RANKS_A_HOST, cores), min(_MOST_ENDPOINTS_A_HOST, bench.endpoints))
        found.ranks = bench.hosts * max(1, min(each, pilot // bench.hosts))
        found.metrics.write_bytes_per_s = result.metrics.figure("write_bytes_per_s")
    wanted = min(room - pilot, _files_in_time(bench, PEAK_MODEL, _FIRST_DATASET))
    found.files[PEAK_MODEL] = pilot
    if wanted > pilot:
        result = bench.generate(PEAK_MODEL, wanted, 2 * found.ranks, bench.at(_DATA))
        found.files[PEAK_MODEL] = wanted if result.finished else pilot
        found.metrics.write_bytes_per_s = result.metrics.figure("write_bytes_per_s") or found.metrics.write_bytes_per_s
    size = units.size(found.files[PEAK_MODEL] * file_bytes(PEAK_MODEL))
    found.notes.append(
        f"The small files were {size} in all. If the servers can cache that much, the rates are their cache's: "
        "give a larger --time-budget and --max-size."
    )


def _files_in_time(bench: Bench, model: str, share: float) -> int:
    return bench.files_within(model, (bench.found.metrics.write_bytes_per_s or 0) * share * bench.budget_s)


def _add_model(bench: Bench, answer: ModelAnswer) -> None:
    bench.found.models.append(answer)
    bench.found.metrics.max_accelerators[answer.model] = answer.max_accelerators
    bench.finish(answer.model)


def _another_dataset(bench: Bench, name: str, until_s: float) -> str | None:
    """Replace the last dataset with this one. Return why that could not be done, if it could not."""
    found = bench.found
    if (room := bench.files_within(name, found.max_bytes)) < bench.hosts:
        return f"each host needs a file of {units.size(file_bytes(name))}, which is above --max-size"
    files = found.files[name] = min(room, max(2 * bench.hosts, _files_in_time(bench, name, _OTHER_DATASET)))
    bench.scratch.remove(keep=bench.folder_of(name, files))
    # Half of the time is kept for reading it.
    written_s = (time.monotonic() + until_s) / 2
    if (
        time.monotonic() + OVERHEAD_S > written_s
        or not bench.generate(name, files, found.ranks or 1, written_s).finished
    ):
        return "the time budget had no room to write its files"
    return None


def _checkpoint(bench: Bench) -> None:
    found = bench.found

    def options(layers: int) -> RunOptions:
        return bench.options(
            "checkpointing",
            model="llama3-8b",
            ranks=found.ranks,
            checkpoint_folder=f"{bench.scratch.folder}/checkpoint",
            num_checkpoints_write="1",
            num_checkpoints_read="1",
            params=(*_NARROW, f"model.num_layers={layers}", "checkpoint.time_between_checkpoints=0"),
        )

    one = planner.estimate(options(1), log.info)
    assert isinstance(one, CheckpointGroup)
    size = min(found.max_bytes, (found.metrics.write_bytes_per_s or 0) * _WRITING * bench.budget_s)
    layers = max(1, min(_MOST_LAYERS, int(size / one.sharding.checkpoint_bytes)))
    if time.monotonic() + OVERHEAD_S < (until_s := bench.at(_CHECKPOINT)):
        result = bench.run(options(layers), "writing and reading a checkpoint", until_s)
        figures = result.metrics
        bench.count(result, "of a checkpoint")
        bench.raise_peak(figures.figure("slowest_read_bytes_per_s"), "of a checkpoint")
        found.metrics.checkpoint_write_bytes_per_s = figures.figure("slowest_write_bytes_per_s")
        found.metrics.checkpoint_read_bytes_per_s = figures.figure("slowest_read_bytes_per_s")
    if not found.metrics.checkpoint_read_bytes_per_s:
        found.notes.append("The time budget had no room to write and read a whole checkpoint.")


def _kvcache(bench: Bench) -> None:
    """Serve a KV cache, with entries so small that they fit a rank's room and take a fraction of a second."""
    found, seconds = bench.found, min(60, max(2, bench.budget_s / 50))
    room = 0.9 * found.max_bytes / bench.hosts
    largest = min(room / (_KV_WRITERS + 1), (found.metrics.write_bytes_per_s or 0) / bench.hosts / 4)
    options = bench.options(
        "kvcache",
        model="tiny-1b",
        cache_dir=f"{bench.scratch.folder}/kvcache",
        num_users=_KV_USERS,
        max_concurrent_allocs=_KV_WRITERS,
        storage_capacity_gb=int(room),
        tensor_parallel=min(4096, math.ceil(_KV_LARGEST_BYTES / max(1, largest))),
        duration=seconds,
    )
    until_s = bench.at(_KVCACHE)
    if time.monotonic() + seconds + OVERHEAD_S > until_s:
        found.notes.append("The time budget had no room for the KV cache benchmark.")
        return
    result = bench.run(options, "serving a KV cache", until_s)
    bench.count(result, "of a KV cache")
    if isinstance(figures := result.metrics, KvMetrics):
        bench.raise_peak(figures.read_bytes_per_s, "of a KV cache")
        found.metrics.kvcache_read_bytes_per_s = figures.read_bytes_per_s
        found.metrics.kvcache_write_bytes_per_s = figures.write_bytes_per_s
        if figures.requests and figures.requests > 0.9 * (figures.offered_requests or 0):
            found.notes.append(
                "The KV cache's few users were all served, so its rates are their demand and not a limit."
            )


def _answer(bench: Bench) -> str:
    found, on_each_host = bench.found, " on each host" * (bench.hosts > 1)
    if not (rate := found.metrics.read_bytes_per_s):
        return f"{found.brief.data_dir} could not be measured in the time. Give a larger --time-budget."
    fed = [
        f"{each.max_accelerators:,}{' or more' * each.basis.startswith('or more')} {each.accelerator.upper()} "
        f"GPU{'s' * (each.max_accelerators != 1)} busy on {_described(each.model)}"
        for each in found.models
        if each.max_accelerators
    ]
    starved = [each for each in found.models if each.max_accelerators == 0]
    names, said = " or ".join(_described(each.model) for each in starved), ""
    if fed:
        said = f" It can keep {', or '.join(fed)}" + f", and not one{on_each_host} on {names}" * bool(starved) + "."
    elif starved:
        said = f" It cannot keep one {starved[0].accelerator.upper()} GPU{on_each_host} busy on {names}."
    return f"{found.brief.data_dir} reads {units.rate(rate)} at its peak.{said}"


def _described(model: str) -> str:
    return f"{'small' if file_bytes(model) < file_bytes(LARGE_FILES) else 'large'} files ({model})"
