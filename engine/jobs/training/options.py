"""The options that only training has."""

from pathlib import Path
from typing import Annotated, Literal

from feedbench.engine.jobs.dlio_options import DatasetOptions
from feedbench.engine.options import values
from feedbench.engine.options.option import Option
from feedbench.engine.options.run_options import Words


class TrainingOptions(DatasetOptions, frozen=True, kw_only=True):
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
