"""Every command, and how a plan file and a config file join the command line."""

import argparse
from functools import cache

from feedbench import __version__
from feedbench.app.cli import flags, mlpstorage
from feedbench.app.cli.flags import Parser
from feedbench.engine.options import values
from feedbench.workloads import catalog, params
from feedbench.workloads.errors import Refusal

FAULTS = ("oom-killed", "memory-growth", "flat-reads", "busy-poll", "crashed", "cache-overflow", "storage-hang")


def parse(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The arguments, and notices about them."""
    top = build()
    if as_check := mlpstorage.as_check(words):
        return top.parse_args(as_check), [
            "feedbench has `check` for this step. It judges the runs, and writes no file."
        ]
    words = mlpstorage.translate(words)
    args = typed = top.parse_args(words)
    if getattr(args, "plan", None):
        words = _with_saved_plan(words, args)
        try:
            args = top.parse_args(words)
        except Refusal as refusal:
            raise Refusal(f"In {args.plan}: {refusal}") from None
    if getattr(args, "config_file", None):
        added = mlpstorage.config_words(args.config_file)
        try:
            args = top.parse_args([*words, *added])
        except Refusal as refusal:
            raise Refusal(f"In {args.config_file}: {refusal}") from None
    if not hasattr(args, "exec_type"):
        return args, []
    notices = mlpstorage.settle(args)
    if args.config_file and (overridden := _overridden(typed, args)):
        notices.append(f"{args.config_file} overrides what was typed for {', '.join(overridden)}.")
    return args, notices


def _overridden(typed: argparse.Namespace, final: argparse.Namespace) -> list[str]:
    """The flags and parameters that were given on the command line, and ended up with another value."""
    before, after = params.split(typed.params), params.split(final.params)
    found = [f"{key} (now {after[key]})" for key in before if before[key] != after[key]]
    for action in typed.parser.actions():
        was, now = (getattr(args, action.dest, action.default) for args in (typed, final))
        added_to = isinstance(was, list) and now[: len(was)] == was and action.dest != "hosts"
        if was not in (action.default, now) and not added_to and action.const in (None, True, was):
            found.append(action.option_strings[0])
    return found


def _with_saved_plan(words: list[str], args: argparse.Namespace) -> list[str]:
    """The plan's flags go first, so that the command line's override them."""
    from feedbench.engine.records import plan_files as saved_plan

    plan, command = saved_plan.load(args.plan), args.parser.prog.split()[1:]
    if command[0] not in (plan.job, "doctor"):
        raise Refusal(f"{args.plan} is a {plan.job} plan. Use `feedbench {plan.job} run --plan`.")
    # A search finds its own count.
    groups = plan.flags(None if command[-1] == "search" else args.rank_flag)
    # These flags add up when repeated, so the plan's would not be overridden.
    typed = {"--mpi-params"} if args.mpi_params else set()
    named = [(group[0].partition("=")[0], group) for group in groups]
    added = [word for flag, group in named if args.parser.knows(flag) and flag not in typed for word in group]
    at = words.index(command[-1]) + 1
    return [*words[:at], *added, *words[at:]]


@cache
def build() -> Parser:
    epilog = "mlpstorage's command lines run as they are, as in: feedbench closed training unet3d run file ..."
    top = Parser(
        prog="feedbench", description="A terminal console and MPI engine for ML storage benchmarks.", epilog=epilog
    )
    top.flag("--version", action="version", version=f"feedbench {__version__}")
    flags.output_flags(top, False)
    top.commands(required=False)
    top.set_defaults(handler="runs.home", results_dir=None, ascii=False)
    flags.ascii_flag(top)

    demo = top.command("demo", "a small real run in a scratch folder", "demo.demo")
    flags.follow_flags(demo)
    demo.flag("--fault", choices=FAULTS, metavar="KIND", help=f"cause a real failure: {', '.join(FAULTS)}")
    _training(top.command("training", "size, generate, verify and read a training dataset"))
    _checkpointing(top.command("checkpointing", "size, write and read checkpoints"))
    _watch(top.command("watch", "any job under the same console and diagnosis", "watch.watch"))

    doctor = top.command("doctor", "check this host, and a plan's storage", "doctor.doctor", job="training")
    flags.plan_flags(
        doctor, [*catalog.models(), *catalog.checkpoint_models()], "--num-accelerators", "-na", "--num-processes", "-np"
    )
    flags.storage_flags(doctor)
    flags.input_flags(doctor)
    flags.results_flag(doctor)

    flags.results_flag(top.command("runs", "list live and past runs", "runs.list_runs"))
    flags.follow_flags(flags.with_run(top.command("attach", "follow a run, or show its result", "runs.attach")))
    flags.follow_flags(flags.with_run(top.command("replay", "play a run's journal on the live screens", "runs.replay")))
    flags.results_flag(flags.with_run(top.command("stop", "stop a run", "runs.stop")))
    check = flags.with_run(top.command("check", "the rules, over a run or a tree of results", "check.check"))
    check.flag("--edition", choices=catalog.editions(), help="of the rules (default: the run's own)")
    report = flags.with_run(top.command("report", "a run's summary, or a page or table of it", "records.report"))
    report.flag("--html", type=values.path, metavar="FILE", help="write one self-contained page with plots")
    report.flag("--csv", type=values.path, metavar="FILE", help="write a row for each interval and rank")
    compare = top.command("compare", "what differed between runs", "records.compare")
    compare.flag("runs", nargs="+", metavar="RUN", help=flags.RUN_HELP)
    for parser in (check, report, compare):
        flags.results_flag(parser)
    cache = top.command("cache", "look at or empty a node-local cache")
    cache.commands()
    for name, summary in (("status", "what it holds"), ("clear", "remove all that is not in use")):
        cache.command(name, summary, f"cache.{name}").flag("folder", type=values.path, metavar="DIR")
    completion = top.command("completion", "print a shell's completion script", "completion.completion")
    completion.flag("shell", choices=("bash", "zsh", "tcsh"))
    init = top.command("init", "accepted for mlpstorage's scripts; does nothing", "runs.init")
    init.flag("org", metavar="ORG")
    init.flag("folder", nargs="?", metavar="DIR")
    return top


def _training(training: Parser) -> None:
    training.commands()
    datasize = training.command(
        "datasize", "the smallest dataset that the rules allow", "datasize.training", job="training"
    )
    flags.plan_flags(datasize, catalog.models(), "--max-accelerators", "-ma")
    flags.storage_flags(datasize)
    flags.results_flag(datasize)
    for name, summary, job, ranks in (
        ("datagen", "generate a dataset", "datagen", ("--num-processes", "-np")),
        ("verify", "find missing, short or changed files", "verify", ("--num-processes", "-np")),
        ("run", "run the training benchmark", "training", ("--num-accelerators", "-na")),
        ("search", "find the most accelerators that hold the AU threshold", "training", ("--max-accelerators", "-ma")),
        ("configview", "show a plan, its verdict and its official command", "training", ("--num-accelerators", "-na")),
    ):
        parser = training.command(name, summary, "search.search" if name == "search" else "jobs.start", job=job)
        flags.plan_flags(parser, catalog.models(), *ranks)
        flags.job_flags(parser, preview=name == "configview")
        if job == "training":
            flags.input_flags(parser)
    scan = training.command("scan", "index any tree of files, to be read with --index", "scan.scan")
    scan.flag("folder", type=values.path, metavar="DIR")
    scan.flag("--index", type=values.path, metavar="FILE", help="the file to write (default: DIR's name and .index)")


def _checkpointing(checkpointing: Parser) -> None:
    checkpointing.commands()
    for name, summary, handler in (
        ("datasize", "the bytes that checkpoints take", "datasize.checkpointing"),
        ("run", "write and read checkpoints", "jobs.start"),
        ("configview", "show a plan, its verdict and its official command", "jobs.start"),
    ):
        parser = checkpointing.command(name, summary, handler, job="checkpointing")
        flags.plan_flags(parser, catalog.checkpoint_models(), "--num-processes", "-np")
        for verb, short in (("write", "-ncw"), ("read", "-ncr")):
            parser.flag(f"--num-checkpoints-{verb}", short, metavar="N", help=f"how many to {verb} (default: 10)")
        parser.switch("--checkpoint-subset", help="only the share of the first 8 ranks, as on one host")
        if name == "datasize":
            flags.storage_flags(parser)
            flags.results_flag(parser)
        else:
            flags.job_flags(parser, preview=name == "configview")


def _watch(watch: Parser) -> None:
    watch.flag("--pid", type=values.pid, help="watch a process that is already running, and all below it")
    watch.flag(
        "--cache-dir", type=values.path, metavar="DIR", help="the job's node-local cache, which is only looked at"
    )
    watch.flag("--cache-size", type=values.size, metavar="SIZE", help="that cache's limit, such as 50GB")
    watch.switch("--keep-env", help="add nothing to the job's environment")
    flags.host_flags(watch)
    flags.start_flags(watch, "off")
    watch.flag("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the job to start")
