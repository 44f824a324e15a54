"""Every command and its flags. Those of the jobs come from the loads and the declared options."""

import argparse
from functools import cache, partial
from typing import Any

from feedbench import __version__
from feedbench.app.cli import flags, mlpstorage
from feedbench.app.cli.flags import Parser
from feedbench.engine import jobs
from feedbench.engine.jobs.checkpointing.options import CheckpointOptions
from feedbench.engine.jobs.load import PROCESSES, SIZING, JobCommand, Load
from feedbench.engine.jobs.training.options import TrainingOptions
from feedbench.engine.options import values
from feedbench.engine.options.mix_options import MixOptions
from feedbench.engine.options.qualify_options import QualifyOptions
from feedbench.engine.options.run_options import RunOptions
from feedbench.engine.options.watch_options import WatchOptions
from feedbench.engine.storage import URLS

FAULTS = ("oom-killed", "memory-growth", "flat-reads", "busy-poll", "crashed", "cache-overflow", "storage-hang")
_FAMILIES = {
    "training": "size, generate, verify and read a training dataset",
    "checkpointing": "size, write and read checkpoints",
    "kvcache": "the KV cache benchmark, and the replay of inference traces",
    "modelload": "the time that a model's weights take to load",
    "datasheet": "rates and latency by request size, metadata rates, and a soak",
}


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
    flags.option_flag(demo, "results_dir")
    flags.view_flags(demo)
    flags.prometheus_flag(demo)
    demo.flag("--fault", choices=FAULTS, metavar="KIND", help=f"cause a real failure: {', '.join(FAULTS)}")

    summary = "find what a storage system can do and what limits it, and test it against requirements"
    top.command("qualify", summary, "qualify.qualify", job="training").when_used(_qualify)
    families = _jobs(top)
    top.command("mix", "run several loads at once, and find what each loses", "mix.mix", job="mix").when_used(_mix)
    scan = families["training"].command("scan", "index any tree of files, to be read with --index", "scan.scan")
    flags.path_flag(scan, "folder", metavar="DIR")
    flags.path_flag(scan, "--index", metavar="FILE", help="the file to write (default: DIR's name and .index)")
    only = "only files whose names match, such as '*.jpg', are samples; may be given again"
    scan.flag("--only", action="append", default=[], metavar="PATTERN", help=only)
    scan.switch("--count-copies", help="count links to one file, and copies of a shard, each on its own")

    _maketrace(families["kvcache"].command("maketrace", "write a seeded trace to replay", "maketrace.maketrace"))
    top.command("watch", "any job under the same console and diagnosis", "watch.watch", job="watch").when_used(_watch)
    top.command("doctor", "check this host, and a plan's storage", "doctor.doctor", job="").when_used(_doctor)
    _past_runs(top)

    summary = "list or remove the datasets, checkpoints and other files that feedbench made in a folder"
    top.command("clean", summary, "clean.clean", job="").when_used(_clean)

    cache = top.command("cache", "look at or empty a node-local cache")
    cache.commands()
    for name, summary in (("status", "what it holds"), ("clear", "remove all that is not in use")):
        flags.path_flag(cache.command(name, summary, f"cache.{name}"), "folder", metavar="DIR")

    completion = top.command("completion", "print a shell's completion script", "completion.completion")
    completion.flag("shell", choices=("bash", "zsh", "tcsh"))

    init = top.command("init", "accepted for mlpstorage's scripts; does nothing", "runs.init")
    init.flag("org", metavar="ORG")
    init.flag("folder", nargs="?", metavar="DIR")
    return top


def _jobs(top: Parser) -> dict[str, Parser]:
    """Add each load's commands, and return the parser of each family of them."""
    families: dict[str, Parser] = {}
    listed = [(load, command) for load in jobs.all_loads() for command in load.commands]
    # They are listed in the order in which they are used, and sizing comes first.
    for load, command in sorted(listed, key=lambda each: each[1].action != "size"):
        if command.family not in families:
            families[command.family] = top.command(command.family, _FAMILIES.get(command.family, command.summary))
            families[command.family].commands()
        parser = families[command.family].command(
            command.verb, command.summary, f"jobs.{command.action}", job=load.name
        )
        parser.when_used(partial(_job_flags, load, command))
    return families


def _job_flags(load: Load[Any, Any], command: JobCommand, parser: Parser) -> None:
    parser.takes(load.options_type)
    _plan_flags(parser, command.rank_flags, command.option_sets, load.models())
    if command.operand:
        flags.path_flag(parser, command.operand, metavar=command.operand.upper())
    if command.action != "size":
        flags.start_flags(parser)
    if command.action == "preview":
        flags.path_flag(parser, "--script", metavar="FILE", help="write the official tool's whole sequence")


def _doctor(doctor: Parser) -> None:
    models = list(dict.fromkeys(model for load in jobs.all_loads() for model in load.models()))
    doctor.takes(CheckpointOptions)
    flags.option_flag(doctor, "checkpoint_folder")
    doctor.takes(TrainingOptions)
    option_sets = (*SIZING, "launch", "keys", "results", "input")
    _plan_flags(doctor, ("--num-accelerators", "-na", *PROCESSES), option_sets, models)


