"""`training verify` as a kind of job."""

from typing import TYPE_CHECKING

from feedbench.engine.jobs.dataset.kind import DatasetKind
from feedbench.engine.jobs.kind import PROCESSES, JobCommand
from feedbench.engine.jobs.metrics import Metrics
from feedbench.engine.jobs.verify.metrics import VerifyMetrics
from feedbench.engine.jobs.verify.plan import VerifyPlan

if TYPE_CHECKING:
    from feedbench.engine.jobs.collector import Collector
    from feedbench.engine.jobs.preflight import Preflight


class Verify(DatasetKind[VerifyPlan]):
    name = "verify"
    plan_type = VerifyPlan
    commands = (JobCommand("training", "verify", "find missing, short or changed files", PROCESSES),)

    def preflight(self) -> "Preflight[VerifyPlan]":
        from feedbench.engine.jobs.dataset.preflight import DatasetPreflight

        return DatasetPreflight()

    def collector(self, plan: VerifyPlan) -> "Collector[VerifyPlan]":
        from feedbench.engine.jobs.verify.collector import VerifyCollector

        return VerifyCollector(plan)

    def metrics_type(self) -> type[Metrics]:
        return VerifyMetrics


KIND = Verify()
