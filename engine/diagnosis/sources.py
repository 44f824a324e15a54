"""The rules that apply to each source of samples: our own ranks, and a job that is watched."""

from feedbench.engine.diagnosis import deaths, lost_hosts, pace, quiet_jobs, resources, stalls, thresholds, watched_pace
from feedbench.engine.diagnosis.observation import Died, Grounds, Observation, Stall
from feedbench.engine.diagnosis.rule_guard import RuleGuard
from feedbench.engine.diagnosis.window import WatchedWindow, Window
from feedbench.engine.plan import Plan


class Rules:
    """The rules for our own ranks."""

    def __init__(self, window: Window, guard: RuleGuard) -> None:
        self.window, self._guard = window, guard

    @property
    def wants_samples(self) -> bool:
        """Whether there is a suspicion that more stack samples would settle."""
        return False

    def diagnose(self, paced: list[Observation[Grounds]]) -> list[Observation[Grounds]]:
        """Return all that the window shows, in order of importance. `paced` is the latest answer of `pace`."""
        window, guard = self.window, self._guard
        ends: list[Observation[Grounds] | None] = [guard(lost_hosts.examine, window)]
        ends += guard(deaths.examine, window) or []
        if window.now.phase == "ending":
            return [found for found in (*ends, self._cache()) if found]
        # The others stall because of a silent host, and its own ranks' last samples would mislead.
        blind = any(host.gone or host.silent_s > thresholds.BLIND_S for host in window.now.hosts)
        stall = None if blind else self._stall()
        paces = [found for found in paced if not (stall or blind) or found.kind == "page-cache"]
        others = (guard(resources.memory, window), guard(resources.disk, window), self._cache())
        return [found for found in (*ends, stall, *others, *paces) if found]

    def pace(self) -> list[Observation[Grounds]]:
        return self._guard(pace.examine, self.window) or []

    def stacks_wanted(self) -> list[int]:
        return self._guard(stalls.stacks_wanted, self.window) or []

    def cause_of(self, seen: Observation[Grounds]) -> str:
        """Return a key that the observations of one cause share, so that they make one finding."""
        return (
            f"death of {seen.evidence.death.pid} in {seen.culprits}" if isinstance(seen.evidence, Died) else seen.kind
        )

    def is_another_fault(self, seen: Observation[Grounds], blamed: set[int] | None) -> bool:
        """Say whether an observation starts a new finding, although one with its key has blamed these ranks."""
        return False

    def _stall(self) -> Observation[Stall] | None:
        return self._guard(stalls.examine, self.window)

    def _cache(self) -> Observation[Grounds] | None:
        # Our own cache cannot pass its limit.
        return None


class WatchedRules(Rules):
    window: WatchedWindow

    @property
    def wants_samples(self) -> bool:
        return self.window.rhythm.wants_samples

    def pace(self) -> list[Observation[Grounds]]:
        return self._guard(watched_pace.examine, self.window) or []

    def stacks_wanted(self) -> list[int]:
        return self._guard(quiet_jobs.stacks_wanted, self.window) or []

    def cause_of(self, seen: Observation[Grounds]) -> str:
        # Seen from outside, a fault's kind can change as the evidence grows.
        if isinstance(seen.evidence, Stall):
            return "stall"
        return "pace" if seen.kind in ("straggler", "slowdown", "storage-bound") else super().cause_of(seen)

    def is_another_fault(self, seen: Observation[Grounds], blamed: set[int] | None) -> bool:
        apart = bool(blamed and seen.culprits and blamed.isdisjoint(seen.culprits))
        return apart and not isinstance(seen.evidence, Stall)

    def _stall(self) -> Observation[Stall] | None:
        return self._guard(quiet_jobs.examine, self.window)

    def _cache(self) -> Observation[Grounds] | None:
        return self._guard(resources.cache, self.window)


def rules_for(plan: Plan, guard: RuleGuard) -> Rules:
    if plan.watched:
        return WatchedRules(WatchedWindow(plan, plan.watched.quiet_limit_s), guard)
    return Rules(Window(plan), guard)
