"""`training datagen` as a kind of job."""

from typing import TYPE_CHECKING

from feedbench.engine.jobs.datagen.metrics import DatagenMetrics
from feedbench.engine.jobs.datagen.plan import DatagenPlan
from feedbench.engine.jobs.dataset.kind import DatasetKind, official_words
from feedbench.engine.jobs.kind import PROCESSES, JobCommand, OfficialWords
from feedbench.engine.jobs.metrics import Metrics

if TYPE_CHECKING:
    from feedbench.engine.jobs.collector import Collector
    from feedbench.engine.jobs.preflight import Preflight


class Datagen(DatasetKind[DatagenPlan]):
    name = "datagen"
    plan_type = DatagenPlan
    commands = (JobCommand("training", "datagen", "generate a dataset", PROCESSES),)

    def preflight(self) -> "Preflight[DatagenPlan]":
        from feedbench.engine.jobs.datagen.preflight import DatagenPreflight

        return DatagenPreflight()

    def collector(self, plan: DatagenPlan) -> "Collector[DatagenPlan]":
        from feedbench.engine.jobs.datagen.collector import DatagenCollector

        return DatagenCollector(plan)

    def metrics_type(self) -> type[Metrics]:
        return DatagenMetrics

    def official_words(self, plan: DatagenPlan, storage: str, memory: list[str]) -> OfficialWords:
        return official_words(plan, "datagen", storage, ["--num-processes", str(plan.ranks)])


KIND = Datagen()
