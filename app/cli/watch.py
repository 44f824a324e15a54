"""`watch`."""

import os
import shutil
from argparse import Namespace

from feedbench.app.cli import session
from feedbench.app.output import Output
from feedbench.engine.launch import launcher
from feedbench.engine.planning import placement
from feedbench.engine.system import procfs, secrets
from feedbench.engine.telemetry.protocol import Launch
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import WatchPlan


def watch(args: Namespace, out: Output) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if bool(command) == bool(args.pid):
        raise Refusal("Give either a command, as in `feedbench watch -- python train.py`, or --pid.")
    if args.cache_size and not args.cache_dir:
        raise Refusal("--cache-size is the limit of a cache. Give its folder with --cache-dir.")
    if args.cache_dir and not args.cache_size:
        out.notice("Without --cache-size the cache is shown, but cannot be found to be over its limit.")
    launch = launch_of(command) if command else None
    _warn_of_hidden_mpi(command, out)
    plan = WatchPlan(
        command=shown(command or _command_of(args.pid)),
        pid=args.pid,
        adds_environment=not args.keep_env,
        cache_dir=args.cache_dir and str(args.cache_dir),
        cache_bytes=args.cache_size,
        stall_timeout_s=args.stall_timeout or 0,
    )
    return session.start(placement.for_watch(plan, args), args, out, launch)


def shown(command: list[str]) -> tuple[str, ...]:
    return secrets.redact_command(command, secrets.known_values(os.environ, command))


def launch_of(command: list[str]) -> Launch:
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


def _warn_of_hidden_mpi(command: list[str], out: Output) -> None:
    if any(word in ("mpirun", "mpiexec") or os.path.basename(word) == "mlpstorage" for word in command):
        first, hidden = shutil.which("mpirun"), shutil.which("mpirun", path=launcher.site_path())
        if hidden and hidden != first:
            out.notice(f"The job will find feedbench's own {first}, which hides {hidden}. Deactivate this environment.")
