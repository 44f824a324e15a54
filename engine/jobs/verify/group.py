"""The settings of a dataset's verification."""

from feedbench.engine.jobs.dataset.group import DatasetGroup


class VerifyGroup(DatasetGroup, frozen=True, kw_only=True):
    job: str = "verify"


GROUP = VerifyGroup
