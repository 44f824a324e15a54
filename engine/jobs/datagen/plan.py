"""The plan of a dataset's generation."""

from typing import ClassVar

from feedbench.workloads.plan import DatasetPlan


class DatagenPlan(DatasetPlan, frozen=True, kw_only=True):
    verb: ClassVar[str] = "Write"
    needs_shared_storage: ClassVar[bool] = True

    job: str = "datagen"

    @property
    def reads(self) -> bool:
        return False


PLAN = DatagenPlan
