"""The figures of a run that was stopped or failed, from the last that its probes saw of it."""

from collections.abc import Iterable, Mapping, Sequence

from feedbench.engine.diagnosis.pace import cached_percent
from feedbench.engine.jobs import metrics
from feedbench.engine.jobs.metrics import Metrics
from feedbench.engine.telemetry.rank_messages import Checkpointed, Epoch
from feedbench.engine.telemetry.samples import Tick
from feedbench.engine.telemetry.snapshot import Totals
from feedbench.workloads import catalog
from feedbench.workloads.plan import CheckpointPlan, DatasetPlan, OwnPlan

Histograms = Iterable[Mapping[int, int]]


def training(
    plan: DatasetPlan, last: Tick | None, totals: Totals | None, epochs: Sequence[Sequence[Epoch]], latency: Histograms
) -> Metrics:
    figures: Metrics = dict.fromkeys(("nominal_au_percent", "samples_per_s", "read_bytes_per_s", "limited_by"))
    figures |= {name: getattr(totals, name, None) for name in ("au_percent", "overall_au_percent", "read_bytes")}
    figures |= {
        "steps": totals and totals.step,
        "au_threshold_percent": plan.au_threshold_percent,
        "demanded_bytes_per_s": plan.demanded_bytes_per_s,
        "page_cache_percent": _cached_percent(plan, last),
        "epochs": metrics.whole_epochs(plan, epochs),
        **metrics.requests("read", latency),
    }
    timed = [(rank, rank.times) for rank in (last.ranks if last else ()) if rank.times]
    if figures["steps"] and len(timed) == plan.ranks:
        figures["wall_s"] = wall_s = max(times.total_s for _, times in timed)
        figures["read_bytes_per_s"] = figures["read_bytes"] / wall_s
        if figures["au_percent"] is not None:
            uncounted, batch = catalog.edition(plan.edition).uncounted_steps, plan.workload.reader.batch_size
            figures["samples_per_s"] = sum(
                max(0, (rank.step or 0) - uncounted * (rank.epoch or 1)) * batch / times.au_total_s
                for rank, times in timed
            )
    return figures


def checkpointing(
    plan: CheckpointPlan, last: Tick | None, totals: Totals | None, times: Sequence[Sequence[Checkpointed]]
) -> Metrics:
    moved = {name: getattr(totals, name, None) for name in ("written_bytes", "read_bytes")}
    return metrics.checkpoints(plan, times) | moved | {"page_cache_percent": _cached_percent(plan, last)}


def transfer(verb: str, first: Tick | None, last: Tick | None, totals: Totals | None, latency: Histograms) -> Metrics:
    """Of datagen or verify. The rate is that since `first`, the earliest tick at which the ranks were working."""
    name, rate = "read_bytes" if verb == "read" else "written_bytes", None
    if first and last and last.elapsed_s - first.elapsed_s > 0.5:
        before, after = (sum(getattr(rank, name) or 0 for rank in tick.ranks) for tick in (first, last))
        rate = (after - before) / (last.elapsed_s - first.elapsed_s)
    return {name: getattr(totals, name, None), f"{verb}_bytes_per_s": rate, **metrics.requests(verb, latency)}


def _cached_percent(plan: OwnPlan, last: Tick | None) -> float | None:
    ranks = last.ranks if last else []
    fetched = [rank.fetched_bytes for rank in ranks if rank.fetched_bytes is not None]
    read = sum(rank.read_bytes or 0 for rank in ranks)
    return cached_percent(plan, read, sum(fetched) if len(fetched) == len(ranks) else None) if read else None
