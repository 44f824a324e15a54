"""Hosts that have gone silent."""

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.diagnosis.observation import Observation, Silence
from feedbench.engine.diagnosis.window import Window
from feedbench.engine.telemetry.finding import name_ranks
from feedbench.workloads.words import some_of


def examine(window: Window) -> Observation[Silence] | None:
    limit_s = thresholds.LOST_AT_THE_END_S if window.now.phase == "ending" else thresholds.STALL_S
    if not (lost := [host for host in window.now.hosts if host.gone or host.silent_s >= limit_s]):
        return None
    names = [host.host for host in lost]
    silent_s, ranks = max(host.silent_s for host in lost), [rank.rank for host in lost for rank in host.ranks]
    why = next((host.gone for host in lost if host.gone), f"nothing has been heard for {silent_s:.0f} s")
    held = f", with {name_ranks(ranks)}" if ranks else ""
    return Observation(
        kind="host-lost",
        severity="critical",
        summary=f"{some_of(names)} {'is' if len(lost) == 1 else 'are'} lost{held}: {why}.",
        advice=f"Try `ssh {names[0]}`, and look at its console and its network link.",
        ranks=[rank.rank for rank in window.now.ranks],
        culprits=ranks,
        evidence=Silence(hosts=names, silent_s=round(silent_s, 1)),
    )
