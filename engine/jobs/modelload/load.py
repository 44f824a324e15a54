"""`modelload run` as a load."""

import os
from typing import Annotated

from feedbench.engine.jobs.load import PROCESSES, RUNNING, Draft, JobCommand, Load
from feedbench.engine.jobs.metrics import Row
from feedbench.engine.jobs.modelgen.load import ModelOptions
from feedbench.engine.jobs.modelload.group import Loading, ModelLoadGroup
from feedbench.engine.jobs.modelload.methods import METHODS
from feedbench.engine.launch.placement import Placement
from feedbench.engine.options import values
from feedbench.engine.options.option import Option
from feedbench.engine.options.run_options import Notify, Words
from feedbench.engine.storage.target import Target
from feedbench.workloads import hosts, units
from feedbench.workloads.errors import Refusal

# The folder says which model it is, and direct I/O is one of the methods.
_OPTION_SETS = (*(name for name in RUNNING if name not in ("model", "direct")), "reading", "loops", "per-host")


class ModelLoadOptions(ModelOptions, frozen=True, kw_only=True):
    tensor_parallel: Annotated[
        int, Option("workload", "how many ranks share one copy of the model (default: 1)", values.count, metavar="N")
    ] = 1
    method: Annotated[
        Words,
        Option(
            "workload",
            f"the ways of reading to try: {', '.join(METHODS)} (default: each that the storage allows)",
            str.lower,
            shape="list",
            metavar="METHOD",
        ),
    ] = ()


class ModelLoad(Load[ModelLoadOptions, ModelLoadGroup]):
    name, options_type, folder_option = "modelload", ModelLoadOptions, "model-dir"
    commands = (JobCommand("modelload", "run", "time the loading of a model's weights", PROCESSES, _OPTION_SETS),)
    ranks_follow_hosts = True

    def models(self) -> list[str]:
        return []

    def draft(self, options: ModelLoadOptions, default_ranks: int, notify: Notify) -> Draft:
        methods = tuple(dict.fromkeys(" ".join(options.method).replace(",", " ").split()))
        if unknown := [name for name in methods if name not in METHODS]:
            raise Refusal(f"There is no method called {unknown[0]!r}. The methods are {', '.join(METHODS)}.")
        if options.mixing and len(methods) > 1:
            raise Refusal("method: give a group of a mix one method, and make a mix for each.")
        # Unless the hosts have counts of their own, each loads one copy.
        counted = options.npernode or any(hosts.split(entry)[1] for entry in hosts.names(options.hosts))
        ranks = options.ranks or default_ranks * (1 if counted or options.hostfile else options.tensor_parallel)
        if ranks % options.tensor_parallel:
            raise Refusal(
                f"{ranks:,} ranks are no whole number of copies of a model that {options.tensor_parallel} ranks share. "
                "Give -np a multiple of --tensor-parallel."
            )
        folder = options.model_dir or "MODEL_DIR"
        group = ModelLoadGroup(
            model=os.path.basename(folder).rpartition("--")[2],
            workload=Loading(methods=methods, tensor_parallel=options.tensor_parallel),
            target=Target(folder=folder, direct=methods == ("direct",), evicts=True),
            placement=Placement(ranks=ranks),
        )
        return Draft(group, [], has_folder=bool(options.model_dir))

    def rows(self, group: ModelLoadGroup) -> list[Row]:
        weights = f"{units.size(group.model_bytes)} in {units.counted(len(group.files), 'file')}"
        return [("weights", weights), ("methods", ", ".join(group.workload.methods))]


LOAD = ModelLoad()
