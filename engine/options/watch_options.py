"""The options that only `watch` has."""

from pathlib import Path
from typing import Annotated

from feedbench.engine.options import values
from feedbench.engine.options.option import Option
from feedbench.engine.options.run_options import RunOptions


class WatchOptions(RunOptions, frozen=True, kw_only=True):
    cache_dir: Annotated[
        Path | None,
        Option("watching", "the job's node-local cache, which is only looked at", values.path, metavar="DIR"),
    ] = None
    cache_size: Annotated[
        int | None, Option("watching", "the cache's limit, such as 50GB", values.size, metavar="SIZE")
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
