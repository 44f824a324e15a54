import msgspec

from feedbench.engine.jobs.kvcache.collector import KvCollector
from feedbench.engine.jobs.kvcache.group import KvGroup
from feedbench.engine.jobs.kvcache.messages import Rest
from feedbench.engine.launch.placement import Placement
from feedbench.engine.storage.target import Target
from feedbench.workloads.kvcache import settings


def test_the_phase_follows_the_rests_of_rank_0():
    group = KvGroup(
        model="m", workload=settings.closed(), target=Target(folder="/mnt/kv"), placement=Placement(ranks=2)
    )
    collector, phases = KvCollector(group), []
    for rank, over in [(0, False), (1, False), (1, True), (0, True), (0, False)]:
        collector.hear(rank, msgspec.msgpack.encode(Rest(over)), 0)
        phases.append(collector.phase())
    assert phases == ["resting", "resting", "resting", "running", "resting"]
