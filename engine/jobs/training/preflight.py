"""Preflight of a training run: its dataset, the DataLoader and the node-local cache."""

import os
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from feedbench.engine.jobs.dataset.preflight import DatasetPreflight, request_bytes
from feedbench.engine.jobs.preflight import RANK_BYTES, CheckOutcome, Footprint, Lookup, Purpose, compiled_reads
from feedbench.engine.jobs.training.plan import TrainingPlan
from feedbench.engine.jobs.training.size import sizing_of
from feedbench.engine.rank import io_engine
from feedbench.engine.rank.reading import MAX_THREADS, Reading
from feedbench.engine.storage import backend_of, sampling, store_of
from feedbench.engine.storage.cache import cache_folder
from feedbench.engine.storage.sampling import nearest_existing, size_of, spread
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.index import open_index
from feedbench.workloads.plan import DatasetPlan, OwnPlan

_LEAST_SHARED_BYTES = 8 * units.MIB
_FILES_MEASURED = 32
_TORCH_BYTES = 250 * units.MIB


class TrainingPreflight(DatasetPreflight[TrainingPlan]):
    def settle(self, plan: TrainingPlan, lookup: Lookup) -> TrainingPlan:
        plan = super().settle(plan, lookup)
        if (wanted := Reading(plan).wanted_threads) > MAX_THREADS:
            lookup.notices.append(
                f"These readers would keep {wanted:,} requests in flight, and a rank keeps at most {MAX_THREADS:,}."
            )
        if self.lacks_data(plan):
            return plan
        _refuse_without_a_step(plan)
        return _with_largest_file(plan)

    def checks(self, plan: TrainingPlan, ranks: int, purpose: Purpose) -> dict[str, Callable[[], CheckOutcome]]:
        _refuse_overlap(plan)
        found: dict[str, Callable[[], CheckOutcome]] = {}
        # A dry run may come before `datagen`, and has said so.
        if not (purpose == "dry-run" and self.lacks_data(plan)):
            found["dataset"] = partial(_dataset, plan, thorough=purpose == "doctor")
        if backend_of(plan.folder).is_mounted and not plan.cache_dir:
            found["c-reads"] = compiled_reads
        if plan.io_engine in ("threads", "io_uring"):
            found["io-engine"] = partial(_io_engine, plan, plan.io_engine)
        if plan.uses_torch:
            found["loader"] = _torch_loader
        if plan.cache_dir:
            found["cache"] = partial(_cache, plan, ranks)
        return found

    def footprint(self, plan: TrainingPlan) -> Footprint:
        threads = Reading(plan).threads
        workers = plan.workload.reader.read_threads if plan.uses_torch else 0
        processes = _TORCH_BYTES + workers * RANK_BYTES if plan.uses_torch else RANK_BYTES
        return Footprint(threads, processes + threads * request_bytes(plan), tasks=threads + workers)


def _refuse_without_a_step(plan: TrainingPlan) -> None:
    dataset, reader = plan.workload.dataset, plan.workload.reader
    if dataset.format == "ofrecord" and plan.ranks > dataset.num_files_train:
        raise Refusal(f"Each rank needs a part of its own, and there are {dataset.num_files_train} for {plan.ranks}.")
    # A run that goes round the dataset can fill a batch from several rounds.
    if not plan.steps_per_epoch and not (plan.duration_s and dataset.num_files_train >= plan.ranks):
        needed = -(-reader.batch_size * plan.ranks // dataset.num_samples_per_file)
        raise Refusal(
            f"One step of {units.counted(plan.ranks, 'accelerator')} at a batch size of {reader.batch_size:,} takes "
            f"{units.counted(needed, 'file')}, and this run has {dataset.num_files_train:,}. Use more files or "
            f"fewer accelerators. The rules' minimum is dataset.num_files_train={sizing_of(plan).files}."
        )


def _dataset(plan: DatasetPlan, thorough: bool) -> CheckOutcome:
    dataset = plan.workload.dataset
    if not dataset.num_files_generated:
        return "failed", f"{plan.folder} has no dataset of {dataset.num_files_train:,} files"
    most, seconds = (500, 5.0) if thorough else (16, 0.3)
    store, deadline, looked, absent = store_of(plan), time.monotonic() + seconds, 0, []
    # From the end, where an interrupted generation lacks most.
    for index in reversed(spread(dataset.num_files_train, most)):
        looked += 1
        absent += [plan.file_path(0, index)] if sampling.size_of(store, plan, index) is None else []
        if time.monotonic() > deadline:
            break
    if not absent:
        return "ok", f"{looked:,} of {dataset.num_files_train:,} files were looked for, and are there"
    # A stray one may never be reached. If it is, the run names it.
    certain = len(absent) > 2 and len(absent) >= looked / 4
    return (
        "failed" if certain else "warning",
        f"{len(absent)} of {looked} files looked for are missing, such as {absent[0]}",
    )


def _io_engine(plan: DatasetPlan, asked: Literal["threads", "io_uring"]) -> CheckOutcome:
    if obstacle := io_engine.obstacle(plan, asked):
        return "failed", f"{asked} cannot be used: {obstacle}. Leave --io-engine out"
    return "ok", f"{asked} can be used"


def _torch_loader() -> CheckOutcome:
    if not find_spec("torch"):
        raise Refusal("--loader torch needs PyTorch. Add the extra, from feedbench's folder: pip install '.[torch]'")
    room = os.statvfs("/dev/shm")
    detail = f"PyTorch is there, and /dev/shm has {units.size(free := room.f_bavail * room.f_frsize)} free"
    return ("ok", detail) if free >= _LEAST_SHARED_BYTES else ("failed", f"{detail}. Its workers need more")


def _refuse_overlap(plan: OwnPlan) -> None:
    if plan.cache_dir and backend_of(plan.folder).is_mounted:
        cache_dir, data = Path(plan.cache_dir).resolve(), Path(plan.folder).resolve()
        if cache_dir.is_relative_to(data) or data.is_relative_to(cache_dir):
            raise Refusal(f"The cache, {cache_dir}, and the dataset, {data}, overlap. Choose another --cache-dir.")


def _with_largest_file(plan: TrainingPlan) -> TrainingPlan:
    if not plan.cache_dir:
        return plan
    if plan.index:
        return replace(plan, largest_file_bytes=open_index(plan.index).header.largest_file_bytes)
    store, sample = store_of(plan), spread(plan.workload.dataset.num_files_train, _FILES_MEASURED)
    return replace(plan, largest_file_bytes=max(size_of(store, plan, index) or 0 for index in sample))


def ranks_that_fit(plan: DatasetPlan) -> int | None:
    """Return how many ranks' open files one host's cache can hold, or None if it can hold any number."""
    if not plan.cache_bytes:
        return None
    files = (plan.cache_bytes - cache_folder.FIXED_BYTES) // cache_folder.charge(plan.largest_file_bytes)
    return None if files >= plan.workload.dataset.num_files_train else max(1, files // Reading(plan).open_files)


def _cache(plan: DatasetPlan, ranks: int) -> CheckOutcome:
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
