"""`demo`: a small real run, or a real failure, in a scratch folder that is removed afterwards."""

import os
import sys
import tempfile
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from feedbench.app.cli import session, watch
from feedbench.app.output import Output
from feedbench.engine.launch import launcher
from feedbench.engine.planning import refusals as gate
from feedbench.engine.planning.inspection import InspectionRequest, inspect_storage
from feedbench.engine.supervisor import client
from feedbench.engine.system import cgroup, procfs
from feedbench.engine.telemetry.protocol import Launch
from feedbench.workloads import catalog, params, units
from feedbench.workloads.params import Value
from feedbench.workloads.plan import DatasetPlan, Launching, Plan, WatchPlan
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
        plan: Plan
        launch = None
        if args.fault in (None, "storage-hang"):
            plan = _plan("datagen", scratch, {"dataset.num_files_train": _FILES})
            out.notice(f"Generating {units.size(plan.dataset_bytes)} of retinanet files in {scratch}")
            interrupts = session.Interrupts()
            generated = session.wait(client.start(plan, scratch, procfs.uptime_s()), interrupts)
            if generated.status != "completed":
                return out.not_run(generated.status, generated.message)
            plan = _plan("training", scratch, {"train.epochs": _EPOCHS})
            plan = _with_hung_file(plan) if args.fault else plan
        else:
            interrupts = session.Interrupts()
            plan, launch = _faulty_job(args.fault, scratch, cleanup, out)
        run = client.start(plan, args.results_dir, procfs.started_s(os.getpid()), launch)
        # The scratch folder goes when this command does, so the run cannot be left to go on.
        return session.follow(run, args, out, interrupts, owned=True, stay=True)


def _plan(job: Literal["training", "datagen"], scratch: Path, overrides: dict[str, Value]) -> DatasetPlan:
    draft = DatasetPlan(
        job=job,
        model="retinanet",
        accelerator="b200",
        edition="3.0",
        ranks=_RANKS,
        workload=params.apply(catalog.workload("retinanet", "b200"), overrides),
        folder=str(scratch / "retinanet"),
        memory_bytes=procfs.memory_bytes(),
    )
    plan = inspect_storage(InspectionRequest(plan=draft)).plan
    assert isinstance(plan, DatasetPlan)
    gate.enforce_checks(plan)
    return plan


def _with_hung_file(plan: DatasetPlan) -> DatasetPlan:
    """Opening a named pipe that nobody writes to never returns, and needs no special file system."""
    path = plan.layout.path(_FILES // 2)
    os.unlink(path)
    os.mkfifo(path)
    return replace(plan, stall_timeout_s=_STALL_TIMEOUT_S)


def _faulty_job(fault: str, scratch: Path, cleanup: ExitStack, out: Output) -> tuple[WatchPlan, Launch]:
    kind = "memory-growth" if fault == "oom-killed" else fault
    command = [sys.executable, "-P", "-m", "feedbench.app.faults", kind, str(scratch)]
    if kind == "memory-growth":
        if limited := cleanup.enter_context(cgroup.limited(_MEMORY_LIMIT)):
            command.append(str(limited))
        else:
            out.notice("No cgroup can be made without root, so the job will grow for a while but not be killed.")
    here = Launching()
    launch = watch.launch_of(launcher.ranks(here, (), 3, command, scratch).words if kind == "busy-poll" else command)
    launch.environment |= {name.encode(): os.fsencode(value) for name, value in launcher.rank_variables(here).items()}
    plan = WatchPlan(command=("demo", "--fault", fault))
    if kind in ("flat-reads", "busy-poll"):
        plan = replace(plan, stall_timeout_s=_STALL_TIMEOUT_S)
    if kind == "cache-overflow":
        plan = replace(plan, cache_dir=str(scratch / "cache"), cache_bytes=_CACHE_LIMIT)
    return plan, launch
