"""`doctor`: preflight on its own, with every check's numbers."""

from argparse import Namespace

from msgspec.structs import replace

from feedbench.app.cli import jobs
from feedbench.app.output import Output, table
from feedbench.engine.planning import placement
from feedbench.engine.planning import refusals as gate
from feedbench.engine.planning.draft_plan import draft
from feedbench.engine.records.result import EXIT_CODES
from feedbench.workloads import catalog
from feedbench.workloads.plan import Check
from feedbench.workloads.rules import facts
from feedbench.workloads.rules.verdict import judge

_OF_THE_HOST = ("hosts", "version", "host-memory", "mpi", "c-reads", "memory", "descriptors", "drop-caches")


def doctor(args: Namespace, out: Output) -> int:
    named = args.model or args.workload_file or args.index
    if args.model in catalog.checkpoint_models() or (args.checkpoint_folder and not args.data_dir):
        args.job = "checkpointing"
    if not named:
        # With no workload to look for, the question is whether one could be written there.
        args.model, args.job = ("llama3-8b", args.job) if args.job == "checkpointing" else ("retinanet", "datagen")
        args.params = [*(["dataset.num_files_train=1"] if args.job == "datagen" else []), *args.params]
    args.ranks = args.ranks or (None if args.job == "checkpointing" else len(placement.allocated(args)) or None)
    drafted = draft(args, out)
    if not named and args.data_dir:
        drafted = drafted._replace(plan=replace(drafted.plan, folder=f"{drafted.plan.folder}/.feedbench-doctor"))
    plan = jobs.settle(drafted, args, out, "doctor").plan
    checks = [check for check in plan.checks if drafted.has_folder or check.name in _OF_THE_HOST]
    known = replace(facts.of_plan(plan), separate_file_systems=plan.separate_file_systems)
    for line in judge(known).lines if drafted.has_folder else ():
        if name := gate.RULE_CHECKS.get(line.check):
            detail = f"rule {line.rule}, {line.title}: {line.detail}" + (f". {line.fix}" if line.fix else "")
            if name in plan.skipped_checks:
                checks.append(Check(name, "skipped", "on request"))
            elif line.outcome == "met":
                checks.append(Check(name, "ok", detail))
            else:
                checks.append(Check(name, "failed" if plan.mode in ("closed", "open") else "warning", detail))
    lines = table([(check.name, check.outcome, check.detail) for check in checks])
    if not drafted.has_folder:
        lines.append("Give --data-dir or --checkpoint-folder, and --model, to check the storage too.")
    if failed := [check.name for check in checks if check.outcome == "failed"]:
        out.lines(lines)
        out.event("result", status="refused", message=f"Failed: {', '.join(failed)}.", checks=checks)
        return EXIT_CODES["refused"]
    return out.answer("No check failed.", lines, checks=checks)
