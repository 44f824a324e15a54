"""The dataset that a run will read: from its manifest, or else from its first few entries. It is never listed."""

import contextlib
import os
from bisect import bisect_left
from collections import Counter
from statistics import fmean

from msgspec.structs import replace

from feedbench.engine.jobs.dataset.group import DatasetGroup
from feedbench.engine.jobs.dataset.load import OnDataset
from feedbench.engine.storage.base import Store
from feedbench.engine.storage.sampling import estimate_bytes, opened
from feedbench.workloads import catalog, layout, manifest, params
from feedbench.workloads.errors import Damaged, Refusal
from feedbench.workloads.formats import format_of
from feedbench.workloads.layout import Layout, Naming
from feedbench.workloads.units import GIB
from feedbench.workloads.workload import Dataset

_ENTRIES_SEEN = 200
_FILES_TRIED, _FILES_MEASURED = 3, 8


class NoDataset(Refusal):
    """Nothing is there yet, or a generation is unfinished. Either way `datagen` is what comes next."""


def settle(group: OnDataset, data_dir: str, given: list[str], notices: list[str]) -> OnDataset:
    store = group.target.store()
    root = _locate(store, group, data_dir)
    found, digits = store.manifest(f"{root}/{manifest.COMPLETE}"), 0
    if found:
        dataset = found.dataset
        if group.model != found.model and {group.model, found.model} <= set(catalog.models()):
            raise Refusal(f"{root} holds {found.model}'s dataset, not {group.model}'s. Check --data-dir and the model.")
    elif store.size(f"{root}/{manifest.UNFINISHED}") is not None:
        raise NoDataset(f"The dataset in {root} is unfinished. Run its datagen command again to resume it.")
    else:
        dataset, digits = _learn(store, root, group.workload.dataset)
        if "dataset.record_length_bytes" not in given:
            dataset = _with_real_size(store, dataset, Layout(root, dataset, digits))
    dataset = _reconciled(root, group, dataset, given, notices)
    nominal = dataset.num_files_train * dataset.num_samples_per_file * dataset.record_bytes
    return replace(
        group.with_target(folder=root),
        workload=replace(group.workload, dataset=dataset),
        manifest=found,
        name_digits=digits,
        dataset_bytes=estimate_bytes(found, dataset.num_files_train) if found else round(nominal),
    )


def _locate(store: Store, group: DatasetGroup, data_dir: str) -> str:
    for root in dict.fromkeys((group.folder, os.path.join(data_dir, group.model), data_dir)):
        marks = (store.size(f"{root}/{name}") for name in (manifest.COMPLETE, manifest.UNFINISHED))
        if any(size is not None for size in marks) or store.is_folder(f"{root}/{layout.TRAIN}"):
            return root
    raise NoDataset(
        f"There is no dataset in {group.folder}: it has no {layout.TRAIN} folder. "
        "Check --data-dir, or make one with `feedbench training datagen`."
    )


def _reconciled(root: str, group: DatasetGroup, found: Dataset, given: list[str], notices: list[str]) -> Dataset:
    """Return the dataset as it is on disk. An override that says otherwise is a mistake, and is refused."""
    asked = group.workload.dataset
    if asked.num_subfolders_train == 1:
        asked = replace(asked, num_subfolders_train=0)
    if "dataset.num_files_train" not in given:
        asked = replace(asked, num_files_train=0)
    count = asked.num_files_train or found.num_files_generated
    if count > found.num_files_generated:
        raise Refusal(
            f"{root} has {found.num_files_generated:,} files, and dataset.num_files_train asks for {count:,}. "
            "Lower it, or generate a larger dataset."
        )
    changed = params.differences(asked, replace(found, num_files_train=asked.num_files_train))
    if found.format == "parquet" and found.parquet.columns:
        changed.pop("record_length_bytes", None)
    if ("parquet.columns" in changed and found.parquet.columns and asked.parquet.columns) or (
        "format" in changed and os.path.basename(root) != group.model
    ):
        raise Refusal(f"{root} holds another model's dataset, not {group.model}'s. Check --data-dir and the model.")
    changed.pop("parquet.columns", None)
    for key, value in changed.items():
        if f"dataset.{key}" in given:
            raise Refusal(f"{root} was generated with dataset.{key}={value}. Drop that parameter, or give this value.")
    if adopted := [f"dataset.{key}={value}" for key, value in changed.items() if key != "num_files_generated"]:
        notices.append(f"Taken from the dataset: {' '.join(adopted)}")
    return replace(found, num_files_train=count)


