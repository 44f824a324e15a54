"""The KV cache benchmark as a kind of job."""

from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from feedbench.engine.jobs.kind import (
    PREVIEW_SUMMARY,
    PROCESSES,
    RUNNING,
    SIZING,
    Draft,
    JobCommand,
    JobKind,
    OfficialWords,
    SizeAnswer,
)
from feedbench.engine.jobs.kvcache.metrics import KvMetrics
from feedbench.engine.jobs.kvcache.plan import EntryPlan, KvPlan
from feedbench.engine.jobs.metrics import Metrics, Row
from feedbench.engine.options.run_options import Notify, RunOptions
from feedbench.engine.storage import backend_of
from feedbench.workloads import catalog, params, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.kvcache import settings, users
from feedbench.workloads.kvcache.settings import KvWorkload, Setting

if TYPE_CHECKING:
    from feedbench.engine.jobs.collector import Collector
    from feedbench.engine.jobs.form import Form
    from feedbench.engine.jobs.preflight import Preflight

WithEntries = TypeVar("WithEntries", bound=EntryPlan)
_OWN = ("kv", "kv-run", "timed")
# What --model or --num-users starts from.
_OWN_SETTING, _OWN_DURATION_S = Setting(None, "tiny-1b", 100, 0, 16), 60
# The queue is unbounded, and grows by about 60 KB a second for each 200 users.
_MOST_USER_SECONDS = 1_000_000
_MANY_USERS = 1000


class EntryKind(JobKind[WithEntries]):
    folder_option = "cache-dir"
    ranks_follow_hosts = True
    unused_options: tuple[str, ...] = (
        "workload_file",
        "accelerator_type",
        "data_dir",
        "checkpoint_folder",
        "params",
        "series",
    )

    def models(self) -> list[str]:
        return settings.models()

    def folder_of(self, options: RunOptions) -> str | None:
        # `doctor` has only training's flag of that name.
        return options.kv_folder or (str(options.cache_dir) if options.cache_dir else None)

    def common_fields(self, options: RunOptions, default_ranks: int) -> dict[str, Any]:
        given = {
            "--params": options.params,
            "--workload-file": options.workload_file,
            "--data-dir": options.data_dir and not self.folder_of(options),
        }
        if unused := [flag for flag, value in given.items() if value]:
            raise Refusal(
                f"A KV cache job takes no {unused[0]}. Its folder is --cache-dir, and its settings are flags."
            )
        folder = self.folder_of(options) or "CACHE_DIR"
        if options.o_direct and not backend_of(folder).has_direct_io:
            raise Refusal(f"{folder} is object storage. Leave out --o-direct.")
        edition = options.edition or catalog.editions()[-1]
        return {
            "edition": edition,
            "ranks": options.ranks or default_ranks,
            "folder": folder,
            "direct": options.o_direct,
            # That is a part of the load, under the rules too.
            "evicts": True,
        }


