"""Find a watched job that still moves, but is held up by a slow rank or its data, or has slowed down."""

from collections import Counter
from statistics import median_high

from msgspec import UNSET

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.diagnosis.observation import Grounds, LateRank, Observation, Slowdown, TimeShares
from feedbench.engine.diagnosis.rhythm import Rhythm
from feedbench.engine.diagnosis.window import WatchedWindow
from feedbench.engine.system.time_scale import TICK_S
from feedbench.engine.telemetry import waits
from feedbench.engine.telemetry.finding import subject, time_shares
from feedbench.engine.telemetry.samples import Activity
from feedbench.engine.telemetry.waits import Link
from feedbench.workloads import units
from feedbench.workloads.words import sentence

_DOING: dict[Activity, str] = {
    "data_wait": "waits for its data",
    "decoding": "decodes its data",
    "computing": "is in its own code",
    "unknown": "waits for something that cannot be seen",
}


def examine(window: WatchedWindow) -> list[Observation[Grounds]]:
    found = _straggler(window) or _slowdown(window) or _starved(window)
    return [found] if found else []


def _straggler(window: WatchedWindow) -> Observation[Grounds] | None:
    samples = {rank: seen for rank, seen in window.rhythm.samples.items() if len(seen) >= thresholds.DECIDING_SAMPLES}
    if len(samples) < 2 or window.idle_s > window.limit_s:
        return None
    synced = {rank: seen.count("sync_wait") / len(seen) for rank, seen in samples.items()}
    # On GPUs the others' wait looks like computing, but the late rank's wait for its loader still shows.
    fed = {rank: 1 - (seen.count("data_wait") + seen.count("decoding")) / len(seen) for rank, seen in samples.items()}
    for shares in (synced, fed):
        usual = median_high(shares.values())
        if late := sorted(rank for rank, share in shares.items() if usual - share >= thresholds.APART_SHARE):
            break
    else:
        return None
    theirs = Counter(activity for rank in late for activity in samples[rank])
    others = sorted(samples.keys() - set(late))
    doing = max(_DOING, key=theirs.__getitem__)
    waiting = f", while {subject(others, 'waits', 'wait')} {100 * usual:.0f}% of the time" if shares is synced else ""
    slowed = f" {_fall(window.rhythm)}." if len(window.rhythm.slow) > 1 else ""
    return Observation(
        kind="straggler",
        severity="warning",
        summary=sentence(f"{subject(late, 'is', 'are')} the last at nearly every step{waiting}") + slowed,
        advice=f"The late rank mostly {_DOING[doing]}. Compare its files, its CPU and its host with the others'.",
        ranks=[rank.rank for rank in window.now.ranks],
        culprits=late,
        evidence=LateRank(
            stack_samples=sum(map(len, samples.values())), shares=_shares(theirs), waits_on=_usual_wait(window, late)[1]
        ),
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
    seen = _moments(window, slow_s) or Counter(each for samples in rhythm.samples.values() for each in samples)
    said, chain = _usual_wait(window, [rank.rank for rank in window.now.ranks])
    known = seen.total() >= thresholds.DECIDING_SAMPLES
    where = f"Its time now goes to: {time_shares(_percent(seen))}." if known else "The cause cannot be told."
    return Observation(
        kind="slowdown",
        # A job that reports no steps may only have gone on to work that reads less.
        severity="warning" if rhythm.by_steps else "info",
        summary=f"{_fall(rhythm)}. {where}{said * (2 * seen['data_wait'] > seen.total())}",
        advice="If it waits for data, look at the storage and its other users. If not, look at the host's CPU.",
        ranks=[rank.rank for rank in window.now.ranks],
        evidence=Slowdown(
            slow_for_s=round(slow_s, 1),
            rates=window.span(10 * TICK_S).rates(),
            shares=_shares(seen) if known else UNSET,
            waits_on=chain,
        ),
    )


def _starved(window: WatchedWindow) -> Observation[Grounds] | None:
    """Find a job that has never been faster, because it has waited for its data all along."""
    rhythm, seen = window.rhythm, _moments(window, thresholds.SLOW_S)
    lasted = rhythm.by_steps and sum(interval.seconds for interval in rhythm.usual) >= thresholds.SLOW_S
    if (
        not lasted
        or rhythm.slow
        or window.idle_s > window.limit_s / 2
        or seen.total() < 2 * thresholds.DECIDING_SAMPLES
    ):
        return None
    if (share := seen["data_wait"] / seen.total()) < thresholds.SUSPICIOUS_SHARE:
        return None
    said, chain = _usual_wait(window, ranks := [rank.rank for rank in window.now.ranks])
    rates = window.span(thresholds.SLOW_S).rates()
    return Observation(
        kind="storage-bound",
        severity="warning",
        summary=f"The job waits for its data {100 * share:.0f}% of the time.{said}",
        advice="Keep more requests in flight, with more workers or read-ahead. "
        "If that does not help, look at the storage.",
        ranks=ranks,
        evidence=Slowdown(slow_for_s=round(window.now.elapsed_s, 1), rates=rates, shares=_shares(seen), waits_on=chain),
    )


def _moments(window: WatchedWindow, seconds: float) -> Counter[Activity]:
    recent = (kept.whole() for kept in window.ticks if kept.elapsed_s > window.now.elapsed_s - seconds)
    return Counter(moment for tick in recent for rank in tick.ranks for moment in rank.outside.moments)


def _usual_wait(window: WatchedWindow, ranks: list[int]) -> tuple[str, tuple[Link, ...]]:
    """Return the latest of the chains that these ranks have mostly been in, with a sentence of it after a space."""
    numbers, recent = set(ranks), window.latest(thresholds.RECENT_TICKS)
    waiting = [rank for tick in recent for rank in tick.ranks if rank.rank in numbers and rank.outside.waits_on]
    kinds = Counter(rank.outside.waits_on[-1].kind for rank in waiting)
    rank = max(reversed(waiting), key=lambda rank: kinds[rank.outside.waits_on[-1].kind], default=None)
    return (
        (f" {sentence(waits.described(rank.rank, rank.outside.waits_on))}", rank.outside.waits_on) if rank else ("", ())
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
