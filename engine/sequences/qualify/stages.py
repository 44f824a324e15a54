"""The stages of a qualification, in order. One that is resumed skips those that are done."""

import math
import time
from pathlib import Path

import msgspec

from feedbench.engine.jobs.checkpointing.plan import CheckpointPlan
from feedbench.engine.jobs.kvcache.metrics import KvMetrics
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.planning import planner
from feedbench.engine.records.qualification import ModelAnswer
from feedbench.engine.records.result import caveats_of
from feedbench.engine.sequences.driver import Driver, SequenceOrders
from feedbench.engine.sequences.qualify import accelerators, peak
from feedbench.engine.sequences.qualify.bench import OVERHEAD_S, Bench, Ended, file_bytes
from feedbench.engine.sequences.qualify.intent import PEAK_MODEL
from feedbench.engine.system.logs import log
from feedbench.workloads import catalog, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import OwnPlan

# The share of the budget by which each stage is over. The rest is for removing what was made.
_PILOT, _DATA, _PEAK, _MODELS, _CHECKPOINT, _KVCACHE = 0.2, 0.3, 0.5, 0.76, 0.85, 0.94
# The shares that the writing of the first dataset, of each other one and of the checkpoint is meant to take.
_FIRST_DATASET, _OTHER_DATASET, _WRITING = 0.1, 0.04, 0.025
_PILOT_FILES, _MOST_RANKS_A_HOST = 128, 8
# A model so narrow that a layer takes 12 MB, so that its layers can make a checkpoint of almost any size.
_NARROW = tuple(f"model.transformer.{key}" for key in ("hidden_size=256", "ffn_hidden_size=896", "vocab_size=256"))
_MOST_LAYERS = 10_000
_KV_USERS, _KV_WRITERS, _KV_LARGEST_BYTES = 16, 4, 25_000 * 24_576


def run_all(driver: Driver, plan: OwnPlan, orders: SequenceOrders) -> None:
    found, record = orders.qualification, driver.record
    assert found
    record.qualification = found
    if earlier := orders.earlier:
        record.members, record.conclusion, record.caveats = earlier.members, earlier.conclusion, earlier.caveats
    options = msgspec.json.decode(orders.options, type=RunOptions, dec_hook=lambda _, text: Path(text))
    bench = Bench(driver, options, plan, found)
    driver.save()
    bench.scratch.claim(record.id)
    try:
        _measure(driver, bench)
        ending = Ended("completed", _answer(bench))
    except Ended as early:
        ending = early
    except Refusal as refusal:
        ending = Ended("failed", str(refusal))
    if ending.status == "stopped":
        ending.message += (
            f" The same command resumes it. Its data stays in {bench.scratch.folder} until then, or until that command "
            "is given with --discard."
        )
    elif left := bench.scratch.release(bench.made()):
        found.notes.append(left)
    driver.record_end(ending.status, ending.message)


def _measure(driver: Driver, bench: Bench) -> None:
    found, models = bench.found, bench.found.brief.models
    if "data" not in found.done:
        _first_dataset(bench)
        bench.finish("data")
    if "peak" not in found.done:
        driver.record.conclusion = peak.measure(bench, bench.at(_PEAK))
        driver.record.caveats = caveats_of(bench.counted)
        bench.finish("peak")
    for number, model in enumerate(models):
        if model not in found.done:
            # The first has the dataset, and so the trials, that say most.
            share = 1 if number == len(models) - 1 else 0.7 if model == PEAK_MODEL else 1 / (len(models) - number)
            answer = _model(bench, model, time.monotonic() + share * (bench.at(_MODELS) - time.monotonic()))
            found.models.append(answer)
            found.metrics.max_accelerators[model] = answer.max_accelerators
            bench.finish(model)
    if "checkpoint" not in found.done:
        assert driver.record.conclusion
        driver.record.conclusion = peak.corrected(found, driver.record.conclusion)
        bench.remove()
        _checkpoint(bench)
        bench.finish("checkpoint")
    if "kvcache" not in found.done:
        bench.remove()
        _kvcache(bench)
        bench.finish("kvcache")


