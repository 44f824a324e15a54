"""Checkpoints: a small one for the rates, a whole one where its time is required, and one beside training."""

import time
from contextlib import closing
from pathlib import Path
from statistics import median_high

from msgspec.structs import replace

from feedbench.engine.jobs.checkpointing.group import CheckpointGroup
from feedbench.engine.jobs.checkpointing.metrics import CheckpointMetrics
from feedbench.engine.options.requirements import LEAST_TRIALS, Requirement
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.plan.subject import Mixing
from feedbench.engine.planning import planner
from feedbench.engine.records.journal import JournalReader
from feedbench.engine.records.qualification import BesideCheckpoint
from feedbench.engine.records.result import Result
from feedbench.engine.records.runs import Run
from feedbench.engine.sequences import mix, overlap
from feedbench.engine.sequences.qualify import accelerators, commands, datasets
from feedbench.engine.sequences.qualify.bench import Bench
from feedbench.engine.sequences.qualify.datasets import PEAK_MODEL
from feedbench.engine.storage.own_caches import write_doubt
from feedbench.engine.system.logs import log
from feedbench.workloads import catalog, units
from feedbench.workloads.checkpoint import Sharding
from feedbench.workloads.errors import Refusal

# A model so narrow that a layer takes 12 MB, so that its layers can make a checkpoint of almost any size.
_NARROW = tuple(f"model.transformer.{key}" for key in ("hidden_size=256", "ffn_hidden_size=896", "vocab_size=256"))
_MOST_LAYERS, _NO_PAUSE = 10_000, "checkpoint.time_between_checkpoints=0"
# The shares of a stage's time that are for writing a small checkpoint, and for writing training's files.
_WRITING_SHARE, _DATASET_SHARE = 0.3, 0.15
SHORTEST_SPAN_S, _LONGEST_SPAN_S = 4, 60


def whole_bytes(model: str) -> int:
    return Sharding(catalog.checkpointing(model), _whole_ranks(model)).checkpoint_bytes


def measure_small(bench: Bench, until_s: float) -> None:
    figures = bench.found.metrics
    bench.clear()
    size = min(bench.found.max_bytes, (figures.write_bytes_per_s or 0) * _WRITING_SHARE * bench.work_s(until_s))
    options = _small(bench, size, reads=1)
    result = bench.run(options, "writing and reading a checkpoint", min(bench.end_s, until_s + bench.work_s(until_s)))
    load, measured = "of a checkpoint", result.metrics
    bench.count(result, load)
    figures.checkpoint_write_bytes_per_s = bench.have_written(measured.figure("slowest_write_bytes_per_s"), load)
    figures.checkpoint_read_bytes_per_s = bench.have_read(measured.figure("slowest_read_bytes_per_s"), load)
    bench.repeated_by("Checkpoint", options)
    if not figures.checkpoint_read_bytes_per_s:
        bench.found.no_time_for.append("writing and reading a whole checkpoint")


def decide(required: Requirement, bench: Bench, until_s: float) -> None:
    """Write the model's whole checkpoint three times. That takes what it takes, and may use the later stages' time."""
    size, ranks, whole = whole_bytes(required.model), _whole_ranks(required.model), True
    if size > bench.found.max_bytes:
        sizes = f"{units.size(size)}, and the qualification may use {units.size(bench.found.max_bytes)}"
        required.basis = f"One checkpoint takes {sizes}. Free more space, or give a larger --max-size."
        return
    options, required.trials = _options(bench, required.model, ranks, 0, (_NO_PAUSE,)), []
    bench.repeated_by(required.title, options)
    for left in range(LEAST_TRIALS, 0, -1):
        bench.clear()
        share_s = (bench.end_s - time.monotonic()) / left
        result = bench.run(options, f"writing a checkpoint of {required.model}", time.monotonic() + share_s)
        assert isinstance(result.metrics, CheckpointMetrics)
        bench.take_caveats(result)
        whole &= result.finished
        seconds = result.metrics.writes[0].slowest_s if result.finished else _seen_writing_s(result)
        # One that was cut off has missed all the same, if it had been writing for longer than it may.
        if not result.finished and seconds <= required.required:
            break
        required.trials.append(seconds)
    required.met = required.outcome_of(required.trials)
    required.basis = f"Each trial wrote {units.size(size)} from {ranks} processes, and synced it."
    if not whole:
        required.basis += " But the time budget cut a trial off, so it takes longer than that showed."
    elif (doubt := write_doubt(bench.target)) and required.met is not False:
        required.met, required.basis = None, f"{required.basis} But {doubt}."
    else:
        required.measured = median_high(required.trials)
        bench.have_written(size / required.measured, "of a checkpoint")


