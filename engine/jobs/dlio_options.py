"""The options of the loads whose settings are DLIO's."""

from pathlib import Path
from typing import Annotated

from feedbench.engine.options import values
from feedbench.engine.options.option import Option
from feedbench.engine.options.run_options import RunOptions, Words
from feedbench.engine.storage import URLS


class DlioOptions(RunOptions, frozen=True, kw_only=True):
    workload_file: Annotated[
        Path | None,
        Option("workload", "a DLIO workload YAML in place of --model", values.path, metavar="FILE", saved=False),
    ] = None
    accelerator_type: Annotated[
        str | None,
        Option(
            "workload",
            "the accelerator to emulate (default: the model's newest)",
            str.lower,
            aliases=("-g", "-at"),
            metavar="TYPE",
        ),
    ] = None
    params: Annotated[
        Words,
        Option(
            "workload",
            "set DLIO's dotted keys, such as dataset.num_files_train=400",
            shape="pairs",
            aliases=("--param", "-p"),
            metavar="KEY=VALUE",
            label="Parameters",
            saved=False,
        ),
    ] = ()


class DatasetOptions(DlioOptions, frozen=True, kw_only=True):
    data_dir: Annotated[
        str | None,
        Option(
            "workload",
            f"where the dataset is: a folder or {URLS}",
            values.location,
            aliases=("-dd",),
            metavar="DIR",
            variable="DATA_DIR",
        ),
    ] = None
