"""The KV cache benchmark as a load."""

from typing import Any, TypeVar

from msgspec.structs import replace

from feedbench.engine.jobs.kvcache.group import EntryGroup, KvGroup
from feedbench.engine.jobs.kvcache.options import EntryOptions, KvOptions
from feedbench.engine.jobs.load import PREVIEW_SUMMARY, PROCESSES, RUNNING, SIZING, Draft, JobCommand, Load
from feedbench.engine.jobs.metrics import Row
from feedbench.engine.launch.placement import Placement
from feedbench.engine.options.run_options import Notify
from feedbench.engine.plan.group import Submission
from feedbench.engine.storage.target import Target
from feedbench.workloads import catalog
from feedbench.workloads.errors import Refusal
from feedbench.workloads.kvcache import settings, users
from feedbench.workloads.kvcache.settings import KvWorkload, Setting

WithEntries = TypeVar("WithEntries", bound=EntryGroup)
OfEntries = TypeVar("OfEntries", bound=EntryOptions)
_OWN = ("setting", "timed", "per-host")
# Its trials are its series.
_RUN = (*RUNNING, "reading", "rules", "official", "loops", *_OWN)
# What --model or --num-users starts from.
_OWN_SETTING, _OWN_DURATION_S = Setting(None, "tiny-1b", 100, 0, 16), 60
# The queue is unbounded, and grows by about 60 KB a second for each 200 users.
_MOST_USER_SECONDS = 1_000_000


class EntryLoad(Load[OfEntries, WithEntries]):
    folder_option = "cache-dir"
    check_names = ("entries",)
    ranks_follow_hosts = True

    def models(self) -> list[str]:
        return settings.models()

    def common_fields(self, options: OfEntries, default_ranks: int) -> dict[str, Any]:
        # Eviction is a part of this load, under the rules too.
        target = Target(folder=self.folder_of(options) or "CACHE_DIR", direct=options.o_direct, evicts=True)
        return {
            "target": target,
            "placement": Placement(ranks=options.ranks or default_ranks),
            "submission": Submission(edition=options.edition or catalog.editions()[-1]),
        }


class KvCache(EntryLoad[KvOptions, KvGroup]):
    name, options_type = "kvcache", KvOptions
    commands = (
        JobCommand("kvcache", "datasize", "the space that a run takes", PROCESSES, (*SIZING, *_OWN, "sizing"), "size"),
        JobCommand("kvcache", "run", "run the KV cache benchmark", PROCESSES, _RUN),
        JobCommand("kvcache", "configview", PREVIEW_SUMMARY, PROCESSES, _RUN, "preview"),
    )

    def draft(self, options: KvOptions, default_ranks: int, notify: Notify) -> Draft:
        workload = _workload(options)
        tell_of_division([setting.model for setting in workload.settings], workload.tensor_parallel, notify)
        group = KvGroup(
            model=workload.settings[0].model, workload=workload, **self.common_fields(options, default_ranks)
        )
        return Draft(group, [], has_folder=bool(self.folder_of(options)))

    def rows(self, group: KvGroup) -> list[Row]:
        rows = [("whole run", group.length)]
        for setting in group.workload.settings:
            drawn = users.population(setting.users, group.workload.seed)
            classes = f"{drawn.interactive} interactive, {drawn.responsive} responsive and {drawn.batch} batch users"
            contexts = f"{drawn.context_tokens_min:,} to {drawn.context_tokens_max:,} tokens of context"
            rows += [(setting.name, setting.described), ("  rank 0 has", f"{classes}, with {contexts}")]
        return rows


def tell_of_division(models: list[str], tensor_parallel: int, notify: Notify) -> None:
    for name in dict.fromkeys(models):
        model = settings.model_named(name)
        if real := model.server_token_bytes(tensor_parallel):
            notify(
                f"--tensor-parallel leaves {model.token_bytes // tensor_parallel:,} bytes a token, as in mlpstorage. "
                f"A real server divides {name} only by its KV heads, so each GPU would keep {real:,}."
            )


def _workload(options: KvOptions) -> KvWorkload:
    closed = settings.closed()
    own = not options.option and bool(options.model or options.num_users)
    bases = [_OWN_SETTING] if own else [each for each in closed.settings if options.option in (None, str(each.option))]
    given = {
        "model": options.model,
        "users": options.num_users,
        "ram_bytes": options.cpu_mem_gb,
        "allocations": options.max_concurrent_allocs,
    }
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    workload = KvWorkload(
        settings=tuple(replace(base, **changes) for base in bases),
        trials=options.trials or (1 if own or options.mixing else closed.trials),
        duration_s=options.duration or (_OWN_DURATION_S if own else closed.duration_s),
        seed=options.seed,
        inter_option_delay_s=options.inter_option_delay,
        generation_mode=options.generation_mode,
        multi_turn=not options.disable_multi_turn,
        prefix_caching=not options.disable_prefix_caching,
        rag_documents=options.rag_num_docs * options.enable_rag,
        tensor_parallel=options.tensor_parallel,
        capacity_bytes=options.storage_capacity_gb or None,
    )
    if options.mixing and len(workload.settings) * workload.trials > 1:
        raise Refusal(
            "In a mix, a KV cache makes one trial of one setting. Give it `option` or `model`, and no `trials`."
        )
    most_users = max(setting.users for setting in workload.settings)
    if max(most_users, workload.rag_documents) > settings.MOST_USERS:
        raise Refusal(f"A rank can have at most {settings.MOST_USERS:,} users, and as many documents. Use more ranks.")
    if most_users * workload.duration_s > _MOST_USER_SECONDS:
        raise Refusal(
            f"The queue grows all through a trial, so users times seconds can be at most {_MOST_USER_SECONDS:,}. "
            "Make more --trials of a shorter --duration."
        )
    if min(map(workload.token_bytes, workload.settings)) < 2:
        raise Refusal("--tensor-parallel would leave nothing of a token. Give the number of GPUs that share the model.")
    return workload


LOAD = KvCache()
