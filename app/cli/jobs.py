"""The commands of the loads: `datasize`, `datagen`, `verify`, `run`, `search`, `sweep` and `configview`."""

import shlex
import stat
from argparse import Namespace
from typing import Any

import msgspec
from msgspec.structs import replace

from feedbench.app.cli import flags, mlpstorage, session
from feedbench.app.output import Output, table
from feedbench.app.reports import verdicts
from feedbench.engine import api, jobs
from feedbench.engine.plan import Plan
from feedbench.engine.plan.group import Group
from feedbench.engine.system import secrets
from feedbench.workloads import params, units
from feedbench.workloads.errors import Refusal


def size(args: Namespace, out: Output) -> int:
    answer = api.size(flags.options_from(args), out.notice)
    lines = [answer.message, *table(answer.rows, "  "), *answer.notes]
    return out.answer(answer.message, lines, **msgspec.structs.asdict(answer.figures), division=answer.verdict.division)


def preview(args: Namespace, out: Output) -> int:
    planned = api.plan(replace(flags.options_from(args), official=False), out.notice, "preview")
    if args.script:
        from feedbench.app.reports import output_files

        if not jobs.load_named(args.job).folder_of(planned.options) and not getattr(args, "workload_file", None):
            raise Refusal(f"A script needs the storage's folder. Add --{jobs.load_named(args.job).folder_option}.")
        text = api.official_script(planned.group, planned.options, mlpstorage.passed_on(args), out.notice)
        output_files.write_all([(args.script, [text])])
        if args.script.is_file():
            args.script.chmod(args.script.stat().st_mode | stat.S_IXUSR)
        out.notice(f"Wrote {args.script}")
    return _show(planned, planned.official_command, out)


def start(args: Namespace, out: Output) -> int:
    if args.official:
        return _start_official(args, out)
    planned = api.plan(session.options_from(args), out.notice, "dry-run" if args.dry_run else "run")
    if args.dry_run:
        return _show(planned, planned.official_command, out)
    if planned.verdict and planned.group.scored:
        out.lines(verdicts.lines(planned.verdict, everything=False))
    out.lines(_official_lines(planned, planned.official_command))
    return session.start(planned, args, out)


def search(args: Namespace, out: Output) -> int:
    if args.dry_run:
        raise Refusal("A search chooses its own runs, so it has no dry run. Leave --dry-run out.")
    run = api.start_search(session.options_from(args), out.notice)
    return session.stay_with(run, args, out, session.Interrupts())


def sweep(args: Namespace, out: Output) -> int:
    if not args.dry_run:
        return session.stay_with(
            api.start_sweep(session.options_from(args), out.notice), args, out, session.Interrupts()
        )
    values = api.plan_sweep(session.options_from(args), out.notice)
    message = f"The sweep would make {units.counted(len(values), 'run')}. Nothing was run."
    rows = [list(values[0]), *(list(map(params.text, each.values())) for each in values)]
    return out.answer(message, [*table(rows, "  "), message], points=[{"values": each} for each in values])


def _start_official(args: Namespace, out: Output) -> int:
    options = flags.options_from(args)
    planned = api.plan(options, out.notice, "preview")
    words = api.installed_command(planned.group, options, mlpstorage.passed_on(args), out.notice)
    if args.dry_run:
        return _show(planned, words, out)
    return session.start(api.plan_official(planned.group, options, words), args, out)


def _official_lines(planned: api.Planned, words: list[str] | None) -> list[str]:
    if not words:
        return []
    lines = [f"The official command: {shlex.join(secrets.redact_own_command(words))}"]
    if settings := _official_settings(planned.group):
        lines.append("It needs a file called .env in the folder that it is run from, with these lines:")
        keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "...")
        lines += (f"  {name}={value}" for name, value in (settings | keys).items())
    return lines


def _show(planned: api.Planned, words: list[str] | None, out: Output) -> int:
    """Show a plan, even where a check has failed, because it may be meant for other storage."""
    group, verdict = planned.group, planned.verdict
    settings = [(key, str(v)) for key, v in params.flatten(group.workload).items() if not isinstance(v, tuple)]
    rows = [("folder", group.folder), *jobs.load_named(group.job).rows(group), *settings]
    lines = [group.title, *table(rows, "  "), *(verdicts.lines(verdict, everything=True) if verdict else [])]
    lines += _official_lines(planned, words)
    fields: dict[str, Any] = {"division": verdict and verdict.division, "verdict": verdict}
    fields |= benchmark.preview_fields(group) if (benchmark := jobs.benchmark_of(group.job)) else {}
    fields |= {
        "plan": _as_one(planned.plan.redacted()),
        "official_command": words and shlex.join(secrets.redact_own_command(words)),
        "official_settings": _official_settings(group) if words else None,
    }
    if planned.refusal:
        out.lines(lines)
        return out.not_run("refused", planned.refusal, **fields)
    outcome = f"would be {verdict.division}" if verdict else "can be run"
    return out.answer(f"{group.title} {outcome}. Nothing was run.", lines, **fields)


def _official_settings(group: Group) -> dict[str, str]:
    return group.target.backend.official_settings(group.target)


def _as_one(plan: Plan) -> dict[str, Any]:
    """Return the settings of a plan of one group side by side, as in `folder` and `workload`."""
    fields: dict[str, Any] = msgspec.to_builtins(plan)
    fields |= fields.pop("groups")[0]
    for part in ("target", "placement", "submission"):
        fields |= fields.pop(part)
    return fields
