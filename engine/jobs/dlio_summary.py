"""summary.json, with DLIO's keys, for tools that read those. In them "GB" is GiB and "MB" is MiB."""

import os
from datetime import datetime
from statistics import fmean, pstdev
from typing import Any, NamedTuple

from feedbench import __version__
from feedbench.engine.plan.group import Group
from feedbench.engine.system import procfs
from feedbench.workloads.units import GIB


class DlioPart(NamedTuple):
    """The part of the summary that differs between loads."""

    num_files_train: int
    num_samples_per_file: int
    epochs: int
    data_bytes: float
    metric: dict[str, Any]


def summary(group: Group, part: DlioPart, start_unix_s: float, end_unix_s: float) -> dict[str, Any]:
    memory_gib = [(host.memory_bytes or 0) / GIB for host in group.placement.hosts] or [procfs.memory_bytes() / GIB]
    per_host_gib = part.data_bytes / GIB / len(memory_gib)
    return {
        "producer": f"feedbench {__version__} (not an MLPerf result)",
        "start": datetime.fromtimestamp(start_unix_s).isoformat(timespec="microseconds"),
        "end": datetime.fromtimestamp(end_unix_s).isoformat(timespec="microseconds"),
        "num_accelerators": group.ranks,
        "num_hosts": len(memory_gib),
        "hostname": os.uname().nodename,
        "host_processor_name": os.uname().machine,
        **({} if group.placement.hosts else {"host_cpu_count": [os.cpu_count()]}),
        "host_memory_GB": memory_gib,
        "num_files_eval": 0,
        "num_files_train": part.num_files_train,
        "num_samples_per_file": part.num_samples_per_file,
        "epochs": part.epochs,
        "data_size_per_host_GB": per_host_gib,
        "metric": part.metric,
        "potential_caching": [int(gib > per_host_gib) for gib in memory_gib],
    }


def mean_and_stdev(key: str, values: list[float]) -> dict[str, float]:
    return {key.format("mean"): fmean(values), key.format("stdev"): pstdev(values)}
