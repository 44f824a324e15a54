"""Work out a training run's figures from its ranks' own records."""

from collections.abc import Sequence
from statistics import fmean

from feedbench.engine.diagnosis.laggards import Spent
from feedbench.engine.diagnosis.stretch import Stretch, share_of_target
from feedbench.engine.jobs.collector import LastSeen
from feedbench.engine.jobs.metrics import merged_requests
from feedbench.engine.jobs.training.group import TrainingGroup
from feedbench.engine.jobs.training.messages import Epoch
from feedbench.engine.jobs.training.metrics import EpochFigures, RankFigures, TrainingMetrics
from feedbench.engine.telemetry.rank_messages import Finished
from feedbench.workloads import catalog

_OF_AN_EPOCH = ("au_percent", "nominal_au_percent", "sustained_au_percent", "samples_per_s")
# Each rank's epochs, in the order of the ranks.
RankEpochs = Sequence[Sequence[Epoch]]


def whole_run(group: TrainingGroup, epochs: RankEpochs, finished: Sequence[Finished]) -> TrainingMetrics:
    by_epoch = whole_epochs(group, epochs)
    wall_s = sum(epoch.wall_s for epoch in by_epoch)
    read_bytes = sum(record.read_bytes for record in finished)
    steps = sum(record.steps for record in epochs[0])
    requests, latency_s = merged_requests(record.latency for record in finished)
    figures = TrainingMetrics(
        overall_au_percent=None if group.flat_out else 100 * steps * group.step_s / wall_s,
        au_threshold_percent=None if group.flat_out else group.au_threshold_percent,
        steps=steps,
        read_bytes=read_bytes,
        read_bytes_per_s=read_bytes / wall_s,
        demanded_bytes_per_s=group.demanded_bytes_per_s,
        read_requests=requests,
        read_latency_s=latency_s,
        wall_s=wall_s,
        epochs=by_epoch,
        ranks=[_rank(rank, records) for rank, records in enumerate(epochs)],
    )
    for name in _OF_AN_EPOCH:
        if getattr(by_epoch[0], name) is not None:
            setattr(figures, name, fmean(getattr(epoch, name) for epoch in by_epoch))
    return figures


def so_far(group: TrainingGroup, epochs: RankEpochs, seen: LastSeen) -> TrainingMetrics:
    """Return the figures of a run that was stopped or failed."""
    requests, latency_s = merged_requests(seen.latency)
    figures = TrainingMetrics(
        au_percent=seen.total("au_percent"),
        overall_au_percent=seen.total("overall_au_percent"),
        au_threshold_percent=None if group.flat_out else group.au_threshold_percent,
        steps=seen.total("step"),
        read_bytes=seen.total("read_bytes"),
        demanded_bytes_per_s=group.demanded_bytes_per_s,
        read_requests=requests,
        read_latency_s=latency_s,
        epochs=whole_epochs(group, epochs),
    )
    # A rank that ended in its first step has timed nothing.
    timed = [(rank, rank.times) for rank in (seen.last.ranks if seen.last else ()) if rank.times and rank.times.total_s]
    if figures.read_bytes and len(timed) == group.ranks:
        figures.wall_s = max(times.total_s for _, times in timed)
        figures.read_bytes_per_s = (figures.read_bytes or 0) / figures.wall_s
        if figures.au_percent is not None and all(times.au_total_s for _, times in timed):
            uncounted, batch = (
                catalog.edition(group.submission.edition).uncounted_steps,
                group.workload.reader.batch_size,
            )
            figures.samples_per_s = sum(
                max(0, (rank.step or 0) - uncounted * (rank.epoch or 1)) * batch / times.au_total_s
                for rank, times in timed
            )
    return figures


def whole_epochs(group: TrainingGroup, epochs: RankEpochs) -> list[EpochFigures]:
    """Return the figures of the epochs that every rank has finished."""
    return [_epoch(group, records) for records in zip(*epochs, strict=False)]


def stretch(group: TrainingGroup, figures: TrainingMetrics, finished: Sequence[Finished]) -> Stretch:
    """Put a whole run in the form in which the diagnosis judges a few seconds of one."""
    spent = []
    for rank, record in zip(figures.ranks, finished, strict=True):
        parts = (rank.compute_s, rank.io_wait_s, rank.sync_wait_s, record.cpu_s or 0, record.read_bytes)
        compute, io_wait, sync_wait, cpu, rate = (part / record.wall_s for part in parts)
        spent.append(Spent(rank.rank, compute, io_wait, sync_wait, record.readers, cpu, rate))
    return Stretch(
        figures.wall_s or finished[0].wall_s,
        spent,
        steps=figures.steps or 0,
        au_percent=figures.au_percent,
        target_share=share_of_target(group, figures.au_percent),
    )


def _epoch(group: TrainingGroup, records: Sequence[Epoch]) -> EpochFigures:
    """Follow the official arithmetic: AU is the mean over the ranks, and samples/s is their sum."""
    steps = records[0].steps
    figures = EpochFigures(
        epoch=records[0].epoch,
        read_bytes=sum(record.read_bytes for record in records),
        wall_s=max(record.wall_s for record in records),
    )
    if group.flat_out:
        figures.samples_per_s = len(records) * steps * group.workload.reader.batch_size / figures.wall_s
    elif steps > 1:
        samples = (steps - catalog.edition(group.submission.edition).uncounted_steps) * group.workload.reader.batch_size
        # All of an epoch's data came in this time, so storage can deliver at least that rate however long it lasts.
        reading_s = max(steps * group.step_s, *(record.reading_s for record in records))
        figures.sustained_au_percent = 100 * steps * group.step_s / reading_s if group.step_s else 0.0
        figures.au_percent = 100 * fmean(record.window_compute_s / record.window_s for record in records)
        figures.nominal_au_percent = 100 * fmean((steps - 1) * group.step_s / record.window_s for record in records)
        figures.samples_per_s = sum(samples / record.window_s for record in records)
    return figures


def _rank(rank: int, records: Sequence[Epoch]) -> RankFigures:
    compute, io_wait, sync_wait = (
        sum(getattr(r, name) for r in records) for name in ("compute_s", "io_wait_s", "sync_wait_s")
    )
    overhead_s = max(0, sum(record.wall_s for record in records) - compute - io_wait - sync_wait)
    return RankFigures(rank, compute, io_wait, sync_wait, overhead_s, sum(record.read_bytes for record in records))
