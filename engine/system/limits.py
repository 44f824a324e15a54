"""The limits that ulimit and cgroups set on a user's processes, so that one which ends a run can be named."""

import os
import re
import resource
from pathlib import Path
from typing import NamedTuple

from feedbench.engine.system import cgroup, procfs
from feedbench.workloads import units

_NO_MORE_TASKS = r"can't start new thread|Resource temporarily unavailable|pthread_create|Cannot fork"
# What a process prints or dies of at each limit, the limit's name, its ulimit flag, and how to show its value.
_SIGNS = (
    (r"Too many open files", resource.RLIMIT_NOFILE, "open files", "-n", "{:,}".format),
    (r"File too large|SIGXFSZ", resource.RLIMIT_FSIZE, "a file's size", "-f", units.size),
    (r"SIGXCPU|SIGKILL", resource.RLIMIT_CPU, "CPU time", "-t", units.duration),
    (
        rf"MemoryError|Cannot allocate memory|failed to map segment|{_NO_MORE_TASKS}",
        resource.RLIMIT_AS,
        "virtual memory",
        "-v",
        units.size,
    ),
)


class TaskLimit(NamedTuple):
    free: int
    # In words, with its value.
    name: str


class Cpus(NamedTuple):
    usable: float
    # What holds a process to fewer than the host has, in words.
    held_by: str | None


def usable_cpus(pid: int, allowed: set[int]) -> Cpus:
    """Return the CPUs that may be used: those that the affinity `allowed`, or less under a cgroup's quota."""
    found = [Cpus(len(allowed), "the CPU affinity" if len(allowed) < (os.cpu_count() or 0) else None)]
    group = cgroup.locate(cgroup.memberships(pid), controller="cpu")
    for folder in (group.folder, *group.folder.parents) if group else ():
        texts = (
            procfs.read(f"{folder}/{name}") or b"" for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        )
        match b" ".join(texts).split():
            case [quota, period] if quota.isdigit():
                found.append(Cpus(int(quota) / int(period), f"the CPU quota of {folder}"))
    return min(found, key=lambda cpus: cpus.usable)


def task_limit() -> TaskLimit | None:
    """Return the nearest limit on processes and threads."""
    found = []
    # The kernel does not hold root to this one.
    if os.getuid() and (most := resource.getrlimit(resource.RLIMIT_NPROC)[0]) != resource.RLIM_INFINITY:
        found.append(TaskLimit(max(0, most - _own_tasks()), f"the limit of {most:,} (ulimit -u)"))
    group = cgroup.locate(cgroup.memberships(os.getpid()), controller="pids")
    for folder in (group.folder, *group.folder.parents) if group else ():
        limit, used = (cgroup.number(Path(folder, name)) for name in ("pids.max", "pids.current"))
        if limit is not None and used is not None:
            found.append(TaskLimit(max(0, limit - used), f"the limit of {limit:,} in {folder}/pids.max"))
    return min(found, default=None)


def explain(complaint: str) -> str:
    """Return a sentence, after a space, on each limit that is set here and can cause this complaint."""
    said = ""
    if re.search(_NO_MORE_TASKS, complaint) and (limit := task_limit()):
        said += f" Processes and threads are held to {limit.name}. Raise it, or use fewer ranks or readers."
    for sign, kind, what, flag, shown in _SIGNS:
        if re.search(sign, complaint) and (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            said += f" The limit on {what} is {shown(most)} (ulimit {flag}). Raise it."
    return said


def _own_tasks() -> int:
    statuses = (procfs.numbers(f"/proc/{pid}/status") for pid in procfs.entries("/proc"))
    return sum(status.get(b"Threads", 0) for status in statuses if status.get(b"Uid") == os.getuid())
