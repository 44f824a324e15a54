"""Tell the deaths in a watched job that are causes from those that only follow them."""

import os
import signal
import time

from msgspec.structs import replace

from feedbench.engine.telemetry.samples import Death
from feedbench.engine.watch.job_log import JobLog, is_consequence

# Time for a death's stack to come through the launcher, and for a slower report of its cause to arrive.
_SETTLE_S = 1.0
# A parent that prints a rank's traceback first ends the other ranks.
_REPORT_S = 4
# Launchers give the survivors up to half a minute before they kill them.
_CONSEQUENCE_S = 45
# No process dies of these because another has. An abort may well follow a lost connection.
_OWN_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
# When more ranks than this crash at once, they have one bug between them.
_MOST_AT_ONCE = 3


class DeathCauses:
    def __init__(self, log: JobLog) -> None:
        self._log = log
        self.job_pid: int | None = None
        self.found: list[Death] = []
        self._pending: list[tuple[float, Death]] = []
        self._found_at = 0.0
        self._a_rank_died = False

    def hear(self, death: Death) -> None:
        now = time.monotonic()
        self._log.steps.expect_a_restart()
        if now - self._found_at > _CONSEQUENCE_S or self._has_its_own_cause(death):
            # Of those whose code the kernel would not tell, only the last few can matter.
            self._pending = [pair for pair in self._pending if pair[1].code or pair[0] > now - 30]
            self._pending.append((now, death))
        self._a_rank_died |= not death.worker and not death.under_script

    def settle(self, at_once: bool) -> None:
        known = [
            (at, death) for at, death in self._pending if death.code or death.oom_evidence or self._raised(death, at)
        ]
        if not known or ((age_s := time.monotonic() - known[0][0]) < _SETTLE_S and not at_once):
            return
        first = self._explained(known)
        unexplained = first and first.exit_code == 1 and (not first.error or is_consequence(first.error))
        unexplained = unexplained or (first and first.signal == signal.SIGABRT)
        if unexplained and age_s < _REPORT_S and not at_once:
            return
        self._pending = []
        if first:
            crashed = {d.rank: self._log.explain(d, at) for at, d in known if d.signal in _OWN_FAULTS}
            crashed.pop(first.rank, None)
            self.found += [first, *(crashed.values() if len(crashed) < _MOST_AT_ONCE else ())]
            self._found_at = known[0][0]

    def look_in_the_output(self, code: int | None, gone_at: float) -> None:
        """Find a death in the output: one that came before the probe saw the process, or whose code is unknown."""
        rank, told = self._log.reported_death or (None, code if code and code < 0 else None)
        # A launcher can be gone before the ranks that it has killed are.
        rank = self._log.aborting_rank(gone_at) if rank is None else rank
        seen = [death for _, death in self._pending if rank in (None, death.rank)]
        death = seen[0] if seen else Death(rank=rank or 0, host=os.uname().nodename, pid=None)
        death = replace(
            death, signal=-told if told and told < 0 else None, exit_code=told if told and told > 0 else None
        )
        # With a code other than 1, a lone script's traceback was of an exception that it handled.
        if death.code or seen or code in (None, 1) or code > 128:
            death = self._log.explain(death, gone_at)
        self.found += [death] if death.code or death.stack else []

    def _raised(self, death: Death, at: float) -> bool:
        """Say whether a script's Python, whose code the kernel would not tell, ended just after a traceback."""
        return bool(death.under_script) and self._log.ends_in_an_error(at)

    def _has_its_own_cause(self, death: Death) -> bool:
        """Judge a death that comes soon after another."""
        if any(not other.worker or death.worker for other in self.found if other.rank == death.rank):
            return False
        if death.signal in _OWN_FAULTS:
            return True
        # A job can survive the loss of a worker, and then lose another or run out of memory.
        new_oom = death.oom_evidence and not any(other.oom_evidence for other in self.found)
        return not self._a_rank_died and bool(death.worker or new_oom)

    def _explained(self, known: list[tuple[float, Death]]) -> Death | None:
        """Choose the death that has a cause, before the earliest. A crash can be slower to end than its survivors."""
        at, death = min(known, key=lambda pair: not (pair[1].oom_evidence or pair[1].signal in _OWN_FAULTS))
        alone = death.pid == self.job_pid or death.under_script
        # Nothing that a lone script printed is a consequence, however late the output copier has written it.
        explained = self._log.explain(death, time.monotonic() if alone else at)
        killed = death.signal == signal.SIGKILL and not death.oom_evidence and not death.worker
        by_itself = death.worker or death.oom_evidence or death.signal in _OWN_FAULTS
        lost = None if by_itself else self._log.lost_peer(death.rank, at)
        # A rank that raises closes its connections before it exits, so a peer may end first, or the launcher kill it.
        if killed or lost or is_consequence(explained.error):
            raised = self._log.aborting_rank(at) if killed else self._log.aborting_rank(at, _REPORT_S)
            others = [other for _, other in known if other.rank != death.rank or other.worker]
            if raised is not None:
                death = next((other for _, other in known if other.rank == raised), replace(death, pid=None))
                return self._log.explain(replace(death, rank=raised, signal=None, exit_code=1), at)
            if not killed and (shot := next((other for other in others if other.signal == signal.SIGKILL), None)):
                return shot
            if lost:
                return self._silent_peer(death, lost)
        # One that exits with a code of its own, and no exception, has not crashed.
        return None if alone and not explained.signal and not explained.stack else explained

    def _silent_peer(self, death: Death, error: str) -> Death:
        """Blame a rank that printed nothing. torch's spawn shows only the first to exit, whichever raised first."""
        peers = {other.rank: other for _, other in self._pending if other.rank != death.rank and not other.worker}
        # At any other address, the peer may be on a host that is not watched.
        if len(peers) == 1 and "[127." in error:
            told = f"it closed its connection to rank {death.rank}, and the job did not print why"
            return replace(peers.popitem()[1], signal=None, exit_code=1, error=told)
        return replace(death, error=error, after_another=True)
