"""The options of `mix` itself. Its groups have their loads' own."""

from pathlib import Path
from typing import Annotated

from feedbench.engine.options import values
from feedbench.engine.options.option import Option
from feedbench.engine.options.run_options import RunOptions

USUAL_DURATION_S = 60


class MixOptions(RunOptions, frozen=True, kw_only=True):
    file: Path | None = None
    duration: Annotated[
        float | None,
        Option(
            "mixing",
            f"how long the groups run together (default: the file's, or {USUAL_DURATION_S})",
            values.duration,
            aliases=("-d",),
            metavar="SECONDS",
        ),
    ] = None
    no_baseline: Annotated[
        bool, Option("mixing", "do not run each group alone first; its loss is then unknown", shape="switch")
    ] = False
