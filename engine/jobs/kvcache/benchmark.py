"""mlpstorage's command for the KV cache benchmark."""

from typing import Any

from feedbench.engine.jobs.benchmark import Benchmark, OfficialWords
from feedbench.engine.jobs.kvcache.group import KvGroup
from feedbench.workloads import params, units
from feedbench.workloads.kvcache import settings, users


class KvBenchmark(Benchmark[KvGroup]):
    def preview_fields(self, group: KvGroup) -> dict[str, Any]:
        drawn = [users.population(setting.users, group.workload.seed) for setting in group.workload.settings]
        return {"population": drawn[0], "populations": drawn}

    def pinned_settings(self, group: KvGroup) -> dict[str, str]:
        # Naming the model would turn the three options into one setting.
        return {"model": group.options.get("model", ""), "cache-dir": group.folder}

    def official_words(self, group: KvGroup, storage: str) -> OfficialWords | None:
        words, workload = (
            ["kvcache", "run", "--cache-dir", group.folder, "--num-processes", str(group.ranks)],
            group.workload,
        )
        if workload == settings.closed():
            return OfficialWords(words, {}) if group.submission.mode in (None, "closed") else None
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


BENCHMARK = KvBenchmark()
