"""The planner's fields, and the changes that it makes to a plan. Nothing here draws."""

import math
import os
from pathlib import Path
from typing import NamedTuple

from feedbench.engine.records.plan_files import MEMORY, Job, SavedPlan
from feedbench.workloads import catalog, params
from feedbench.workloads.checkpoint import Checkpointing, Sharding
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import DatasetPlan, OwnPlan
from feedbench.workloads.rules import facts
from feedbench.workloads.sizing import minimum_dataset

FILES = "dataset.num_files_train"
_WRITES, _READS = "checkpoint.num_checkpoints_write", "checkpoint.num_checkpoints_read"
_FIRST_DATASET_BYTES = 775 * 10**6
_FIRST_STEPS = 4
_TRIAL_S = 10


class Field(NamedTuple):
    # A setting, a parameter's dotted key, `job`, or `params` for all other parameters.
    name: str
    label: str
    hint: str
    choices: tuple[str, ...] = ()
    # The CLOSED rules leave no choice here.
    fixed: bool = False


def fields(plan: SavedPlan) -> list[Field]:
    model, maybe = plan.settings.get("model", ""), ("", "yes", "no")
    job = Field("job", "Job", "Read a training dataset, or write and read checkpoints.", ("training", "checkpointing"))
    hosts = Field("hosts", "Hosts", "Names with spaces between them, each perhaps with :RANKS.")
    memory = Field(MEMORY, "GiB a host", "Each host's memory, which the sizing rule counts. A run measures it too.")
    if plan.job == "training":
        kinds = tuple(catalog.accelerators(model)) if model in catalog.models() else ()
        own = [
            Field("model", "Model", "It decides the files' format and size.", tuple(catalog.models())),
            Field("accelerator-type", "Accelerator", "It decides the batch size and the time of a step.", ("", *kinds)),
            Field("ranks", "Accelerators", "How many to emulate, over all hosts."),
            Field("data-dir", "Data folder", "A folder on the storage that you want to measure."),
            Field(FILES, "Files", "How many to generate and read. Empty or 0 is all that are there, or the minimum."),
            Field("reader.read_threads", "Read threads", "Requests in flight for each accelerator."),
            Field("train.epochs", "Epochs", "Passes over the dataset.", fixed=True),
        ]
        extras = [
            Field("loader", "Loader", "Who issues the reads: our threads, or PyTorch's DataLoader.", ("", "torch")),
            Field("cache-dir", "Cache folder", "Read through a cache on each host's own disk.", fixed=True),
            Field("cache-size", "Cache size", "That cache's limit, such as 50GB.", fixed=True),
        ]
    else:
        extras = []
        own = [
            Field("model", "Model", "It decides a checkpoint's size.", tuple(catalog.checkpoint_models())),
            Field("ranks", "Processes", "Each writes its own share of a checkpoint.", fixed=True),
            Field("checkpoint-folder", "Folder", "A folder on the storage that you want to measure."),
            Field(_WRITES, "Writes", "How many checkpoints to write.", fixed=True),
            Field(_READS, "Reads", "How many to read back.", fixed=True),
            Field("model.num_layers", "Layers", "Fewer make a smaller checkpoint, for a try.", fixed=True),
        ]
    return [
        *(job, *own, hosts, memory),
        Field("o-direct", "Direct I/O", "Go past the page cache.", ("", "yes")),
        Field("drop-caches", "Drop caches", "Empty the page cache before reading. It needs root or sudo.", maybe),
        Field("results-dir", "Results", "Where run folders go. The rules want another file system than the data's."),
        Field("edition", "Edition", "Of the MLPerf Storage rules.", ("", *catalog.editions())),
        Field("division", "Must fit", "Refuse to start unless the plan fits this division.", ("", "closed", "open")),
        Field("params", "Parameters", "Any other of DLIO's keys, as KEY=VALUE with spaces between them."),
        *extras,
    ]


def first_plan(job: Job, results_dir: Path | None) -> SavedPlan:
    """A small one, that this host can run at once."""
    folder = os.path.abspath("feedbench-data")
    settings = {"results-dir": str(results_dir or "")}
    if job == "checkpointing":
        settings |= {"model": "llama3-8b", "checkpoint-folder": folder}
        return SavedPlan(
            job, settings, {_WRITES: "2", _READS: "2", "model.num_layers": "1", "model.transformer.hidden_size": "128"}
        )
    # So small a dataset fits in memory, and without direct I/O the storage would see none of the reads.
    settings |= {"ranks": str(min(2, len(os.sched_getaffinity(0)))), "data-dir": folder, "o-direct": "yes"}
    return changed(SavedPlan(job, settings, {}), "model", "retinanet")


