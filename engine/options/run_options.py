"""The options that any job may have. A load declares its own in a subclass, in its folder.

The flag, the key in a saved plan, the planner's field, "run it again" and the Python argument all come from an
option's one declaration.
"""

import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from feedbench.engine.options import values
from feedbench.engine.options.option import Option
from feedbench.engine.plan.subject import Mixing
from feedbench.workloads import catalog
from feedbench.workloads.errors import Refusal

# Tells the user something that does not stop the work.
Notify = Callable[[str], None]
Words = tuple[str, ...]


class RunOptions(Struct, frozen=True, kw_only=True):
    job: str
    # Each command has its own flag for this, such as --num-accelerators.
    ranks: Annotated[int | None, Option("ranks", "how many, over all hosts", values.count, metavar="N")] = None

    model: Annotated[str | None, Option("model", "the workload", str.lower, aliases=("-m",))] = None

    # mlpstorage's word for the kind of storage, which has to agree with the folder.
    storage_type: str | None = None
    mixing: Mixing | None = None

    hosts: Annotated[
        Words,
        Option(
            "hosts",
            "the client hosts, each NAME, NAME:RANKS or node[01-16] (default: this host, or the Slurm allocation)",
            shape="words",
            aliases=("-s",),
            metavar="HOST",
            label="Hosts",
        ),
    ] = ()
    hostfile: Annotated[
        Path | None, Option("hosts", "a file with one host on each line", values.path, metavar="FILE", saved=False)
    ] = None
    npernode: Annotated[
        int | None,
        Option(
            "per-host",
            "ranks on each host (default: 1)",
            values.count,
            aliases=("--num-processes-per-client",),
            metavar="N",
            saved=False,
        ),
    ] = None
    interface: Annotated[
        str | None, Option("launch", "the network interface for MPI and monitoring", metavar="NAME")
    ] = None
    launcher: Annotated[
        Literal["mpich", "openmpi", "slurm"] | None,
        Option(
            "hosts",
            "what starts the ranks (default: slurm in an allocation, else mpich)",
            choices=("mpich", "openmpi", "slurm"),
        ),
    ] = None
    mpi_bin: Annotated[
        str, Option("launch", "a site's mpirun or mpiexec, in place of the embedded one", metavar="PATH")
    ] = "mpirun"
    mpi_params: Annotated[Words, Option("launch", "more flags for the launcher", shape="text", metavar="TEXT")] = ()
    num_client_hosts: Annotated[
        int | None,
        Option(
            "workload",
            "how many hosts (default: as many as --hosts names)",
            values.count,
            aliases=("-nc",),
            metavar="N",
            saved=False,
        ),
    ] = None
    host_memory_bytes: Annotated[
        int | None,
        Option(
            "workload",
            "each host's memory in GiB, which the sizing rule counts (default: measured)",
            values.gib,
            aliases=("-cm",),
            metavar="GIB",
            label="RAM per host",
            show=values.show_gib,
            name="client-host-memory-in-gb",
        ),
    ] = None

    o_direct: Annotated[
        bool, Option("direct", "use direct I/O, which bypasses the page cache", shape="switch", label="Direct I/O")
    ] = False
    no_scatter: Annotated[
        bool,
        Option("reading", "copy all bytes into whole buffers; do not scatter or discard any", shape="switch"),
    ] = False
    instance_credentials: Annotated[
        bool, Option("keys", "get S3 keys from the cloud instance's metadata service", shape="switch")
    ] = False
    no_verify_ssl: Annotated[bool, Option("keys", "do not check the S3 server's TLS certificate", shape="switch")] = (
        False
    )
    drop_caches: Annotated[
        bool | None,
        Option(
            "reading",
            "empty the whole host's page cache before reading, which needs root or sudo; with --no-drop-caches, "
            "training reads whatever is cached (default: evict only the files that are read, or do as the rules say)",
            shape="toggle",
            label="Drop caches",
        ),
    ] = None
    drop_caches_timeout_seconds: Annotated[
        float, Option("reading", "how long that may take (default: 30)", values.seconds, metavar="SECONDS")
    ] = 30
    results_dir: Annotated[
        Path | None,
        Option(
            "results",
            "where run folders go (default: $FEEDBENCH_RESULTS_DIR, else your state folder)",
            values.path,
            aliases=("-rd",),
            metavar="DIR",
            label="Results",
            variable="RESULTS_DIR",
        ),
    ] = None

    edition: Annotated[
        str | None,
        Option(
            "rules",
            "the edition of the MLPerf Storage rules (default: the newest that admits the model)",
            choices=tuple(catalog.editions()),
            label="Edition",
        ),
    ] = None
    division: Annotated[
        Literal["closed", "open", "whatif"] | None,
        Option(
            "rules",
            "refuse to start unless the plan fits this division",
            shape="exclusive",
            choices=("closed", "open"),
            label="Division",
        ),
    ] = None
    allow_invalid_params: Annotated[
        bool, Option("rules", "go ahead although the plan does not fit the division", shape="switch", aliases=("-aip",))
    ] = False
    systemname: Annotated[
        str | None,
        Option(
            "official",
            "the system's name in the official command",
            aliases=("-sn",),
            metavar="NAME",
            variable="SYSTEMNAME",
        ),
    ] = None
    skip_check: Annotated[
        Words, Option("workload", "skip the preflight check of this name", shape="repeated", metavar="NAME")
    ] = ()

    duration: Annotated[
        float | None,
        Option(
            "timed", "end the run, or each trial, after this long", values.duration, aliases=("-d",), metavar="SECONDS"
        ),
    ] = None
    label: Annotated[
        str | None, Option("label", "your own words for this run, such as a firmware", values.label, metavar="TEXT")
    ] = None

    loops: Annotated[int, Option("loops", "run it this many times", values.count, metavar="N", saved=False)] = 1
    series: Annotated[
        bool,
        Option(
            "series",
            "make all the runs that the rules ask for: a warm-up and five runs, or write, clear and read",
            shape="switch",
            saved=False,
        ),
    ] = False
    official: Annotated[
        bool,
        Option("official", "run the plan with the installed mlpstorage, and watch it", shape="switch", saved=False),
    ] = False
    stall_timeout: Annotated[
        float | None,
        Option(
            "stalls",
            "stop after this long with no progress; 0 is never (default: 600, but never in the console or under watch)",
            values.seconds,
            metavar="SECONDS",
        ),
    ] = None

    @classmethod
    @cache
    def declared(cls) -> dict[str, Option]:
        """Return the options by their fields' names, in the order of their declarations."""
        defaults = cls(job="")
        return {
            field: option._replace(name=option.name or field.replace("_", "-"), default=getattr(defaults, field))
            for base in reversed(cls.__mro__)
            for field, hint in vars(base).get("__annotations__", {}).items()
            for option in getattr(hint, "__metadata__", ())
        }

    @classmethod
    def among(cls, given: Mapping[str, Any]) -> Self:
        """Take those of the given values that this class has a field for."""
        known = {field: given[field] for field in cls.__struct_fields__ if field in given}
        frozen: dict[str, Any] = {field: tuple(v) if isinstance(v, list) else v for field, v in known.items()}
        return cls(**frozen)

    def texts(self) -> dict[str, str]:
        """Return the options that are set, as a saved plan writes them."""
        return {
            option.name: option.to_text(value)
            for field, option in self.declared().items()
            if option.saved and (value := getattr(self, field)) != option.default
        }

    def with_variables(self) -> Self:
        """Fill in what is not set from mlpstorage's environment variables."""
        found = {}
        for field, option in self.declared().items():
            ours_wins = field == "results_dir" and os.environ.get("FEEDBENCH_RESULTS_DIR")
            if (
                option.variable
                and (text := variable(option.variable))
                and getattr(self, field) is None
                and not ours_wins
            ):
                try:
                    found[field] = option.parse(text)
                except ValueError as error:
                    raise Refusal(f"Cannot use MLPSTORAGE_{option.variable}: {error}.") from None
        return replace(self, **found)


def variable(suffix: str) -> str | None:
    """Read one of mlpstorage's environment variables, under its present name or its former."""
    return os.environ.get(f"MLPSTORAGE_{suffix}") or os.environ.get(f"MLPERF_{suffix}")
