"""`training verify` as a load."""

from feedbench.engine.jobs.dataset.load import DatasetLoad
from feedbench.engine.jobs.dlio_options import DatasetOptions
from feedbench.engine.jobs.load import PROCESSES, RUNNING, JobCommand
from feedbench.engine.jobs.verify.group import VerifyGroup


class Verify(DatasetLoad[DatasetOptions, VerifyGroup]):
    name, options_type, group_type = "verify", DatasetOptions, VerifyGroup
    commands = (
        JobCommand(
            "training",
            "verify",
            "find missing, short or changed files",
            PROCESSES,
            (*RUNNING, "reading", "rules", "loops"),
        ),
    )


LOAD = Verify()
