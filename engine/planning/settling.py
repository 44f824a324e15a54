"""Settling everything that a draft plan leaves open."""

import contextlib
import os

from msgspec.structs import replace

from feedbench.engine.jobs.checkpointing import folder_lock, own_files
from feedbench.engine.jobs.datagen import preflight as destination
from feedbench.engine.jobs.dataset import existing as existing_dataset
from feedbench.engine.jobs.training.preflight import with_largest_file
from feedbench.engine.planning.inspection import Inspection, InspectionRequest
from feedbench.engine.records import runs
from feedbench.engine.storage import backend_of, store_of
from feedbench.engine.storage.posix import ALIGNMENT
from feedbench.engine.storage.sampling import nearest_existing, spread
from feedbench.engine.system import mounts
from feedbench.workloads import catalog, layout, manifest, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import CheckpointPlan, DatasetPlan, OwnPlan
from feedbench.workloads.sizing import minimum_dataset

_RANKS_LOOKED_AT = 16


def make_plan(request: InspectionRequest) -> Inspection:
    found = Inspection(plan := request.plan)
    if not backend_of(plan.folder).is_mounted and request.purpose != "preview":
        # The answer to a GET tells a missing bucket from a missing object. That to a HEAD does not.
        store_of(plan).load(f"{plan.folder}/{manifest.COMPLETE}", 1)
    if isinstance(plan, CheckpointPlan):
        plan, found.new_files = _checkpoints(plan, request.purpose in ("preview", "doctor"))
    else:
        plan, found.new_files = _dataset(plan, request, found)
    found.plan = _with_file_system(plan, request)
    return found


def _with_file_system(plan: OwnPlan, request: InspectionRequest) -> OwnPlan:
    if not backend_of(plan.folder).is_mounted:
        return replace(plan, file_system=backend_of(plan.folder).name, separate_file_systems=True)
    nearest = nearest_existing(plan.data_folder)
    # Of other hosts, this one's mounts say nothing.
    seen = not plan.hosts or bool(request.host) or os.path.exists(plan.folder)
    separate = None
    if plan.results_dir and seen and (not request.host or os.path.exists(os.path.dirname(plan.results_dir))):
        separate = nearest.stat().st_dev != nearest_existing(plan.results_dir).stat().st_dev
    file_system = mounts.holding(os.path.realpath(nearest)).type if seen else None
    return replace(plan, file_system=file_system, separate_file_systems=separate)


def _dataset(plan: DatasetPlan, request: InspectionRequest, found: Inspection) -> tuple[DatasetPlan, int]:
    """And how many files it will make."""
    dataset, reader, notices = plan.workload.dataset, plan.workload.reader, found.notices
    if assumed := catalog.assumptions(plan.model):
        notices.append(f"{plan.model} assumes {assumed}.")
    if dataset.format == "ofrecord" and any(
        key.startswith(("dataset.record_length", "dataset.num_sub")) for key in request.given
    ):
        raise Refusal("OFRecord parts have fixed records and no subfolders. Set only the files and their samples.")
    if not plan.index and dataset.format == "jpeg" and dataset.num_samples_per_file > 1:
        raise Refusal("A jpeg file holds one sample. Leave dataset.num_samples_per_file at 1, or change the format.")
    if reader.odirect and reader.transfer_size % ALIGNMENT:
        raise Refusal(f"Direct I/O needs a reader.transfer_size that is a multiple of {ALIGNMENT}.")
    if dataset.parquet.columns and dataset.format == "parquet":
        sizes = (key for key in request.given if key.startswith("dataset.record_length"))
        notices += [f"{key} has no effect: {plan.model}'s columns decide the size of a row." for key in sizes]
    if plan.index:
        if not store_of(plan).is_folder(plan.folder):
            raise Refusal(f"{plan.folder}, which {plan.index} lists, is not there. Mount it, or give --data-dir.")
        return with_largest_file(_with_a_step(plan)), 0
    data_dir = plan.folder
    plan = replace(plan, folder=layout.dataset_root(data_dir, plan.model))
    if plan.job == "datagen":
        if request.purpose == "preview":
            return counted(plan, notices), 0
        return destination.settle(counted(destination.as_begun(plan, request.given), notices), notices)
    try:
        plan = existing_dataset.settle(plan, data_dir, request.given, notices)
    except Refusal as refusal:
        absent = isinstance(refusal, existing_dataset.NoDataset)
        if request.purpose == "run" or (request.purpose == "dry-run" and not absent):
            raise
        notices.append(str(refusal))
        found.obstacle = None if absent else str(refusal)
        return counted(plan, notices, generated=False), 0
    return with_largest_file(_with_a_step(plan)), 0


