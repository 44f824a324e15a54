"""`kvcache replay` as a load."""

from feedbench.engine.jobs.kvcache.load import EntryLoad, tell_of_division
from feedbench.engine.jobs.kvreplay.group import ReplayGroup, Replaying
from feedbench.engine.jobs.kvreplay.options import ReplayOptions
from feedbench.engine.jobs.load import PROCESSES, RUNNING, Draft, JobCommand
from feedbench.engine.options.run_options import Notify
from feedbench.workloads.errors import Refusal
from feedbench.workloads.kvcache import settings
from feedbench.workloads.kvcache.trace import BLOCK_TOKENS


class KvReplay(EntryLoad[ReplayOptions, ReplayGroup]):
    name, options_type = "kvreplay", ReplayOptions
    commands = (
        JobCommand(
            "kvcache",
            "replay",
            "replay a trace of inference requests",
            PROCESSES,
            (*RUNNING, "reading", "loops", "per-host"),
            operand="trace",
        ),
    )

    def draft(self, options: ReplayOptions, default_ranks: int, notify: Notify) -> Draft:
        if not options.model:
            raise Refusal(f"Name the model with --model, which decides a block's size: {', '.join(self.models())}.")
        block_bytes = BLOCK_TOKENS * settings.model_named(options.model).token_bytes // options.tensor_parallel
        workload = Replaying(
            trace=str(options.trace),
            block_bytes=block_bytes,
            capacity_bytes=options.cache_size,
            speed=options.speed,
            tensor_parallel=options.tensor_parallel,
        )
        tell_of_division([options.model], options.tensor_parallel, notify)
        group = ReplayGroup(model=options.model, workload=workload, **self.common_fields(options, default_ranks))
        return Draft(group, [], has_folder=bool(self.folder_of(options)))


LOAD = KvReplay()
