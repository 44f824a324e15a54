"""The reasons not to take a run's figures at face value, worked out from its own records."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from feedbench.engine.diagnosis import pace
from feedbench.engine.jobs.metrics import Metrics
from feedbench.engine.rank.reading import Reading
from feedbench.engine.records.result import Caveat, Result, Status
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.rank_messages import Epoch
from feedbench.workloads import units
from feedbench.workloads.plan import DatasetPlan, OwnPlan

# AU may stand this many points above what the reads support before it counts as overstated.
_TOLERANCE_POINTS = 2
# Slow storage delivers a whole read-ahead in one burst, so a step is a pause only if it takes this many bursts.
_BURSTS = 3
_SHORTEST_PAUSE_S = 1
# A pause that is a smaller share of the run moves no figure.
_LEAST_PAUSE_SHARE = 0.005


def page_cache(plan: OwnPlan, percent: float | None) -> Iterator[Caveat]:
    for found in pace.page_cache(plan, percent, []):
        yield Caveat("page-cache", f"The storage was not measured. {found.summary} {found.advice}")


def of_training(plan: DatasetPlan, figures: Metrics, epochs: Sequence[Sequence[Epoch]]) -> Iterator[Caveat]:
    """`epochs` holds each rank's records."""
    if not plan.step_s or figures["au_percent"] is None:
        return
    steps, ahead = plan.steps_per_epoch, Reading(plan).steps_ahead
    pauses = [max(_pause_s(plan, ahead, record) for record in records) for records in zip(*epochs, strict=True)]
    overall = f"Over the epochs' whole time, AU is {units.percent(figures['overall_au_percent'])}."
    if sum(pauses) > _LEAST_PAUSE_SHARE * figures["wall_s"]:
        when = f"{units.duration(max(pauses))} in epoch {pauses.index(max(pauses)) + 1}"
        yield Caveat(
            "interrupted", f"The run paused for {when}, which the official AU hides or averages away. {overall}"
        )
    # A pause lowers the read rate too, so only the other epochs show what the read-ahead did.
    calm = [epoch for epoch, pause_s in zip(figures["epochs"], pauses, strict=True) if not pause_s]
    overstated = False
    if calm:
        au, sustained = (fmean(epoch[name] for epoch in calm) for name in ("au_percent", "sustained_au_percent"))
        nominal = fmean(epoch["nominal_au_percent"] for epoch in calm)
        overstated = nominal - sustained > _TOLERANCE_POINTS or sustained < figures["au_threshold_percent"] <= nominal
    if overstated or 2 * ahead >= steps:
        shown = f"The reads support an AU of only {sustained:.0f}%, not {au:.0f}%." if overstated else overall
        yield Caveat(
            "short-run",
            f"An epoch has {steps:,} steps, and the data for up to {min(ahead, steps):,} of them is read during the "
            f"first, which AU leaves out. {shown} Use more files, so that an epoch is longer.",
        )


def of_stalls(findings: Iterable[Finding]) -> Iterator[Caveat]:
    if stalls := [found for found in findings if found.is_stall]:
        text = f"The run stalled at {units.clock(stalls[0].raised_s)} ({stalls[0].kind})"
        yield Caveat("interrupted", f"{text}, so its figures are not those of a steady run.")


def partial(status: Status, job: str) -> Caveat:
    what = "failed" if status == "failed" else "was stopped"
    unflushed = " Data that was not yet flushed counts as written." if job == "datagen" else ""
    return Caveat("partial", f"The run {what} before its end, and the figures are those up to then.{unflushed}")


def one_of_each(caveats: Iterable[Caveat]) -> list[Caveat]:
    """The first of each kind."""
    by_kind: dict[str, Caveat] = {}
    for caveat in caveats:
        by_kind.setdefault(caveat.kind, caveat)
    return list(by_kind.values())


def of_results(results: Iterable[Result]) -> list[Caveat]:
    """A figure that is taken from several runs has the doubts of each."""
    return one_of_each(caveat for result in results for caveat in result.caveats)


def _pause_s(plan: DatasetPlan, ahead: int, record: Epoch) -> float:
    """How long one rank stood still in one epoch, or 0 if its longest step was in keeping with the others."""
    if record.longest_compute_s - plan.step_s > _SHORTEST_PAUSE_S:
        return record.longest_compute_s - plan.step_s
    # In an epoch that the read-ahead covers, only the first step is ever long, and that is no pause.
    longest_s = max(record.longest_step_s, record.first_step_s if record.steps > 2 * ahead else 0)
    usual_s = (record.wall_s - longest_s) / (record.steps - 1)
    is_pause = longest_s - usual_s > _SHORTEST_PAUSE_S and longest_s > _BURSTS * (ahead + 1) * usual_s
    return longest_s - usual_s if is_pause else 0
