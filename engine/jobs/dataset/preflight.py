"""Settle the plan of a job on a training dataset."""

from msgspec.structs import replace

from feedbench.engine.jobs.dataset import existing
from feedbench.engine.jobs.dataset.group import DatasetGroup
from feedbench.engine.jobs.dataset.load import OnDataset
from feedbench.engine.jobs.preflight import RANK_BYTES, Footprint, Lookup, Preflight
from feedbench.engine.storage.sampling import spread
from feedbench.workloads import catalog, layout, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.sizing import minimum_dataset

_FILES_COMPARED = 16


class DatasetPreflight(Preflight[OnDataset]):
    """As it stands, it is for a job that reads a dataset which is already there."""

    def settle(self, group: OnDataset, lookup: Lookup) -> OnDataset:
        check_settings(group, lookup)
        if group.index:
            if not group.target.store().is_folder(group.folder):
                raise Refusal(f"{group.folder}, which {group.index} lists, is not there. Mount it, or give --data-dir.")
            return group
        data_dir, group = group.folder, at_dataset_root(group)
        try:
            return existing.settle(group, data_dir, lookup.given, lookup.notices)
        except OSError as error:
            if lookup.purpose != "preview":
                raise
            lookup.obstacle = f"{group.folder} could not be looked at: {error.strerror}."
            lookup.notices.append(lookup.obstacle)
            return with_file_count(group, lookup.notices, generated=False)
        except Refusal as refusal:
            absent = isinstance(refusal, existing.NoDataset)
            if lookup.purpose == "run" or (lookup.purpose == "dry-run" and not absent):
                raise
            lookup.notices.append(str(refusal))
            lookup.obstacle = None if absent else str(refusal)
            return with_file_count(group, lookup.notices, generated=False)

    def assumed(self, group: OnDataset) -> OnDataset:
        return with_file_count(group, [], generated=False)

    def footprint(self, group: OnDataset) -> Footprint:
        return Footprint(memory_bytes=RANK_BYTES + request_bytes(group))

    def lacks_data(self, group: OnDataset) -> bool:
        return not group.workload.dataset.num_files_generated

    def sample_sizes(self, group: OnDataset) -> list[int | None]:
        if self.lacks_data(group):
            return []
        store, sample = group.target.store(), spread(group.workload.dataset.num_files_train, _FILES_COMPARED)
        return [group.size_in(store, index) for index in sample]


def request_bytes(group: DatasetGroup) -> float:
    dataset = group.workload.dataset
    return min(group.workload.reader.transfer_size, dataset.record_bytes * dataset.num_samples_per_file)


def at_dataset_root(group: OnDataset) -> OnDataset:
    return group.with_target(folder=layout.dataset_root(group.folder, group.model))


def check_settings(group: DatasetGroup, lookup: Lookup) -> None:
    """Refuse settings that contradict each other, and tell of those that have no effect."""
    dataset, reader = group.workload.dataset, group.workload.reader
    if assumed := catalog.assumptions(group.model):
        lookup.notices.append(f"{group.model} assumes {assumed}.")
    if dataset.format == "ofrecord" and any(
        key.startswith(("dataset.record_length", "dataset.num_sub")) for key in lookup.given
    ):
        raise Refusal("OFRecord parts have fixed records and no subfolders. Set only the files and their samples.")
    if not group.index and dataset.format == "jpeg" and dataset.num_samples_per_file > 1:
        raise Refusal("A jpeg file holds one sample. Leave dataset.num_samples_per_file at 1, or change the format.")
    if reader.odirect and reader.transfer_size % group.target.direct_alignment:
        raise Refusal(f"Direct I/O needs a reader.transfer_size that is a multiple of {group.target.direct_alignment}.")
    if dataset.parquet.columns and dataset.format == "parquet":
        sizes = (key for key in lookup.given if key.startswith("dataset.record_length"))
        lookup.notices += [f"{key} has no effect: {group.model}'s columns decide the size of a row." for key in sizes]


def with_file_count(group: OnDataset, notices: list[str], generated: bool = True) -> OnDataset:
    """Give a dataset that is not there yet its number of files: the rules' minimum, unless one was asked for."""
    dataset = group.workload.dataset
    count, accelerators = dataset.num_files_train, group.ranks if group.has_au else 1
    if not count:
        count = minimum_dataset(
            group.workload, catalog.edition(group.submission.edition), accelerators, group.placement.memory_bytes
        ).files
        notices.append(
            f"Using {count:,} files, the rules' minimum for {units.counted(accelerators, 'accelerator')} and "
            f"{units.size(group.placement.memory_bytes)} of memory. dataset.num_files_train sets another count."
        )
    subfolders = dataset.num_subfolders_train if dataset.num_subfolders_train > 1 else 0
    dataset = replace(
        dataset, num_files_train=count, num_files_generated=count * generated, num_subfolders_train=subfolders
    )
    return replace(group, workload=replace(group.workload, dataset=dataset))
