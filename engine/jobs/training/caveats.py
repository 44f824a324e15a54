"""Tell when a training run's AU says more than its reads support."""

from collections.abc import Iterator
from statistics import fmean, harmonic_mean

from feedbench.engine.jobs.dataset.group import DatasetGroup
from feedbench.engine.jobs.dataset.reading import Reading
from feedbench.engine.jobs.metrics import Caveat
from feedbench.engine.jobs.training.arithmetic import RankEpochs
from feedbench.engine.jobs.training.group import TrainingGroup
from feedbench.engine.jobs.training.messages import Epoch
from feedbench.engine.jobs.training.metrics import TrainingMetrics
from feedbench.workloads import units

# AU may stand this many points above what the reads support before it counts as overstated.
_TOLERANCE_POINTS = 2
# Slow storage delivers a whole read-ahead in one burst, so a step is a pause only if it takes this many bursts.
_BURSTS = 3
_SHORTEST_PAUSE_S = 1
# A pause that is a smaller share of the run moves no figure.
_LEAST_PAUSE_SHARE = 0.005


def of_training(group: TrainingGroup, figures: TrainingMetrics, epochs: RankEpochs) -> Iterator[Caveat]:
    if not group.step_s or figures.au_percent is None:
        return
    steps, ahead, target = epochs[0][0].steps, Reading(group).steps_ahead, group.au_threshold_percent
    pauses = [max(_pause_s(group, ahead, record) for record in records) for records in zip(*epochs, strict=True)]
    overall = f"Over the epochs' whole time, AU is {units.percent(figures.overall_au_percent)}."
    if paused := sum(pauses) > _LEAST_PAUSE_SHARE * (figures.wall_s or 0):
        when = f"{units.duration(max(pauses))} in epoch {pauses.index(max(pauses)) + 1}"
        text = f"The run paused for {when}, which the official AU hides or averages away. {overall}"
        decisive = figures.au_percent >= target > (figures.overall_au_percent or 0)
        yield Caveat("interrupted", f"{text} Find the cause, and run it again.", inconclusive=decisive)
    # A pause lowers the read rate too, so only the other epochs show what the read-ahead did.
    calm = [epoch for epoch, pause_s in zip(figures.epochs, pauses, strict=True) if not (paused and pause_s)]
    if not calm:
        return
    au, nominal = (fmean(getattr(epoch, name) for epoch in calm) for name in ("au_percent", "nominal_au_percent"))
    # An ordinary mean would let quick epochs make up for a slow one.
    sustained = harmonic_mean([epoch.sustained_au_percent or 0 for epoch in calm])
    unsupported = figures.au_percent >= target > sustained
    if unsupported and nominal < target:
        text = (
            f"The client overslept its steps, which the official AU counts as compute time. The reads support an AU of "
            f"only {sustained:.0f}%. Use fewer accelerators on each host."
        )
        yield Caveat("slow-client", text, inconclusive=True)
    elif (overstated := unsupported or nominal - sustained > _TOLERANCE_POINTS) or 2 * ahead >= steps:
        shown = f"The reads support an AU of only {sustained:.0f}%, not {au:.0f}%." if overstated else overall
        text = (
            f"An epoch has {steps:,} steps, and the data for up to {min(ahead, steps):,} of them is read during the "
            f"first, which AU leaves out. {shown} "
            + ("Use a longer --duration." if group.duration_s else "Use more files, so that an epoch is longer.")
        )
        yield Caveat("short-run", text, inconclusive=unsupported)


def _pause_s(group: DatasetGroup, ahead: int, record: Epoch) -> float:
    """Return how long a rank stood still in an epoch, or 0 if its longest step was in keeping with the others."""
    if record.longest_compute_s - group.step_s > _SHORTEST_PAUSE_S:
        return record.longest_compute_s - group.step_s
    # In an epoch that the read-ahead covers, only the first step is ever long, and that is no pause.
    longest_s = max(record.longest_step_s, record.first_step_s if record.steps > 2 * ahead else 0)
    usual_s = (record.wall_s - longest_s) / (record.steps - 1)
    is_pause = longest_s - usual_s > _SHORTEST_PAUSE_S and longest_s > _BURSTS * (ahead + 1) * usual_s
    return longest_s - usual_s if is_pause else 0
