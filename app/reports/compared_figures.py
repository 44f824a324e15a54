"""The figures by which a run or a sequence is compared with another, each under a name that ends in its unit."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import msgspec

from feedbench.engine.jobs.datasheet import metrics as sheet
from feedbench.engine.jobs.metrics import Metrics, Percentiles, Status
from feedbench.engine.records.record import Record
from feedbench.engine.records.sequence import SweepPoint
from feedbench.workloads import params

# It divides a sweep's point, or a mix's group, from the name of its figure.
AT_POINT = ": "
_RATES = (
    "read_bytes_per_s",
    "write_bytes_per_s",
    "samples_per_s",
    "tokens_per_s",
    "read_iops",
    "creates_per_s",
    "stats_per_s",
    "deletes_per_s",
    "operations_per_s",
)
# With fewer requests than this, the 99th percentile is the one slowest request.
_REQUESTS_FOR_A_P99 = 100


class Figures(NamedTuple):
    values: dict[str, Any]
    # The latencies that are steady enough to be gated, each with its range over the runs. That is 0 for a single run.
    latency_spreads: dict[str, float]


def is_rate(name: str) -> bool:
    """Say whether this is a headline figure of which more is better."""
    name = name.rpartition(AT_POINT)[2]
    return name.endswith(_RATES) or name == "au_percent" or name.startswith("max_accelerators")


def figures_of(record: Record) -> Figures:
    result, found = record.result, _of_one_run(record.result.metrics)
    if record.repeats:
        found = _of_repeats([_of_one_run(run.metrics) for run in record.repeats])
    if record.group:
        sequence, whole = record.group
        if sequence.spreads:
            # A series leaves its warm-up out.
            counted = whole.runs[-max(spread.runs for spread in sequence.spreads.values()) :]
            means = _of_repeats([_of_one_run(run.metrics) for run in counted])
            found = Figures(means.values | found.values, means.latency_spreads)
        for point in whole.points or ():
            if isinstance(point, SweepPoint):
                where = ", ".join(f"{key}={params.text(value)}" for key, value in sorted(point.values.items()))
                _add_part(found, where, point.status, point.metrics)
        for name, group in (whole.groups or {}).items():
            _add_part(found, name, group.status, group.metrics or Metrics())
            found.values[f"{name}{AT_POINT}slowdown_percent"] = group.slowdown_percent
        if qualified := sequence.qualification:
            found.values.update(sheet.by_name(qualified.data_sheet))
        if sequence.max_accelerators is not None:
            found.values["max_accelerators"] = sequence.max_accelerators
    verdict = {"status": result.status, "division": result.division}
    return found._replace(values=verdict | found.values | {"limit": result.conclusion and result.conclusion.limit})


def _of_one_run(metrics: Metrics) -> Figures:
    fields = msgspec.to_builtins(metrics)
    values = {name: value for name, value in fields.items() if not isinstance(value, list | dict)} | metrics.by_name()
    for name, percentiles in fields.items():
        if name.endswith("_latency_s"):
            values.pop(name, None)
            values |= {f"{name.removesuffix('_s')}_{share}_s": each for share, each in (percentiles or {}).items()}
    gated = [name for name in values if name.endswith("_p95_s")]
    for name, percentiles, count in _latencies(metrics):
        values |= {f"{name}_{share}_s": percentiles[share] for share in ("p50", "p99")}
        gated += [f"{name}_p50_s", *[f"{name}_p99_s"] * (count >= _REQUESTS_FOR_A_P99)]
    return Figures(values, dict.fromkeys(gated, 0))


def _latencies(metrics: Metrics) -> Iterator[tuple[str, Percentiles, float]]:
    """Yield each kind of wait for the storage, with its percentiles and how often it was measured."""
    for name, operation in (metrics.operations or {}).items():
        # A close waits for the storage only where it flushes, and then the write rate shows it.
        if operation.latency_s and name != "close":
            yield f"{name}_operation", operation.latency_s, operation.count
    if loading := getattr(metrics, "load_latency_s", None):
        yield "load_latency", loading, metrics.figure("requests") or 0


def _of_repeats(runs: Sequence[Figures]) -> Figures:
    by_name = {name: [run.values.get(name, "") for run in runs] for name in runs[0].values}
    measured = {name: values for name, values in by_name.items() if all(type(one) in (int, float) for one in values)}
    gated = (name for name in measured if all(name in run.latency_spreads for run in runs))
    return Figures(
        {name: fmean(values) for name, values in measured.items()},
        {name: max(measured[name]) - min(measured[name]) for name in gated},
    )


def _add_part(found: Figures, part: str, status: Status, metrics: Metrics) -> None:
    where, own = part + AT_POINT, _of_one_run(metrics)
    found.values[f"{where}status"] = status
    found.values.update(
        {where + name: value for name, value in own.values.items() if is_rate(name) or name in own.latency_spreads}
    )
    found.latency_spreads.update({where + name: spread for name, spread in own.latency_spreads.items()})
