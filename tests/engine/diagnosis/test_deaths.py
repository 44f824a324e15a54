import errno
import signal

import pytest
from support.recordings import plan_for, ticks

from feedbench.engine.diagnosis.finding_tracker import FindingTracker
from feedbench.engine.telemetry.samples import Death


@pytest.mark.parametrize(
    ("facts", "kind", "words"),
    [
        ({"signal": signal.SIGKILL}, "killed", "killed by SIGKILL"),
        ({"signal": signal.SIGKILL, "oom_evidence": "oom_kill rose"}, "oom-killed", "OOM killer"),
        ({"signal": signal.SIGSEGV}, "crashed", "SIGSEGV"),
        ({"exit_code": 3}, "crashed", "exited with code 3"),
        ({"error": "No space left on device", "errno": errno.ENOSPC, "file": "/a"}, "disk-full", "No space left"),
        ({"error": "Stale file handle", "errno": errno.ESTALE}, "io-error", "Stale file handle"),
        ({"signal": signal.SIGKILL, "worker": True}, "killed", "Worker 77 of rank 2"),
    ],
)
def test_a_death_is_named_by_its_evidence(facts, kind, words):
    tracker = FindingTracker(plan := plan_for(4, 10))
    *before, last = ticks(plan, 5)
    for entry in (*before, Death(rank=2, host="node000", pid=77, **facts), last):
        tracker.add(entry)
    (found,) = tracker.findings.values()
    assert (found.kind, found.culprits, found.evidence["phase"]) == (kind, [2], "training")
    assert words in found.summary
