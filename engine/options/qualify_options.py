"""The options that only `qualify` has."""

from pathlib import Path
from typing import Annotated

from feedbench.engine.options import values
from feedbench.engine.options.option import Option
from feedbench.engine.options.run_options import RunOptions, Words
from feedbench.engine.storage import URLS


class QualifyOptions(RunOptions, frozen=True, kw_only=True):
    data_dir: Annotated[
        str | None,
        Option("qualifying", f"a folder on the storage, or {URLS}", values.location, aliases=("-dd",), metavar="DIR"),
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
    require: Annotated[
        Words,
        Option(
            "qualifying",
            "what the storage has to do, such as read=40GB/s, iops=500k or accelerators.unet3d=64",
            shape="pairs",
            metavar="NAME=VALUE",
            saved=False,
        ),
    ] = ()
    requirements: Annotated[
        Path | None,
        Option(
            "qualifying",
            "a file with a line such as `read: 40GB/s` for each requirement",
            values.path,
            metavar="FILE",
            saved=False,
        ),
    ] = None
    soak: Annotated[
        float | None,
        Option(
            "qualifying",
            "end with a steady load of this length, which is added to the time budget",
            values.duration,
            metavar="SECONDS",
            saved=False,
        ),
    ] = None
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
