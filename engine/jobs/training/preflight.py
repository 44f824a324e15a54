"""Preflight of a training run: its dataset, the DataLoader and the node-local cache."""

import os
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from feedbench.engine.jobs.dataset import reading
from feedbench.engine.jobs.dataset.group import DatasetGroup
from feedbench.engine.jobs.dataset.preflight import DatasetPreflight, request_bytes
from feedbench.engine.jobs.dataset.reading import MAX_THREADS, Reading
from feedbench.engine.jobs.preflight import RANK_BYTES, CheckOutcome, Footprint, Lookup, Purpose, compiled_reads
from feedbench.engine.jobs.training.group import TrainingGroup
from feedbench.engine.jobs.training.size import sizing_of
from feedbench.engine.plan.group import Group
from feedbench.engine.storage.cache import cache_folder
from feedbench.engine.storage.sampling import nearest_existing, spread
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.index import open_index

_LEAST_SHARED_BYTES = 8 * units.MIB
_FILES_MEASURED = 32
_TORCH_BYTES = 250 * units.MIB


class TrainingPreflight(DatasetPreflight[TrainingGroup]):
    def settle(self, group: TrainingGroup, lookup: Lookup) -> TrainingGroup:
        group = super().settle(group, lookup)
        if (wanted := Reading(group).wanted_threads) > MAX_THREADS:
            lookup.notices.append(
                f"These readers would keep {wanted:,} requests in flight, and a rank keeps at most {MAX_THREADS:,}."
            )
        if self.lacks_data(group):
            return group
        _refuse_without_a_step(group)
        return _with_largest_file(group)

    def checks(self, group: TrainingGroup, ranks: int, purpose: Purpose) -> dict[str, Callable[[], CheckOutcome]]:
        _refuse_overlap(group)
        found: dict[str, Callable[[], CheckOutcome]] = {}
        # A dry run may come before `datagen`, and has said so.
        if not (purpose == "dry-run" and self.lacks_data(group)):
            found["dataset"] = partial(_dataset, group, thorough=purpose == "doctor")
        if group.target.backend.is_mounted and not group.cache_dir:
            found["c-reads"] = compiled_reads
        if group.io_engine in ("threads", "io_uring"):
            found["io-engine"] = partial(_io_engine, group, group.io_engine)
        if group.uses_torch:
            found["loader"] = _torch_loader
        if group.cache_dir:
            found["cache"] = partial(_cache, group, ranks)
        return found

    def footprint(self, group: TrainingGroup) -> Footprint:
        threads = Reading(group).threads
        workers = group.workload.reader.read_threads if group.uses_torch else 0
        processes = _TORCH_BYTES + workers * RANK_BYTES if group.uses_torch else RANK_BYTES
        # A range whose framing is checked goes into the reader's own buffer, and the others into shared ones.
        buffers = threads * (1 + (reading.checks_framing(group) and Reading(group).in_ranges))
        return Footprint(threads, processes + buffers * request_bytes(group), tasks=threads + workers)


