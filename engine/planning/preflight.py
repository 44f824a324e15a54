"""Preflight. A check fails only when the run could not work; when it is unsure, it warns."""

import errno
import os
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Literal

from feedbench.engine.jobs.training import preflight as checks
from feedbench.engine.planning import mpi_check
from feedbench.engine.planning.inspection import CheckOutcome, InspectionRequest
from feedbench.engine.rank import HAS_C_READS
from feedbench.engine.rank.reading import Reading
from feedbench.engine.storage import backend_of, sampling, store_of
from feedbench.engine.storage.sampling import nearest_existing, spread
from feedbench.engine.system import cgroup, limits, page_cache
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import Check, CheckpointPlan, DatasetPlan, OwnPlan
from feedbench.workloads.units import MIB

_RANK_BYTES, _TORCH_BYTES = 40 * MIB, 250 * MIB


def run_checks(plan: OwnPlan, new_files: int, request: InspectionRequest) -> tuple[Check, ...]:
    """Those that one host can make by itself."""
    thorough, mounted = request.purpose == "doctor", backend_of(plan.folder).is_mounted
    writes = mounted and plan.lacking_bytes is not None and (plan.lacking_bytes > 0 or new_files > 0)
    ranks = len(plan.ranks_of(request.host or ""))
    trains = isinstance(plan, DatasetPlan) and plan.job == "training"
    # A dry run may come before `datagen`, and has said so.
    absent = (
        isinstance(plan, DatasetPlan) and request.purpose == "dry-run" and not plan.workload.dataset.num_files_generated
    )
    reads_plainly = trains and mounted and not plan.direct and not plan.cache_dir
    tests: dict[str, Callable[[], CheckOutcome] | None] = {
        "mpi": None if request.host else partial(_mpi, plan, thorough),
        "dataset": partial(_dataset, plan, thorough)
        if isinstance(plan, DatasetPlan) and trains and not absent
        else None,
        "c-reads": _c_reads if reads_plainly or thorough else None,
        "space": partial(_space, plan, new_files) if writes else None,
        "inodes": partial(_inodes, plan, new_files) if writes else None,
        "loader": checks.torch_loader if plan.uses_torch else None,
        "cache": partial(checks.cache, plan, ranks) if isinstance(plan, DatasetPlan) and plan.cache_dir else None,
        "memory": partial(_memory, plan, ranks),
        "descriptors": partial(_descriptors, plan, ranks),
        "processes": _processes(plan, ranks),
        "direct-io": partial(_direct_io, plan, writes)
        if mounted and not absent and (plan.direct or thorough)
        else None,
        "drop-caches": _drop_caches if plan.drop_caches or thorough else None,
    }
    checks.refuse_overlap(plan)
    skipped: tuple[Literal["skipped"], str] = ("skipped", "on request")
    return tuple(
        Check(name, *(skipped if name in plan.skipped_checks else test())) for name, test in tests.items() if test
    )


def _mpi(plan: OwnPlan, thorough: bool) -> CheckOutcome:
    """A run on one host starts MPI at once anyway, and checks the size of its world."""
    try:
        return (
            mpi_check.meet(plan)
            if thorough
            else ("ok", f"the launcher is {plan.launching.program or plan.launching.kind}")
        )
    except Refusal as refusal:
        return "failed", str(refusal).removesuffix(".")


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


def _c_reads() -> CheckOutcome:
    if HAS_C_READS:
        return "ok", "the compiled read loop is there"
    return "warning", "reads will take more CPU. Install a C compiler and Python's headers, and then feedbench again"


def _space(plan: OwnPlan, files: int) -> CheckOutcome:
    folder = nearest_existing(plan.data_folder)
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        return "failed", f"cannot write in {folder}. Choose another folder, or change its permissions"
    room = os.statvfs(folder)
    if not room.f_blocks:
        return "warning", f"{folder} does not tell its size"
    # A file leaves half of its last block empty, on average.
    needed, free = (plan.lacking_bytes or 0) + files * min(room.f_frsize, 4096) / 2, room.f_bavail * room.f_frsize
    detail = f"{units.size(needed)} is to be written, and {folder} has {units.size(free)} free"
    return ("ok", detail) if needed <= free else ("failed", f"Not enough space: {detail}. Free some, or write less")