def _with_a_step(plan: DatasetPlan) -> DatasetPlan:
    dataset, reader = plan.workload.dataset, plan.workload.reader
    if plan.job == "training" and dataset.format == "ofrecord" and plan.ranks > dataset.num_files_train:
        raise Refusal(f"Each rank needs a part of its own, and there are {dataset.num_files_train} for {plan.ranks}.")
    if plan.job == "training" and not plan.steps_per_epoch:
        needed = -(-reader.batch_size * plan.ranks // dataset.num_samples_per_file)
        least = minimum_dataset(plan.workload, catalog.edition(plan.edition), plan.ranks, plan.memory_bytes).files
        raise Refusal(
            f"One step of {units.counted(plan.ranks, 'accelerator')} at a batch size of {reader.batch_size:,} takes "
            f"{units.counted(needed, 'file')}, and this run has {dataset.num_files_train:,}. "
            f"Use more files or fewer accelerators. The rules' minimum is dataset.num_files_train={least}."
        )
    return plan


def counted(plan: DatasetPlan, notices: list[str], generated: bool = True) -> DatasetPlan:
    """With a file count, for a dataset that is not there yet."""
    dataset = plan.workload.dataset
    count, accelerators = dataset.num_files_train, plan.ranks if plan.job == "training" else 1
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


def _checkpoints(plan: CheckpointPlan, only_asking: bool) -> tuple[CheckpointPlan, int]:
    counts, sharding = plan.workload.checkpoint, plan.sharding
    writes, reads = counts.num_checkpoints_write, counts.num_checkpoints_read
    if not writes and not reads:
        raise Refusal("There is nothing to do: both checkpoint counts are 0.")
    if only_asking:
        ours = 0.0
    else:
        store = store_of(plan)
        if reads > writes and store.size(path := plan.paths(0, reads)[0][0]) is None:
            raise Refusal(f"Checkpoint {reads} cannot be read: there is no {path}. Write it first, or read fewer.")
        _refuse_if_in_use(plan)
        # Our own earlier files are replaced, so their space counts as free.
        looked = [(rank, n + 1) for rank in spread(plan.ranks, _RANKS_LOOKED_AT) for n in spread(writes, 10)]
        files = [file for rank, number in looked for file in plan.paths(rank, number)]
        there = sum(min(size, own_files.replaceable_bytes(store, path) or 0) for path, size in files)
        ours = there / (sum(size for _, size in files) or 1)
    count = writes * sum(len(sharding.files(rank)) for rank in range(plan.ranks))
    lacking_bytes = round(writes * sharding.checkpoint_bytes * (1 - ours))
    return replace(plan, lacking_bytes=lacking_bytes), round(count * (1 - ours))


def _refuse_if_in_use(plan: CheckpointPlan) -> None:
    if backend_of(plan.folder).has_locks:
        folder_lock.refuse_if_held(plan)
        return
    # S3 has no locks, so only this user's own runs can be known of.
    for run in runs.everywhere():
        with contextlib.suppress(Refusal, OSError):
            other = run.plan if run.is_live() else None
            if isinstance(other, CheckpointPlan) and other.folder == plan.folder and (plan.writes or other.writes):
                break
    else:
        return
    raise folder_lock.in_use(plan.folder)
