"""The planner's form for a training run."""

import math
import os

from feedbench.engine.jobs.form import Field, Figure, Form, Generation, Site, options_of, space_figure
from feedbench.engine.jobs.training.group import TrainingGroup
from feedbench.engine.jobs.training.size import recipe, sizing_of
from feedbench.engine.options.saved_plan import SavedPlan
from feedbench.workloads import catalog, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.sizing import MEMORY_MULTIPLE, MINIMUM_STEPS, minimum_dataset

FILES = "dataset.num_files_train"
_FIRST_DATASET_BYTES = 775 * 10**6
_FIRST_STEPS = 4
_TRIAL_S = 10


class TrainingForm(Form[TrainingGroup]):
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
        return self.changed(SavedPlan(self.load.name, settings, {}), "model", "retinanet")

    def changed(self, saved: SavedPlan, name: str, text: str) -> SavedPlan:
        saved = super().changed(saved, name, text)
        if name != "model":
            return saved
        # These describe the last model's files. An empty count is the minimum, which is what a division needs.
        kept = {key: value for key, value in saved.params.items() if not key.startswith("dataset.")}
        files = "" if saved.settings.get("division") else str(_few_files(text))
        return SavedPlan(saved.job, saved.settings | {"accelerator-type": ""}, kept | {FILES: files})

    def shortened(self, saved: SavedPlan, group: TrainingGroup) -> SavedPlan:
        steps = max(2 * _FIRST_STEPS, math.ceil(_TRIAL_S / (group.step_s or 0.01)))
        return saved.with_params({"train.epochs": "1", "train.total_training_steps": str(steps)})

    def closed(self, saved: SavedPlan, group: TrainingGroup) -> SavedPlan:
        editions = [catalog.edition(name) for name in (group.submission.edition, *reversed(catalog.editions()))]
        if not (edition := next((edition for edition in editions if group.model in edition.submittable), None)):
            raise Refusal(f"No edition takes {group.model}. Choose {' or '.join(editions[1].submittable)}.")
        kinds = edition.submittable[group.model]
        accelerator = group.accelerator if group.accelerator in kinds else kinds[0]
        hosts = len(group.placement.ranks_per_host)
        ranks = -(-group.ranks // hosts) * hosts
        settings = self.asking_for_closed(saved).settings
        settings |= {"edition": edition.name, "accelerator-type": accelerator, "ranks": str(ranks)}
        settings["hosts"] = " ".join(host.name for host in group.placement.hosts)
        if group.model not in edition.direct_io_models:
            settings["o-direct"] = ""
        least = minimum_dataset(
            catalog.workload(group.model, accelerator), edition, ranks, group.placement.memory_bytes
        ).files
        kept = {key: text for key, text in saved.params.items() if key in edition.closed_keys - {"reader.odirect"}}
        return SavedPlan(saved.job, settings, kept | {FILES: str(max(least, group.workload.dataset.num_files_train))})

    def figures(self, group: TrainingGroup, site: Site | None) -> list[Figure]:
        sizing, dataset = sizing_of(group), group.workload.dataset
        bound = f"{MEMORY_MULTIPLE} x the memory" if sizing.bound_by == "memory" else f"{MINIMUM_STEPS} steps per epoch"
        space = space_figure(_nominal_bytes(group), site)
        if site and site.obstacle:
            there = Figure("Dataset", site.obstacle, True)
        elif dataset.num_files_generated:
            there = Figure("Dataset", f"{units.counted(dataset.num_files_generated, 'file')} there")
            space = Figure("Space", f"{units.size(_nominal_bytes(group))}, already taken")
        else:
            state = "to be generated" if site else "looking..."
            there = Figure("Dataset", f"{units.counted(dataset.num_files_train, 'file')}, {state}")
        if group.duration_s:
            times = [Figure("Duration", units.duration(group.duration_s))]
        elif group.steps:
            duration = f"{units.duration(group.steps * group.step_s)} at an AU of 100%"
            times = [Figure("Duration", duration), Figure("Recipe", recipe(group))]
        else:
            times = [Figure("Duration", "too few files for one step", True)]
        return [
            there,
            Figure("Minimum", f"{units.counted(sizing.files, 'file')}, {units.size(sizing.disk_bytes)}, for {bound}"),
            space,
            Figure("Demand", units.rate(group.demanded_bytes_per_s)),
            self.memory_figure(group),
            *times,
        ]

    def generation(self, saved: SavedPlan, group: TrainingGroup, site: Site | None) -> Generation:
        dataset = group.workload.dataset
        options = options_of(saved.with_params({FILES: str(dataset.num_files_train)})._replace(job="datagen"))
        files = units.counted(dataset.num_files_train, "file")
        needed = bool(site and not site.obstacle and not dataset.num_files_generated)
        return Generation(options, f"{files}, {units.size(_nominal_bytes(group))}, in {group.folder}.", needed)


def _nominal_bytes(group: TrainingGroup) -> float:
    dataset = group.workload.dataset
    return dataset.num_files_train * dataset.num_samples_per_file * dataset.record_bytes


def _few_files(model: str) -> int:
    workload = catalog.workload(model, catalog.accelerators(model)[0])
    samples = max(_FIRST_DATASET_BYTES / workload.dataset.record_bytes, 4 * _FIRST_STEPS * workload.reader.batch_size)
    return int(float(f"{math.ceil(samples / workload.dataset.num_samples_per_file):.2g}"))


FORM = TrainingForm
