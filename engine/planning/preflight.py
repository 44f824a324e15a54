"""Preflight. A check fails only when the run could not work; when it is unsure, it warns."""

import os
import resource
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

from feedbench.engine import jobs
from feedbench.engine.jobs.preflight import RANK_BYTES, CheckOutcome, Footprint, compiled_reads
from feedbench.engine.plan.group import Check, Group
from feedbench.engine.planning import cold_reads, direct_io, mpi_check
from feedbench.engine.planning.inspection import InspectionRequest
from feedbench.engine.storage.base import Caller
from feedbench.engine.storage.sampling import nearest_existing
from feedbench.engine.system import cgroup, limits, linux, mounts, page_cache
from feedbench.workloads import hosts, manifest, units
from feedbench.workloads.errors import Refusal


def run_checks(group: Group, new_files: int, request: InspectionRequest) -> tuple[Check, ...]:
    """Make the checks that one host can make by itself."""
    thorough, backend = request.purpose == "doctor", group.target.backend
    writes = backend.is_mounted and group.lacking_bytes is not None and (group.lacking_bytes > 0 or new_files > 0)
    numbers, job = group.placement.ranks_of(request.host or ""), jobs.preflight_of(group.job)
    ranks, footprint = len(numbers), job.footprint(group)
    # On a host that is reached by ssh, nothing of ours runs before the launcher's helper, to raise its limit.
    by_ssh = request.host and not hosts.is_this_one(request.host) and group.placement.launching.kind != "slurm"
    launcher_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0 if by_ssh else 1]
    linux.raise_limits()
    # A dry run may come before `datagen`, and has said so.
    tries_direct = (group.target.direct or thorough) and not (request.purpose == "dry-run" and job.lacks_data(group))
    tries_cold = request.purpose == "run" and cold_reads.needs_trial(group)
    tests: dict[str, Callable[[], CheckOutcome] | None] = {
        "mpi": None if request.host else partial(_mpi, group, thorough),
        **job.checks(group, ranks, request.purpose),
        **({"c-reads": compiled_reads} if thorough else {}),
        "space": partial(_space, group, new_files) if writes else None,
        "inodes": partial(_inodes, group, new_files) if writes else None,
        "cpus": partial(_cpus, ranks, thorough),
        "memory": partial(_memory, footprint, ranks),
        "descriptors": partial(_descriptors, footprint, ranks, launcher_files),
        "processes": _processes(footprint, ranks, thorough),
        "direct-io": partial(direct_io.check, group) if backend.has_direct_io and tries_direct else None,
        "cold-reads": partial(cold_reads.check, group) if tries_cold else None,
        "endpoints": partial(_endpoints, group, numbers, thorough) if len(group.target.endpoints) > 1 else None,
        "drop-caches": _drop_caches if group.target.drop_caches or thorough else None,
    }
    skipped: tuple[Literal["skipped"], str] = ("skipped", "on request")
    return tuple(
        Check(name, *(skipped if name in group.skipped_checks else test())) for name, test in tests.items() if test
    )


def _mpi(group: Group, thorough: bool) -> CheckOutcome:
    """Check the launcher. Only `doctor` starts it, because a run on one host checks its world at once anyway."""
    try:
        return (
            mpi_check.meet(group)
            if thorough
            else ("ok", f"the launcher is {group.placement.launching.program or group.placement.launching.kind}")
        )
    except Refusal as refusal:
        return "failed", str(refusal).removesuffix(".")


def _space(group: Group, files: int) -> CheckOutcome:
    folder = nearest_existing(group.data_folder)
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        return "failed", f"cannot write in {folder}. Choose another folder, or change its permissions"
    room = os.statvfs(folder)
    if not room.f_blocks:
        return "warning", f"{folder} does not tell its size"
    # A file leaves half of its last block empty, on average.
    needed, free = (group.lacking_bytes or 0) + files * min(room.f_frsize, 4096) / 2, room.f_bavail * room.f_frsize
    detail = f"{units.size(needed)} is to be written, and {folder} has {units.size(free)} free"
    return ("ok", detail) if needed <= free else ("failed", f"Not enough space: {detail}. Free some, or write less")


