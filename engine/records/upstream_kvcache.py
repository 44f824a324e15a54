"""The result folders of mlpstorage's KV cache benchmark."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from feedbench.engine.jobs.caveats import with_doubts
from feedbench.engine.jobs.kvcache.metrics import KvMetrics, OptionFigures, caveats_of_options
from feedbench.engine.jobs.metrics import one_of_each
from feedbench.engine.records.record import Record
from feedbench.engine.records.result import Result
from feedbench.workloads import catalog, units
from feedbench.workloads.errors import Refusal
from feedbench.workloads.kvcache import settings
from feedbench.workloads.kvcache.settings import KvWorkload, Setting
from feedbench.workloads.rules.facts import Facts
from feedbench.workloads.rules.verdict import judge

# Early releases of 3.0 gave the summary this name.
EARLIER_SUMMARY = "kvcache_run_summary_*.json"


class _Summary(Struct):
    run_datetime: str
    total_ranks: int
    trials_per_option: int
    options: dict[str, OptionFigures]
    host_count: int = 1
    partial_failure: bool = False
    trial_failures: Any = None


class _Arguments(Struct):
    """Outside CLOSED these apply to all three options. Inside it they are only the command line's defaults."""

    mode: str | None = None
    model: str = "tiny-1b"
    num_users: int = 100
    duration: float = 60
    cpu_mem_gb: float = 32
    max_concurrent_allocs: int | None = None
    generation_mode: settings.GenerationMode = "realistic"
    seed: int | None = None
    disable_multi_turn: bool = False
    disable_prefix_caching: bool = False
    enable_rag: bool = False
    rag_num_docs: int = 10
    cache_dir: str | None = None
    results_dir: str | None = None


def load(path: Path, metadata: dict[str, Any], same_file_system: bool | None, notices: list[str]) -> Record:
    try:
        summary = msgspec.convert(json.loads(path.read_bytes()), _Summary)
        given = msgspec.convert(metadata.get("parameters", {}) | metadata.get("args", {}), _Arguments)
        started = datetime.strptime(summary.run_datetime, "%Y%m%d_%H%M%S").timestamp()
    except (ValueError, TypeError, msgspec.ValidationError) as error:
        raise Refusal(
            f"{path.parent} is not a KV cache result of mlpstorage's ({error}). Use the run's original."
        ) from None
    # mlpstorage puts a run under a folder with its division's name.
    places = (*path.parts, *Path(str(metadata.get("result_dir", ""))).parts)
    mode = given.mode or next((part for part in reversed(places) if part in ("closed", "open", "whatif")), None)
    known = mode == "closed" or bool(mode and metadata)
    workload = _own(given) if known and mode != "closed" else settings.closed()
    made = tuple(setting for setting in workload.settings if str(setting.option) in summary.options)
    facts = Facts(
        job="kvcache",
        edition=catalog.editions()[-1],
        model=workload.settings[0].model,
        accelerator=None,
        workload=replace(workload, settings=made or workload.settings, trials=summary.trials_per_option),
        ranks=summary.total_ranks,
        host_count=summary.host_count,
        data_path=given.cache_dir,
        results_path=given.results_dir,
        separate_file_systems=None if same_file_system is None else not same_file_system,
        settings_known=known,
    )
    options, verdict = list(summary.options.values()), judge(facts)
    lost = summary.partial_failure or summary.trial_failures or any(each.partial_failure for each in options)
    idle = [each.name for each in options if not each.aggregated_avg_throughput_tokens_per_sec]
    message = f"mlpstorage completed {units.counted(len(options), 'option')}."
    if lost or idle or not options:
        message = (
            "A rank or a trial failed, and mlpstorage's figures leave it out."
            if lost
            else f"{(idle or ['The run'])[0].capitalize()} served no request."
        )
    caveats = one_of_each(caveats_of_options(options))
    status, message = with_doubts("failed" if lost or idle or not options else "completed", message, caveats)
    result = Result(
        status=status,
        message=message,
        caveats=caveats,
        run_id=path.parent.name,
        run_dir=str(path.parent),
        job="kvcache",
        division=verdict.division,
        verdict=verdict,
        metrics=KvMetrics(options=options),
    )
    title = f"KV cache, {units.counted(summary.total_ranks, 'rank')}"
    return Record(producer="mlpstorage", title=title, result=result, facts=facts, start_unix_s=started, notices=notices)


def _own(given: _Arguments) -> KvWorkload:
    def setting(closed: Setting) -> Setting:
        allocations = closed.allocations if given.max_concurrent_allocs is None else given.max_concurrent_allocs
        return Setting(closed.option, given.model, given.num_users, round(given.cpu_mem_gb * units.GIB), allocations)

    closed = settings.closed()
    return KvWorkload(
        settings=tuple(map(setting, closed.settings)),
        duration_s=given.duration,
        seed=closed.seed if given.seed is None else given.seed,
        generation_mode=given.generation_mode,
        multi_turn=not given.disable_multi_turn,
        prefix_caching=not given.disable_prefix_caching,
        rag_documents=given.rag_num_docs * given.enable_rag,
    )
