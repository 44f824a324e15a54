"""The plan of a dataset's verification."""

from feedbench.workloads.plan import DatasetPlan


class VerifyPlan(DatasetPlan, frozen=True, kw_only=True):
    job: str = "verify"


PLAN = VerifyPlan
