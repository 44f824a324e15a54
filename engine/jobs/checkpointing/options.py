"""The options that only checkpointing has."""

from typing import Annotated

from feedbench.engine.jobs.dlio_options import DlioOptions
from feedbench.engine.options import values
from feedbench.engine.options.option import Option
from feedbench.engine.storage import URLS


class CheckpointOptions(DlioOptions, frozen=True, kw_only=True):
    checkpoint_folder: Annotated[
        str | None,
        Option(
            "workload",
            f"where checkpoints go: a folder or {URLS}",
            values.location,
            aliases=("-cf",),
            metavar="DIR",
            variable="CHECKPOINT_FOLDER",
        ),
    ] = None
    num_checkpoints_write: Annotated[
        str | None,
        Option("workload", "how many to write (default: 10)", aliases=("-ncw",), metavar="N", saved=False),
    ] = None
    num_checkpoints_read: Annotated[
        str | None, Option("workload", "how many to read (default: 10)", aliases=("-ncr",), metavar="N", saved=False)
    ] = None
    checkpoint_subset: Annotated[
        bool,
        Option("workload", "write only the share of the first 8 ranks, as one host would", shape="switch", saved=False),
    ] = False
