"""`datagen`, `verify`, `run` and `configview`: from flags to a checked plan, and on to whatever runs it."""

import shlex
from argparse import Namespace
from typing import Any

from msgspec.structs import replace

from feedbench.app.cli import official, session, watch
from feedbench.app.output import Output, table
from feedbench.app.reports import verdicts
from feedbench.engine.planning import placement
from feedbench.engine.planning import refusals as gate
from feedbench.engine.planning.draft_plan import Draft, draft, drops_caches
from feedbench.engine.planning.inspection import CHECKS, Inspection, InspectionRequest, Purpose, inspect_storage
from feedbench.engine.planning.official import command as official_command
from feedbench.engine.records import runs
from feedbench.engine.sequences import repeats as sequences
from feedbench.engine.system import secrets
from feedbench.workloads import params, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.plan import CheckpointPlan, OwnPlan
from feedbench.workloads.rules import facts
from feedbench.workloads.rules.verdict import Verdict, judge


def start(args: Namespace, out: Output) -> int:
    purpose: Purpose = "preview" if args.preview or args.official else "dry-run" if args.dry_run else "run"
    plan = settle(draft(args, out), args, out, purpose).plan
    verdict = judge(facts.of_plan(plan))
    gate.enforce_rules(plan, verdict, args)
    for hint in gate.other_edition(plan) if plan.job != "datagen" else ():
        out.notice(f"This plan is {verdict.division} in edition {plan.edition}. {hint}")
    if args.preview:
        return _preview(plan, verdict, official_command(plan), out)
    if args.official:
        words = official.command(plan, args, out)
        return _preview(plan, verdict, words, out) if args.dry_run else official.start(words, args, out)
    steps = sequences.steps_of(plan, args)
    _warn(plan, out)
    if args.dry_run:
        return _preview(plan, verdict, official_command(plan), out)
    gate.enforce_checks(plan)
    if plan.job in ("training", "checkpointing"):
        out.lines(verdicts.lines(verdict, everything=False))
    out.lines(_official_lines(official_command(plan)))
    return sequences.run(plan, steps, args, out) if len(steps) > 1 else session.start(plan, args, out)


def request_for(drafted: Draft, args: Namespace, purpose: Purpose) -> InspectionRequest:
    """The draft, with all else that the flags decide."""
    plan = drafted.plan
    if unknown := [name for name in plan.skipped_checks if name not in CHECKS]:
        raise Refusal(f"There is no check called {unknown[0]!r}. The checks are {', '.join(CHECKS)}.")
    if not drafted.has_folder and (purpose in ("run", "dry-run") or args.official):
        raise Refusal(f"Say where with {'--checkpoint-folder' if plan.job == 'checkpointing' else '--data-dir'}.")
    if purpose != "preview":
        plan = replace(plan, launching=placement.launching(args))
    plan = replace(plan, results_dir=str(runs.results_folder(args.results_dir)))
    if purpose != "doctor":
        plan = replace(
            plan,
            drop_caches=drops_caches(plan, args),
            drop_caches_timeout_s=args.drop_caches_timeout_seconds,
            stall_timeout_s=session.stall_timeout_s(args),
        )
    # A dry run contacts no other host, and this one's storage and limits say nothing of theirs.
    return InspectionRequest(
        plan=plan, given=drafted.given, purpose="preview" if purpose == "dry-run" and plan.hosts else purpose
    )


def settle(drafted: Draft, args: Namespace, out: Output, purpose: Purpose) -> Inspection:
    """The one way from a draft to a plan: for a run, a dry run, `configview`, `doctor` and the console's planner."""
    request = request_for(drafted, args, purpose)
    if request.plan.hosts and request.purpose != "preview":
        from feedbench.engine.planning import cluster

        found = cluster.survey_all(request, with_storage=drafted.has_folder)
    else:
        found = inspect_storage(request)
    if purpose != request.purpose:
        found.notices.append("A dry run contacts no other host. `feedbench doctor` checks them and their storage.")
    for notice in found.notices:
        out.notice(notice)
    return found


def _warn(plan: OwnPlan, out: Output) -> None:
    for check in plan.checks:
        if check.outcome == "warning":
            out.notice(f"Check {check.name}: {check.detail}.")


def _official_lines(words: list[str] | None) -> list[str]:
    return [f"The official command: {shlex.join(watch.shown(words))}"] if words else []


def _preview(plan: OwnPlan, verdict: Verdict, words: list[str] | None, out: Output) -> int:
    """The plan is shown even where a check has failed, as it may be meant for other storage."""
    settings = {key: value for key, value in params.flatten(plan.workload).items() if not isinstance(value, tuple)}
    if isinstance(plan, CheckpointPlan):
        derived = [("one checkpoint", units.size(plan.sharding.checkpoint_bytes))]
    else:
        derived = [("steps", f"{plan.steps:,}"), ("demand", units.rate(plan.demanded_bytes_per_s))]
    rows = [("folder", plan.folder), *derived, *((key, str(value)) for key, value in settings.items())]
    lines = [plan.title, *table(rows, "  "), *verdicts.lines(verdict, everything=True), *_official_lines(words)]
    fields: dict[str, Any] = {"division": verdict.division, "verdict": verdict, "plan": secrets.redact_plan(plan)}
    fields["official_command"] = words and shlex.join(watch.shown(words))
    try:
        gate.enforce_checks(plan)
    except Refusal as refusal:
        out.lines(lines)
        return out.not_run("refused", str(refusal), **fields)
    return out.answer(f"{plan.title} would be {verdict.division}. Nothing was run.", lines, **fields)
