"""`kvcache replay` as a kind of job."""

from typing import TYPE_CHECKING

from feedbench.engine.jobs.kind import PROCESSES, RUNNING, Draft, JobCommand
from feedbench.engine.jobs.kvcache.kind import EntryKind, tell_of_division
from feedbench.engine.jobs.kvreplay.metrics import ReplayMetrics
from feedbench.engine.jobs.kvreplay.plan import Replaying, ReplayPlan
from feedbench.engine.jobs.metrics import Metrics
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.workloads.errors import Refusal
from feedbench.workloads.kvcache import settings
from feedbench.workloads.kvcache.trace import BLOCK_TOKENS

if TYPE_CHECKING:
    from feedbench.engine.jobs.collector import Collector
    from feedbench.engine.jobs.preflight import Preflight


class KvReplay(EntryKind[ReplayPlan]):
    name = "kvreplay"
    commands = (
        JobCommand(
            "kvcache",
            "replay",
            "replay a trace of inference requests",
            PROCESSES,
            (*RUNNING, "kv", "kv-replay"),
            operand="trace",
        ),
    )
    unused_options = (
        *EntryKind.unused_options,
        "division",
        "edition",
        "allow_invalid_params",
        "systemname",
        "official",
    )

    def draft(self, options: RunOptions, default_ranks: int, notify: Notify) -> Draft:
        if not options.model:
            raise Refusal(f"Name the model with --model, which decides a block's size: {', '.join(self.models())}.")
        if options.division in ("closed", "open"):
            raise Refusal(f"A replay is in no division of the rules. Leave --{options.division} out.")
        block_bytes = BLOCK_TOKENS * settings.model_named(options.model).token_bytes // options.tensor_parallel
        workload = Replaying(
            trace=str(options.trace),
            block_bytes=block_bytes,
            capacity_bytes=options.kv_size,
            speed=options.speed,
            tensor_parallel=options.tensor_parallel,
        )
        tell_of_division([options.model], options.tensor_parallel, notify)
        plan = ReplayPlan(model=options.model, workload=workload, **self.common_fields(options, default_ranks))
        return Draft(plan, [], has_folder=bool(self.folder_of(options)))

    def preflight(self) -> "Preflight[ReplayPlan]":
        from feedbench.engine.jobs.kvreplay.preflight import ReplayPreflight

        return ReplayPreflight()

    def collector(self, plan: ReplayPlan) -> "Collector[ReplayPlan]":
        from feedbench.engine.jobs.kvreplay.collector import ReplayCollector

        return ReplayCollector(plan)

    def metrics_type(self) -> type[Metrics]:
        return ReplayMetrics


KIND = KvReplay()