def _inodes(group: Group, files: int) -> CheckOutcome:
    folder = nearest_existing(group.data_folder)
    room = os.statvfs(folder)
    if (free := mounts.free_inodes(room.f_files, room.f_favail)) is None:
        return "ok", f"{folder} has no fixed number"
    detail = f"{files:,} are needed, and {folder} has {free:,} free"
    return ("ok", detail) if files <= free else ("failed", f"Not enough inodes: {detail}. Write fewer files")


def _cpus(ranks: int, thorough: bool) -> CheckOutcome:
    usable, held_by = limits.usable_cpus(os.getpid(), os.sched_getaffinity(0))
    detail = f"{units.counted(ranks, 'rank')} may use {usable:g} of the host's {os.cpu_count()} CPUs"
    if not held_by or (ranks <= usable and not thorough):
        return "ok", detail
    remedy = "Ask Slurm for more, as with --exclusive" if "SLURM_JOB_ID" in os.environ else "Lift that limit"
    return "warning", f"{detail}, because of {held_by}. They may run short of CPU before the storage is busy. {remedy}"


def _endpoints(group: Group, ranks: range, thorough: bool) -> CheckOutcome:
    count = len(group.target.endpoints)

    def trouble(number: int) -> str | None:
        try:
            group.target.store(Caller(rank=number)).load(f"{group.folder}/{manifest.COMPLETE}", 1)
        except OSError as error:
            return error.strerror
        return None

    asked = range(count) if thorough else ranks[:count]
    with ThreadPoolExecutor(len(asked)) as threads:
        if first := next(filter(None, threads.map(trouble, asked)), None):
            return "failed", first
    if group.ranks < count and not thorough:
        return "warning", f"each rank uses one endpoint, so only {group.ranks} of the {count} are used. Use more ranks"
    return "ok", f"{len(asked)} of {count} endpoints were asked from here, and answered"


def _memory(footprint: Footprint, ranks: int) -> CheckOutcome:
    each, limit = footprint.memory_bytes, cgroup.own_limit()
    free = f"{units.size(limit.free_bytes)} of {units.size(limit.limit_bytes)}"
    detail = f"{ranks} x {units.size(each)} is needed, and {free} is free"
    if ranks * RANK_BYTES / 2 > limit.limit_bytes:
        return "failed", f"{detail}. Use fewer ranks"
    return "warning" if ranks * each > limit.free_bytes else "ok", detail


def _descriptors(footprint: Footprint, ranks: int, launcher_limit: int) -> CheckOutcome:
    """Check the limit on open files. The launcher and the probe each hold a few for every rank."""
    needed, limit = max(4 * ranks, 2 * footprint.threads) + 32, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    detail = f"{needed:,} are needed in one process, and the hard limit is {limit:,}"
    if needed > limit:
        return "failed", f"{detail}. Raise it with ulimit -Hn"
    if (held := 4 * ranks + 32) > launcher_limit:
        detail = f"the launcher needs about {held:,}, and a login's soft limit is {launcher_limit:,}"
        return "warning", f"{detail}. Raise nofile in /etc/security/limits.conf"
    return "ok", detail


def _processes(footprint: Footprint, ranks: int, thorough: bool) -> Callable[[], CheckOutcome] | None:
    """Return the check of the limit on processes and threads, if that is near enough to matter or all is checked."""
    # A rank's own tasks and main thread, and its keeper's two. The rest is the supervisor, the probe and MPI.
    least = ranks * (footprint.tasks + 3)
    needed = least + 2 * ranks + 20
    if not (limit := limits.task_limit()) or limit.free >= needed:
        return (lambda: ("ok", f"about {needed:,} processes and threads are needed, and fit")) if thorough else None
    detail = f"about {needed:,} processes and threads are needed, and {limit.name} leaves {limit.free:,}"
    return lambda: ("failed" if limit.free < least else "warning", f"{detail}. Raise it, or use fewer ranks")


def _drop_caches() -> CheckOutcome:
    obstacle = page_cache.obstacle()
    return ("warning", f"not permitted: {obstacle}") if obstacle else ("ok", "permitted")
