"""Name the deaths that are causes. The supervisor has already left out those that only follow them."""

import errno
import signal

from feedbench.engine.diagnosis.kept_tick import Footprint
from feedbench.engine.diagnosis.observation import Died, Observation
from feedbench.engine.diagnosis.window import Window
from feedbench.engine.system.linux import FAULT_SIGNALS, how_it_ended, signal_name
from feedbench.engine.telemetry.finding import FindingKind
from feedbench.engine.telemetry.samples import Death
from feedbench.workloads import units

_ADVICE: dict[FindingKind, str] = {
    "oom-killed": "Run fewer ranks or loader workers on this host, or raise the limit.",
    "killed": "The kernel shows no OOM kill. Look for a person, a scheduler's limit, or a daemon such as earlyoom.",
    "crashed": "The stack shows where. The run folder's output.log holds what was printed before.",
    "io-error": "Check the file and its mount. `feedbench training verify` lists every damaged file of a dataset.",
    "disk-full": "Free space there, or raise the quota.",
}


def examine(window: Window) -> list[Observation[Died]]:
    return [_observed(window, death) for death in window.deaths]


def _observed(window: Window, death: Death) -> Observation[Died]:
    kind = _kind(death)
    earlier = [tick for tick in window.ticks if tick.phase != "ending"]
    evidence = Died(death=death, phase=earlier[-1].phase if earlier else "starting")
    evidence.signal_name = signal_name(death.signal) if death.signal else None
    # From when it still lived: afterwards its cgroup is no longer looked at.
    lived = (kept for kept in reversed(earlier) if death.rank in kept.footprints.get(death.host, Footprint()).living)
    memory = next((host.memory for kept in lived for host in kept.hosts if host.host == death.host), None)
    if kind == "oom-killed" and memory:
        evidence.limit_bytes, evidence.cgroup = memory.limit_bytes, memory.cgroup
    advice = _ADVICE[kind]
    if death.signal == signal.SIGBUS:
        advice = "A bus error often means that /dev/shm is full, or that a mapped file was cut short. " + advice
    elif death.after_another:
        advice = "Cannot tell which rank failed first. Look at the other ranks' output, on other hosts too."
    elif kind == "crashed" and not death.stack:
        advice = "It left no stack. The run folder's output.log holds what was printed before."
    return Observation(
        kind=kind,
        severity="critical",
        summary=describe(death),
        advice=advice,
        ranks=sorted({death.rank, *(rank.rank for rank in window.now.ranks)}),
        culprits=[] if death.after_another else [death.rank],
        evidence=evidence,
    )


def describe(death: Death) -> str:
    who = f"{f'Worker {death.pid} of rank' if death.worker else 'Rank'} {death.rank} on {death.host}"
    full = f" The file system of {death.full_disk} is full." * bool(death.full_disk)
    if death.error:
        return f"{who} {'lost another rank' if death.after_another else 'failed'}: {death.error}.{full}"
    how = "was killed by the kernel's OOM killer" if death.oom_evidence else how_it_ended(death.code)
    return f"{who} {how}{f', at {units.size(death.rss_bytes)} of RSS' if death.rss_bytes else ''}.{full}"


def _kind(death: Death) -> FindingKind:
    if death.oom_evidence:
        return "oom-killed"
    if death.errno in (errno.ENOSPC, errno.EDQUOT) or (death.full_disk and not death.errno):
        return "disk-full"
    if death.file or death.errno in (errno.EIO, errno.ESTALE):
        return "io-error"
    return "crashed" if death.error or death.exit_code or death.signal in FAULT_SIGNALS else "killed"
