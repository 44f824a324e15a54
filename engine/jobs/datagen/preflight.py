"""Where datagen will write: nobody else's dataset is there, and how much of ours already is."""

import re
from pathlib import Path

from msgspec.structs import replace

from feedbench.engine.jobs.datagen import claim
from feedbench.engine.jobs.datagen.group import DatagenGroup
from feedbench.engine.jobs.dataset.group import DatasetGroup
from feedbench.engine.jobs.dataset.preflight import DatasetPreflight, at_dataset_root, check_settings, with_file_count
from feedbench.engine.jobs.preflight import Lookup, Made
from feedbench.engine.storage.base import Store
from feedbench.engine.storage.sampling import estimate_bytes, spread
from feedbench.workloads import catalog, layout, manifest, params
from feedbench.workloads.errors import Refusal
from feedbench.workloads.formats import format_of
from feedbench.workloads.formats.parquet_writer import arrow_schema
from feedbench.workloads.layout import Layout
from feedbench.workloads.manifest import Manifest

# Checking a file for resuming costs a request; working out a size costs only arithmetic.
_FILES_CHECKED = 500
_MANIFESTS = (manifest.COMPLETE, manifest.UNFINISHED)
_DATA_FILE = re.compile(
    r"(?P<root>.*?)/(?:index/)?train/(?:\d+/)?(?:part-|[\w.-]+_)(?P<index>\d{1,13})(?:_of_\d+\.[\w.]+)?", re.DOTALL
)


class DatagenPreflight(DatasetPreflight[DatagenGroup]):
    def __init__(self) -> None:
        self._manifests: dict[str, Manifest | None] = {}

    def settle(self, group: DatagenGroup, lookup: Lookup) -> DatagenGroup:
        check_settings(group, lookup)
        group = at_dataset_root(group)
        if lookup.purpose == "preview":
            return with_file_count(group, lookup.notices)
        group = with_file_count(_as_begun(group, lookup.given), lookup.notices)
        group, lookup.new_files = _with_manifest(group, lookup.notices)
        return group

    def owner_of(self, path: str, store: Store) -> Made | None:
        folder, _, name = path.rpartition("/")
        if name in _MANIFESTS:
            return self._dataset(folder) if self._manifest(folder, store) or not store.size(path) else None
        if not (match := _DATA_FILE.fullmatch(path)) or not (found := self._manifest(match["root"], store)):
            return None
        names, index = Layout(match["root"], found.dataset), int(match["index"])
        is_named = index < found.dataset.num_files_train and path in (names.path(index), names.index_path(index))
        return self._dataset(match["root"]) if is_named else None

    def _dataset(self, root: str) -> Made:
        return Made("dataset", root, (layout.TRAIN, layout.INDEX, *layout.EMPTY_FOLDERS))

    def _manifest(self, root: str, store: Store) -> Manifest | None:
        if root not in self._manifests:
            self._manifests[root] = next(filter(None, (store.manifest(f"{root}/{name}") for name in _MANIFESTS)), None)
        return self._manifests[root]

    def sample_sizes(self, group: DatagenGroup) -> list[int | None]:
        return []


def _as_begun(group: DatagenGroup, given: list[str]) -> DatagenGroup:
    """Take a model's former values if an earlier release began the dataset with those."""
    if not (former := catalog.former_values(group.model)):
        return group
    store = group.target.store()
    manifests = (store.manifest(f"{group.folder}/{name}") for name in (manifest.COMPLETE, manifest.UNFINISHED))
    there = params.flatten(found.dataset, "dataset.") if (found := next(filter(None, manifests), None)) else {}
    kept = {key: value for key, value in former.items() if there.get(key) == value and key not in given}
    return replace(group, workload=params.apply(group.workload, kept))


def _with_manifest(group: DatagenGroup, notices: list[str]) -> tuple[DatagenGroup, int]:
    """Return the plan with its manifest, and how many files and folders it will make."""
    root, dataset, store = group.folder, group.workload.dataset, group.target.store()
    earlier = _earlier_manifest(store, group)
    wanted = earlier or _new_manifest(group)
    total = estimate_bytes(wanted, dataset.num_files_train)
    group = replace(group, manifest=wanted, dataset_bytes=total, resumes=bool(earlier))
    bytes_share, files_share = _shares_lacking(store, group, wanted) if earlier else (1.0, 1.0)
    if earlier:
        notices.append(f"{root} already holds about {100 * (1 - bytes_share):.0f}% of this dataset, which is kept.")
    files = round(dataset.num_files_train * files_share) * (2 if dataset.format == "tfrecord" else 1)
    return replace(group, lacking_bytes=round(total * bytes_share)), files + (0 if earlier else group.layout.subfolders)


def _earlier_manifest(store: Store, group: DatasetGroup) -> Manifest | None:
    root = group.folder
    for path in (f"{root}/{manifest.COMPLETE}", f"{root}/{manifest.UNFINISHED}"):
        if found := store.manifest(path):
            if group.target.backend.has_locks:
                claim.refuse_if_held(Path(path))
            if changed := params.differences(group.workload.dataset, found.dataset):
                key = next(iter(changed))
                detail = "other columns" if key == "parquet.columns" else f"dataset.{key}={changed[key]}"
                raise Refusal(
                    f"{root} holds another dataset, with {detail}. Choose another --data-dir, or remove it yourself."
                )
            return found
    for folder in (f"{root}/{layout.TRAIN}", f"{root}/{layout.INDEX}"):
        if names := store.first_names(folder, 2):
            raise Refusal(
                f"{folder} holds files that feedbench did not write, such as {names[0]}. "
                "Choose another --data-dir, or remove them yourself."
            )
    return None


def _new_manifest(group: DatasetGroup) -> Manifest:
    dataset = group.workload.dataset
    is_parquet = dataset.format == "parquet"
    new = Manifest(model=group.model, dataset=dataset, arrow_schema=arrow_schema(dataset.columns) if is_parquet else "")
    if is_parquet or not dataset.record_length_bytes_stdev:
        return replace(new, file_bytes=format_of(dataset, new).size(0))
    return new


def _shares_lacking(store: Store, group: DatasetGroup, wanted: Manifest) -> tuple[float, float]:
    """Return the shares of the bytes and of the files that are not there yet."""
    names, file_format = group.layout, format_of(wanted.dataset, wanted)
    indices = spread(wanted.dataset.num_files_train, _FILES_CHECKED)
    expected = lacking = absent = 0
    for index in indices:
        size = wanted.file_bytes or file_format.size(index)
        expected += size
        if (found := store.size(names.path(index))) and found > size:
            raise Refusal(claim.not_ours(names.path(index)))
        lacking, absent = lacking + max(0, size - (found or 0)), absent + (found is None)
    return lacking / expected, absent / len(indices)


PREFLIGHT = DatagenPreflight
