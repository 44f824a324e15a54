import pytest
from msgspec.structs import replace

from feedbench.engine.jobs.kvcache.group import KvGroup
from feedbench.engine.launch.placement import Placement
from feedbench.engine.plan import Plan
from feedbench.engine.records.progress import ProgressTracker
from feedbench.engine.storage.target import Target
from feedbench.engine.system.cgroup import Memory
from feedbench.engine.telemetry.samples import HostLoad, HostSample, RankSample, Tick
from feedbench.workloads.kvcache import settings


def test_a_trial_that_ends_late_takes_no_time_from_the_next():
    closed = settings.closed()
    workload = replace(closed, settings=closed.settings[:1], trials=2, duration_s=100)
    group = KvGroup(model="m", workload=workload, target=Target(folder="/mnt/kv"), placement=Placement(ranks=1))
    tracker, eta = ProgressTracker(Plan(groups=(group,))), {}
    # The first trial takes 160 s.
    for second in range(1, 261):
        rank = RankSample(0, 9000, "running", second, 1 if second <= 160 else 2, 0, 0, 0, 1 << 20, 0.0, None)
        host = HostSample("node", second, [rank], HostLoad(0, second, 0, 0, 0, 0, 0), Memory(1 << 38, 1 << 37))
        eta[second] = tracker.add(Tick(second, "running", [host]), []).totals.eta_s
    assert [eta[second] for second in (50, 100, 130, 160, 200, 260)] == pytest.approx([150, 100, 100, 100, 60, 0])