def value(plan: SavedPlan, name: str) -> str:
    if name == "params":
        return " ".join(f"{key}={text}" for key, text in _other_params(plan).items())
    return plan.job if name == "job" else (plan.params if "." in name else plan.settings).get(name, "")


def changed(plan: SavedPlan, name: str, text: str) -> SavedPlan:
    text = text.strip()
    if name == "job":
        fresh = first_plan("training" if text == "training" else "checkpointing", None)
        kept = {key: plan.settings.get(key, "") for key in ("hosts", MEMORY, "results-dir")}
        folder = plan.settings.get("data-dir") or plan.settings.get("checkpoint-folder", "")
        return fresh._replace(
            settings=fresh.settings | kept | {"data-dir" if text == "training" else "checkpoint-folder": folder}
        )
    if name == "params":
        others = _other_params(plan)
        return plan._replace(
            params={k: v for k, v in plan.params.items() if k not in others} | params.split(text.split())
        )
    if "." in name:
        return plan._replace(params=plan.params | {name: text})
    plan = plan._replace(settings=plan.settings | {name: text})
    if name == "model" and plan.job == "training":
        # These describe the last model's files. An empty count is the minimum, which is what a division needs.
        kept = {key: value for key, value in plan.params.items() if not key.startswith("dataset.")}
        files = "" if plan.settings.get("division") else str(_few_files(text))
        return SavedPlan(plan.job, plan.settings | {"accelerator-type": ""}, kept | {FILES: files})
    return plan


def trial(saved: SavedPlan, plan: OwnPlan) -> SavedPlan:
    saved = changed(saved, "division", "")
    if not isinstance(plan, DatasetPlan):
        return saved._replace(params=saved.params | {_WRITES: "1", _READS: "1"})
    steps = max(2 * _FIRST_STEPS, math.ceil(_TRIAL_S / (plan.step_s or 0.01)))
    return saved._replace(params=saved.params | {"train.epochs": "1", "train.total_training_steps": str(steps)})


def closed(saved: SavedPlan, plan: OwnPlan) -> SavedPlan:
    """The nearest plan that fits CLOSED. Only the choice of file systems is left to the user."""
    settings = saved.settings | {"division": "closed", "drop-caches": "", "cache-dir": "", "cache-size": ""}
    settings["allow-invalid-params"] = ""
    if not isinstance(plan, DatasetPlan):
        stock = facts.of_plan(plan).stock
        assert isinstance(stock, Checkpointing)
        return SavedPlan(saved.job, settings | {"ranks": str(Sharding(stock, 1).closed_ranks)}, {})
    editions = [catalog.edition(name) for name in (plan.edition, *reversed(catalog.editions()))]
    if not (edition := next((edition for edition in editions if plan.model in edition.submittable), None)):
        raise Refusal(f"No edition takes {plan.model}. Choose {' or '.join(editions[1].submittable)}.")
    kinds = edition.submittable[plan.model]
    accelerator = plan.accelerator if plan.accelerator in kinds else kinds[0]
    hosts = len(plan.ranks_per_host)
    ranks = -(-plan.ranks // hosts) * hosts
    settings |= {"edition": edition.name, "accelerator-type": accelerator, "ranks": str(ranks)}
    settings["hosts"] = " ".join(host.name for host in plan.hosts)
    if plan.model not in edition.direct_io_models:
        settings["o-direct"] = ""
    least = minimum_dataset(catalog.workload(plan.model, accelerator), edition, ranks, plan.memory_bytes).files
    kept = {key: text for key, text in saved.params.items() if key in edition.closed_keys and key != "reader.odirect"}
    return SavedPlan(saved.job, settings, kept | {FILES: str(max(least, plan.workload.dataset.num_files_train))})


def _other_params(plan: SavedPlan) -> dict[str, str]:
    own = {field.name for field in fields(plan)}
    return {key: text for key, text in plan.params.items() if key not in own}


def _few_files(model: str) -> int:
    workload = catalog.workload(model, catalog.accelerators(model)[0])
    samples = max(_FIRST_DATASET_BYTES / workload.dataset.record_bytes, 4 * _FIRST_STEPS * workload.reader.batch_size)
    return int(float(f"{math.ceil(samples / workload.dataset.num_samples_per_file):.2g}"))
