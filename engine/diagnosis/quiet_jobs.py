"""Grade a watched job's stall by its evidence. A job that is quiet may only be validating or compiling."""

import re

from feedbench.engine.diagnosis.window import Window
from feedbench.engine.telemetry.finding import Observation, subject
from feedbench.workloads.words import sentence

_PREPARING = re.compile(r"_dynamo/|_inductor/|cpp_extension|/numba/|/jax/_src/compil|importlib\._bootstrap")


def graded(window: Window, found: Observation) -> Observation:
    if found.kind == "storage-hang" or {"stopped_pids", "mismatched"} & found.evidence.keys():
        return found
    others = sorted(set(found.ranks).difference(found.culprits))
    idle = f"{window.idle_s:.0f} s"
    if found.culprits and others and window.lately(lambda rank: rank.outside.parked).issuperset(found.culprits):
        found.summary += f" {sentence(subject(found.culprits, 'is', 'are'))[:-1]} blocked, and not asleep on a timer."
        return found

    found.severity = "warning"
    stacks = [window.stacks[rank].main_thread for rank in found.culprits or found.ranks if rank in window.stacks]
    spinning = set(found.evidence.get("spinning_ranks", ()))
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

    if window.idle_s >= min(window.quiet_limit_s, window.timeout_s or window.quiet_limit_s):
        found.severity = "critical"
    else:
        found.advice += (
            f" Nothing shows a fault yet. It turns critical after {window.quiet_limit_s:g} s (--quiet-limit)."
        )
    return found
