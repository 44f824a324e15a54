"""`--official`: running a plan with the mlpstorage that is installed, under `watch`."""

import os
import shutil
import subprocess
from argparse import Namespace

from feedbench.app.cli import mlpstorage, session, watch
from feedbench.app.output import Output
from feedbench.engine.launch import launcher
from feedbench.engine.planning import official
from feedbench.engine.planning.inspection import run_briefly
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import CheckpointPlan, OwnPlan, WatchPlan

_HELP_DEADLINE_S = 60


def command(plan: OwnPlan, args: Namespace, out: Output) -> list[str]:
    if args.series:
        raise Refusal("mlpstorage makes one run at a time. Leave --series out, and give the command once for each run.")
    if not (program := shutil.which("mlpstorage")):
        raise Refusal("--official needs mlpstorage on PATH. Install it from github.com/mlcommons/storage.")
    flags, storage = mlpstorage.passed_on(args), args.object if args.object != "s3" else None
    if isinstance(plan, CheckpointPlan):
        flags += _newer_flags(program, plan, out)
    if not (words := official.command(plan, flags, storage)):
        raise Refusal(f"mlpstorage has no command for {plan.title}. Only feedbench's own engine can run it.")
    return words


def start(words: list[str], args: Namespace, out: Output) -> int:
    """mlpstorage needs the site's Open MPI, so our own mpirun is kept off its PATH."""
    launch = watch.launch_of([shutil.which(words[0]) or words[0], *words[1:]])
    launch.environment[b"PATH"] = os.fsencode(launcher.site_path())
    plan = WatchPlan(command=watch.shown(words), stall_timeout_s=args.stall_timeout or 0)
    return session.start(plan, args, out, launch)


def _newer_flags(program: str, plan: CheckpointPlan, out: Output) -> list[str]:
    """Releases after the 3.0 round demand flags for checkpointing that earlier ones reject, so its help is asked."""
    asking = [program, *([] if plan.edition == "2.0" else ["whatif"]), "checkpointing", "run", "--help"]
    try:
        known = "".join(run_briefly(asking, b"", _HELP_DEADLINE_S, dict(os.environ))[1:])
    except subprocess.TimeoutExpired:
        raise Refusal(f"{program} has not printed its help in {_HELP_DEADLINE_S} s. Check its installation.") from None
    flags = ["--checkpoint-subset"] * (plan.workload.checkpoint.mode == "subset" and "--checkpoint-subset" in known)
    if "--accelerator-type" not in known:
        if plan.accelerator:
            out.notice("The installed mlpstorage takes no --accelerator-type for checkpointing, so that is left out.")
        return flags
    if not plan.accelerator:
        raise Refusal("The installed mlpstorage needs --accelerator-type for checkpointing. Add it, such as -at b200.")
    return [*flags, "--accelerator-type", plan.accelerator]