def _plan_flags(parser: Parser, rank_flags: tuple[str, ...], option_sets: tuple[str, ...], models: list[str]) -> None:
    parser.set_defaults(
        parser=parser, rank_flag=rank_flags[0], option_sets=option_sets, official=False, params=[], mpi_params=[]
    )
    flags.option_flag(parser, "ranks", *rank_flags)
    flags.option_flags(parser, option_sets, models)
    parser.switch("--dry-run", "--what-if", help="show the plan, refuse it if the run would, and run nothing")
    flags.path_flag(parser, "--plan", metavar="FILE", help="a plan saved from the console; flags override it")
    flags.path_flag(parser, "--config-file", "-c", metavar="FILE", help="YAML whose settings override flags")
    mlpstorage.add_flags(parser, kvcache="setting" in option_sets)


def _qualify(qualify: Parser) -> None:
    qualify.takes(QualifyOptions)
    qualify.set_defaults(parser=qualify)
    flags.option_flags(qualify, ("qualifying", "label", "hosts", "launch", "keys", "results"))
    flags.option_flag(qualify, "skip_check")
    flags.path_flag(qualify, "--html", metavar="FILE", help="write the report there at the end")
    qualify.switch("--dry-run", help="check the hosts and the storage, say what it would do, and run nothing")
    qualify.switch("--discard", help="remove what an interrupted qualification has left, and run nothing")
    flags.start_flags(qualify)


def _mix(mix: Parser) -> None:
    mix.takes(MixOptions)
    mix.set_defaults(parser=mix)
    flags.path_flag(mix, "file", metavar="FILE", help="YAML with a duration, and groups that have a saved plan's keys")
    flags.option_flags(mix, ("mixing", "label", "hosts", "launch", "keys", "results", "stalls"))
    flags.path_flag(mix, "--html", metavar="FILE", help="write the report there at the end")
    mix.switch("--dry-run", help="check the file and the storage, say what it would do, and run nothing")
    flags.start_flags(mix)


def _clean(clean: Parser) -> None:
    clean.flag("data_dir", type=flags.typed(values.location), metavar="DIR", help=f"a folder, or {URLS}")
    clean.switch("--remove", help="remove them; without this they are only listed")
    clean.takes(RunOptions)
    flags.option_flags(clean, ("keys", "results"))


def _maketrace(make: Parser) -> None:
    flags.path_flag(make, "trace", metavar="FILE")
    make.flag("--requests", type=flags.typed(values.count), default=1000, metavar="N", help="how many (default: 1000)")
    make.flag(
        "--rate", type=flags.typed(values.amount), default=3, metavar="N", help="requests per second (default: 3)"
    )
    make.flag(
        "--seed", type=flags.typed(values.whole), default=0, metavar="N", help="the same seed gives the same trace"
    )


def _watch(watch: Parser) -> None:
    watch.flag("--pid", type=flags.typed(values.pid), help="watch a process that is already running, and all below it")
    watch.takes(WatchOptions)
    watch.switch("--keep-env", help="add nothing to the job's environment")
    flags.option_flags(watch, ("watching", "hosts", "stalls", "results", "label"))
    flags.option_flag(watch, "interface")
    flags.start_flags(watch)
    watch.flag("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the job to start")


def _past_runs(top: Parser) -> None:
    listing = top.command("runs", "list live and past runs", "runs.list_runs")
    attach = flags.with_run(top.command("attach", "follow a run, or show its result", "runs.attach"))
    replay = flags.with_run(top.command("replay", "play a recorded run on the live screens", "runs.replay"))
    stop = flags.with_run(top.command("stop", "stop a run", "runs.stop"))
    check = flags.with_run(top.command("check", "judge a run, or a tree of results, by the rules", "check.check"))
    flags.option_flag(check, "edition", help="the edition of the rules (default: the run's own)")
    report = flags.with_run(top.command("report", "a run's summary, or a page or table of it", "records.report"))
    flags.path_flag(report, "--html", metavar="FILE", help="write one self-contained page with plots")
    flags.path_flag(report, "--csv", metavar="FILE", help="write a row for each interval and rank")
    flags.path_flag(report, "--workload", metavar="FILE", help="write a workload file that imitates a watched job")
    compare = top.command("compare", "what differed between runs", "records.compare")
    compare.flag("runs", nargs="+", metavar="RUN", help=flags.RUN_HELP)
    flags.path_flag(compare, "--html", metavar="FILE", help="write one self-contained page with plots")
    flags.path_flag(compare, "--csv", metavar="FILE", help="write a row for each difference")
    regression = "exit with 3 if a later run's rate, AU or latency is more than this much worse than the first's"
    compare.flag("--max-regression", type=flags.typed(values.amount), metavar="PERCENT", help=regression)
    bundle = flags.with_run(top.command("bundle", "pack a run for a support case, without secrets", "records.bundle"))
    flags.path_flag(bundle, "--output", "-o", metavar="FILE.tar.gz", required=True, help="the archive to write")
    flags.prometheus_flag(attach)
    for parser in (listing, attach, replay, stop, check, report, compare, bundle):
        flags.option_flag(parser, "results_dir")
    for parser in (attach, replay):
        flags.view_flags(parser)
