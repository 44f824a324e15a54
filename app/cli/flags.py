"""The parser, and the flags that several commands share. They keep mlpstorage's names and short forms."""

import argparse
from typing import Any, NoReturn

from feedbench.app.cli import mlpstorage
from feedbench.engine.options import values
from feedbench.workloads import catalog
from feedbench.workloads.errors import Refusal
from feedbench.workloads.words import sentence

RUN_HELP = "an id, any part of one that no other run's has, or a run folder"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would stop working when a flag is added.
        super().__init__(allow_abbrev=False, **options)
        self.flag = self.add_argument

    def error(self, message: str) -> NoReturn:
        raise Refusal(f"{sentence(message)} See `{self.prog} --help`.")

    def switch(self, *names: str, help: str) -> None:
        self.flag(*names, action="store_true", help=help)

    def knows(self, flag: str) -> bool:
        return flag in self._option_string_actions

    def actions(self) -> list[argparse.Action]:
        return self._actions

    def commands(self, required: bool = True) -> None:
        self._commands = self.add_subparsers(metavar="COMMAND", required=required)

    def command(self, name: str, summary: str, handler: str | None = None, **defaults: Any) -> "Parser":
        """`handler` names a module beside this one and a function in it."""
        child: Parser = self._commands.add_parser(name, help=summary, description=sentence(summary))
        if handler:
            child.set_defaults(handler=handler, **defaults)
            output_flags(child, argparse.SUPPRESS)
        return child


def plan_flags(parser: Parser, models: list[str], *rank_flags: str) -> None:
    flag = parser.flag
    flag("--model", "-m", type=str.lower, help=", ".join(models))
    flag("--workload-file", type=values.path, metavar="FILE", help="a DLIO workload YAML in place of --model")
    flag("--accelerator-type", "-g", "-at", type=str.lower, metavar="TYPE", help="default: the model's newest")
    parser.set_defaults(
        parser=parser, rank_flag=rank_flags[0], index=None, loader="threads", cache_dir=None, cache_size=None
    )
    parser.set_defaults(official=False)
    flag(*rank_flags, type=values.count, dest="ranks", metavar="N", help="ranks over all hosts")
    host_flags(parser)
    flag("--mpi-bin", default="mpirun", metavar="PATH", help="a site's mpirun or mpiexec, in place of the embedded one")
    flag("--mpi-params", action="append", default=[], metavar="TEXT", help="more flags for the launcher")
    flag("--num-client-hosts", "-nc", type=values.count, metavar="N", help="default: as many as --hosts names")
    memory = "each host's memory (default: measured here)"
    flag("--client-host-memory-in-gb", "-cm", type=values.gib, dest="host_memory_bytes", metavar="GIB", help=memory)
    overrides = "override DLIO's dotted keys, such as dataset.num_files_train=400"
    flag("--params", "--param", "-p", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help=overrides)
    flag("--edition", choices=catalog.editions(), help="of the rules (default: the newest that admits the model)")
    for mode, summary in zip(mlpstorage.MODES, ("unless it fits CLOSED", "unless it fits OPEN", None), strict=True):
        shown = f"refuse the plan {summary}" if summary else argparse.SUPPRESS
        flag(f"--{mode}", action="store_const", const=mode, dest="mode", help=shown)
    parser.switch("--allow-invalid-params", "-aip", help="go ahead although the plan does not fit")
    parser.switch("--dry-run", "--what-if", help="show the plan, refuse it if the run would, and run nothing")
    flag("--loops", type=values.count, default=1, metavar="N", help="run it this many times")
    flag("--systemname", "-sn", metavar="NAME", help="the system's name in the official command")
    flag("--plan", type=values.path, metavar="FILE", help="a plan saved from the console; flags override it")
    flag("--config-file", "-c", type=values.path, metavar="FILE", help="YAML whose settings override flags")
    flag("--config-unset", action="append", default=[], help=argparse.SUPPRESS)
    flag("--skip-check", action="append", default=[], metavar="NAME", help="override one preflight check")
    mlpstorage.add_flags(parser)


def host_flags(parser: Parser) -> None:
    named = "NAME, NAME:RANKS or node[01-16] (default: this host, or those of the Slurm allocation)"
    parser.flag("--hosts", "-s", nargs="+", default=[], metavar="HOST", help=named)
    parser.flag("--hostfile", type=values.path, metavar="FILE", help="the hosts, one a line")
    parser.flag("--interface", metavar="NAME", help="the network for MPI and the probes")
    parser.flag("--launcher", choices=("mpich", "openmpi", "slurm"), help="default: slurm in an allocation, else mpich")


def storage_flags(parser: Parser) -> None:
    parser.flag(
        "--data-dir", "-dd", type=values.location, metavar="DIR", help="for a dataset: a folder or s3://BUCKET/PREFIX"
    )
    parser.flag("--checkpoint-folder", "-cf", type=values.location, metavar="DIR", help="for checkpoints, likewise")
    parser.switch("--o-direct", help="use direct I/O")
    parser.switch("--instance-credentials", help="get S3 keys from the cloud instance's metadata service")


def job_flags(parser: Parser, preview: bool) -> None:
    storage_flags(parser)
    parser.set_defaults(preview=preview)
    dropping = "drop the page cache before each epoch or read phase (default: where --closed or --open would)"
    parser.flag("--drop-caches", action=argparse.BooleanOptionalAction, help=dropping)
    parser.flag("--drop-caches-timeout-seconds", type=values.seconds, default=30, metavar="SECONDS", help="default: 30")
    parser.switch("--series", help="the rules' whole sequence: a warm-up and five runs, or write, clear and read")
    parser.switch("--official", help="run the plan with the installed mlpstorage, under watch")
    start_flags(parser, "600 in batch, off in the console")


def start_flags(parser: Parser, default_timeout: str) -> None:
    summary = f"stop after this long with no progress; 0 is off (default: {default_timeout})"
    parser.flag("--stall-timeout", type=values.seconds, metavar="SECONDS", help=summary)
    parser.switch("--detach", help="start the run and return")
    follow_flags(parser)


def with_run(parser: Parser) -> Parser:
    parser.flag("run", nargs="?", metavar="RUN", help=f"{RUN_HELP} (default: the latest)")
    return parser


def follow_flags(parser: Parser) -> None:
    results_flag(parser)
    parser.switch("--all-ranks", help="list every rank in --json, not the worst 256")
    ascii_flag(parser)


def ascii_flag(parser: Parser) -> None:
    parser.flag("--ascii", action="store_true", default=argparse.SUPPRESS, help="draw the console in ASCII only")


def results_flag(parser: Parser) -> None:
    summary = "where run folders go (default: $FEEDBENCH_RESULTS_DIR, else your state folder)"
    parser.flag("--results-dir", "-rd", type=values.path, metavar="DIR", help=summary)


def output_flags(parser: Parser, default: object) -> None:
    parser.flag("--batch", action="store_true", default=default, help="print plain lines; never open the console")
    parser.flag("--json", action="store_true", default=default, help="print one JSON object a line")


def input_flags(parser: Parser) -> None:
    parser.flag("--loader", choices=("threads", "torch"), default="threads", help="who issues the reads")
    parser.flag("--index", type=values.path, metavar="FILE", help="read the files that `training scan` indexed")
    parser.flag("--cache-dir", type=values.path, metavar="DIR", help="read through a cache on each host's own disk")
    parser.flag("--cache-size", type=values.size, metavar="SIZE", help="that cache's limit, such as 50GB")
