"""`training datasize`: the smallest dataset that the rules allow, by arithmetic alone."""

import shlex
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from feedbench.engine.jobs.benchmark import SizeAnswer
from feedbench.engine.jobs.load import Draft
from feedbench.engine.jobs.training.group import TrainingGroup
from feedbench.engine.jobs.training.options import TrainingOptions
from feedbench.engine.options.run_options import Notify
from feedbench.workloads import catalog, params, units
from feedbench.workloads.rules.training import SERIES_RUNS
from feedbench.workloads.rules.verdict import judge
from feedbench.workloads.sizing import MEMORY_MULTIPLE, MINIMUM_STEPS, Sizing, minimum_dataset


class DatasetSize(Struct):
    num_files_train: int
    total_disk_bytes: int
    bound_by: str
    files_by_memory: int
    files_by_steps: int
    edition: str


def answer(drafted: Draft, options: TrainingOptions, notify: Notify) -> SizeAnswer:
    group, hosts = drafted.group, drafted.host_count
    assert isinstance(group, TrainingGroup)
    declared = hosts * (options.host_memory_bytes or 0)
    if declared and declared < group.placement.memory_bytes:
        group = _with_counted_memory(group, declared, notify)
    elif hosts > 1 or options.hosts or options.hostfile:
        notify("No other host was contacted. A run measures their memory, and needs more files if they have more.")
    sizing = sizing_of(group)
    group = replace(group, workload=params.apply(group.workload, {"dataset.num_files_train": sizing.files}))
    verdict = judge(replace(group.facts(), ranks_per_host=None, host_count=hosts))
    needed = f"{units.counted(sizing.files, 'file')}, {units.size(sizing.disk_bytes)}"
    notes = [f"{line.detail}." for line in verdict.lines if line.outcome == "whatif"]
    return SizeAnswer(
        verdict,
        f"{group.title} needs {needed}, in edition {group.submission.edition}.",
        _bounds(group, sizing, hosts, measured=group.placement.memory_bytes != declared),
        [*notes, f"Generate them with: {_datagen_command(group, drafted.given, options.workload_file)}"],
        DatasetSize(
            sizing.files,
            sizing.disk_bytes,
            sizing.bound_by,
            sizing.by_memory,
            sizing.by_steps,
            group.submission.edition,
        ),
    )


def sizing_of(group: TrainingGroup) -> Sizing:
    return minimum_dataset(
        group.workload, catalog.edition(group.submission.edition), group.ranks, group.placement.memory_bytes
    )


def recipe(group: TrainingGroup) -> str:
    """Estimate the time and space of an official result: the generation, a warm-up and five runs."""
    dataset = group.workload.dataset
    size = dataset.num_files_train * dataset.num_samples_per_file * dataset.record_bytes
    generation_s, runs_s = size / units.GIB, SERIES_RUNS * (group.steps or 0) * group.step_s
    return (
        f"{units.duration(generation_s + runs_s)} and {units.size(size)}: {units.duration(generation_s)} to generate "
        f"at 1 GiB/s, and {units.duration(runs_s)} for a warm-up and five runs at an AU of 100%"
    )


def _with_counted_memory(group: TrainingGroup, declared: int, notify: Notify) -> TrainingGroup:
    """Choose the memory that counts when the host has more than was declared. The editions' tools differ in that."""
    measured = f"This host has {units.size(group.placement.memory_bytes)} of memory, more than -cm says"
    if catalog.edition(group.submission.edition).datasize_measures:
        notify(f"{measured}, and the rules count the larger.")
        return group
    as_declared = group.with_placement(memory_bytes=declared)
    if sizing_of(as_declared).files < (for_a_run := sizing_of(group).files):
        notify(f"{measured}. A run here counts that, and needs {for_a_run:,} files.")
    return as_declared


def _bounds(group: TrainingGroup, sizing: Sizing, hosts: int, measured: bool) -> list[tuple[str, ...]]:
    dataset, per_file = group.workload.dataset, group.workload.dataset.num_samples_per_file
    memory = f"{units.counted(hosts, 'host')} x {group.placement.memory_bytes / hosts / units.GIB:.6g} GiB"
    memory += " (measured here)" if measured else ""
    steps = f"{units.counted(group.ranks, 'accelerator')} x batch {group.workload.reader.batch_size:,}"
    file_size = units.size(dataset.record_bytes * per_file)
    bounds = {
        "memory": (sizing.by_memory, f"{MEMORY_MULTIPLE} x {memory} / {file_size} per file"),
        "steps": (sizing.by_steps, f"{MINIMUM_STEPS} steps x {steps} / {per_file:,} per file"),
    }
    return [
        (f"by {name}", f"{files:,}", how, "<- decides" if name == sizing.bound_by else "")
        for name, (files, how) in bounds.items()
    ]


def _datagen_command(group: TrainingGroup, given: list[str], workload_file: Path | None) -> str:
    source = ["--workload-file", str(workload_file)] if workload_file else ["--model", group.model]
    settings = params.flatten(group.workload)
    keys = dict.fromkeys(["dataset.num_files_train", *(key for key in given if key.startswith("dataset."))])
    words = ["feedbench", "training", "datagen", *source, "--data-dir", group.folder]
    return shlex.join([*words, "--params", *(f"{key}={settings[key]}" for key in keys)])
