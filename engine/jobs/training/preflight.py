"""Preflight's checks of the DataLoader and the node-local cache."""

import os
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from feedbench.engine.planning.inspection import CheckOutcome
from feedbench.engine.rank.reading import Reading
from feedbench.engine.storage import backend_of, store_of
from feedbench.engine.storage.cache import cache_folder
from feedbench.engine.storage.sampling import nearest_existing, size_of, spread
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.index import open_index
from feedbench.workloads.plan import DatasetPlan, OwnPlan

_LEAST_SHARED_BYTES = 8 * units.MIB
_FILES_MEASURED = 32


def torch_loader() -> CheckOutcome:
    if not find_spec("torch"):
        raise Refusal("--loader torch needs PyTorch. Add the extra, from feedbench's folder: pip install '.[torch]'")
    room = os.statvfs("/dev/shm")
    detail = f"PyTorch is there, and /dev/shm has {units.size(free := room.f_bavail * room.f_frsize)} free"
    return ("ok", detail) if free >= _LEAST_SHARED_BYTES else ("failed", f"{detail}. Its workers need more")


def refuse_overlap(plan: OwnPlan) -> None:
    if plan.cache_dir and backend_of(plan.folder).is_mounted:
        cache_dir, data = Path(plan.cache_dir).resolve(), Path(plan.folder).resolve()
        if cache_dir.is_relative_to(data) or data.is_relative_to(cache_dir):
            raise Refusal(f"The cache, {cache_dir}, and the dataset, {data}, overlap. Choose another --cache-dir.")


def with_largest_file(plan: DatasetPlan) -> DatasetPlan:
    if not plan.cache_dir:
        return plan
    if plan.index:
        return replace(plan, largest_file_bytes=open_index(plan.index).header.largest_file_bytes)
    store, sample = store_of(plan), spread(plan.workload.dataset.num_files_train, _FILES_MEASURED)
    return replace(plan, largest_file_bytes=max(size_of(store, plan, index) or 0 for index in sample))


def ranks_that_fit(plan: DatasetPlan) -> int | None:
    """On one host, in its cache. None for any number."""
    if not plan.cache_bytes:
        return None
    files = (plan.cache_bytes - cache_folder.FIXED_BYTES) // cache_folder.charge(plan.largest_file_bytes)
    return None if files >= plan.workload.dataset.num_files_train else max(1, files // Reading(plan).open_files)


def cache(plan: DatasetPlan, ranks: int) -> CheckOutcome:
    assert plan.cache_dir
    assert plan.cache_bytes
    dataset, largest = plan.workload.dataset, plan.largest_file_bytes
    files = min(ranks * Reading(plan).open_files, dataset.num_files_train)
    needed = files * cache_folder.charge(largest) + cache_folder.FIXED_BYTES
    detail = f"the readers' working set is {units.size(needed)}, for {files:,} open files of {units.size(largest)}"
    if needed > plan.cache_bytes:
        return (
            "failed",
            f"{detail}, and the limit is {units.size(plan.cache_bytes)}. Give --cache-size {needed} or more",
        )
    folder = nearest_existing(plan.cache_dir)
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        return "failed", f"cannot write in {folder}. Choose another --cache-dir"
    room = os.statvfs(folder)
    if (free := room.f_bavail * room.f_frsize) < min(plan.cache_bytes, plan.dataset_bytes or plan.cache_bytes):
        return "warning", f"{folder} has only {units.size(free)} free, beside what the cache holds already"
    return "ok", detail