def _first_dataset(bench: Bench) -> None:
    """A few files show how fast the storage writes, and so how many the budget has room for."""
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
        found.ranks = bench.hosts * max(1, min(_MOST_RANKS_A_HOST, cores, pilot // bench.hosts))
        found.metrics.write_bytes_per_s = result.metrics.figure("write_bytes_per_s")
    wanted = min(room - pilot, _files_in_time(bench, PEAK_MODEL, _FIRST_DATASET))
    found.files[PEAK_MODEL] = pilot
    if wanted > pilot:
        result = bench.generate(PEAK_MODEL, wanted, 2 * found.ranks, bench.at(_DATA))
        found.files[PEAK_MODEL] = wanted if result.finished else pilot
        found.metrics.write_bytes_per_s = result.metrics.figure("write_bytes_per_s") or found.metrics.write_bytes_per_s
    size = units.size(found.files[PEAK_MODEL] * file_bytes(PEAK_MODEL))
    found.notes.append(
        f"The peak was measured on {size}. If the servers can cache that much, it is their cache's rate: "
        "give a larger --time-budget and --max-size."
    )


def _files_in_time(bench: Bench, model: str, share: float) -> int:
    return bench.files_within(model, (bench.found.metrics.write_bytes_per_s or 0) * share * bench.budget_s)


def _model(bench: Bench, model: str, until_s: float) -> ModelAnswer:
    found, untried = bench.found, ModelAnswer(model=model, accelerator=catalog.accelerators(model)[0])
    if model == PEAK_MODEL:
        return accelerators.search(bench, model, until_s)
    if (room := bench.files_within(model, found.max_bytes)) < bench.hosts:
        untried.basis = (
            f"not tried: each host needs a file of {units.size(file_bytes(model))}, which is above --max-size"
        )
        return untried
    files = min(room, max(2 * bench.hosts, _files_in_time(bench, model, _OTHER_DATASET)))
    found.files[model] = files
    bench.remove(keep=bench.folder_of(model, files))
    # Half of the time is kept for the trials.
    written_s = (time.monotonic() + until_s) / 2
    if (
        time.monotonic() + OVERHEAD_S > written_s
        or not bench.generate(model, files, found.ranks or 1, written_s).finished
    ):
        untried.basis = "not tried: the time budget had no room to write its files"
        return untried
    return accelerators.search(bench, model, until_s)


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
            drop_caches=bench.drops_caches,
            params=(*_NARROW, f"model.num_layers={layers}", "checkpoint.time_between_checkpoints=0"),
        )

    one = planner.estimate(options(1), log.info)
    assert isinstance(one, CheckpointPlan)
    size = min(found.max_bytes, (found.metrics.write_bytes_per_s or 0) * _WRITING * bench.budget_s)
    layers = max(1, min(_MOST_LAYERS, int(size / one.sharding.checkpoint_bytes)))
    if time.monotonic() + OVERHEAD_S < (until_s := bench.at(_CHECKPOINT)):
        figures = bench.run(options(layers), "writing and reading a checkpoint", until_s).metrics
        found.metrics.checkpoint_write_bytes_per_s = figures.figure("slowest_write_bytes_per_s")
        found.metrics.checkpoint_read_bytes_per_s = figures.figure("slowest_read_bytes_per_s")
    if not found.metrics.checkpoint_read_bytes_per_s:
        found.notes.append("The time budget had no room to write and read a whole checkpoint.")


def _kvcache(bench: Bench) -> None:
    """Entries are cut down until those being written fit in a rank's room, and each takes a fraction of a second."""
    found, seconds = bench.found, min(60, max(2, bench.budget_s / 50))
    room = 0.9 * found.max_bytes / bench.hosts
    largest = min(room / (_KV_WRITERS + 1), (found.metrics.write_bytes_per_s or 0) / bench.hosts / 4)
    options = bench.options(
        "kvcache",
        model="tiny-1b",
        kv_folder=f"{bench.scratch.folder}/kvcache",
        num_users=_KV_USERS,
        max_concurrent_allocs=_KV_WRITERS,
        storage_capacity_gb=int(room),
        tensor_parallel=min(4096, math.ceil(_KV_LARGEST_BYTES / max(1, largest))),
        duration=seconds,
    )
    until_s = bench.at(_KVCACHE)
    if time.monotonic() + seconds + OVERHEAD_S > until_s:
        found.notes.append("The time budget had no room for the KV cache benchmark.")
    elif isinstance(figures := bench.run(options, "serving a KV cache", until_s).metrics, KvMetrics):
        found.metrics.kvcache_read_bytes_per_s = figures.read_bytes_per_s
        found.metrics.kvcache_write_bytes_per_s = figures.write_bytes_per_s
        if figures.requests and figures.requests > 0.9 * (figures.offered_requests or 0):
            found.notes.append(
                "The KV cache's few users were all served, so its rates are their demand and not a limit."
            )


def _answer(bench: Bench) -> str:
    found = bench.found
    fed = [
        f"{each.max_accelerators:,}{' or more' * each.basis.startswith('or more')} {each.accelerator} of {each.model}"
        for each in found.models
        if each.max_accelerators
    ]
    starved = [f"one {each.accelerator} of {each.model}" for each in found.models if each.max_accelerators == 0]
    rate = found.metrics.read_bytes_per_s
    parts = [f"reads {units.rate(rate)} at its peak"] if rate else []
    too_much = " or ".join(starved) + " on each host" * (bench.hosts > 1)
    if fed:
        parts.append(f"feeds {', or '.join(fed)}" + f" but not {too_much}" * bool(starved))
    elif starved:
        parts.append(f"cannot feed {too_much}")
    return f"{found.brief.data_dir} {', and '.join(parts) or 'could not be measured within the time budget'}."
