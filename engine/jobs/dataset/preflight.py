"""Settle the plan of a job on a training dataset."""

from msgspec.structs import replace

from feedbench.engine.jobs.dataset import existing
from feedbench.engine.jobs.dataset.kind import OnDataset
from feedbench.engine.jobs.preflight import RANK_BYTES, Footprint, Lookup, Preflight
from feedbench.engine.storage import store_of
from feedbench.engine.storage.sampling import size_of, spread
from feedbench.workloads import catalog, layout, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import DatasetPlan
from feedbench.workloads.sizing import minimum_dataset

_FILES_COMPARED = 16


class DatasetPreflight(Preflight[OnDataset]):
    """As it stands, it is for a job that reads a dataset which is already there."""

    def settle(self, plan: OnDataset, lookup: Lookup) -> OnDataset:
        check_settings(plan, lookup)
        if plan.index:
            if not store_of(plan).is_folder(plan.folder):
                raise Refusal(f"{plan.folder}, which {plan.index} lists, is not there. Mount it, or give --data-dir.")
            return plan
        data_dir, plan = plan.folder, at_dataset_root(plan)
        try:
            return existing.settle(plan, data_dir, lookup.given, lookup.notices)
        except OSError as error:
            if lookup.purpose != "preview":
                raise
            lookup.obstacle = f"{plan.folder} could not be looked at: {error.strerror}."
            lookup.notices.append(lookup.obstacle)
            return with_file_count(plan, lookup.notices, generated=False)
        except Refusal as refusal:
            absent = isinstance(refusal, existing.NoDataset)
            if lookup.purpose == "run" or (lookup.purpose == "dry-run" and not absent):
                raise
            lookup.notices.append(str(refusal))
            lookup.obstacle = None if absent else str(refusal)
            return with_file_count(plan, lookup.notices, generated=False)

    def assumed(self, plan: OnDataset) -> OnDataset:
        return with_file_count(plan, [], generated=False)

    def footprint(self, plan: OnDataset) -> Footprint:
        return Footprint(memory_bytes=RANK_BYTES + request_bytes(plan))

    def lacks_data(self, plan: OnDataset) -> bool:
        return not plan.workload.dataset.num_files_generated

    def sample_sizes(self, plan: OnDataset) -> list[int | None]:
        if self.lacks_data(plan):
            return []
        store, sample = store_of(plan), spread(plan.workload.dataset.num_files_train, _FILES_COMPARED)
        return [size_of(store, plan, index) for index in sample]


def request_bytes(plan: DatasetPlan) -> float:
    dataset = plan.workload.dataset
    return min(plan.workload.reader.transfer_size, dataset.record_bytes * dataset.num_samples_per_file)


def at_dataset_root(plan: OnDataset) -> OnDataset:
    return replace(plan, folder=layout.dataset_root(plan.folder, plan.model))


def check_settings(plan: DatasetPlan, lookup: Lookup) -> None:
    """Refuse settings that contradict each other, and tell of those that have no effect."""
    dataset, reader = plan.workload.dataset, plan.workload.reader
    if assumed := catalog.assumptions(plan.model):
        lookup.notices.append(f"{plan.model} assumes {assumed}.")
    if dataset.format == "ofrecord" and any(
        key.startswith(("dataset.record_length", "dataset.num_sub")) for key in lookup.given
    ):
        raise Refusal("OFRecord parts have fixed records and no subfolders. Set only the files and their samples.")
    if not plan.index and dataset.format == "jpeg" and dataset.num_samples_per_file > 1:
        raise Refusal("A jpeg file holds one sample. Leave dataset.num_samples_per_file at 1, or change the format.")
    if reader.odirect and reader.transfer_size % plan.direct_alignment:
        raise Refusal(f"Direct I/O needs a reader.transfer_size that is a multiple of {plan.direct_alignment}.")
    if dataset.parquet.columns and dataset.format == "parquet":
        sizes = (key for key in lookup.given if key.startswith("dataset.record_length"))
        lookup.notices += [f"{key} has no effect: {plan.model}'s columns decide the size of a row." for key in sizes]


def with_file_count(plan: OnDataset, notices: list[str], generated: bool = True) -> OnDataset:
    """Give a dataset that is not there yet its number of files: the rules' minimum, unless one was asked for."""
    dataset = plan.workload.dataset
    count, accelerators = dataset.num_files_train, plan.ranks if plan.has_au else 1
    if not count:
        count = minimum_dataset(plan.workload, catalog.edition(plan.edition), accelerators, plan.memory_bytes).files
        notices.append(
            f"Using {count:,} files, the rules' minimum for {units.counted(accelerators, 'accelerator')} and "
            f"{units.size(plan.memory_bytes)} of memory. dataset.num_files_train sets another count."
        )
    subfolders = dataset.num_subfolders_train if dataset.num_subfolders_train > 1 else 0
    dataset = replace(
        dataset, num_files_train=count, num_files_generated=count * generated, num_subfolders_train=subfolders
    )
    return replace(plan, workload=replace(plan.workload, dataset=dataset))
