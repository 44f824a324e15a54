"""The training benchmark as a load."""

from pathlib import Path

from msgspec.structs import replace

from feedbench.engine.jobs.dataset.load import DatasetLoad, settings_of
from feedbench.engine.jobs.load import PREVIEW_SUMMARY, RUNNING, SIZING, UNDER_RULES, Draft, JobCommand
from feedbench.engine.jobs.metrics import Row
from feedbench.engine.jobs.training.group import TrainingGroup
from feedbench.engine.jobs.training.options import TrainingOptions
from feedbench.engine.options.run_options import Notify
from feedbench.workloads import catalog, dlio, params
from feedbench.workloads.errors import Refusal
from feedbench.workloads.index import open_index
from feedbench.workloads.units import GIB
from feedbench.workloads.workload import Dataset, Reader, Workload

_ACCELERATORS, _MOST_ACCELERATORS = ("--num-accelerators", "-na"), ("--max-accelerators", "-ma")
_OWN = ("input", "experiment", "timed")
# A search and a sweep choose their own runs.
_READING, _SEQUENCE = (*UNDER_RULES, *_OWN), (*RUNNING, "reading", "rules", *_OWN)
_SAMPLES = "dataset.num_samples_per_file"
_FOR_OWN_FILES = Workload(Dataset("jpeg", 1), Reader(read_threads=4))


class Training(DatasetLoad[TrainingOptions, TrainingGroup]):
    name, options_type, group_type = "training", TrainingOptions, TrainingGroup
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
            _SEQUENCE,
            "search",
        ),
        JobCommand(
            "training",
            "sweep",
            "make a run for each combination of some settings' values",
            _ACCELERATORS,
            (*_SEQUENCE, "sweep"),
            "sweep",
        ),
        JobCommand("training", "configview", PREVIEW_SUMMARY, _ACCELERATORS, _READING, "preview"),
    )
    check_names = ("dataset", "io-engine", "loader", "cache")

    def draft(self, options: TrainingOptions, default_ranks: int, notify: Notify) -> Draft:
        if options.flat_out:
            options = replace(options, params=(*options.params, "train.computation_time=0", "metric.au=0"))
        if options.duration:
            options = replace(options, params=(*options.params, "train.epochs=1"))
        settings = settings_of(options, notify, dlio.CUSTOM if options.index else None)
        if bool(options.cache_dir) != bool(options.cache_size):
            raise Refusal("A cache takes both --cache-dir and --cache-size.")
        drafted = self.draft_from(settings, options, default_ranks, _FOR_OWN_FILES if options.index else None)
        group = replace(
            drafted.group,
            duration_s=options.duration,
            flat_out=options.flat_out,
            loader=options.loader,
            io_engine=options.io_engine,
            cache_dir=str(options.cache_dir) if options.cache_dir else None,
            cache_bytes=options.cache_size,
        )
        if not options.index:
            return drafted._replace(group=group)
        if not (settings.file or settings.model in catalog.models() or "train.computation_time" in settings.overrides):
            notify("With no train.computation_time, the files are read as fast as they come.")
        workload, root = _indexed(group.workload, options.index, settings.folder, settings.overrides)
        group = replace(group, workload=workload, index=str(options.index)).with_target(folder=root)
        return drafted._replace(group=group, has_folder=True)

    def rows(self, group: TrainingGroup) -> list[Row]:
        from feedbench.engine.jobs.training.size import recipe

        return [*super().rows(group), *([("whole recipe", recipe(group))] if group.steps else [])]


def _indexed(
    workload: Workload, path: Path, folder: str | None, given: dict[str, params.Value]
) -> tuple[Workload, str]:
    """Return the workload in which each entry of an index is a file of the mean size, and the root of its tree."""
    header = open_index(str(path)).header
    counted = max(1, round(header.samples / header.entries))
    # Where the scan counted no file as more than one sample, only the user can know better.
    samples = int(given.get(_SAMPLES, counted))
    if samples != counted and header.samples != header.entries:
        raise Refusal(f"The scan counted {counted:,} samples in an entry of {path}, on average. Leave {_SAMPLES} out.")
    if fixed := [
        key for key in given if key.startswith("dataset.") and key not in ("dataset.num_files_train", _SAMPLES)
    ]:
        raise Refusal(f"With --index the files decide {fixed[0]}. Leave it out.")
    if (count := int(given.get("dataset.num_files_train") or header.entries)) > header.entries:
        raise Refusal(f"{path} has {header.entries:,} entries, and dataset.num_files_train asks for {count:,}.")
    record_bytes = min(GIB, max(1, header.total_bytes / header.entries / samples))
    dataset = Dataset("jpeg", record_bytes, 0, samples, count, header.entries)
    reader = replace(workload.reader, file_shuffle="seed") if "reader.file_shuffle" not in given else workload.reader
    return replace(workload, dataset=dataset, reader=reader), folder or header.root


LOAD = Training()
