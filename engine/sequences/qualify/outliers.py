"""Tell which hosts are clearly slower than the others, and what is different about them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.jobs.datasheet.metrics import SheetMetrics
from feedbench.engine.telemetry.system import HostFacts
from feedbench.workloads import units

Facts = dict[str, str]
# Every NFS client has its own.
_OWN_OPTIONS = ("clientaddr",)


def slow_hosts(trials: Mapping[str, Sequence[float]]) -> set[str]:
    """Return the hosts whose best trial is clearly below the usual host's worst. One trial could be bad luck."""
    found = set()
    for host, rates in trials.items():
        others = [min(each) for name, each in trials.items() if name != host]
        if others and len(rates) > 1 and thresholds.CLEARLY_TIMES * max(rates) < median(others):
            found.add(host)
    return found


def facts_of(hosts: Sequence[HostFacts], figures: SheetMetrics) -> dict[str, Facts]:
    found = {
        each.host: {
            "kernel": each.kernel,
            "CPU": each.cpu,
            "count of cores": str(each.cores),
            "memory": f"{each.memory_bytes / units.GIB:.0f} GiB",
        }
        for each in hosts
    }
    for host, mount in figures.mounts.items():
        options = (option.partition("=") for option in mount.options)
        own = {f"mount option {name}": value or "set" for name, _, value in options if name not in _OWN_OPTIONS}
        found.setdefault(host, {}).update({"mount": mount.source} | own)
    for row in figures.hosts or ():
        # Interfaces have other names on other hosts, so only the one that carried the most is compared.
        if (link := max(row.links, key=lambda link: link.bytes_per_s, default=None)) and link.speed_bytes_per_s:
            found.setdefault(row.host, {})["link speed"] = f"{8 * link.speed_bytes_per_s / 1e9:.3g} Gb/s"
    return found


def differences(own: Facts, others: Sequence[Facts]) -> list[str]:
    """Say where a host differs from what most of the others have in common."""
    found = []
    for name in dict.fromkeys(name for facts in (own, *others) for name in facts) if others else ():
        absent = "not set" if name.startswith("mount option") else "unknown"
        usual, count = Counter(facts.get(name, absent) for facts in others).most_common(1)[0]
        if 2 * count > len(others) and own.get(name, absent) != usual:
            found.append(f"its {name} is {own.get(name, absent)}, and the others' is {usual}")
    return found
