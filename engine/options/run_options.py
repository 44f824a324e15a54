"""Every option of a run, each declared once.

The flag, the key in a saved plan, the planner's field, "run it again" and the Python argument all come from the
declaration. A kind of job reads the value in its `draft`.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec.structs import replace

from feedbench.engine.options import values
from feedbench.engine.options.kvcache_options import KvOptions
from feedbench.engine.options.option import Option
from feedbench.workloads import catalog
from feedbench.workloads.errors import Refusal

# Tells the user something that does not stop the work.
Notify = Callable[[str], None]
Words = tuple[str, ...]


class RunOptions(KvOptions, frozen=True, kw_only=True):
    job: str
    # Each command has its own flag for this, such as --num-accelerators.
    ranks: Annotated[int | None, Option("ranks", "how many, over all hosts", values.count, metavar="N")] = None

    model: Annotated[str | None, Option("plan", "the workload", str.lower, aliases=("-m",))] = None
    workload_file: Annotated[
        Path | None,
        Option("plan", "a DLIO workload YAML in place of --model", values.path, metavar="FILE", saved=False),
    ] = None
    accelerator_type: Annotated[
        str | None,
        Option(
            "plan",
            "the accelerator to emulate (default: the model's newest)",
            str.lower,
            aliases=("-g", "-at"),
            metavar="TYPE",
        ),
    ] = None
    num_checkpoints_write: Annotated[
        str | None,
        Option("checkpoints", "how many to write (default: 10)", aliases=("-ncw",), metavar="N", saved=False),
    ] = None
    num_checkpoints_read: Annotated[
        str | None, Option("checkpoints", "how many to read (default: 10)", aliases=("-ncr",), metavar="N", saved=False)
    ] = None
    checkpoint_subset: Annotated[
        bool,
        Option(
            "checkpoints", "write only the share of the first 8 ranks, as one host would", shape="switch", saved=False
        ),
    ] = False

    data_dir: Annotated[
        str | None,
        Option(
            "storage",
            "where the dataset is: a folder or s3://BUCKET/PREFIX",
            values.location,
            aliases=("-dd",),
            metavar="DIR",
            variable="DATA_DIR",
        ),
    ] = None
    checkpoint_folder: Annotated[
        str | None,
        Option(
            "storage",
            "where checkpoints go: a folder or s3://BUCKET/PREFIX",
            values.location,
            aliases=("-cf",),
            metavar="DIR",
            variable="CHECKPOINT_FOLDER",
        ),
    ] = None
    # mlpstorage's word for the kind of storage, which has to agree with the folder.
    storage_type: str | None = None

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
    interface: Annotated[
        str | None, Option("hosts", "the network interface for MPI and monitoring", metavar="NAME")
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
        str, Option("plan", "a site's mpirun or mpiexec, in place of the embedded one", metavar="PATH")
    ] = "mpirun"
    mpi_params: Annotated[Words, Option("plan", "more flags for the launcher", shape="text", metavar="TEXT")] = ()
    num_client_hosts: Annotated[
        int | None,
        Option(
            "plan",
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
            "plan",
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
        bool, Option("storage", "use direct I/O, which bypasses the page cache", shape="switch", label="Direct I/O")
    ] = False
    no_scatter: Annotated[
        bool,
        Option("storage", "read into whole buffers, and not over the same 64 KiB again and again", shape="switch"),
    ] = False
    instance_credentials: Annotated[
        bool, Option("storage", "get S3 keys from the cloud instance's metadata service", shape="switch")
    ] = False
    no_verify_ssl: Annotated[
        bool, Option("storage", "do not check the S3 server's TLS certificate", shape="switch")
    ] = False
    drop_caches: Annotated[
        bool | None,
        Option(
            "running",
            "empty the whole host's page cache before reading, which needs root or sudo; with --no-drop-caches, "
            "training reads whatever is cached (default: evict only the files that are read, or do as the rules say)",
            shape="toggle",
            label="Drop caches",
        ),
    ] = None
    drop_caches_timeout_seconds: Annotated[
        float, Option("running", "how long that may take (default: 30)", values.seconds, metavar="SECONDS")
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
            "plan",
            "the edition of the MLPerf Storage rules (default: the newest that admits the model)",
            choices=tuple(catalog.editions()),
            label="Edition",
        ),
    ] = None
    division: Annotated[
        Literal["closed", "open", "whatif"] | None,
        Option(
            "plan",
            "refuse to start unless the plan fits this division",
            shape="exclusive",
            choices=("closed", "open"),
            label="Division",
        ),
    ] = None
    allow_invalid_params: Annotated[
        bool, Option("plan", "go ahead although the plan does not fit the division", shape="switch", aliases=("-aip",))
    ] = False
    params: Annotated[
        Words,
        Option(
            "plan",
            "set DLIO's dotted keys, such as dataset.num_files_train=400",
            shape="pairs",
            aliases=("--param", "-p"),
            metavar="KEY=VALUE",
            label="Parameters",
            saved=False,
        ),
    ] = ()
    systemname: Annotated[
        str | None,
        Option(
            "plan", "the system's name in the official command", aliases=("-sn",), metavar="NAME", variable="SYSTEMNAME"
        ),
    ] = None
    skip_check: Annotated[
        Words, Option("plan", "skip the preflight check of this name", shape="repeated", metavar="NAME")
    ] = ()

    loader: Annotated[
        Literal["threads", "torch"],
        Option(
            "input",
            "what issues the reads: feedbench's threads, or PyTorch's DataLoader",
            choices=("threads", "torch"),
            label="Loader",
        ),
    ] = "threads"
    io_engine: Annotated[
        Literal["auto", "io_uring", "threads", "python"],
        Option(
            "input",
            "what makes the read requests (default: io_uring for direct I/O on a local disk, else threads)",
            choices=("auto", "io_uring", "threads", "python"),
        ),
    ] = "auto"
    index: Annotated[
        Path | None,
        Option("input", "read the files that `training scan` indexed", values.path, metavar="FILE", saved=False),
    ] = None
    cache_dir: Annotated[
        Path | None,
        Option(
            "input",
            "read through a cache on each host's own disk",
            values.path,
            metavar="DIR",
            label="Cache folder",
            fixed=True,
        ),
    ] = None
    cache_size: Annotated[
        int | None,
        Option("input", "the cache's limit, such as 50GB", values.size, metavar="SIZE", label="Cache size", fixed=True),
    ] = None

    duration: Annotated[
        float | None,
        Option(
            "timed", "end the run, or each trial, after this long", values.duration, aliases=("-d",), metavar="SECONDS"
        ),
    ] = None
    flat_out: Annotated[
        bool, Option("experiment", "read as fast as the storage allows, with no compute time", shape="switch")
    ] = False
    vary: Annotated[
        Words,
        Option(
            "sweep",
            "the values to try for num-accelerators, o-direct or any key of --params",
            shape="pairs",
            metavar="KEY=V1,V2",
            saved=False,
        ),
    ] = ()
    label: Annotated[
        str | None, Option("label", "your own words for this run, such as a firmware", values.label, metavar="TEXT")
    ] = None

    models: Annotated[
        Words,
        Option(
            "qualifying",
            "the workloads to find the most accelerators of (default: those of the newest edition)",
            str.lower,
            shape="pairs",
            aliases=("-m",),
            metavar="MODEL",
            saved=False,
            name="model",
        ),
    ] = ()
    time_budget: Annotated[
        float,
        Option(
            "qualifying", "the most that it may take (default: 600)", values.duration, metavar="SECONDS", saved=False
        ),
    ] = 600
    max_size: Annotated[
        int | None,
        Option(
            "qualifying",
            "the most data that it may have on the storage at once (default: 100GiB, or half of the free space)",
            values.size,
            metavar="SIZE",
            saved=False,
        ),
    ] = None

    loops: Annotated[int, Option("plan", "run it this many times", values.count, metavar="N", saved=False)] = 1
    series: Annotated[
        bool,
        Option(
            "running",
            "make all the runs that the rules ask for: a warm-up and five runs, or write, clear and read",
            shape="switch",
            saved=False,
        ),
    ] = False
    official: Annotated[
        bool, Option("running", "run the plan with the installed mlpstorage, and watch it", shape="switch", saved=False)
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

    quiet_limit: Annotated[
        float,
        Option(
            "watching",
            "how long a job with no sign of a fault may make no progress before that is critical (default: 60)",
            values.seconds,
            metavar="SECONDS",
            saved=False,
        ),
    ] = 60
    step_pattern: Annotated[
        str | None,
        Option(
            "watching",
            "finds steps in the job's output, by the named groups step and, optionally, steps",
            values.step_pattern,
            metavar="REGEX",
            saved=False,
        ),
    ] = None

    def texts(self) -> dict[str, str]:
        """Return the options that are set, as a saved plan writes them."""
        return {
            option.name: option.to_text(value)
            for field, option in OPTIONS.items()
            if option.saved and (value := getattr(self, field)) != default_of(field)
        }

    def with_variables(self) -> "RunOptions":
        """Fill in what is not set from mlpstorage's environment variables."""
        found = {}
        for field, option in OPTIONS.items():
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


# By the field's name, in the order of their declarations.
OPTIONS: dict[str, Option] = {
    field: option._replace(name=option.name or field.replace("_", "-"))
    for field, hint in (RunOptions.__annotations__ | KvOptions.__annotations__).items()
    for option in getattr(hint, "__metadata__", ())
}
_DEFAULTS = RunOptions(job="")


def default_of(field: str) -> Any:
    return getattr(_DEFAULTS, field)


def variable(suffix: str) -> str | None:
    """Read one of mlpstorage's environment variables, under its present name or its former."""
    return os.environ.get(f"MLPSTORAGE_{suffix}") or os.environ.get(f"MLPERF_{suffix}")
