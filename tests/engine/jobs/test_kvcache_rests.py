import msgspec

from feedbench.engine.jobs.kvcache.collector import KvCollector
from feedbench.engine.jobs.kvcache.messages import Rest
from feedbench.engine.jobs.kvcache.plan import KvPlan
from feedbench.workloads.kvcache import settings
from feedbench.workloads.plan import Host


def test_the_phase_follows_the_rests_of_rank_0():
    place = {"ranks": 2, "hosts": (Host("node", 2),), "folder": "/mnt/kv", "memory_bytes": 1 << 38}
    collector, phases = KvCollector(KvPlan(model="m", workload=settings.closed(), edition="3.0", **place)), []
    for rank, over in [(0, False), (1, False), (1, True), (0, True), (0, False)]:
        collector.hear(rank, msgspec.msgpack.encode(Rest(over)), 0)
        phases.append(collector.phase())
    assert phases == ["resting", "resting", "resting", "running", "resting"]
