"""The rules for what is running out, on generated samples."""

from feedbench.engine.diagnosis.finding_tracker import FindingTracker
from feedbench.engine.plan import Plan
from feedbench.engine.plan.watched import WatchedJob
from feedbench.engine.telemetry.samples import HostSample, RankSample, Space, Tick
from feedbench.workloads.units import GIB, MIB


def findings(free_bytes_by_host, seconds=range(1, 9)):
    book = FindingTracker(Plan(watched=WatchedJob(command=("job",))))
    for step, second in enumerate(seconds):
        hosts = [
            HostSample(name, second, [RankSample(rank, 1, "running", step)], spaces=[Space("/scratch", free(step), 9)])
            for rank, (name, free) in enumerate(free_bytes_by_host.items())
        ]
        book.add(Tick(second, "running", hosts))
    assert book.guard.broken == []
    return list(book.findings.values())


def test_a_disk_that_fills_is_named_with_its_host():
    (found,) = findings({"a": lambda step: GIB, "b": lambda step: GIB - step * 100 * MIB})
    assert (found.kind, "on b has" in found.summary, found.ranks) == ("disk-full", True, [1])


def test_one_path_on_two_hosts_is_two_disks():
    assert findings({"a": lambda step: 900 * GIB, "b": lambda step: GIB}) == []


def test_samples_of_one_moment_give_no_rate():
    assert findings({"a": lambda step: GIB - step * MIB}, seconds=[1] * 5) == []


def test_a_rule_that_raises_is_left_out_and_the_others_go_on():
    book = FindingTracker(Plan(watched=WatchedJob(command=("job",))))
    # No probe sends a space without a number, so the disk rule cannot compare it.
    book.add(Tick(1, "running", [HostSample("a", 1, [], spaces=[Space("/", None, None)], gone="its probe has gone")]))
    assert (book.guard.broken, [found.kind for found in book.findings.values()]) == (["resources.disk"], ["host-lost"])
