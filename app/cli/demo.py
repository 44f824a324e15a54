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
from feedbench.engine import api
from feedbench.engine.launch import launcher
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.system import new_cgroup, procfs
from feedbench.engine.system.logs import log
from feedbench.workloads import units
from feedbench.workloads.plan import Launching, WatchPlan
from feedbench.workloads.units import MIB

_RANKS = 4
_FILES = 960
_EPOCHS = 24
_STALL_TIMEOUT_S = 16
_MEMORY_LIMIT = 400 * MIB
_CACHE_LIMIT = 16 * MIB


def demo(args: Namespace, out: Output) -> int:
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="feedbench-demo-")))
        interrupts = session.Interrupts()
        planned: api.Planned | api.PlannedWatch
        if args.fault in (None, "storage-hang"):
            generation = _plan("datagen", scratch, scratch, f"dataset.num_files_train={_FILES}", 0)
            out.notice(f"Generating {units.size(generation.plan.total_bytes)} of retinanet files in {scratch}")
            generated = api.wait(api.start(generation), lambda: interrupts.seen)
            if generated.status != "completed":
                return out.not_run(generated.status, generated.message)
            timeout_s = _STALL_TIMEOUT_S if args.fault else 0
            planned = _plan("training", scratch, args.results_dir, f"train.epochs={_EPOCHS}", timeout_s)
            if args.fault:
                _hang(planned.plan.file_path(0, _FILES // 2))
        else:
            planned = _faulty_job(
                args.fault, RunOptions(job="watch", results_dir=args.results_dir), scratch, cleanup, out
            )
        run = api.start(planned, procfs.started_s(os.getpid()))
        # The scratch folder goes when this command does, so the run cannot be left to go on.
        return session.follow(run, args, out, interrupts, owned=True, stay=True)


def _plan(job: str, scratch: Path, results_dir: Path | None, setting: str, stall_timeout_s: float) -> api.Planned:
    options = RunOptions(
        job=job,
        model="retinanet",
        ranks=_RANKS,
        data_dir=str(scratch),
        results_dir=results_dir,
        params=(setting,),
        # In a Slurm allocation, too, the demo stays on this host.
        hosts=("localhost",),
        launcher="mpich",
        stall_timeout=stall_timeout_s,
    )
    return api.plan(options, log.info)


def _hang(path: str) -> None:
    """Opening a named pipe that nobody writes to never returns, and needs no special file system."""
    os.unlink(path)
    os.mkfifo(path)


def _faulty_job(fault: str, options: RunOptions, scratch: Path, cleanup: ExitStack, out: Output) -> "api.PlannedWatch":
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
    plan = WatchPlan(command=("demo", "--fault", fault))
    if kind in ("flat-reads", "busy-poll"):
        plan = replace(plan, stall_timeout_s=_STALL_TIMEOUT_S)
    if kind == "cache-overflow":
        plan = replace(plan, cache_dir=str(scratch / "cache"), cache_bytes=_CACHE_LIMIT)
    return planned._replace(plan=plan)
