"""Applies the rules at each tick, and follows what they see: a finding is raised once, updated, and cleared."""

from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

import msgspec

from feedbench.engine.diagnosis import deaths, lost_hosts, pace, resources, stalls, watched_pace
from feedbench.engine.diagnosis.window import Window
from feedbench.engine.system.logs import log
from feedbench.engine.telemetry.finding import Finding, Observation
from feedbench.engine.telemetry.samples import Death, Stack, Tick
from feedbench.workloads.plan import Plan

# Numbers alone are worth an update less and less often as a finding ages.
_UPDATE_S, _SLOWEST_UPDATE_S = 5, 60
# Ticks for which a cause must be gone, so that one near its limit does not flicker.
_CRITICAL_PATIENCE, _PATIENCE = 2, 6
# Judging the pace is the dearest rule and the least urgent, so a larger run has it done only every few ticks.
_RANKS_PACED_A_TICK = 2048


Arguments = ParamSpec("Arguments")
Seen = TypeVar("Seen")


class RuleGuard:
    """Calls a diagnosis rule. One with a bug must cost its own findings, and not the hours of a run."""

    def __init__(self) -> None:
        # The names of the rules that have raised an exception.
        self.broken: list[str] = []

    def __call__(
        self, rule: Callable[Arguments, Seen], *args: Arguments.args, **named: Arguments.kwargs
    ) -> Seen | None:
        try:
            return rule(*args, **named)
        except Exception:
            if (name := f"{rule.__module__.rpartition('.')[2]}.{rule.__name__}") not in self.broken:
                self.broken.append(name)
                log.exception("The diagnosis rule %s failed, and is left out.", name)
            return None


def diagnose(window: Window, paced: list[Observation], guard: RuleGuard) -> list[Observation]:
    """In order of importance."""
    lost, cache = guard(lost_hosts.examine, window), guard(resources.cache, window)
    died = guard(deaths.examine, window) or []
    if window.now.phase == "ending":
        return [found for found in (lost, *died, cache) if found]
    # The others stall because of a silent host, and its own ranks' last samples would mislead.
    blind = any(host.gone or host.silent_s > 2 for host in window.now.hosts)
    stall = None if blind else guard(stalls.examine, window)
    paces = [found for found in paced if not (stall or blind) or found.kind == "page-cache"]
    others = (guard(resources.memory, window), guard(resources.disk, window), cache)
    return [found for found in (lost, *died, stall, *others, *paces) if found]


def _with_host(found: Observation, tick: Tick) -> Observation:
    """Where all culprits are on one host of several, that host is the thing to look at."""
    if len(tick.hosts) > 1 and found.culprits and "host" not in found.evidence and found.kind != "host-lost":
        blamed = set(found.culprits)
        names = [host.host for host in tick.hosts if any(rank.rank in blamed for rank in host.ranks)]
        found.evidence["hosts"] = names
        found.summary += f" The host is {names[0]}." if len(names) == 1 and names[0] not in found.summary else ""
    return found


