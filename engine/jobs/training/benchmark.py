"""Training under the rules: its series, and mlpstorage's commands for it."""

from pathlib import PurePath

from msgspec.structs import asdict, replace

from feedbench.engine import jobs
from feedbench.engine.jobs.benchmark import Benchmark, OfficialStep, OfficialWords, memory_flag
from feedbench.engine.jobs.datagen.group import DatagenGroup
from feedbench.engine.jobs.dataset.official import official_words
from feedbench.engine.jobs.dlio_options import DatasetOptions
from feedbench.engine.jobs.training.group import TrainingGroup
from feedbench.engine.options.run_options import RunOptions
from feedbench.workloads import catalog
from feedbench.workloads.rules.training import SERIES_RUNS


class TrainingBenchmark(Benchmark[TrainingGroup]):
    def series(self, group: TrainingGroup) -> list[tuple[TrainingGroup, str]]:
        return [(group, f"run {n} of {SERIES_RUNS - 1}" if n else "warm-up") for n in range(SERIES_RUNS)]

    def write_trial(self, options: RunOptions) -> RunOptions:
        assert isinstance(options, DatasetOptions)
        folder = options.data_dir and f"{options.data_dir}/.feedbench-doctor"
        one_file = ("dataset.num_files_train=1", *options.params)
        return jobs.options_for("datagen", options, model="retinanet", data_dir=folder, params=one_file)

    def official_words(self, group: TrainingGroup, storage: str) -> OfficialWords:
        flags = ["--accelerator-type", group.accelerator, "--num-accelerators", str(group.ranks), *memory_flag(group)]
        found = official_words(group, "run", storage, flags)
        if group.submission.edition == "2.0" and group.model == "unet3d":
            found.words.extend(["--checkpoint-folder", str(PurePath(group.folder).parent / "checkpoints")])
        return found

    def official_steps(self, group: TrainingGroup) -> list[OfficialStep]:
        # Generation takes only the dataset's own settings.
        stock = catalog.workload(group.model, group.accelerator)
        dataset = replace(group.workload.dataset, num_files_generated=0)
        shared = {name: value for name, value in asdict(group).items() if name in DatagenGroup.__struct_fields__}
        generation = replace(DatagenGroup(**shared), job="datagen", workload=replace(stock, dataset=dataset))
        reading = replace(group, workload=replace(group.workload, dataset=dataset))
        return [
            OfficialStep("Record the smallest dataset that the rules allow.", group, sizing=_size_words(group)),
            OfficialStep("Generate the dataset, into an empty folder.", generation),
            OfficialStep("A warm-up, and five runs that count, back to back.", reading, SERIES_RUNS),
        ]


def _size_words(group: TrainingGroup) -> list[str]:
    verb = ["datasize", "--model", group.model] if group.submission.edition == "2.0" else [group.model, "datasize"]
    counts = ["--max-accelerators", str(group.ranks), "--num-client-hosts", str(len(group.placement.ranks_per_host))]
    return ["training", *verb, "--accelerator-type", group.accelerator, *counts, *memory_flag(group)]


BENCHMARK = TrainingBenchmark()
