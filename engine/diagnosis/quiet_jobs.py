"""Find a watched job's stall, and grade it by its evidence. A job that is quiet may only be validating or compiling."""

import math
import re

from msgspec import UNSET

from feedbench.engine.diagnosis import stalls, thresholds
from feedbench.engine.diagnosis.observation import Observation, Stall
from feedbench.engine.diagnosis.window import WatchedWindow
from feedbench.engine.telemetry import waits
from feedbench.engine.telemetry.finding import subject
from feedbench.workloads.words import sentence

_STACKS_COMPARED = 16
_PREPARING = re.compile(r"_dynamo/|_inductor/|cpp_extension|/numba/|/jax/_src/compil|importlib\._bootstrap")


def examine(window: WatchedWindow) -> Observation[Stall] | None:
    if not (found := stalls.cause(window)):
        return None
    # Its culprit is known only from its stacks, so it is worth a short wait for them.
    patient = window.idle_s < min(window.limit_s + thresholds.STACKS_HEAD_START_S, window.timeout_s or math.inf)
    certain = found.kind == "storage-hang" or found.evidence.stopped_pids
    if patient and not certain and set(_telling(found)).difference(window.stacks):
        return None
    graded = found if certain or found.evidence.mismatched else _graded(window, found)
    return stalls.with_evidence(window, _with_wait(window, graded))


def stacks_wanted(window: WatchedWindow) -> list[int]:
    return _telling(found) if (found := stalls.cause(window, thresholds.STACKS_HEAD_START_S)) else []


def _telling(found: Observation[Stall]) -> list[int]:
    compared = found.ranks[:_STACKS_COMPARED] if found.kind != "storage-hang" else []
    return list(dict.fromkeys([*stalls.telling(found), *compared]))


def _with_wait(window: WatchedWindow, found: Observation[Stall]) -> Observation[Stall]:
    """Add what the culprit that has waited longest waits on."""
    suspects = (
        rank for rank in window.now.ranks if rank.rank in (found.culprits or found.ranks) and rank.outside.waits_on
    )
    rank = max(suspects, key=lambda rank: rank.outside.waits_on[-1].for_s, default=None)
    chain = found.evidence.waits_on = rank.outside.waits_on if rank else ()
    if not rank or found.evidence.stopped_pids or found.evidence.file not in (UNSET, chain[-1].target):
        return found
    said = sentence(waits.described(rank.rank, chain))
    if found.kind != "storage-hang":
        found.summary += f" {said}"
        return found
    others = sorted(set(found.culprits) - {rank.rank})
    found.summary = said + (" " + sentence(f"{subject(others, 'is', 'are')} stuck too") if others else "")
    if chain[-1].kind == "socket":
        found.evidence.file, found.advice = UNSET, "Look at that server's log, and at the network to it."
    return found


def _graded(window: WatchedWindow, found: Observation[Stall]) -> Observation[Stall]:
    others = sorted(set(found.ranks).difference(found.culprits))
    idle = f"{window.idle_s:.0f} s"
    if found.culprits and others and window.lately(lambda rank: rank.outside.parked).issuperset(found.culprits):
        return found

    found.severity = "warning"
    stacks = [window.stacks[rank].main_thread for rank in found.culprits or found.ranks if rank in window.stacks]
    spinning = set(found.evidence.spinning_ranks or ())
    if stacks and all(map(_PREPARING.search, stacks)):
        found.severity = "info"
        found.summary = sentence(
            f"{subject(found.culprits or found.ranks, 'has', 'have')} been compiling or importing for {idle}"
        )
    elif spinning and spinning <= set(found.culprits or found.ranks):
        waiting = f", and {subject(others, 'waits', 'wait')}" if found.culprits and others else ""
        found.summary = sentence(
            f"{subject(sorted(spinning), 'has', 'have')} computed for {idle} with no step and no I/O{waiting}"
        )
        found.kind = "straggler" if waiting else found.kind
        found.severity = "warning" if waiting else "info"

    if window.may_be_at_work and window.idle_s < (window.timeout_s or math.inf):
        found.advice += " It still reads or prints, so it may be at work that shows no steps, such as a validation."
    elif window.idle_s >= min(window.quiet_limit_s, window.timeout_s or window.quiet_limit_s):
        found.severity = "critical"
    else:
        found.advice += (
            f" Nothing shows a fault yet. It turns critical after {window.quiet_limit_s:g} s (--quiet-limit)."
        )
    return found
