"""Run folders that mlpstorage wrote, with or without their metadata file, and those of DLIO on its own."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from feedbench.engine.jobs.metrics import Metrics, Status, au_sentence
from feedbench.engine.records import upstream_kvcache
from feedbench.engine.records.record import Record
from feedbench.engine.records.result import Result
from feedbench.engine.records.upstream_metrics import DlioCheckpointMetrics, DlioEpoch, DlioTrainingMetrics
from feedbench.engine.system import secrets
from feedbench.workloads import catalog, dlio, params, yaml_file
from feedbench.workloads.checkpoint import Checkpointing
from feedbench.workloads.errors import Refusal
from feedbench.workloads.rules.facts import Facts, Unofficial
from feedbench.workloads.rules.verdict import judge
from feedbench.workloads.units import GIB, MIB

SUMMARY = "summary.json"
_FIRST_3_0_YEAR = 2026
# Each tool has Hydra keep the run's settings in a folder of another name.
_PRODUCERS = {"dlio_config": "mlpstorage", "configs": "MLPerf Storage 1.0", ".hydra": "DLIO"}


class _Metric(Struct):
    train_au_percentage: list[float] = []
    train_throughput_samples_per_second: list[float] = []
    train_au_mean_percentage: float | None = None
    train_throughput_mean_samples_per_second: float | None = None
    train_io_mean_MB_per_second: float | None = None
    train_au_meet_expectation: str | None = None
    checkpoint_size_GB: float | None = None
    save_checkpoint_io_mean_GB_per_second: float | None = None
    load_checkpoint_io_mean_GB_per_second: float | None = None


class _Summary(Struct):
    start: datetime
    num_accelerators: int
    metric: _Metric
    end: datetime | None = None
    num_hosts: int = 1
    host_memory_GB: list[float] = []
    host_cpu_count: list[int] = []
    host_cpuinfo: dict[str, Any] = {}


def summary_in(folder: Path) -> Path | None:
    return (
        folder / SUMMARY if (folder / SUMMARY).exists() else next(folder.glob(upstream_kvcache.EARLIER_SUMMARY), None)
    )


def load(folder: Path) -> Record:
    notices: list[str] = []
    metadata = _side_file(next(folder.glob("*_metadata.json"), None), notices)
    same = _side_file(folder / "fs_separation.json", notices).get("same_filesystem")
    if (path := summary_in(folder)) and b'"trials_per_option"' in path.read_bytes():
        return upstream_kvcache.load(path, metadata, same, notices)
    try:
        # Through the standard library, which takes the NaN that DLIO can write.
        summary = msgspec.convert(json.loads((folder / SUMMARY).read_bytes()), _Summary)
    except (ValueError, msgspec.ValidationError) as error:
        raise Refusal(f"{folder / SUMMARY} is not one of DLIO's ({error}). Use the run's original.") from None
    args = _mapping(metadata.get("args"))
    settings = next((folder / name for name in _PRODUCERS if (folder / name / "config.yaml").exists()), None)
    producer = "mlpstorage" if metadata or not settings else _PRODUCERS[settings.name]
    file = dlio.load(settings / "config.yaml", to_run=False) if settings else _workload_in(metadata, folder)
    workload = file.workload
    if is_checkpoint := isinstance(workload, Checkpointing):
        workload = dlio.on_processes(workload, file.given.values, max(1, summary.num_accelerators))
    accelerator = metadata.get("accelerator") or args.get("accelerator_type") or file.accelerator
    accelerator = str(accelerator) if accelerator else None
    # Several hosts may be added into the first entries, and the rest be 0. Only the sum is sound.
    sizes = [round(gib * GIB) for gib in summary.host_memory_GB]
    hosts = _host_count(metadata, args) or max(1, summary.num_hosts)
    overrides = _mapping(metadata.get("override_parameters") or metadata.get("params_dict"))
    given = dlio.sort(type(workload), _texts(overrides) or _hydra_overrides(settings), to_run=False)
    # A format that we do not have, say, which `workload` therefore does not show.
    unread = {key: text for key, text in file.given.unsupported.items() if key in params.keys(type(workload))}
    facts = Facts(
        job="checkpointing" if is_checkpoint else "training",
        edition=_edition(metadata, file.model, accelerator, summary),
        model=file.model,
        accelerator=accelerator,
        workload=workload,
        other_keys=secrets.redact_values(given.ignored | unread),
        odirect_parameter=str(overrides.get("reader.odirect")).lower() == "true",
        unofficial=None
        if producer == "mlpstorage"
        else Unofficial(f"a run of {producer} cannot be submitted in this edition", "Make it with mlpstorage."),
        ranks=summary.num_accelerators,
        host_count=hosts,
        memory_bytes=sum(sizes) * hosts // max(1, summary.num_hosts) or None,
        host_memory_bytes=sizes if len(sizes) == hosts and all(sizes) else None,
        data_path=file.given.ignored.get(dlio.FOLDER_KEYS[type(file.workload)]),
        results_path=args.get("results_dir"),
        separate_file_systems=None if same is None else not same,
        au_percent=None if is_checkpoint else summary.metric.train_au_mean_percentage,
    )
    status, message = _status(summary.metric, is_checkpoint, producer)
    verdict = judge(facts)
    result = Result(
        status=status,
        message=message,
        run_id=folder.name,
        run_dir=str(folder),
        job=facts.job,
        division=verdict.division,
        verdict=verdict,
        metrics=_checkpoint_figures(summary.metric) if is_checkpoint else _training_figures(summary.metric),
    )
    start, end = summary.start.timestamp(), summary.end.timestamp() if summary.end else None
    title = (
        f"{file.model} checkpoints, {facts.ranks} ranks"
        if is_checkpoint
        else f"{file.model} on {facts.ranks} x {accelerator or 'an unknown accelerator'}"
    )
    return Record(
        producer=producer,
        title=title,
        result=result,
        facts=facts,
        start_unix_s=start,
        end_unix_s=end,
        invoked_unix_s=_time(metadata.get("invocation_start_time")),
        returned_unix_s=_time(metadata.get("invocation_end_time")),
        notices=notices,
        host_facts={
            "cpu": [str(name).strip() for name in [summary.host_cpuinfo.get("model name")] if name],
            "cores": summary.host_cpu_count if all(summary.host_cpu_count) else [],
            "memory_bytes": facts.host_memory_bytes or [],
        },
    )


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _texts(overrides: dict[str, Any]) -> dict[str, str]:
    return {key: str(value) for key, value in overrides.items()}


def _time(text: Any) -> float | None:
    try:
        return datetime.fromisoformat(text).timestamp()
    except (TypeError, ValueError):
        return None


def _host_count(metadata: dict[str, Any], args: dict[str, Any]) -> int | None:
    """Count the hosts as mlpstorage does, which started them. DLIO miscounts them under some MPI releases."""
    system = _mapping(metadata.get("system_info"))
    counted = None if system.get("collection_method") == "local_fallback" else system.get("num_hosts")
    if isinstance(counted, int) and counted > 0:
        return counted
    listed = args.get("hosts") if isinstance(args.get("hosts"), list) else None
    return len({name.rpartition(":")[0] or name for word in listed or () for name in str(word).split(",")}) or None


def _side_file(path: Path | None, notices: list[str]) -> dict[str, Any]:
    """Read a file beside the summary. In the published results, large ones were replaced by a line of text."""
    if not path or not path.exists():
        return {}
    try:
        return _mapping(json.loads(path.read_bytes()))
    except ValueError:
        notices.append(f"{path} is not JSON, and was left out.")
        return {}


def _workload_in(metadata: dict[str, Any], folder: Path) -> dlio.File:
    if tree := _mapping(metadata.get("parameters") or metadata.get("combined_params")):
        flat = {key: value for key, value in yaml_file.flatten(tree, folder).items() if value is not None}
        return dlio.from_keys(flat, to_run=False)
    places = ", ".join(f"{name}/" for name in _PRODUCERS)
    raise Refusal(
        f"{folder} has no metadata file, and no config.yaml in {places}. Without one its workload is unknown."
    )


def _edition(metadata: dict[str, Any], model: str, accelerator: str | None, summary: _Summary) -> str:
    if "combined_params" in metadata or "parameters" in metadata:
        return "3.0" if "parameters" in metadata else "2.0"
    admitting = [name for name in catalog.editions() if catalog.edition(name).admits(model, accelerator or "")]
    return admitting[-1] if admitting else "3.0" if summary.start.year >= _FIRST_3_0_YEAR else "2.0"


def _hydra_overrides(settings: Path | None) -> dict[str, str]:
    path = settings and settings / "overrides.yaml"
    lines = path.read_text(errors="replace").splitlines() if path and path.exists() else []
    words = (line.removeprefix("- ").strip("'\" ") for line in lines)
    return params.split(word for word in words if word.startswith("++workload.") and "=" in word)


def _status(metric: _Metric, is_checkpoint: bool, producer: str) -> tuple[Status, str]:
    if is_checkpoint and metric.checkpoint_size_GB:
        return "completed", f"{producer} completed its checkpoints."
    if (au := metric.train_au_mean_percentage) is None:
        return "failed", "summary.json holds no figures."
    if metric.train_au_meet_expectation is None:
        return "completed", f"AU is {au:.2f}%. summary.json does not say whether that meets its target."
    met = metric.train_au_meet_expectation == "success"
    return "passed" if met else "below-threshold", au_sentence(au, None, met)


def _scaled(value: float | None, unit: int) -> float | None:
    return None if value is None else value * unit


def _training_figures(metric: _Metric) -> Metrics:
    by_epoch = enumerate(zip(metric.train_au_percentage, metric.train_throughput_samples_per_second, strict=False), 1)
    return DlioTrainingMetrics(
        au_percent=metric.train_au_mean_percentage,
        samples_per_s=metric.train_throughput_mean_samples_per_second,
        nominal_read_bytes_per_s=_scaled(metric.train_io_mean_MB_per_second, MIB),
        epochs=[DlioEpoch(epoch, au, rate) for epoch, (au, rate) in by_epoch],
    )


def _checkpoint_figures(metric: _Metric) -> Metrics:
    size = _scaled(metric.checkpoint_size_GB, GIB)
    return DlioCheckpointMetrics(
        checkpoint_bytes=None if size is None else round(size),
        write_bytes_per_s=_scaled(metric.save_checkpoint_io_mean_GB_per_second, GIB),
        read_bytes_per_s=_scaled(metric.load_checkpoint_io_mean_GB_per_second, GIB),
    )