class FindingTracker:
    def __init__(self, plan: Plan) -> None:
        self.window, self.guard = Window(plan), RuleGuard()
        # The latest word on each, in the order in which they were raised.
        self.findings: dict[str, Finding] = {}
        # By their cause.
        self._open: dict[str, Finding] = {}
        self._missed: dict[str, int] = {}
        # Whom each open finding last blamed. It may name nobody for a while, as its evidence changes.
        self._blamed: dict[str, set[int]] = {}
        self._stacks_asked: set[int] = set()
        self._paced: list[Observation] = []
        self._unpaced = 0

    def add(self, entry: Tick | Death | Stack) -> list[Finding]:
        """Returns the findings that have changed."""
        if isinstance(entry, Death):
            self.window.deaths.append(entry)
            return []
        if isinstance(entry, Stack):
            self.window.stacks[entry.rank] = entry
            return []
        self.window.add(entry)
        seen: dict[str, Observation] = {}
        self._unpaced += _RANKS_PACED_A_TICK
        if self._unpaced >= len(entry.ranks):
            rule = watched_pace.examine if self.window.watched else pace.examine
            self._paced, self._unpaced = self.guard(rule, self.window) or [], 0
        for observation in diagnose(self.window, self._paced, self.guard):
            seen.setdefault(self._cause_of(observation), observation)
        # What is open when a run ends stays so, except for a cache, which gets a last look.
        judged = ["cache-overflow"] if entry.phase == "ending" else list(self._open)
        cleared = self._clear(cause for cause in self._open if cause in judged and cause not in seen)
        return cleared + self.note(seen.values())

    def note(self, observations: Iterable[Observation]) -> list[Finding]:
        now_s, changed = self.window.now.elapsed_s, []
        for seen in (_with_host(found, self.window.now) for found in observations):
            self._missed.pop(cause := self._cause_of(seen), None)
            old = self._open.get(cause)
            if old and self._is_another_fault(cause, seen):
                changed.append(self._close(cause))
                old = None
            if seen.culprits:
                self._blamed[cause] = set(seen.culprits)
            if old and not self._worth_updating(old, seen):
                continue
            new = Finding(
                **msgspec.structs.asdict(seen),
                id=old.id if old else f"{seen.kind}-{len(self.findings) + 1}",
                state="updated" if old else "raised",
                elapsed_s=now_s,
                raised_s=old.raised_s if old else now_s,
            )
            self._open[cause] = self.findings[new.id] = new
            changed.append(new)
        return changed

    def settle(self, observations: list[Observation]) -> list[Finding]:
        """Replace what the last seconds showed of a finished run's pace with what the whole of it shows."""
        standing = {seen.kind for seen in observations}
        paces = [cause for cause, found in self._open.items() if found.kind in pace.KINDS and not found.is_stall]
        return [self._close(cause) for cause in paces if cause not in standing] + self.note(observations)

    def stacks_due(self) -> list[int]:
        """Ranks whose stacks should be taken now: each once in a stall."""
        wanted = self.guard(stalls.stacks_wanted, self.window) if self.window.now.phase != "ending" else None
        if not wanted:
            self.window.stacks.clear()
            self._stacks_asked.clear()
        due = [rank for rank in wanted or () if rank not in self._stacks_asked]
        self._stacks_asked.update(due)
        return due

    def _cause_of(self, seen: Observation) -> str:
        """Observations of one cause are one finding. Seen from outside, its kind can change as the evidence grows."""
        if seen.is_death:
            return f"death of {seen.evidence.get('pid')} in {seen.culprits}"
        if self.window.watched and (seen.is_stall or seen.kind in ("straggler", "slowdown")):
            return "stall" if seen.is_stall else "pace"
        return seen.kind

    def _is_another_fault(self, cause: str, seen: Observation) -> bool:
        apart = cause in self._blamed and seen.culprits and self._blamed[cause].isdisjoint(seen.culprits)
        return bool(apart) and self.window.watched and not seen.is_stall

    def _worth_updating(self, old: Finding, seen: Observation) -> bool:
        def substance(found: Observation) -> object:
            return found.kind, found.severity, found.culprits, found.evidence.get("stacks")

        now = self.window.now
        wait_s = (
            0 if now.phase == "ending" else min(_SLOWEST_UPDATE_S, max(_UPDATE_S, (now.elapsed_s - old.raised_s) / 10))
        )
        return substance(old) != substance(seen) or (
            old.summary != seen.summary and now.elapsed_s - old.elapsed_s >= wait_s - 0.5
        )

    def _clear(self, absent: Iterable[str]) -> list[Finding]:
        cleared = []
        for cause in list(absent):
            old = self._open[cause]
            self._missed[cause] = self._missed.get(cause, 0) + 1
            patience = _CRITICAL_PATIENCE if old.severity == "critical" and old.kind != "memory-growth" else _PATIENCE
            if self._missed[cause] >= patience or self.window.now.phase == "ending":
                cleared.append(self._close(cause))
        return cleared

    def _close(self, cause: str) -> Finding:
        old = self._open.pop(cause)
        self._missed.pop(cause, None)
        self._blamed.pop(cause, None)
        self.findings[old.id] = msgspec.structs.replace(old, state="cleared", elapsed_s=self.window.now.elapsed_s)
        return self.findings[old.id]
