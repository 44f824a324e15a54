"""`training datagen` as a load."""

from feedbench.engine.jobs.datagen.group import DatagenGroup
from feedbench.engine.jobs.dataset.load import DatasetLoad
from feedbench.engine.jobs.dlio_options import DatasetOptions
from feedbench.engine.jobs.load import PROCESSES, RUNNING, JobCommand


class Datagen(DatasetLoad[DatasetOptions, DatagenGroup]):
    name, options_type, group_type = "datagen", DatasetOptions, DatagenGroup
    repeats = False
    commands = (
        JobCommand("training", "datagen", "generate a dataset", PROCESSES, (*RUNNING, "rules", "official", "loops")),
    )


LOAD = Datagen()
