"""`demo`: a small real run, or a real failure, in a scratch folder that is removed afterwards."""

import os
import sys
import tempfile
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from feedbench.app.cli import session
from feedbench.app.output import Output
from feedbench.engine import api, jobs
from feedbench.engine.jobs.training.options import TrainingOptions
from feedbench.engine.launch import launcher
from feedbench.engine.launch.placement import Launching
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.options.watch_options import WatchOptions
from feedbench.engine.plan import Plan
from feedbench.engine.plan.watched import WatchedJob
from feedbench.engine.records.result import Result
from feedbench.engine.system import mounts, new_cgroup, procfs
from feedbench.engine.system.logs import log
from feedbench.engine.system.time_scale import SECOND
from feedbench.workloads import units
from feedbench.workloads.units import MIB

_MOST_RANKS = 4
_FILES = 960
_SECONDS = 15
_STALL_TIMEOUT_S = 16 * SECOND
_MEMORY_LIMIT = 400 * MIB
_CACHE_LIMIT = 16 * MIB


def demo(args: Namespace, out: Output) -> int:
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="feedbench-demo-", dir=_on_a_disk())))
        interrupts = session.Interrupts()
        planned: api.Planned | api.PlannedWatch
        if args.fault in (None, "storage-hang"):
            options = _options(scratch)
            files = (f"dataset.num_files_train={_FILES}",)
            generation = api.plan(jobs.options_for("datagen", options, results_dir=scratch, params=files), log.info)
            out.notice(f"Generating {units.size(generation.group.total_bytes)} of retinanet files in {scratch}")
            generated = api.wait(api.start(generation), lambda: interrupts.seen)
            if generated.status != "completed":
                return out.not_run(generated.status, generated.message)
            options = replace(options, results_dir=args.results_dir, duration=_SECONDS)
            if args.fault:
                options = replace(options, stall_timeout=_STALL_TIMEOUT_S)
            else:
                options = replace(options, ranks=_ranks_for(options, generated))
            planned = api.plan(options, log.info)
            if args.fault:
                _hang(planned.group.file_path(0, _FILES // 2))
        else:
            planned = _faulty_job(
                args.fault, WatchOptions(job="watch", results_dir=args.results_dir), scratch, cleanup, out
            )
        run = api.start(planned, procfs.started_s(os.getpid()))
        # The scratch folder goes when this command does, so the run cannot be left to go on.
        return session.follow(run, args, out, interrupts, owned=True, stay=True)


def _on_a_disk() -> str | None:
    """Return a folder for temporary files that is not in memory, as /tmp is on many systems."""
    usable = (folder for folder in (tempfile.gettempdir(), "/var/tmp") if os.access(folder, os.W_OK))
    return next((folder for folder in usable if mounts.holding(folder).type not in mounts.IN_MEMORY), None)


def _options(scratch: Path) -> TrainingOptions:
    return TrainingOptions(
        job="training",
        model="retinanet",
        ranks=_MOST_RANKS,
        data_dir=str(scratch),
        # In a Slurm allocation, too, the demo stays on this host.
        hosts=("localhost",),
        launcher="mpich",
        stall_timeout=0,
    )


def _ranks_for(options: RunOptions, generated: Result) -> int:
    """Choose as many accelerators as this disk is likely to feed, going by half the rate at which it was written."""
    each = api.plan(replace(options, ranks=1), log.info).group.demanded_bytes_per_s or 1
    return max(1, min(_MOST_RANKS, int((generated.metrics.figure("write_bytes_per_s") or 0) / 2 / each)))


def _hang(path: str) -> None:
    """Replace a file with a named pipe. Opening it never returns, and that needs no special file system."""
    os.unlink(path)
    os.mkfifo(path)


def _faulty_job(
    fault: str, options: WatchOptions, scratch: Path, cleanup: ExitStack, out: Output
) -> "api.PlannedWatch":
    kind = "memory-growth" if fault == "oom-killed" else fault
    command = [sys.executable, "-P", "-m", "feedbench.app.faults", kind, str(scratch)]
    if kind == "memory-growth":
        if limited := cleanup.enter_context(new_cgroup.limited(_MEMORY_LIMIT)):
            command.append(str(limited))
        else:
            out.notice(
                "No cgroup can be made without root, so the job will not be killed. The forecast takes a minute."
            )
    here = Launching()
    words = launcher.ranks(here, (), 3, command, scratch).words if kind == "busy-poll" else command
    planned = api.plan_watch(replace(options, hosts=("localhost",)), words, log.info)
    launch = planned.launch
    assert launch
    launch.environment |= {name.encode(): os.fsencode(value) for name, value in launcher.rank_variables(here).items()}
    watched = WatchedJob(command=("demo", "--fault", fault))
    if kind == "cache-overflow":
        watched = replace(watched, cache_dir=str(scratch / "cache"), cache_bytes=_CACHE_LIMIT)
    timeout_s = _STALL_TIMEOUT_S if kind in ("flat-reads", "busy-poll") else 0
    return planned._replace(plan=Plan(watched=watched, stall_timeout_s=timeout_s))