def _inodes(plan: OwnPlan, files: int) -> CheckOutcome:
    folder = nearest_existing(plan.data_folder)
    room = os.statvfs(folder)
    if not room.f_files:
        return "ok", f"{folder} has no fixed number"
    detail = f"{files:,} are needed, and {folder} has {room.f_favail:,} free"
    return ("ok", detail) if files <= room.f_favail else ("failed", f"Not enough inodes: {detail}. Write fewer files")


def _threads(plan: OwnPlan) -> int:
    if isinstance(plan, CheckpointPlan):
        return 6
    return Reading(plan).threads if plan.job == "training" else 1


def rank_bytes(plan: OwnPlan) -> float:
    """The most memory that one rank takes, its buffers included."""
    request: float = 4 * MIB
    if isinstance(plan, DatasetPlan):
        dataset = plan.workload.dataset
        request = min(plan.workload.reader.transfer_size, dataset.record_bytes * dataset.num_samples_per_file)
        if plan.uses_torch:
            return _TORCH_BYTES + plan.workload.reader.read_threads * _RANK_BYTES + _threads(plan) * request
    return _RANK_BYTES + _threads(plan) * request


def _memory(plan: OwnPlan, ranks: int) -> CheckOutcome:
    each, limit = rank_bytes(plan), cgroup.own_limit()
    free = f"{units.size(limit.free_bytes)} of {units.size(limit.limit_bytes)}"
    detail = f"{ranks} x {units.size(each)} is needed, and {free} is free"
    if ranks * _RANK_BYTES / 2 > limit.limit_bytes:
        return "failed", f"{detail}. Use fewer ranks"
    return "warning" if ranks * each > limit.free_bytes else "ok", detail


def _descriptors(plan: OwnPlan, ranks: int) -> CheckOutcome:
    """The launcher and the probe each hold a few for every rank. The supervisor raises the soft limit to the hard."""
    needed, limit = max(4 * ranks, 2 * _threads(plan)) + 32, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    detail = f"{needed:,} are needed in one process, and the hard limit is {limit:,}"
    return ("ok", detail) if needed <= limit else ("failed", f"{detail}. Raise it with ulimit -Hn")


def _processes(plan: OwnPlan, ranks: int) -> Callable[[], CheckOutcome] | None:
    """Only where a limit on processes and threads is near enough to matter."""
    workers = plan.workload.reader.read_threads if isinstance(plan, DatasetPlan) and plan.uses_torch else 0
    # A rank's readers and main thread, and its keeper's two. The rest is the supervisor, the probe and MPI.
    least = ranks * ((_threads(plan) if plan.job == "training" else 0) + workers + 3)
    needed = least + 2 * ranks + 20
    if not (limit := limits.task_limit()) or limit.free >= needed:
        return None
    detail = f"about {needed:,} processes and threads are needed, and {limit.name} leaves {limit.free:,}"
    return lambda: ("failed" if limit.free < least else "warning", f"{detail}. Raise it, or use fewer ranks")


def _direct_io(plan: OwnPlan, writes: bool) -> CheckOutcome:
    path = plan.file_path(0, 0)
    try:
        if writes:
            with tempfile.NamedTemporaryFile(dir=nearest_existing(plan.data_folder), prefix=".feedbench-") as file:
                os.close(os.open(file.name, os.O_DIRECT))
        else:
            os.close(os.open(path, os.O_DIRECT))
    except OSError as error:
        if error.errno != errno.EINVAL:
            return "warning", f"could not be tried: {error.strerror}"
        return (
            "failed" if plan.direct else "warning",
            f"the file system of {plan.folder} has none. Leave --o-direct out",
        )
    return "ok", f"the file system of {plan.folder} has it"


def _drop_caches() -> CheckOutcome:
    obstacle = page_cache.obstacle()
    return ("warning", f"not permitted: {obstacle}") if obstacle else ("ok", "permitted")