def measure_beside_training(bench: Bench, until_s: float) -> None:
    """Train alone, and then while checkpoints are written without a pause."""
    found = bench.found
    if why_not := datasets.provide(bench, PEAK_MODEL, _DATASET_SHARE * bench.work_s(until_s, 3), share=0.5):
        raise Refusal(f"{why_not}.")
    span_s = round(min(_LONGEST_SPAN_S, max(SHORTEST_SPAN_S, 0.4 * bench.work_s(until_s, 3))))
    count = min(found.metrics.max_accelerators.get(PEAK_MODEL) or 0, found.files[PEAK_MODEL])
    settings = accelerators.settings_for(bench, accelerators.estimate(bench, PEAK_MODEL))
    train = datasets.reading(bench, PEAK_MODEL, count or bench.hosts, span_s, settings, flat_out=not count)
    save = _small(bench, min(found.max_bytes / 2, (found.metrics.write_bytes_per_s or 0) * span_s / 2), reads=0)

    def at_once(caption: str, **parts: RunOptions) -> list[Run]:
        mixed = (
            replace(each, mixing=Mixing(name=name, span_s=span_s, alone=len(parts) == 1))
            for name, each in parts.items()
        )
        groups = [planner.make(each, log.info).group for each in mixed]
        runs = mix.at_once(bench.driver, groups, bench.captioned(caption), bench.end_s)
        for run in runs:
            bench.heed_end(run.final_result(), f"training {caption}", bench.end_s)
        return runs

    (alone,) = at_once("alone", training=train)
    beside, saving = at_once("beside the other job", training=train, checkpointing=save)
    measured, doubt = overlap.of_run(beside, alone, [saving]), bench.take_caveats(beside.final_result())
    if not measured or not measured.alone or measured.slowdown_percent is None:
        found.no_time_for.append("training beside a checkpoint")
    elif not doubt:
        found.metrics.beside_checkpoint = BesideCheckpoint(
            accelerators=count or None,
            slowdown_percent=measured.slowdown_percent,
            au_alone_percent=measured.alone.au_percent,
            au_beside_percent=measured.beside.au_percent,
        )
        both = commands.of_mix({"training": train, "checkpointing": save}, span_s)
        bench.repeated_by("Training", datasets.generating(bench, PEAK_MODEL), both)


def _seen_writing_s(result: Result) -> float:
    """Return how long a run that was cut off had been writing at the least, by its ticks."""
    with closing(JournalReader(Run(Path(result.run_dir)).journal_file)) as reader:
        written = [pulse.totals.written_bytes or 0 for pulse in reader.pulses]
        times = [
            at for at, before, now in zip(reader.pulses.seconds, [0, *written], written, strict=False) if now > before
        ]
    return times[-2] - times[0] if times[1:] else 0


def _whole_ranks(model: str) -> int:
    return Sharding(catalog.checkpointing(model), 1).closed_ranks


def _small(bench: Bench, size: float, reads: int) -> RunOptions:
    def with_layers(count: int) -> RunOptions:
        return _options(
            bench, "llama3-8b", bench.found.ranks, reads, (*_NARROW, f"model.num_layers={count}", _NO_PAUSE)
        )

    one = planner.estimate(with_layers(1), log.info)
    assert isinstance(one, CheckpointGroup)
    return with_layers(max(1, min(_MOST_LAYERS, int(size / one.sharding.checkpoint_bytes))))


def _options(bench: Bench, model: str, ranks: int | None, reads: int, words: tuple[str, ...]) -> RunOptions:
    return bench.options(
        "checkpointing",
        model=model,
        ranks=ranks,
        checkpoint_folder=f"{bench.scratch.folder}/checkpoint",
        num_checkpoints_write="1",
        num_checkpoints_read=str(reads),
        params=words,
    )
