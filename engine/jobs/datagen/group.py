"""The settings of a dataset's generation."""

from typing import ClassVar

from feedbench.engine.jobs.dataset.group import DatasetGroup


class DatagenGroup(DatasetGroup, frozen=True, kw_only=True):
    verb: ClassVar[str] = "Write"
    needs_shared_storage: ClassVar[bool] = True

    job: str = "datagen"
    # The folder has a manifest already, so any file may be there.
    resumes: bool = False

    @property
    def reads(self) -> bool:
        return False


GROUP = DatagenGroup
