"""Draft the plan of a job on a training dataset."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from feedbench.engine.jobs.dlio_settings import read_settings
from feedbench.engine.jobs.kind import Draft, JobKind, OfficialWords
from feedbench.engine.jobs.metrics import Row
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.storage import backend_of
from feedbench.workloads import catalog, dlio, params, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.index import open_index
from feedbench.workloads.plan import DatasetPlan
from feedbench.workloads.units import GIB
from feedbench.workloads.workload import Dataset, Reader, Workload

if TYPE_CHECKING:
    from feedbench.engine.telemetry.snapshot import Snapshot

OnDataset = TypeVar("OnDataset", bound=DatasetPlan)
_SAMPLES = "dataset.num_samples_per_file"
_FOR_OWN_FILES = Workload(Dataset("jpeg", 1), Reader(read_threads=4))


class DatasetKind(JobKind[OnDataset]):
    plan_type: type[OnDataset]

    def models(self) -> list[str]:
        return catalog.models()

    def draft(self, options: RunOptions, default_ranks: int, notify: Notify) -> Draft:
        direct = {"reader.odirect": "true"} if options.o_direct else {}
        settings = read_settings(options, Workload, options.data_dir, direct, notify)
        if bool(options.cache_dir) != bool(options.cache_size):
            raise Refusal("A cache takes both --cache-dir and --cache-size.")
        model, file, folder = settings.model, settings.file, settings.folder
        known = model in catalog.models() or not options.index
        accelerator = options.accelerator_type or (file.accelerator or dlio.CUSTOM if file else None)
        accelerator = accelerator or (catalog.accelerators(model)[0] if known else dlio.CUSTOM)
        base = file.workload if file else catalog.workload(model, accelerator) if known else _FOR_OWN_FILES
        workload = params.apply(base, settings.overrides)
        assert isinstance(workload, Workload)
        if options.index:
            if not (file or known or "train.computation_time" in settings.overrides):
                notify("With no train.computation_time, the files are read as fast as they come.")
            workload, folder = _indexed(workload, options.index, folder, settings.overrides)
        plan = self.plan_type(
            job=self.name,
            model=model,
            accelerator=accelerator,
            workload=workload,
            edition=options.edition or catalog.default_edition(model, accelerator),
            ranks=options.ranks or default_ranks,
            folder=folder or "DATA_DIR",
            ignored=settings.ignored,
            index=str(options.index) if options.index else None,
            loader=options.loader,
            io_engine=options.io_engine,
            cache_dir=str(options.cache_dir) if options.cache_dir else None,
            cache_bytes=options.cache_size,
        )
        return Draft(plan, settings.given, has_folder=bool(folder))

    def plan_rows(self, plan: OnDataset) -> "list[Row]":
        length = ("duration", units.duration(plan.duration_s)) if plan.duration_s else ("steps", f"{plan.steps:,}")
        return [length, ("demand", units.rate(plan.demanded_bytes_per_s))]

    def live_panel(self, plan: OnDataset, seen: "Snapshot") -> "tuple[str, list[Row]]":
        writes = plan.lacking_bytes is not None
        done = ("written", seen.totals.written_bytes) if writes else ("read", seen.totals.read_bytes)
        free = min((host.disk_free_bytes for host in seen.hosts if host.disk_free_bytes is not None), default=None)
        sizes = [("size", plan.dataset_bytes), done, *([("free", free)] if free else [])]
        return "Dataset", [(label, units.size(count)) for label, count in sizes]


def official_words(plan: DatasetPlan, verb: str, storage: str, flags: list[str]) -> OfficialWords:
    dataset, old = plan.workload.dataset, plan.edition == "2.0"
    words = ["training", verb, "--model", plan.model] if old else ["training", plan.model, verb, storage]
    reads_fewer = not old and dataset.num_files_generated > dataset.num_files_train
    generated = {"dataset.num_files_generated": dataset.num_files_generated} if reads_fewer else {}
    # On object storage, mlpstorage takes the bucket from BUCKET, and --data-dir is the prefix within it.
    return OfficialWords([*words, *flags, "--data-dir", backend_of(plan.folder).split(plan.folder)[1]], generated)


def _indexed(
    workload: Workload, path: Path, folder: str | None, given: dict[str, params.Value]
) -> tuple[Workload, str]:
    """Each of the index's entries counts as a file of the mean size and samples. And the root of its tree."""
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