def _refuse_without_a_step(group: TrainingGroup) -> None:
    dataset, reader = group.workload.dataset, group.workload.reader
    if dataset.format == "ofrecord" and group.ranks > dataset.num_files_train:
        raise Refusal(f"Each rank needs a part of its own, and there are {dataset.num_files_train} for {group.ranks}.")
    # A run that goes round the dataset can fill a batch from several rounds.
    if not group.steps_per_epoch and not (group.duration_s and dataset.num_files_train >= group.ranks):
        needed = -(-reader.batch_size * group.ranks // dataset.num_samples_per_file)
        raise Refusal(
            f"One step of {units.counted(group.ranks, 'accelerator')} at a batch size of {reader.batch_size:,} takes "
            f"{units.counted(needed, 'file')}, and this run has {dataset.num_files_train:,}. Use more files or "
            f"fewer accelerators. The rules' minimum is dataset.num_files_train={sizing_of(group).files}."
        )


def _dataset(group: DatasetGroup, thorough: bool) -> CheckOutcome:
    dataset = group.workload.dataset
    if not dataset.num_files_generated:
        return "failed", f"{group.folder} has no dataset of {dataset.num_files_train:,} files"
    most, seconds = (500, 5.0) if thorough else (16, 0.3)
    store, deadline, looked, absent = group.target.store(), time.monotonic() + seconds, 0, []
    # From the end, where an interrupted generation lacks most.
    for index in reversed(spread(dataset.num_files_train, most)):
        looked += 1
        absent += [group.file_path(0, index)] if group.size_in(store, index) is None else []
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


def _io_engine(group: DatasetGroup, asked: Literal["threads", "io_uring"]) -> CheckOutcome:
    if obstacle := reading.obstacle(group, asked):
        return "failed", f"{asked} cannot be used: {obstacle}. Leave --io-engine out"
    return "ok", f"{asked} can be used"


def _torch_loader() -> CheckOutcome:
    if not find_spec("torch"):
        raise Refusal("--loader torch needs PyTorch. Add the extra, from feedbench's folder: pip install '.[torch]'")
    room = os.statvfs("/dev/shm")
    detail = f"PyTorch is there, and /dev/shm has {units.size(free := room.f_bavail * room.f_frsize)} free"
    return ("ok", detail) if free >= _LEAST_SHARED_BYTES else ("failed", f"{detail}. Its workers need more")


def _refuse_overlap(group: Group) -> None:
    if group.cache_dir and group.target.backend.is_mounted:
        cache_dir, data = Path(group.cache_dir).resolve(), Path(group.folder).resolve()
        if cache_dir.is_relative_to(data) or data.is_relative_to(cache_dir):
            raise Refusal(f"The cache, {cache_dir}, and the dataset, {data}, overlap. Choose another --cache-dir.")


def _with_largest_file(group: TrainingGroup) -> TrainingGroup:
    if not group.cache_dir:
        return group
    if group.index:
        return replace(group, largest_file_bytes=open_index(group.index).header.largest_file_bytes)
    store, sample = group.target.store(), spread(group.workload.dataset.num_files_train, _FILES_MEASURED)
    return replace(group, largest_file_bytes=max(group.size_in(store, index) or 0 for index in sample))


def ranks_that_fit(group: DatasetGroup) -> int | None:
    """Return how many ranks' open files one host's cache can hold, or None if it can hold any number."""
    if not group.cache_bytes:
        return None
    files = (group.cache_bytes - cache_folder.FIXED_BYTES) // cache_folder.charge(group.largest_file_bytes)
    return None if files >= group.workload.dataset.num_files_train else max(1, files // Reading(group).open_files)


def _cache(group: DatasetGroup, ranks: int) -> CheckOutcome:
    assert group.cache_dir
    assert group.cache_bytes
    dataset, largest = group.workload.dataset, group.largest_file_bytes
    files = min(ranks * Reading(group).open_files, dataset.num_files_train)
    needed = files * cache_folder.charge(largest) + cache_folder.FIXED_BYTES
    detail = f"the readers' working set is {units.size(needed)}, for {files:,} open files of {units.size(largest)}"
    if needed > group.cache_bytes:
        return (
            "failed",
            f"{detail}, and the limit is {units.size(group.cache_bytes)}. Give --cache-size {needed} or more",
        )
    folder = nearest_existing(group.cache_dir)
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        return "failed", f"cannot write in {folder}. Choose another --cache-dir"
    room = os.statvfs(folder)
    if (free := room.f_bavail * room.f_frsize) < min(group.cache_bytes, group.dataset_bytes or group.cache_bytes):
        return "warning", f"{folder} has only {units.size(free)} free, beside what the cache holds already"
    return "ok", detail


PREFLIGHT = TrainingPreflight
