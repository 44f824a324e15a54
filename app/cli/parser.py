"""Read a command line, together with the plan file and the config file that it names."""

import argparse
from pathlib import Path

from feedbench.app.cli import commands, mlpstorage
from feedbench.workloads import params
from feedbench.workloads.errors import Refusal


def parse(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return the arguments, and notices about them."""
    top = commands.build()
    if as_check := mlpstorage.as_check(words):
        notice = "feedbench has `check` for this step. It judges the runs, and writes no file."
        return top.parse_args(as_check), [notice]
    words = mlpstorage.translate(words)
    args = typed = top.parse_args(words)
    if not hasattr(args, "plan"):
        return args, []
    if args.plan:
        words = _with_saved_plan(words, args)
        args = _parse_with_file(words, args.plan)
    if args.config_file:
        args = _parse_with_file([*words, *mlpstorage.config_words(args.config_file)], args.config_file)
    notices = mlpstorage.settle(args)
    if args.config_file and (overridden := _overridden(typed, args)):
        notices.append(f"{args.config_file} overrides what was typed for {', '.join(overridden)}.")
    return args, notices


def _parse_with_file(words: list[str], file: Path) -> argparse.Namespace:
    try:
        return commands.build().parse_args(words)
    except Refusal as refusal:
        raise Refusal(f"In {file}: {refusal}") from None


def _overridden(typed: argparse.Namespace, final: argparse.Namespace) -> list[str]:
    """Return the flags and parameters that were given on the command line, and ended up with another value."""
    before, after = params.split(typed.params), params.split(final.params)
    found = [f"{key} (now {after[key]})" for key in before if before[key] != after[key]]
    for action in typed.parser.actions():
        was, now = (getattr(args, action.dest, action.default) for args in (typed, final))
        added_to = isinstance(was, list) and now[: len(was)] == was and action.dest != "hosts"
        if was not in (action.default, now) and not added_to and action.const in (None, True, was):
            found.append(action.option_strings[0])
    return found


def _with_saved_plan(words: list[str], args: argparse.Namespace) -> list[str]:
    """Put the plan's flags first, so that the command line's override them."""
    from feedbench.engine.records import plan_files

    plan, command = plan_files.load(args.plan), args.parser.prog.split()[1:]
    if command[0] not in (plan.job, "doctor"):
        raise Refusal(f"{args.plan} is a {plan.job} plan. Use `feedbench {plan.job} run --plan`.")
    if args.mpi_params:
        # That flag adds up when it is repeated, so the plan's would not be overridden.
        plan = plan.with_settings({"mpi-params": ""})
    # A search finds its own count of ranks.
    flags = plan.flags(args.options_type, args.option_sets, None if command[-1] == "search" else args.rank_flag)
    at = words.index(command[-1]) + 1
    return [*words[:at], *(word for flag in flags for word in flag), *words[at:]]
