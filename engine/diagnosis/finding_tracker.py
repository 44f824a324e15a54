"""Applies the rules at each tick, and follows what they see: a finding is raised once, updated, and cleared."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from feedbench.engine.diagnosis import pace, thresholds
from feedbench.engine.diagnosis.observation import Died, Grounds, Observation, Silence, Stall
from feedbench.engine.diagnosis.rule_guard import RuleGuard
from feedbench.engine.diagnosis.sources import rules_for
from feedbench.engine.plan import Plan
from feedbench.engine.system.time_scale import TICK_S
from feedbench.engine.telemetry.finding import Finding
from feedbench.engine.telemetry.samples import Death, Stack, Tick

# Judging the pace is the dearest rule and the least urgent, so a larger run has it done only every few ticks.
_RANKS_PACED_A_TICK = 2048


def _with_host(found: Observation[Grounds], tick: Tick) -> Observation[Grounds]:
    """Name the culprits' hosts. Where all are on one host of several, that host is the thing to look at."""
    if len(tick.hosts) > 1 and found.culprits and not isinstance(found.evidence, Died | Silence):
        blamed = set(found.culprits)
        names = found.evidence.hosts = [host.host for host in tick.hosts if any(r.rank in blamed for r in host.ranks)]
        found.summary += f" The host is {names[0]}." if len(names) == 1 and names[0] not in found.summary else ""
    return found


class FindingTracker:
    def __init__(self, plan: Plan) -> None:
        self.guard, self._mixing = RuleGuard(), plan.subject.mixing
        self.rules = rules_for(plan, self.guard)
        self.window = self.rules.window
        # The latest word on each, in the order in which they were raised.
        self.findings: dict[str, Finding] = {}
        self._stall_ids: set[str] = set()
        # By their cause.
        self._open: dict[str, Finding] = {}
        self._missed: dict[str, int] = {}
        # Whom each open finding last blamed. It may name nobody for a while, as its evidence changes.
        self._blamed: dict[str, set[int]] = {}
        self._stacks_asked: set[int] = set()
        self._paced: list[Observation[Grounds]] = []
        self._unpaced = 0

    @property
    def stalls(self) -> list[Finding]:
        return [found for found in self.findings.values() if found.id in self._stall_ids]

    def add(self, entry: Tick | Death | Stack) -> list[Finding]:
        """Take the journal's next entry, and return the findings that have changed."""
        if isinstance(entry, Death):
            self.window.deaths.append(entry)
            return []
        if isinstance(entry, Stack):
            self.window.stacks[entry.rank] = entry
            return []
        self.window.add(entry)
        seen: dict[str, Observation[Grounds]] = {}
        self._unpaced += _RANKS_PACED_A_TICK
        if self._unpaced >= len(entry.ranks):
            self._paced, self._unpaced = self.rules.pace(), 0
        for observation in self.rules.diagnose(self._paced):
            seen.setdefault(self.rules.cause_of(observation), observation)
        # What is open when a run ends stays so, except for a cache, which gets a last look.
        judged = ["cache-overflow"] if entry.phase == "ending" else list(self._open)
        cleared = self._clear(cause for cause in self._open if cause in judged and cause not in seen)
        return cleared + self._note(seen.values())

    def settle(self, observations: Sequence[Observation[Grounds]]) -> list[Finding]:
        """Replace what the last seconds showed of a finished run's pace with what the whole of it shows."""
        standing = {seen.kind for seen in observations}
        paces = [cause for cause, old in self._open.items() if old.kind in pace.KINDS and old.id not in self._stall_ids]
        return [self._close(cause) for cause in paces if cause not in standing] + self._note(observations)

    def stacks_due(self) -> list[int]:
        """Return the ranks whose stacks should be taken now: each once in a stall."""
        wanted = self.rules.stacks_wanted() if self.window.now.phase != "ending" else []
        if not wanted:
            self.window.stacks.clear()
            self._stacks_asked.clear()
        due = [rank for rank in wanted if rank not in self._stacks_asked]
        self._stacks_asked.update(due)
        return due

    def _note(self, observations: Iterable[Observation[Grounds]]) -> list[Finding]:
        now_s, changed = self.window.now.elapsed_s, []
        for seen in (_with_host(found, self.window.now) for found in observations):
            self._missed.pop(cause := self.rules.cause_of(seen), None)
            old = self._open.get(cause)
            if old and self.rules.is_another_fault(seen, self._blamed.get(cause)):
                changed.append(self._close(cause))
                old = None
            if seen.culprits:
                self._blamed[cause] = set(seen.culprits)
            fields: dict[str, Any] = msgspec.structs.asdict(seen) | {"evidence": seen.evidence.flat()}
            if part := self._mixing:
                fields |= {"group": part.name, "summary": f"{part.name}{' alone' * part.alone}: {seen.summary}"}
            new = Finding(
                **fields,
                id=old.id if old else f"{seen.kind}-{len(self.findings) + 1}",
                state="updated" if old else "raised",
                elapsed_s=now_s,
                raised_s=old.raised_s if old else now_s,
            )
            if isinstance(seen.evidence, Stall):
                self._stall_ids.add(new.id)
            if not old or self._worth_updating(old, new):
                self._open[cause] = self.findings[new.id] = new
                changed.append(new)
        return changed

    def _worth_updating(self, old: Finding, new: Finding) -> bool:
        def substance(found: Finding) -> object:
            return found.kind, found.severity, found.culprits, found.stacks

        now = self.window.now
        wait_s = min(thresholds.SLOWEST_UPDATE_S, max(thresholds.UPDATE_S, (now.elapsed_s - old.raised_s) / 10))
        is_due = now.phase == "ending" or now.elapsed_s - old.elapsed_s >= wait_s - TICK_S / 2
        return substance(old) != substance(new) or (old.summary != new.summary and is_due)

    def _clear(self, absent: Iterable[str]) -> list[Finding]:
        cleared = []
        for cause in list(absent):
            old = self._open[cause]
            self._missed[cause] = self._missed.get(cause, 0) + 1
            patience = (
                thresholds.CRITICAL_PATIENCE_TICKS
                if old.severity == "critical" and old.kind != "memory-growth"
                else thresholds.PATIENCE_TICKS
            )
            if self._missed[cause] >= patience or self.window.now.phase == "ending":
                cleared.append(self._close(cause))
        return cleared

    def _close(self, cause: str) -> Finding:
        old = self._open.pop(cause)
        self._missed.pop(cause, None)
        self._blamed.pop(cause, None)
        self.findings[old.id] = msgspec.structs.replace(old, state="cleared", elapsed_s=self.window.now.elapsed_s)
        return self.findings[old.id]