def _learn(store: Store, root: str, asked: Dataset) -> tuple[Dataset, int]:
    """Describe a dataset that has no manifest, and return it with the padding of its names."""
    train = f"{root}/{layout.TRAIN}"
    if asked.format == "ofrecord":
        parts = bisect_left(range(10**5), True, key=lambda n: store.size(f"{train}/{layout.PART % n}") is None)
        if not parts:
            raise Refusal(f"{train} has no {layout.PART % 0}. Check --data-dir.")
        dataset = replace(asked, num_files_generated=parts)
        return _with_real_samples(store, dataset, Layout(root, dataset)), 0
    names, subfolders = store.first_names(train, _ENTRIES_SEEN), 0
    if not any(map(layout.parse_name, names)) and (folders := [name for name in names if name.isdecimal()]):
        subfolders = _count_subfolders(store, train, len(folders[0]))
        names = store.first_names(f"{train}/{0:0{len(folders[0])}}", _ENTRIES_SEEN)
    naming = _choose(train, Counter(filter(None, map(layout.parse_name, names))), asked)
    dataset = params.apply(
        asked,
        {
            "format": naming.format,
            "file_prefix": naming.prefix,
            "num_files_generated": naming.generated,
            "num_subfolders_train": subfolders,
        },
    )
    return _with_real_samples(store, dataset, Layout(root, dataset, naming.digits)), naming.digits


def _count_subfolders(store: Store, train: str, digits: int) -> int:
    """Count the subfolders. They are numbered from 0 with no gap, so halving finds the first that is absent."""
    return bisect_left(range(10**digits), True, key=lambda number: not store.is_folder(f"{train}/{number:0{digits}}"))


def _choose(train: str, seen: Counter[Naming], asked: Dataset) -> Naming:
    """Choose among the namings in a folder. DLIO generates on top of what is there, so there can be several."""
    namings = [naming for naming in seen if naming.format == asked.format] or list(seen)
    if not namings:
        raise Refusal(f"{train} has no files named like img_007_of_168.{asked.format}. Check --data-dir.")
    wanted = asked.num_files_generated or asked.num_files_train
    namings = [naming for naming in namings if naming.generated == wanted] or namings
    if len({naming.generated for naming in namings}) > 1:
        counts = " and ".join(sorted({str(naming.generated) for naming in namings}, key=int))
        raise Refusal(f"{train} mixes datasets of {counts} files. Choose one with dataset.num_files_generated.")
    return max(namings, key=seen.__getitem__)


def _with_real_samples(store: Store, dataset: Dataset, names: Layout) -> Dataset:
    """Take the most samples that any of the first files holds, so that a short one is not taken for the rule."""
    file_format, counts, group_rows = format_of(dataset), [], dataset.parquet.row_group_size
    for index in range(min(_FILES_TRIED, dataset.num_files_generated) if file_format.counts_samples else 0):
        # The run itself names a damaged file.
        with contextlib.suppress(OSError, Damaged), opened(store, names.train, names.name(index)) as (size, read):
            extents = file_format.discover(size, read)
            counts.append(extents.samples[-1])
            if len(extents.samples) > 2 or (dataset.format == "parquet" and counts[-1] > group_rows):
                group_rows = extents.samples[1]
            if counts[-1] == dataset.num_samples_per_file:
                break
    samples = max(counts, default=0) or dataset.num_samples_per_file
    return params.apply(dataset, {"num_samples_per_file": samples, "parquet.row_group_size": group_rows})


def _with_real_size(store: Store, dataset: Dataset, names: Layout) -> Dataset:
    """Take the files' own size if it is severalfold from the nominal one, which the demand and the rules must know."""
    paths = map(names.path, range(min(_FILES_MEASURED, dataset.num_files_generated)))
    sizes = list(filter(None, map(store.size, paths)))
    real = fmean(sizes) / dataset.num_samples_per_file if sizes else dataset.record_bytes
    if 1 / 3 < real / dataset.record_bytes < 3:
        return dataset
    unsized = replace(dataset, record_length_bytes_stdev=0, parquet=replace(dataset.parquet, columns=()))
    return replace(unsized, record_length_bytes=min(GIB, max(1, round(real))))
