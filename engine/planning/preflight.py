"""Preflight. A check fails only when the run could not work; when it is unsure, it warns."""

import errno
import os
import resource
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Literal

from feedbench.engine import jobs
from feedbench.engine.jobs.preflight import RANK_BYTES, CheckOutcome, Footprint, compiled_reads
from feedbench.engine.planning import mpi_check
from feedbench.engine.planning.inspection import InspectionRequest
from feedbench.engine.storage import backend_of
from feedbench.engine.storage.sampling import nearest_existing
from feedbench.engine.system import cgroup, limits, page_cache
from feedbench.workloads import units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import Check, OwnPlan


def run_checks(plan: OwnPlan, new_files: int, request: InspectionRequest) -> tuple[Check, ...]:
    """Make the checks that one host can make by itself."""
    thorough, backend = request.purpose == "doctor", backend_of(plan.folder)
    writes = backend.is_mounted and plan.lacking_bytes is not None and (plan.lacking_bytes > 0 or new_files > 0)
    ranks, job = len(plan.ranks_of(request.host or "")), jobs.kind_named(plan.job).preflight()
    footprint = job.footprint(plan)
    # A dry run may come before `datagen`, and has said so.
    tries_direct = (plan.direct or thorough) and not (request.purpose == "dry-run" and job.lacks_data(plan))
    tests: dict[str, Callable[[], CheckOutcome] | None] = {
        "mpi": None if request.host else partial(_mpi, plan, thorough),
        **job.checks(plan, ranks, request.purpose),
        **({"c-reads": compiled_reads} if thorough else {}),
        "space": partial(_space, plan, new_files) if writes else None,
        "inodes": partial(_inodes, plan, new_files) if writes else None,
        "memory": partial(_memory, footprint, ranks),
        "descriptors": partial(_descriptors, footprint, ranks),
        "processes": _processes(footprint, ranks),
        "direct-io": partial(_direct_io, plan, writes) if backend.has_direct_io and tries_direct else None,
        "drop-caches": _drop_caches if plan.drop_caches or thorough else None,
    }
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


def _memory(footprint: Footprint, ranks: int) -> CheckOutcome:
    each, limit = footprint.memory_bytes, cgroup.own_limit()
    free = f"{units.size(limit.free_bytes)} of {units.size(limit.limit_bytes)}"
    detail = f"{ranks} x {units.size(each)} is needed, and {free} is free"
    if ranks * RANK_BYTES / 2 > limit.limit_bytes:
        return "failed", f"{detail}. Use fewer ranks"
    return "warning" if ranks * each > limit.free_bytes else "ok", detail


def _descriptors(footprint: Footprint, ranks: int) -> CheckOutcome:
    """The launcher and the probe each hold a few for every rank. The supervisor raises the soft limit to the hard."""
    needed, limit = max(4 * ranks, 2 * footprint.threads) + 32, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    detail = f"{needed:,} are needed in one process, and the hard limit is {limit:,}"
    return ("ok", detail) if needed <= limit else ("failed", f"{detail}. Raise it with ulimit -Hn")


def _processes(footprint: Footprint, ranks: int) -> Callable[[], CheckOutcome] | None:
    """This check is made only where a limit on processes and threads is near enough to matter."""
    # A rank's own tasks and main thread, and its keeper's two. The rest is the supervisor, the probe and MPI.
    least = ranks * (footprint.tasks + 3)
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
