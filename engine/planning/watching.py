"""Plan the watching of somebody else's job."""

import os
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from feedbench.engine.launch import launcher
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.options.watch_options import WatchOptions
from feedbench.engine.plan import Plan
from feedbench.engine.plan.group import Group
from feedbench.engine.plan.watched import WatchedJob
from feedbench.engine.planning import official, placement
from feedbench.engine.records import runs
from feedbench.engine.system import procfs, secrets
from feedbench.engine.telemetry.protocol import Launch
from feedbench.workloads.errors import Refusal


class PlannedWatch(NamedTuple):
    plan: Plan
    options: RunOptions
    # None for a job that is already running.
    launch: Launch | None


def plan(options: WatchOptions, command: list[str], pid: int | None, keep_env: bool, notify: Notify) -> PlannedWatch:
    if bool(command) == bool(pid):
        raise Refusal("Give either a command, as in `feedbench watch -- python train.py`, or --pid.")
    if pid and options.step_pattern:
        raise Refusal("--step-pattern needs the job's output, which --pid cannot see. Start the job under watch.")
    if options.cache_size and not options.cache_dir:
        raise Refusal("--cache-size is the limit of a cache. Give its folder with --cache-dir.")
    if options.cache_dir and not options.cache_size:
        notify("Without --cache-size the cache is shown, but cannot be found to be over its limit.")
    launch = _launch_of(command) if command else None
    _warn_of_hidden_mpi(command, notify)
    drafted = WatchedJob(
        command=secrets.shown_command(_command_of(pid) if pid else command),
        pid=pid,
        adds_environment=not keep_env,
        cache_dir=str(options.cache_dir) if options.cache_dir else None,
        cache_bytes=options.cache_size,
        quiet_limit_s=options.quiet_limit,
        step_pattern=options.step_pattern,
        unseen=tuple(_unseen(pid)),
    )
    for text in drafted.unseen:
        notify(text)
    if not placement.entries(options) and any(os.path.basename(word) == "srun" for word in command):
        options = replace(options, hosts=tuple(placement.allocated(options)))
    return PlannedWatch(_plan_of(replace(drafted, placement=placement.for_watch(options)), options), options, launch)


def plan_official(own: Group, options: RunOptions, command: list[str]) -> PlannedWatch:
    """Plan to watch mlpstorage. It needs the site's Open MPI, so our own mpirun is kept off its PATH."""
    launch = _launch_of([shutil.which(command[0]) or command[0], *command[1:]])
    launch.environment[b"PATH"] = os.fsencode(launcher.site_path())
    # A line for each step costs DLIO time, and this run's figures may be submitted.
    launch.environment.setdefault(b"DLIO_LOG_LEVEL", b"warning")
    watched = WatchedJob(
        command=secrets.redact_own_command(command),
        official_results=str(theirs := official.results_folder(own)),
        leaves_summary=own.scored,
    )
    # Our run's folder stays out of mlpstorage's tree.
    places = (options.results_dir, None, runs.state_dir())
    ours = next((place for place in places if not runs.runs_folder(place).is_relative_to(theirs)), places[-1])
    return PlannedWatch(_plan_of(watched, options), replace(options, results_dir=ours), launch)


def _plan_of(watched: WatchedJob, options: RunOptions) -> Plan:
    label = options.label and secrets.redact(options.label, ())
    return Plan(label=label, stall_timeout_s=options.stall_timeout or 0, watched=watched)


def _unseen(pid: int | None) -> Iterator[str]:
    if pid and procfs.io(pid) is None:
        yield (
            f"This user may not see the ranks, reads or stacks of pid {pid}, so stalls may be missed. "
            "Watch it as its owner or as root."
        )
    elif os.geteuid() and int(procfs.read("/proc/sys/kernel/yama/ptrace_scope") or 0):
        yield (
            "kernel.yama.ptrace_scope keeps this user from seeing the job's stacks and the file that it waits for, "
            "so a stall's culprit may be missed. Set it to 0, or watch as root."
        )


def _launch_of(command: list[str]) -> Launch:
    if not shutil.which(command[0]):
        raise Refusal(f"Cannot run {command[0]!r}: there is no such program, or it is not executable.")
    # As we were given it: Python adds to its own at start-up.
    environment = procfs.environment(os.getpid())
    inherited = [fd for fd in procfs.entries("/proc/self/fd") if fd > 2 and _is_inheritable(fd)]
    # A pipe or a file is the job's input. A terminal is not, or the job could ask a question that nobody sees.
    stdin_fd = os.dup(0) if _is_inheritable(0) and not os.isatty(0) else None
    kept = [fd for fd in (*inherited, stdin_fd) if fd is not None]
    return Launch(list(map(os.fsencode, command)), environment, os.getcwdb(), kept, stdin_fd)


def _is_inheritable(fd: int) -> bool:
    try:
        return os.get_inheritable(fd)
    except OSError:
        return False


def _command_of(pid: int) -> list[str]:
    stat = procfs.stat(pid)
    if not stat or stat.ended or procfs.numbers(f"/proc/{pid}/status").get(b"Tgid") != pid:
        raise Refusal(f"No process has the id {pid}. Find the job's launcher with ps.")
    words = (procfs.read(f"/proc/{pid}/cmdline") or b"").rstrip(b"\0")
    return list(map(os.fsdecode, words.split(b"\0"))) if words else [stat.name]


def _warn_of_hidden_mpi(command: list[str], notify: Notify) -> None:
    if any(word in ("mpirun", "mpiexec") or os.path.basename(word) == "mlpstorage" for word in command):
        first, hidden = shutil.which("mpirun"), shutil.which("mpirun", path=launcher.site_path())
        if hidden and hidden != first:
            notify(f"The job will find feedbench's own {first}, which hides {hidden}. Deactivate this environment.")
