"""`datasize`: arithmetic only."""

import shlex
from argparse import Namespace

from msgspec.structs import replace

from feedbench.app.output import Output, table
from feedbench.engine.planning import refusals as gate
from feedbench.engine.planning.draft_plan import draft
from feedbench.workloads import catalog, params, units
from feedbench.workloads.plan import CheckpointPlan, DatasetPlan
from feedbench.workloads.rules import facts
from feedbench.workloads.rules.verdict import judge
from feedbench.workloads.sizing import MEMORY_MULTIPLE, MINIMUM_STEPS, minimum_dataset


def training(args: Namespace, out: Output) -> int:
    plan, given, hosts, _ = draft(args, out, in_a_run=False)
    assert isinstance(plan, DatasetPlan)
    workload, edition = plan.workload, catalog.edition(plan.edition)
    sizing = for_a_run = minimum_dataset(workload, edition, plan.ranks, plan.memory_bytes)
    declared = hosts * (args.host_memory_bytes or 0)
    if declared and declared < plan.memory_bytes:
        measured = f"This host has {units.size(plan.memory_bytes)} of memory, more than -cm says"
        if edition.datasize_measures:
            out.notice(f"{measured}, and the rules count the larger.")
        else:
            plan = replace(plan, memory_bytes=declared)
            sizing = minimum_dataset(workload, edition, plan.ranks, declared)
            if sizing.files < for_a_run.files:
                out.notice(f"{measured}. A run here counts that, and needs {for_a_run.files:,} files.")
    elif hosts > 1 or args.hosts or args.hostfile:
        out.notice("No other host was contacted. A run measures their memory, and needs more files if they have more.")
    sized = replace(plan, workload=params.apply(workload, {"dataset.num_files_train": sizing.files}))
    verdict = judge(replace(facts.of_plan(sized), ranks_per_host=None, host_count=hosts))
    gate.enforce_rules(plan, verdict, args)

    dataset, per_file = workload.dataset, workload.dataset.num_samples_per_file
    memory = f"{units.counted(hosts, 'host')} x {plan.memory_bytes / hosts / units.GIB:.6g} GiB"
    memory += "" if plan.memory_bytes == declared else " (measured here)"
    steps = f"{units.counted(plan.ranks, 'accelerator')} x batch {workload.reader.batch_size:,}"
    file_size = units.size(dataset.record_bytes * per_file)
    bounds = {
        "memory": (sizing.by_memory, f"{MEMORY_MULTIPLE} x {memory} / {file_size} a file"),
        "steps": (sizing.by_steps, f"{MINIMUM_STEPS} steps x {steps} / {per_file:,} a file"),
    }
    rows = [
        (f"by {name}", f"{files:,}", how, "<- decides" if name == sizing.bound_by else "")
        for name, (files, how) in bounds.items()
    ]
    needed = f"{units.counted(sizing.files, 'file')}, {units.size(sizing.disk_bytes)}"
    message = f"{plan.title} needs {needed}, in edition {edition.name}."
    notes = [f"{line.detail}." for line in verdict.lines if line.outcome == "whatif"]
    source = ["--workload-file", str(args.workload_file)] if args.workload_file else ["--model", plan.model]
    settings = params.flatten(sized.workload)
    keys = dict.fromkeys(["dataset.num_files_train", *(key for key in given if key.startswith("dataset."))])
    datagen = ["feedbench", "training", "datagen", *source, "--data-dir", plan.folder]
    datagen += ["--params", *(f"{key}={settings[key]}" for key in keys)]
    return out.answer(
        message,
        [message, *table(rows, "  "), *notes, f"Generate them with: {shlex.join(datagen)}"],
        num_files_train=sizing.files,
        total_disk_bytes=sizing.disk_bytes,
        bound_by=sizing.bound_by,
        files_by_memory=sizing.by_memory,
        files_by_steps=sizing.by_steps,
        edition=edition.name,
        division=verdict.division,
    )


def checkpointing(args: Namespace, out: Output) -> int:
    plan, _, hosts, _ = draft(args, out, in_a_run=False)
    assert isinstance(plan, CheckpointPlan)
    verdict = judge(replace(facts.of_plan(plan), ranks_per_host=None, host_count=hosts, caches_cleared=None))
    gate.enforce_rules(plan, verdict, args)
    sharding, writes = plan.sharding, plan.workload.checkpoint.num_checkpoints_write
    by_rank = [sharding.rank_bytes(rank) for rank in range(plan.ranks)]
    size, files = sum(by_rank), sum(len(sharding.files(rank)) for rank in range(plan.ranks))
    message = f"{plan.title}: each is {units.size(size)} ({size:,} bytes) in {units.counted(files, 'file')}."
    rows = [
        ("a rank", f"{units.size(min(by_rank))} to {units.size(max(by_rank))}"),
        (f"all {writes}", units.size(writes * size)),
    ]
    return out.answer(
        message,
        [message, *table(rows, "  ")],
        checkpoint_bytes=size,
        total_disk_bytes=writes * size,
        files=files,
        rank_bytes=by_rank,
        subset=sharding.subset,
        division=verdict.division,
    )
