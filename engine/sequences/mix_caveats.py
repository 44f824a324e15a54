"""The reasons not to take a mix's figures at face value."""

from collections.abc import Iterator
from itertools import combinations

from msgspec.structs import replace

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.jobs.metrics import Caveat
from feedbench.engine.plan.group import Group
from feedbench.engine.records.mix import GroupResult
from feedbench.engine.records.result import FINISHED, Result
from feedbench.engine.sequences.overlap import COVERED_SHARE
from feedbench.workloads import units

# Others' load cannot make a group this much faster, so its baseline was slow for a reason of its own.
_GAIN_PERCENT = 10
# These slow a baseline down, and so hide a loss.
_OF_A_SLOW_BASELINE = ("interrupted", "retries")


def of_mix(planned: list[Group], results: list[Result], groups: dict[str, GroupResult]) -> list[Caveat]:
    beside = {result.group: result for result in results if result.run_id == groups[result.group or ""].run_id}
    found = []
    for result in results:
        is_baseline = result is not beside.get(result.group)
        for caveat in result.caveats:
            if caveat.inconclusive or caveat.kind in _OF_A_SLOW_BASELINE or not is_baseline:
                found.append(replace(caveat, text=f"{result.group}{' alone' * is_baseline}: {caveat.text}"))
    return [*found, *_of_losses(groups), *_of_shared_pages(planned, beside), *_of_shared_cpus(list(beside.values()))]


def _of_losses(groups: dict[str, GroupResult]) -> Iterator[Caveat]:
    all_finished = all(group.status in FINISHED for group in groups.values())
    for name, group in groups.items():
        if not group.overlap and all_finished and len(groups) > 1:
            text = f"{name}: No other group was at work while it was. Change start-after, or make the mix longer."
            yield Caveat("no-overlap", text, inconclusive=True)
        if group.overlap and (percent := group.overlap.others_active_percent) < 100 * COVERED_SHARE:
            text = (
                f"{name}: The others were at work for only {percent:.0f}% of the time that its loss is measured over, "
                "so the loss while they worked may be larger. Make their work last longer."
            )
            yield Caveat("brief-overlap", text)
        if (group.slowdown_percent or 0) < -_GAIN_PERCENT:
            text = (
                f"{name}: It was faster beside the others than alone, so its loss cannot be told. The baseline may "
                "have warmed the servers' caches, or the storage's rate varies. Run it again, and for longer."
            )
            yield Caveat("slow-baseline", text)


def _of_shared_pages(planned: list[Group], beside: dict[str | None, Result]) -> Iterator[Caveat]:
    """Doubt groups that may have answered each other's reads, where the kernel does not count that."""
    unmeasured = [
        (group, {host.host for host in result.system.hosts})
        for group in planned
        if (result := beside.get(group.group_name))
        and result.system
        and getattr(result.metrics, "cold_by", None) not in (None, "direct")
        and result.metrics.figure("page_cache_percent") is None
    ]
    for (one, its_hosts), (other, hosts) in combinations(unmeasured, 2):
        if one.folder == other.folder and its_hosts & hosts:
            text = (
                f"{one.group_name} and {other.group_name} read the same files on one host, so its page cache may have "
                "answered one with the other's reads. Give each its own data or its own hosts, or direct I/O."
            )
            yield Caveat("maybe-cached", text, inconclusive=True)
            return


def _of_shared_cpus(beside: list[Result]) -> Iterator[Caveat]:
    hosts = [host for result in beside for host in result.metrics.hosts or ()]
    for host in hosts:
        is_shared = sum(other.host == host.host for other in hosts) > 1
        if is_shared and (host.cpu_percent or 0) >= 100 * thresholds.CPUS_FULL_SHARE:
            text = (
                f"The CPUs of {host.host}, which groups shared, were {units.percent(host.cpu_percent, 0)} busy. So a "
                "loss may be that client's, and not the storage's. Give each group hosts of its own."
            )
            yield Caveat("shared-cpu", text)
            return
