"""A running job's totals and hosts in words, for the batch printer and the console alike."""

from feedbench.engine.jobs.training.metrics import cache_use
from feedbench.engine.plan.subject import Subject
from feedbench.engine.telemetry.samples import BEFORE_WORK
from feedbench.engine.telemetry.snapshot import HostRow, Snapshot, Totals
from feedbench.engine.watch.metrics import cache_contents
from feedbench.workloads import units

_SOURCES_SHOWN = 6


def position(subject: Subject, totals: Totals) -> list[str]:
    return subject.position(totals.epoch, totals.step, totals.steps)


def progress_line(subject: Subject, snapshot: Snapshot) -> str:
    totals = snapshot.totals
    parts = [f"{units.clock(snapshot.elapsed_s):>7}", *filter(None, [subject.group_name]), snapshot.phase]
    if snapshot.phase in BEFORE_WORK:
        return "  ".join(parts)
    parts += position(subject, totals)
    if snapshot.phase == "resting":
        return "  ".join([*parts, "pausing before the trial, as CLOSED runs do", f"ETA {units.clock(totals.eta_s)}"])
    if snapshot.phase in ("saving", "loading") and totals.done_percent is not None and not subject.mixing:
        moved = (totals.written_bytes or 0) + (totals.read_bytes or 0)
        parts.append(f"{units.size(moved)} ({units.percent(totals.done_percent, 0)})")
    if totals.au_percent is not None:
        parts.append(f"AU {units.percent(totals.au_percent)}")
    if snapshot.phase not in ("generating", "saving"):
        parts.append(f"read {units.rate(totals.read_bytes_per_s)}")
    if totals.storage_read_bytes_per_s is not None:
        parts.append(f"({units.rate(totals.storage_read_bytes_per_s)} from storage)")
    if totals.network_read_bytes_per_s is not None:
        parts.append(f"{units.rate(totals.network_read_bytes_per_s)} from {totals.server or 'servers'}")
    if snapshot.phase in ("generating", "saving", "running"):
        parts.append(f"write {units.rate(totals.write_bytes_per_s)}")
    if totals.retries:
        parts.append(f"retries {totals.retries:,}")
    if totals.cache:
        parts.append(f"cache hits {units.percent(totals.cache.hit_percent, 0)}")
    parts.append(f"{totals.memory_name} {units.size(totals.memory_bytes)}")
    parts += (
        map(host_rates, snapshot.hosts[:1]) if not subject.counts_requests else [f"ETA {units.clock(totals.eta_s)}"]
    )
    return "  ".join(parts)


def both_ways(inward: float | None, outward: float | None) -> str:
    return units.rate(None if inward is None or outward is None else inward + outward)


def host_rates(host: HostRow, idle_too: bool = True) -> str:
    """Describe a host's disks and network. Idle ones are worth showing only where the storage is unknown."""
    disk = host.disk_read_bytes_per_s, host.disk_write_bytes_per_s
    network = host.net_received_bytes_per_s, host.net_sent_bytes_per_s
    parts = [
        f"{name} {both_ways(*rates)}"
        for name, rates in (("disk", disk), ("net", network))
        if idle_too or sum(filter(None, rates)) > units.MIB
    ]
    pressed = (host.io_pressure_percent or 0) >= 0.5
    return "  ".join([*parts, *[f"I/O pressure {units.percent(host.io_pressure_percent, 0)}"] * pressed])


def host_counters(hosts: list[HostRow]) -> list[tuple[str, str]]:
    """Describe what the kernel counts of the storage and of each busy link, on the host that moves the most."""
    if not hosts:
        return []
    host = max(hosts, key=lambda host: sum(link.bytes_per_s for link in host.links) + (host.disk_read_bytes_per_s or 0))
    rows = [("Busiest host", host.host)] if len(hosts) > 1 else []
    for served in sorted(host.storage, key=lambda served: -served.per_s)[:_SOURCES_SHOWN]:
        parts = [f"{served.per_s:,.0f}/s"]
        parts += [f"mean {units.duration(served.mean_latency_s)}"] if served.mean_latency_s else []
        parts += [f"{served.in_flight:,.1f} in flight"] if (served.in_flight or 0) >= 0.05 else []
        parts += [f"{served.busy_percent:.0f}% busy"] if served.busy_percent else []
        rows.append((served.source, ", ".join(parts)))
    for link in (link for link in host.links if link.bytes_per_s > units.MIB):
        used = "its speed is unknown" if link.used_percent is None else f"{link.used_percent:.0f}% of its speed"
        rows.append((f"link {link.name}", f"{units.rate(link.bytes_per_s)}, {used}"))
    return rows


def host_line(subject: Subject, hosts: list[HostRow], totals: Totals) -> str:
    """Describe the host that is under the most I/O pressure, and its cache."""
    if not hosts:
        return ""
    host = max(hosts, key=lambda host: host.io_pressure_percent or 0)
    name = f"busiest host {host.host}" if len(hosts) > 1 else "host"
    line = f"{name}  CPU {units.percent(host.cpu_percent, 0)}  {host_rates(host, not subject.counts_requests)}"
    if totals.retries:
        line += f"\nretries {totals.retries:,}: the server has throttled, failed or not answered"
    if host.cache and not subject.counts_requests:
        line += f"\ncache {cache_contents(host.cache, subject.cache_bytes)}"
    elif use := totals.cache:
        line += f"\ncache {cache_use(use.hit_percent, use.fetched_bytes, totals.read_bytes, use.evicted_bytes)}"
        if scan := host.cache:
            held = f"{units.size(scan.used_bytes)} of {units.size(subject.cache_bytes)}"
            line += f"\n      holds {held}, {units.size(scan.pinned_bytes)} pinned"
    return line
