"""summary.json, with DLIO's keys, for tools that read those. In them "GB" is GiB and "MB" is MiB."""

import os
from datetime import datetime
from statistics import fmean, pstdev
from typing import Any

from feedbench import __version__
from feedbench.engine.jobs.metrics import Metrics
from feedbench.engine.system import procfs
from feedbench.workloads.plan import CheckpointPlan, DatasetPlan, OwnPlan
from feedbench.workloads.units import GIB, MIB


def summary(plan: OwnPlan, figures: Metrics, start_unix_s: float, end_unix_s: float) -> dict[str, Any]:
    memory_gib = [(host.memory_bytes or 0) / GIB for host in plan.hosts] or [procfs.memory_bytes() / GIB]
    common = {
        "producer": f"feedbench {__version__} (not an MLPerf result)",
        "start": datetime.fromtimestamp(start_unix_s).isoformat(timespec="microseconds"),
        "end": datetime.fromtimestamp(end_unix_s).isoformat(timespec="microseconds"),
        "num_accelerators": plan.ranks,
        "num_hosts": len(memory_gib),
        "hostname": os.uname().nodename,
        "host_processor_name": os.uname().machine,
        **({} if plan.hosts else {"host_cpu_count": [os.cpu_count()]}),
        "host_memory_GB": memory_gib,
        "num_files_eval": 0,
    }
    own = _checkpointing(plan, figures) if isinstance(plan, CheckpointPlan) else _training(plan, figures)
    own["data_size_per_host_GB"] /= len(memory_gib)
    return common | own | {"potential_caching": [int(gib > own["data_size_per_host_GB"]) for gib in memory_gib]}


def _training(plan: DatasetPlan, figures: Metrics) -> dict[str, Any]:
    dataset = plan.workload.dataset
    # DLIO writes 0 for an epoch with an empty window.
    au, samples = ([epoch[name] or 0 for epoch in figures["epochs"]] for name in ("au_percent", "samples_per_s"))
    return {
        "num_files_train": dataset.num_files_train,
        "num_samples_per_file": dataset.num_samples_per_file,
        "epochs": plan.workload.train.epochs,
        "data_size_per_host_GB": dataset.num_files_train * dataset.num_samples_per_file * dataset.record_bytes / GIB,
        "metric": {
            "train_au_percentage": au,
            "train_au_meet_expectation": "success" if fmean(au) >= figures["au_threshold_percent"] else "fail",
            "train_throughput_samples_per_second": samples,
            **_spread("train_au_{}_percentage", au),
            **_spread("train_throughput_{}_samples_per_second", samples),
            **_spread("train_io_{}_MB_per_second", [rate * dataset.record_bytes / MIB for rate in samples]),
        },
    }


def _checkpointing(plan: CheckpointPlan, figures: Metrics) -> dict[str, Any]:
    gib = figures["checkpoint_bytes"] / GIB
    metric = {"checkpoint_size_GB": gib}
    for verb, name in (("save", "writes"), ("load", "reads")):
        if seconds := [each["rank0_s"] for each in figures[name]]:
            rates = [each["bytes"] / GIB / each["rank0_s"] for each in figures[name]]
            metric |= _spread(verb + "_checkpoint_duration_{}_seconds", seconds)
            metric |= _spread(verb + "_checkpoint_io_{}_GB_per_second", rates)
    return {
        "num_files_train": 8,
        "num_samples_per_file": 1,
        "epochs": 0,
        "data_size_per_host_GB": gib,
        "metric": metric,
    }


def _spread(key: str, values: list[float]) -> dict[str, float]:
    return {key.format("mean"): fmean(values), key.format("stdev"): pstdev(values)}