class KvCache(EntryKind[KvPlan]):
    name = "kvcache"
    commands = (
        JobCommand("kvcache", "datasize", "the space that a run takes", PROCESSES, (*SIZING, *_OWN, "kv-size"), "size"),
        JobCommand("kvcache", "run", "run the KV cache benchmark", PROCESSES, (*RUNNING, *_OWN)),
        JobCommand("kvcache", "configview", PREVIEW_SUMMARY, PROCESSES, (*RUNNING, *_OWN), "preview"),
    )
    check_names = ("entries",)

    def draft(self, options: RunOptions, default_ranks: int, notify: Notify) -> Draft:
        workload = _workload(options)
        tell_of_division([setting.model for setting in workload.settings], workload.tensor_parallel, notify)
        plan = KvPlan(model=workload.settings[0].model, workload=workload, **self.common_fields(options, default_ranks))
        return Draft(plan, [], has_folder=bool(self.folder_of(options)))

    def preflight(self) -> "Preflight[KvPlan]":
        from feedbench.engine.jobs.kvcache.preflight import KvPreflight

        return KvPreflight()

    def collector(self, plan: KvPlan) -> "Collector[KvPlan]":
        from feedbench.engine.jobs.kvcache.collector import KvCollector

        return KvCollector(plan)

    def metrics_type(self) -> type[Metrics]:
        return KvMetrics

    def form(self) -> "Form[KvPlan]":
        from feedbench.engine.jobs.kvcache.form import KvForm

        return KvForm(self)

    def size(self, drafted: Draft, options: RunOptions, notify: Notify) -> SizeAnswer:
        from feedbench.engine.jobs.kvcache.size import space_taken

        if (options.num_users or 0) > _MANY_USERS:
            notify("Simulating a trial of so many users may take a minute.")
        return space_taken(drafted, options.bandwidth)

    def plan_rows(self, plan: KvPlan) -> list[Row]:
        rows = [("whole run", plan.length)]
        for setting in plan.workload.settings:
            drawn = users.population(setting.users, plan.workload.seed)
            classes = f"{drawn.interactive} interactive, {drawn.responsive} responsive and {drawn.batch} batch users"
            contexts = f"{drawn.context_tokens_min:,} to {drawn.context_tokens_max:,} tokens of context"
            rows += [(setting.name, setting.described), ("  rank 0 has", f"{classes}, with {contexts}")]
        return rows

    def plan_fields(self, plan: KvPlan) -> dict[str, Any]:
        drawn = [users.population(setting.users, plan.workload.seed) for setting in plan.workload.settings]
        return {"population": drawn[0], "populations": drawn}

    def pinned_settings(self, plan: KvPlan) -> dict[str, str]:
        # Naming the model would turn the three options into one setting.
        return {"model": plan.options.get("model", ""), "cache-dir": plan.folder}

    def official_words(self, plan: KvPlan, storage: str, memory: list[str]) -> OfficialWords | None:
        words, workload = (
            ["kvcache", "run", "--cache-dir", plan.folder, "--num-processes", str(plan.ranks)],
            plan.workload,
        )
        if workload == settings.closed():
            return OfficialWords(words, {}) if plan.mode in (None, "closed") else None
        # Outside CLOSED, mlpstorage gives all three of its options the one setting that its flags make.
        setting, *others = workload.settings
        if (
            others
            or workload.tensor_parallel > 1
            or workload.capacity_bytes
            or not settings.model_named(setting.model).official
        ):
            return None
        flags = {
            "model": setting.model,
            "num-users": setting.users,
            "duration": max(1, round(workload.duration_s)),
            "gpu-mem-gb": 0,
            "cpu-mem-gb": setting.ram_bytes / units.GIB,
            "max-concurrent-allocs": setting.allocations,
            "generation-mode": workload.generation_mode,
            "seed": workload.seed,
            "trials": workload.trials,
        }
        words += [word for name, value in flags.items() for word in (f"--{name}", params.text(value))]
        if workload.inter_option_delay_s != settings.closed().inter_option_delay_s:
            words += ["--inter-option-delay", str(round(workload.inter_option_delay_s))]
        words += ["--disable-multi-turn"] * (not workload.multi_turn)
        words += ["--disable-prefix-caching"] * (not workload.prefix_caching)
        words += ["--enable-rag", "--rag-num-docs", str(workload.rag_documents)] * bool(workload.rag_documents)
        return OfficialWords(words, {})


def tell_of_division(models: list[str], tensor_parallel: int, notify: Notify) -> None:
    for name in dict.fromkeys(models):
        model = settings.model_named(name)
        if real := model.server_token_bytes(tensor_parallel):
            notify(
                f"--tensor-parallel leaves {model.token_bytes // tensor_parallel:,} bytes a token, as in mlpstorage. "
                f"A real server divides {name} only by its KV heads, so each GPU would keep {real:,}."
            )


def _workload(options: RunOptions) -> KvWorkload:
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
        trials=options.trials or (1 if own else closed.trials),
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


KIND = KvCache()
