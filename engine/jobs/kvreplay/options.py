"""The options that only a replay has."""

from pathlib import Path
from typing import Annotated

from feedbench.engine.jobs.kvcache.options import EntryOptions
from feedbench.engine.options import values
from feedbench.engine.options.option import Option


class ReplayOptions(EntryOptions, frozen=True, kw_only=True):
    trace: Path | None = None
    cache_size: Annotated[
        int | None,
        Option(
            "workload",
            "each rank's block store, such as 500GB (default: its share of 100GiB, or of half the free space)",
            values.size,
            metavar="SIZE",
            saved=False,
        ),
    ] = None
    speed: Annotated[
        float,
        Option(
            "workload",
            "this many times the trace's pace; 0 is as fast as possible (default: 1)",
            values.amount,
            metavar="FACTOR",
            saved=False,
        ),
    ] = 1
