"""The planner's form for a training run."""

import math
import os

from feedbench.engine import jobs
from feedbench.engine.jobs.form import Field, Figure, Form, Generation, Site, asking_for_closed, space_figure
from feedbench.engine.jobs.training.plan import TrainingPlan
from feedbench.engine.jobs.training.size import recipe, sizing_of
from feedbench.engine.options.saved_plan import SavedPlan
from feedbench.workloads import catalog, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.sizing import MEMORY_MULTIPLE, MINIMUM_STEPS, minimum_dataset

FILES = "dataset.num_files_train"
_FIRST_DATASET_BYTES = 775 * 10**6
_FIRST_STEPS = 4
_TRIAL_S = 10


class TrainingForm(Form[TrainingPlan]):
    series_hint = "That is six runs in a row: a warm-up, and five that count."
    generates = True

    def own_fields(self, saved: SavedPlan) -> list[Field]:
        model = saved.settings.get("model", "")
        kinds = tuple(catalog.accelerators(model)) if model in catalog.models() else ()
        return [
            Field("model", "Model", "The workload, which decides the files' format and size.", tuple(catalog.models())),
            Field(
                "accelerator-type",
                "Accelerator",
                "The GPU to emulate, which decides the batch size and the step time.",
                ("", *kinds),
            ),
            Field("ranks", "Accelerators", "How many accelerators to emulate, over all hosts."),
            Field("data-dir", "Data folder", "A folder on the storage that you want to measure."),
            Field(FILES, "Files", "How many to generate and read. Empty or 0 is all that are there, or the minimum."),
            Field("reader.read_threads", "Read threads", "How many reads each accelerator keeps in flight."),
            Field("train.epochs", "Epochs", "How many times the whole dataset is read.", fixed=True),
        ]

    def first_plan(self, folder: str) -> SavedPlan:
        # So small a dataset fits in memory, and without direct I/O the storage would see none of the reads.
        settings = {"ranks": str(min(2, len(os.sched_getaffinity(0)))), "data-dir": folder, "o-direct": "yes"}
        return self.changed(SavedPlan(self.kind.name, settings, {}), "model", "retinanet")

    def changed(self, saved: SavedPlan, name: str, text: str) -> SavedPlan:
        saved = super().changed(saved, name, text)
        if name != "model":
            return saved
        # These describe the last model's files. An empty count is the minimum, which is what a division needs.
        kept = {key: value for key, value in saved.params.items() if not key.startswith("dataset.")}
        files = "" if saved.settings.get("division") else str(_few_files(text))
        return SavedPlan(saved.job, saved.settings | {"accelerator-type": ""}, kept | {FILES: files})

    def shortened(self, saved: SavedPlan, plan: TrainingPlan) -> SavedPlan:
        steps = max(2 * _FIRST_STEPS, math.ceil(_TRIAL_S / (plan.step_s or 0.01)))
        return saved.with_params({"train.epochs": "1", "train.total_training_steps": str(steps)})

    def closed(self, saved: SavedPlan, plan: TrainingPlan) -> SavedPlan:
        editions = [catalog.edition(name) for name in (plan.edition, *reversed(catalog.editions()))]
        if not (edition := next((edition for edition in editions if plan.model in edition.submittable), None)):
            raise Refusal(f"No edition takes {plan.model}. Choose {' or '.join(editions[1].submittable)}.")
        kinds = edition.submittable[plan.model]
        accelerator = plan.accelerator if plan.accelerator in kinds else kinds[0]
        hosts = len(plan.ranks_per_host)
        ranks = -(-plan.ranks // hosts) * hosts
        settings = asking_for_closed(saved).settings
        settings |= {"edition": edition.name, "accelerator-type": accelerator, "ranks": str(ranks)}
        settings["hosts"] = " ".join(host.name for host in plan.hosts)
        if plan.model not in edition.direct_io_models:
            settings["o-direct"] = ""
        least = minimum_dataset(catalog.workload(plan.model, accelerator), edition, ranks, plan.memory_bytes).files
        kept = {key: text for key, text in saved.params.items() if key in edition.closed_keys - {"reader.odirect"}}
        return SavedPlan(saved.job, settings, kept | {FILES: str(max(least, plan.workload.dataset.num_files_train))})

    def figures(self, plan: TrainingPlan, site: Site | None) -> list[Figure]:
        sizing, dataset = sizing_of(plan), plan.workload.dataset
        bound = f"{MEMORY_MULTIPLE} x the memory" if sizing.bound_by == "memory" else f"{MINIMUM_STEPS} steps per epoch"
        space = space_figure(_nominal_bytes(plan), site)
        if site and site.obstacle:
            there = Figure("Dataset", site.obstacle, True)
        elif dataset.num_files_generated:
            there = Figure("Dataset", f"{units.counted(dataset.num_files_generated, 'file')} there")
            space = Figure("Space", f"{units.size(_nominal_bytes(plan))}, already taken")
        else:
            state = "to be generated" if site else "looking..."
            there = Figure("Dataset", f"{units.counted(dataset.num_files_train, 'file')}, {state}")
        if plan.duration_s:
            times = [Figure("Duration", units.duration(plan.duration_s))]
        elif plan.steps:
            duration = f"{units.duration(plan.steps * plan.step_s)} at an AU of 100%"
            times = [Figure("Duration", duration), Figure("Recipe", recipe(plan))]
        else:
            times = [Figure("Duration", "too few files for one step", True)]
        return [
            there,
            Figure("Minimum", f"{units.counted(sizing.files, 'file')}, {units.size(sizing.disk_bytes)}, for {bound}"),
            space,
            Figure("Demand", units.rate(plan.demanded_bytes_per_s)),
            self.memory_figure(plan),
            *times,
        ]

    def generation(self, saved: SavedPlan, plan: TrainingPlan, site: Site | None) -> Generation:
        dataset = plan.workload.dataset
        options = jobs.kind_named("datagen").options_of(saved.with_params({FILES: str(dataset.num_files_train)}))
        files = units.counted(dataset.num_files_train, "file")
        needed = bool(site and not site.obstacle and not dataset.num_files_generated)
        return Generation(options, f"{files}, {units.size(_nominal_bytes(plan))}, in {plan.folder}.", needed)


def _nominal_bytes(plan: TrainingPlan) -> float:
    dataset = plan.workload.dataset
    return dataset.num_files_train * dataset.num_samples_per_file * dataset.record_bytes


def _few_files(model: str) -> int:
    workload = catalog.workload(model, catalog.accelerators(model)[0])
    samples = max(_FIRST_DATASET_BYTES / workload.dataset.record_bytes, 4 * _FIRST_STEPS * workload.reader.batch_size)
    return int(float(f"{math.ceil(samples / workload.dataset.num_samples_per_file):.2g}"))
