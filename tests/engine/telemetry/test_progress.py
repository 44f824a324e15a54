import pytest
from msgspec.structs import replace

from feedbench.engine.jobs.kvcache.plan import KvPlan
from feedbench.engine.system.cgroup import Memory
from feedbench.engine.telemetry.progress import ProgressTracker
from feedbench.engine.telemetry.samples import HostSample, Load, RankSample, Tick
from feedbench.workloads.kvcache import settings
from feedbench.workloads.plan import Host


def test_a_trial_that_ends_late_takes_no_time_from_the_next():
    closed = settings.closed()
    workload = replace(closed, settings=closed.settings[:1], trials=2, duration_s=100)
    plan = KvPlan(
        model="m",
        workload=workload,
        edition="3.0",
        ranks=1,
        hosts=(Host("node", 1),),
        folder="/mnt/kv",
        memory_bytes=1 << 38,
    )
    tracker, eta = ProgressTracker(plan), {}
    # The first trial takes 160 s.
    for second in range(1, 261):
        rank = RankSample(0, 9000, "running", second, 1 if second <= 160 else 2, 0, 0, 0, 1 << 20, 0.0, None)
        host = HostSample("node", second, [rank], Load(0, second, 0, 0, 0, 0, 0), Memory(1 << 38, 1 << 37))
        eta[second] = tracker.add(Tick(second, "running", [host]), []).totals.eta_s
    assert [eta[second] for second in (50, 100, 130, 160, 200, 260)] == pytest.approx([150, 100, 100, 100, 60, 0])
