"""Compare runs that differ in depth or in request size. This is the part of `limit.name_limit` that takes several.

A rate that follows the number of requests in flight is held by that number. One that does not has met a limit, and
another request size shows which: either the bytes per second stay, or the requests per second do.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.telemetry.conclusion import TRY_QUALIFY, Conclusion
from feedbench.engine.telemetry.evidence import Evidence
from feedbench.workloads import units
from feedbench.workloads.units import KIB

# The sizes to which clients cut large requests, such as FUSE's, a cloud disk's and NFS's.
_SPLITS = (128 * KIB, 256 * KIB, 512 * KIB, 1024 * KIB)


def compare(runs: Sequence[Evidence], later: Sequence[Evidence], alone: Callable[[Evidence], Conclusion]) -> Conclusion:
    """Name the limit at the request size that was tried most. `alone` names what a single run shows."""
    # A run that met its target took less than it could have had, so it shows no limit.
    shapes = _by_request_size([run for run in runs if not run.met_target] or runs)
    usual = max(reversed(shapes), key=len)
    peaks, best = [_fastest(shape) for shape in shapes], _fastest(usual)
    found = _at_one_size(usual, peaks, alone)
    if len(usual) > 1:
        steps = "; ".join(f"{units.rate(run.bytes_per_s)} with {run.in_flight or 0:,.0f}" for run in usual)
        found.evidence.insert(0, f"The rate by requests in flight was: {steps}.")
    if len(peaks) > 1:
        sizes = "; ".join(
            f"{units.rate(run.bytes_per_s)} in {run.requests_per_s or 0:,.0f} requests a second of "
            f"{units.size(run.request_bytes)}"
            for run in peaks
        )
        found.evidence.insert(0, f"The best rate by request size was: {sizes}.")
    for run in later:
        same_size = max(run.request_bytes, best.request_bytes) < thresholds.STEP_TIMES * min(
            run.request_bytes, best.request_bytes
        )
        applies = found.limit in ("storage-bandwidth", "network") or (same_size and found.limit != "requests-in-flight")
        if (
            applies
            and run.seconds >= thresholds.LEAST_EXPERIMENT_S
            and run.read_bytes_per_s > thresholds.CLEARLY_TIMES * best.bytes_per_s
        ):
            return _unsteady(best, run)
    return found


def _by_request_size(runs: Sequence[Evidence]) -> list[list[Evidence]]:
    """Group the runs, with the smallest requests first, and within a group the shallowest."""
    ordered = sorted(runs, key=lambda run: run.request_bytes)
    shapes = [[ordered[0]]]
    for smaller, run in pairwise(ordered):
        if run.request_bytes >= thresholds.STEP_TIMES * smaller.request_bytes:
            shapes.append([])
        shapes[-1].append(run)
    return [sorted(shape, key=lambda run: run.in_flight or 0) for shape in shapes]


def _fastest(runs: Sequence[Evidence]) -> Evidence:
    return max(runs, key=lambda run: run.bytes_per_s)


def _at_one_size(usual: list[Evidence], peaks: list[Evidence], alone: Callable[[Evidence], Conclusion]) -> Conclusion:
    best = _fastest(usual)
    if (own := alone(best)).limit not in ("storage", "slow-opens"):
        return own
    larger = [run.bytes_per_s for run in peaks if run.request_bytes > best.request_bytes]
    # Past the knee everything queues, opens too. Nor are they the limit if far fewer of them move no more bytes.
    knee = alone(next(run for run in usual if run.bytes_per_s * thresholds.LEVEL_TIMES >= best.bytes_per_s))
    if knee.limit == "slow-opens" and (not larger or max(larger) > thresholds.LEVEL_TIMES * best.bytes_per_s):
        return knee

    deepest = usual[-1]
    shallower = [
        run.bytes_per_s for run in usual if (run.in_flight or 0) * thresholds.STEP_TIMES <= (deepest.in_flight or 0)
    ]
    gain = deepest.bytes_per_s / max(shallower) if shallower else None
    if gain and gain >= thresholds.GROWING_TIMES:
        text = "The limit is too few requests in flight: the rate was still rising with them."
        return Conclusion("requests-in-flight", text, own.evidence, "Raise reader.read_threads, or use more ranks.")
    if not gain or gain >= thresholds.LEVEL_TIMES:
        text = "The limit is on the storage's side. These runs cannot tell whether more requests in flight would help."
        return Conclusion("storage", text, own.evidence, "Try two and four times as many as the most here.")
    return _saturated(best, peaks, own.evidence)


def _saturated(best: Evidence, peaks: list[Evidence], facts: list[str]) -> Conclusion:
    """Name the limit of storage on which more requests in flight only wait longer."""
    rate, size, fastest = units.rate(best.bytes_per_s), units.size(best.request_bytes), _fastest(peaks)
    # The page cache merges small reads, so that the storage does not see their size.
    seen = [run for run in peaks if run.passed_on != "merged"] if best.passed_on != "merged" else []
    if per_s := _capped_requests_per_s(best, seen):
        text = f"The limit is the storage's request rate, at {per_s:,.0f} per second: larger requests move more bytes."
        advice = (
            "Look for a limit on IOPS, in the volume's settings, a quota or the drives. Or read in larger requests."
        )
        return Conclusion("storage-iops", text, facts, advice)
    if fastest.bytes_per_s > thresholds.CLEARLY_TIMES * best.bytes_per_s:
        text = (
            f"The limit is on the storage's side, and is not its bandwidth: requests of {size} stop at {rate}, and "
            f"those of {units.size(fastest.request_bytes)} reach {units.rate(fastest.bytes_per_s)}."
        )
        return Conclusion("storage", text, facts, "Look at what each request and each file costs on the servers.")
    most_possible = _split_rate(best, math.inf if best.passed_on == "whole" else _SPLITS[0])
    if any((run.requests_per_s or 0) >= thresholds.CLEARLY_TIMES * most_possible for run in seen):
        most = units.rate(fastest.bytes_per_s)
        text = f"The limit is the storage's bandwidth, at {most}: smaller requests come faster, but move no more bytes."
        return Conclusion("storage-bandwidth", text, facts, "Look at the servers, their drives and their links.")
    text = (
        f"The limit is on the storage's side, at {rate}: more requests only wait longer. These runs cannot tell "
        "whether that is its bandwidth or its requests per second."
    )
    if len(seen) > 1:
        return Conclusion("storage", text, facts, "Compare the request rates above with what the servers count.")
    return Conclusion("storage", text, facts, f"Add --o-direct --vary reader.transfer_size=32K,4M. {TRY_QUALIFY}")


def _capped_requests_per_s(best: Evidence, peaks: list[Evidence]) -> float | None:
    """Return the request rate at which the storage stopped whatever the requests' size, if there is one."""
    if any(run is not best and _are_level([best.requests_per_s or 0, run.requests_per_s or 0]) for run in peaks):
        return best.requests_per_s
    # The client may have cut the larger requests up. With two sizes, some cut would fit by chance.
    for split in _SPLITS if len(peaks) > 2 and best.passed_on == "split" else ():
        if _are_level([_split_rate(run, split) for run in peaks]):
            return _split_rate(best, split)
    return None


def _split_rate(run: Evidence, split: float) -> float:
    """Return the requests per second that the storage saw, if the client cut them to at most this size."""
    return (run.requests_per_s or 0) * max(1, math.ceil(round(run.request_bytes) / split))


def _are_level(rates: list[float]) -> bool:
    return max(rates) < thresholds.LEVEL_TIMES * min(rates)


def _unsteady(best: Evidence, faster: Evidence) -> Conclusion:
    first, later = units.rate(best.bytes_per_s), units.rate(faster.read_bytes_per_s)
    return Conclusion(
        None,
        "Cannot tell what limits the storage, because its rate was not steady, or depends on the number of ranks.",
        [f"Reading flat out reached {first}, and a later run {later}."],
        "Qualify it again while nothing else uses it, with a larger --time-budget.",
    )
