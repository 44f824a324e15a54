"""A run's figures, from its ranks' own records."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from msgspec.structs import asdict, replace

from feedbench.engine.diagnosis.pace import Spent, Stretch, cached_percent
from feedbench.engine.telemetry import latency
from feedbench.engine.telemetry.rank_messages import Checkpointed, Epoch, Finished
from feedbench.engine.telemetry.samples import CacheUse
from feedbench.engine.telemetry.snapshot import HostRow
from feedbench.workloads import catalog
from feedbench.workloads.plan import CheckpointPlan, DatasetPlan, OwnPlan
from feedbench.workloads.rules import facts
from feedbench.workloads.rules.facts import Facts

Metrics = dict[str, Any]

_SPLIT = ("compute_s", "io_wait_s", "sync_wait_s")
_OF_AN_EPOCH = ("au_percent", "nominal_au_percent", "sustained_au_percent", "samples_per_s")


def training(plan: DatasetPlan, epochs: Sequence[Sequence[Epoch]], finished: Sequence[Finished]) -> Metrics:
    """`epochs` holds each rank's records."""
    by_epoch = whole_epochs(plan, epochs)
    wall_s = sum(epoch["wall_s"] for epoch in by_epoch)
    read_bytes = sum(record.read_bytes for record in finished)
    means = {
        name: None if by_epoch[0][name] is None else fmean(epoch[name] for epoch in by_epoch) for name in _OF_AN_EPOCH
    }
    steps = sum(record.steps for record in epochs[0])
    return means | {
        "overall_au_percent": 100 * steps * plan.step_s / wall_s,
        "au_threshold_percent": plan.au_threshold_percent,
        "steps": steps,
        "read_bytes": read_bytes,
        "read_bytes_per_s": read_bytes / wall_s,
        "demanded_bytes_per_s": plan.demanded_bytes_per_s,
        **requests("read", (record.latency for record in finished)),
        "wall_s": wall_s,
        "epochs": by_epoch,
        "ranks": [_rank(rank, records) for rank, records in enumerate(epochs)],
    }


def whole_epochs(plan: DatasetPlan, epochs: Sequence[Sequence[Epoch]]) -> list[Metrics]:
    """Those that every rank has finished."""
    return [_epoch(plan, records) for records in zip(*epochs, strict=False)]


def stretch(plan: DatasetPlan, figures: Metrics, finished: Sequence[Finished]) -> Stretch:
    """A whole training run, in the form that the diagnosis judges a few seconds of one in."""
    spent = []
    for rank, record in zip(figures["ranks"], finished, strict=True):
        compute, io_wait, sync_wait = (rank[name] / record.wall_s for name in _SPLIT)
        spent.append(Spent(rank["rank"], compute, io_wait, sync_wait, record.readers))
    cached = cached_percent(plan, figures["read_bytes"], _fetched(finished))
    return Stretch(spent, figures["steps"], figures["au_percent"], figures["read_bytes_per_s"], cached)


def datagen(finished: Sequence[Finished]) -> Metrics:
    """The time runs until the data is on stable storage."""
    return _moved("write", sum(record.written_bytes for record in finished), finished)


def verify(finished: Sequence[Finished]) -> Metrics:
    return _moved("read", sum(record.read_bytes for record in finished), finished) | {
        "damaged_files": sum(record.problem_count for record in finished),
        "problems": sorted(problem for record in finished for problem in record.problems),
    }


def checkpointing(
    plan: CheckpointPlan, times: Sequence[Sequence[Checkpointed]], finished: Sequence[Finished]
) -> Metrics:
    """`times` holds each rank's records."""
    read = sum(record.read_bytes for record in finished)
    return checkpoints(plan, times) | {
        "written_bytes": sum(record.written_bytes for record in finished),
        "read_bytes": read,
        "page_cache_percent": cached_percent(plan, read, _fetched(finished)) if read else None,
    }


