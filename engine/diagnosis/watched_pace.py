"""Find a watched job that still moves, but is held up by a slow rank or has fallen far below its earlier rate."""

from collections import Counter
from statistics import median_high

from msgspec import UNSET

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.diagnosis.observation import Grounds, LateRank, Observation, Slowdown, TimeShares
from feedbench.engine.diagnosis.rhythm import Rhythm
from feedbench.engine.diagnosis.window import WatchedWindow
from feedbench.engine.system.time_scale import TICK_S
from feedbench.engine.telemetry.finding import subject, time_shares
from feedbench.engine.telemetry.samples import Activity
from feedbench.workloads import units
from feedbench.workloads.words import sentence

_DOING: dict[Activity, str] = {
    "data_wait": "waits for its data",
    "decoding": "decodes its data",
    "computing": "is in its own code",
}


def examine(window: WatchedWindow) -> list[Observation[Grounds]]:
    found = _straggler(window) or _slowdown(window)
    return [found] if found else []


def _straggler(window: WatchedWindow) -> Observation[Grounds] | None:
    samples = {rank: seen for rank, seen in window.rhythm.samples.items() if len(seen) >= thresholds.DECIDING_SAMPLES}
    if len(samples) < 2 or window.idle_s > window.limit_s:
        return None
    waits = {rank: seen.count("sync_wait") / len(seen) for rank, seen in samples.items()}
    # On GPUs the others' wait looks like computing, but the late rank's wait for its loader still shows.
    fed = {rank: 1 - (seen.count("data_wait") + seen.count("decoding")) / len(seen) for rank, seen in samples.items()}
    for shares in (waits, fed):
        usual = median_high(shares.values())
        if late := sorted(rank for rank, share in shares.items() if usual - share >= thresholds.APART_SHARE):
            break
    else:
        return None
    theirs = Counter(activity for rank in late for activity in samples[rank])
    others = sorted(samples.keys() - set(late))
    doing = max(_DOING, key=theirs.__getitem__)
    waiting = f", while {subject(others, 'waits', 'wait')} {100 * usual:.0f}% of the time" if shares is waits else ""
    slowed = f" {_fall(window.rhythm)}." if len(window.rhythm.slow) > 1 else ""
    return Observation(
        kind="straggler",
        severity="warning",
        summary=sentence(f"{subject(late, 'is', 'are')} the last at nearly every step{waiting}") + slowed,
        advice=f"The late rank mostly {_DOING[doing]}. Compare its files, its CPU and its host with the others'.",
        ranks=[rank.rank for rank in window.now.ranks],
        culprits=late,
        evidence=LateRank(stack_samples=sum(map(len, samples.values())), shares=_shares(theirs)),
    )


def _slowdown(window: WatchedWindow) -> Observation[Grounds] | None:
    rhythm = window.rhythm
    slow_s = sum(interval.seconds for interval in rhythm.slow)
    if len(rhythm.slow) < thresholds.SLOW_INTERVALS or slow_s < (
        thresholds.SAMPLING_PATIENCE_S if rhythm.undecided else thresholds.SLOW_S
    ):
        return None
    if window.idle_s > window.limit_s or (
        not rhythm.by_steps and len(rhythm.usual) < thresholds.LEAST_USUAL_READ_INTERVALS
    ):
        return None
    seen = Counter(activity for samples in rhythm.samples.values() for activity in samples)
    known = seen.total() >= thresholds.DECIDING_SAMPLES
    where = (
        f"Its time now goes to: {time_shares(_percent(seen))}."
        if known
        else "Without stacks, the cause cannot be told."
    )
    return Observation(
        kind="slowdown",
        # A job that reports no steps may only have gone on to work that reads less.
        severity="warning" if rhythm.by_steps else "info",
        summary=f"{_fall(rhythm)}. {where}",
        advice="If it waits for data, look at the storage and its other users. If not, look at the host's CPU.",
        ranks=[rank.rank for rank in window.now.ranks],
        evidence=Slowdown(
            slow_for_s=round(slow_s, 1),
            rates=window.span(10 * TICK_S).rates(),
            shares=_shares(seen) if known else UNSET,
        ),
    )


def _fall(rhythm: Rhythm) -> str:
    latest = list(rhythm.slow)[-10:]
    rate = sum(interval.work for interval in latest) / sum(interval.seconds for interval in latest)
    if rhythm.by_steps:
        return f"The job has slowed from {rhythm.usual_rate:.3g} to {rate:.3g} steps per second"
    return f"The job's reads have fallen from {units.rate(rhythm.usual_rate)} to {units.rate(rate)}"


def _percent(seen: Counter[Activity]) -> dict[str, float]:
    return {name: round(100 * count / seen.total(), 1) for name, count in seen.items()}


def _shares(seen: Counter[Activity]) -> TimeShares:
    return TimeShares(**{f"{name}_percent": value for name, value in _percent(seen).items()})
