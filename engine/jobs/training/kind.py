"""The training benchmark as a kind of job."""

from pathlib import PurePath
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from feedbench.engine.jobs.datagen.plan import DatagenPlan
from feedbench.engine.jobs.dataset.kind import DatasetKind, official_words
from feedbench.engine.jobs.kind import (
    PREVIEW_SUMMARY,
    RUNNING,
    SIZING,
    Draft,
    JobCommand,
    OfficialStep,
    OfficialWords,
    SizeAnswer,
)
from feedbench.engine.jobs.metrics import Metrics, Row
from feedbench.engine.jobs.training.metrics import TrainingMetrics
from feedbench.engine.jobs.training.plan import TrainingPlan
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.workloads import catalog

if TYPE_CHECKING:
    from feedbench.engine.jobs.collector import Collector
    from feedbench.engine.jobs.form import Form
    from feedbench.engine.jobs.preflight import Preflight

_ACCELERATORS, _MOST_ACCELERATORS = ("--num-accelerators", "-na"), ("--max-accelerators", "-ma")
_READING = (*RUNNING, "input", "experiment", "timed")


class Training(DatasetKind[TrainingPlan]):
    name = "training"
    plan_type = TrainingPlan
    commands = (
        JobCommand(
            "training", "datasize", "the smallest dataset that the rules allow", _MOST_ACCELERATORS, SIZING, "size"
        ),
        JobCommand("training", "run", "run the training benchmark", _ACCELERATORS, _READING),
        JobCommand(
            "training",
            "search",
            "find the most accelerators that meet the AU target",
            _MOST_ACCELERATORS,
            _READING,
            "search",
        ),
        JobCommand(
            "training",
            "sweep",
            "make a run for each combination of some settings' values",
            _ACCELERATORS,
            (*_READING, "sweep"),
            "sweep",
        ),
        JobCommand("training", "configview", PREVIEW_SUMMARY, _ACCELERATORS, _READING, "preview"),
    )
    check_names = ("dataset", "io-engine", "loader", "cache")

    def draft(self, options: RunOptions, default_ranks: int, notify: Notify) -> Draft:
        if options.flat_out:
            options = replace(options, params=(*options.params, "train.computation_time=0", "metric.au=0"))
        if options.duration:
            options = replace(options, params=(*options.params, "train.epochs=1"))
        drafted = super().draft(options, default_ranks, notify)
        assert isinstance(drafted.plan, TrainingPlan)
        return drafted._replace(plan=replace(drafted.plan, duration_s=options.duration, flat_out=options.flat_out))

    def plan_rows(self, plan: TrainingPlan) -> list[Row]:
        from feedbench.engine.jobs.training.size import recipe

        return [*super().plan_rows(plan), *([("whole recipe", recipe(plan))] if plan.steps else [])]

    def preflight(self) -> "Preflight[TrainingPlan]":
        from feedbench.engine.jobs.training.preflight import TrainingPreflight

        return TrainingPreflight()

    def collector(self, plan: TrainingPlan) -> "Collector[TrainingPlan]":
        from feedbench.engine.jobs.training.collector import TrainingCollector

        return TrainingCollector(plan)

    def metrics_type(self) -> type[Metrics]:
        return TrainingMetrics

    def form(self) -> "Form[TrainingPlan]":
        from feedbench.engine.jobs.training.form import TrainingForm

        return TrainingForm(self)

    def size(self, drafted: Draft, options: RunOptions, notify: Notify) -> SizeAnswer:
        from feedbench.engine.jobs.training.size import smallest_dataset

        return smallest_dataset(drafted, options, notify)

    def series(self, plan: TrainingPlan) -> list[tuple[TrainingPlan, str]]:
        from feedbench.workloads.rules.training import SERIES_RUNS

        return [(plan, f"run {n} of {SERIES_RUNS - 1}" if n else "warm-up") for n in range(SERIES_RUNS)]

    def write_trial(self, options: RunOptions) -> RunOptions:
        folder = options.data_dir and f"{options.data_dir}/.feedbench-doctor"
        one_file = ("dataset.num_files_train=1", *options.params)
        return replace(options, job="datagen", model="retinanet", data_dir=folder, params=one_file)

    def official_words(self, plan: TrainingPlan, storage: str, memory: list[str]) -> OfficialWords:
        flags = ["--accelerator-type", plan.accelerator, "--num-accelerators", str(plan.ranks), *memory]
        found = official_words(plan, "run", storage, flags)
        if plan.edition == "2.0" and plan.model == "unet3d":
            found.words.extend(["--checkpoint-folder", str(PurePath(plan.folder).parent / "checkpoints")])
        return found

    def official_steps(self, plan: TrainingPlan) -> list[OfficialStep]:
        from feedbench.workloads.rules.training import SERIES_RUNS

        # Generation takes only the dataset's own settings.
        stock = catalog.workload(plan.model, plan.accelerator)
        dataset = replace(plan.workload.dataset, num_files_generated=0)
        generation = DatagenPlan(
            **msgspec.structs.asdict(replace(plan, job="datagen", workload=replace(stock, dataset=dataset)))
        )
        reading = replace(plan, workload=replace(plan.workload, dataset=dataset))
        return [
            OfficialStep("Record the smallest dataset that the rules allow.", plan, sizing=True),
            OfficialStep("Generate the dataset, into an empty folder.", generation),
            OfficialStep("A warm-up, and five runs that count, back to back.", reading, SERIES_RUNS),
        ]

    def official_size_words(self, plan: TrainingPlan, memory: list[str]) -> list[str]:
        verb = ["datasize", "--model", plan.model] if plan.edition == "2.0" else [plan.model, "datasize"]
        counts = ["--max-accelerators", str(plan.ranks), "--num-client-hosts", str(len(plan.ranks_per_host))]
        return ["training", *verb, "--accelerator-type", plan.accelerator, *counts, *memory]


KIND = Training()