def checkpoints(plan: CheckpointPlan, times: Sequence[Sequence[Checkpointed]]) -> Metrics:
    """The rates of those that every rank has finished. DLIO times rank 0 alone, though the slowest decides."""
    figures: Metrics = {"checkpoint_bytes": plan.sharding.checkpoint_bytes}
    for verb, saving in (("write", True), ("read", False)):
        each = [
            {
                "number": records[0].number,
                "bytes": sum(record.moved_bytes for record in records),
                "rank0_s": records[0].seconds,
                "slowest_s": max(record.seconds for record in records),
            }
            for records in zip(*times, strict=False)
            if records[0].saving == saving
        ]
        figures[f"{verb}s"] = each
        for prefix, clock in (("", "rank0_s"), ("slowest_", "slowest_s")):
            figures[f"{prefix}{verb}_bytes_per_s"] = fmean(one["bytes"] / one[clock] for one in each) if each else None
    return figures


def cache(plan: OwnPlan, use: CacheUse, consumed_bytes: int | None, hosts: list[HostRow]) -> Metrics:
    """What it holds is that of the fullest host."""
    scan = max((host.cache for host in hosts if host.cache), key=lambda scan: scan.used_bytes, default=None)
    held = {name: getattr(scan, name, None) for name in ("used_bytes", "pinned_bytes", "shards", "pinned_shards")}
    return (
        asdict(use)
        | held
        | {"hit_percent": use.hit_percent, "consumed_bytes": consumed_bytes, "limit_bytes": plan.cache_bytes}
    )


def facts_after(plan: OwnPlan, figures: Metrics, finished: bool) -> Facts:
    """What the rules ask about, now that the run has shown its AU and whether caches could be dropped."""
    drops = figures.get("cache_drops")
    cleared = bool(drops) and all(not host["error"] for host in drops or ())
    au_percent = figures.get("au_percent") if finished else None
    return replace(facts.of_plan(plan), au_percent=au_percent, caches_cleared=cleared)


def _epoch(plan: DatasetPlan, records: Sequence[Epoch]) -> Metrics:
    """The official arithmetic: AU is the mean over ranks, and samples/s the sum."""
    steps, workload = records[0].steps, plan.workload
    official: Metrics = dict.fromkeys(_OF_AN_EPOCH)
    if steps > 1:
        nominal_s = (steps - 1) * workload.train.computation_time
        samples = (steps - catalog.edition(plan.edition).uncounted_steps) * workload.reader.batch_size
        # All of an epoch's data came in this time, so storage can deliver at least that rate however long it lasts.
        reading_s = max(steps * plan.step_s, *(record.reading_s for record in records))
        official = {
            "sustained_au_percent": 100 * steps * plan.step_s / reading_s if plan.step_s else 0.0,
            "au_percent": 100 * fmean(record.window_compute_s / record.window_s for record in records),
            "nominal_au_percent": 100 * fmean(nominal_s / record.window_s for record in records),
            "samples_per_s": sum(samples / record.window_s for record in records),
        }
    return {
        "epoch": records[0].epoch,
        **official,
        "read_bytes": sum(record.read_bytes for record in records),
        "wall_s": max(record.wall_s for record in records),
    }


def _rank(rank: int, records: Sequence[Epoch]) -> Metrics:
    split = {name: sum(getattr(record, name) for record in records) for name in _SPLIT}
    overhead_s = max(0, sum(record.wall_s for record in records) - sum(split.values()))
    return {"rank": rank, **split, "overhead_s": overhead_s, "read_bytes": sum(r.read_bytes for r in records)}


def _moved(verb: str, count: int, finished: Sequence[Finished]) -> Metrics:
    wall_s = max(record.wall_s for record in finished)
    return {
        "read_bytes" if verb == "read" else "written_bytes": count,
        f"{verb}_bytes_per_s": count / wall_s if count else None,
        "files": sum(record.files for record in finished),
        **requests(verb, (record.latency for record in finished)),
        "wall_s": wall_s,
    }


def _fetched(finished: Sequence[Finished]) -> int | None:
    known = [record.fetched_bytes for record in finished if record.fetched_bytes is not None]
    return sum(known) if len(known) == len(finished) else None


def requests(verb: str, histograms: Iterable[Mapping[int, int]]) -> Metrics:
    merged: Counter[int] = Counter()
    for histogram in histograms:
        merged.update(histogram)
    return {f"{verb}_requests": merged.total(), f"{verb}_latency_s": latency.percentiles(merged)}
