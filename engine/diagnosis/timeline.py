"""Follow a run from tick to tick, for what its means would hide: an outage, and CPUs or links that were full.

A host idles between checkpoints, while caches are dropped, and while the last requests come in. So only the intervals
in which it moved data count.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from feedbench.engine.diagnosis import thresholds
from feedbench.engine.plan.group import Group
from feedbench.engine.storage.own_caches import OwnCache, own_cache
from feedbench.engine.system import mounts
from feedbench.engine.telemetry.evidence import FullLink, HostCpu, Outage
from feedbench.engine.telemetry.rates import Change
from feedbench.engine.telemetry.samples import BEFORE_WORK, HostSample, Tick
from feedbench.engine.telemetry.snapshot import HostRow


@dataclass
class _HostSums:
    cpus: float = 1
    moved: int = 0
    helpers_cpu_s: float | None = 0
    link_bytes: Counter[str] = field(default_factory=Counter)
    # These are of the intervals that lie wholly inside the work.
    intervals: int = 0
    moved_inside: int = 0
    # The share of the CPUs that was busy, times the bytes that were moved meanwhile.
    busy_moved: float = 0
    # By link, for each interval in which it was full: its rate, and the percentage of its speed.
    full: defaultdict[str, list[tuple[float, float]]] = field(default_factory=lambda: defaultdict(list))


class Timeline:
    def __init__(self, group: Group) -> None:
        self._group = group
        self._hosts: defaultdict[str, _HostSums] = defaultdict(_HostSums)
        self._silences: list[Outage] = []
        # The last request that came back did so after this time.
        self._answered_after_s = 0.0
        # Whether the hosts' disk or network counters have been seen to carry this storage's traffic.
        self._traffic_shows = False

    def add(self, before: Tick, now: Tick, unix_s: float | None = None) -> None:
        """Take the interval up to `now`, whose wall-clock time is `unix_s`."""
        earlier = {host.host: host for host in before.hosts}
        inside = all(tick.phase not in (*BEFORE_WORK, "ending") for tick in (before, now))
        flushing, answered = any(rank.flushing for rank in now.ranks), False
        for new in now.hosts:
            old = earlier.get(new.host) or HostSample(new.host, 0, [])
            row, moved, seconds = Change(old, new).host_row(), _moved(new) - _moved(old), new.clock_s - old.clock_s
            if moved > 0 or (flushing and _has_traffic(row)):
                self._count(old, new, row, max(0, moved), inside)
            self._traffic_shows |= moved > 0 and (_is_served(row) or 2 * _traffic(row) * seconds > moved)
            # An fsync moves none of our bytes for long, and only the host's counters can show that it is stuck.
            may_be_flushing = flushing and (_has_traffic(row) or not self._traffic_shows)
            answered |= moved > 0 or _is_served(row) or may_be_flushing or bool(new.silent_s or new.gone)
        self._follow_silence(before, now, answered, unix_s)

    def outages(self, usual_request_s: float) -> list[Outage]:
        """Return the outages. A silence of a few usual requests is none, because slow requests may end together."""
        least_s = max(thresholds.SHORTEST_OUTAGE_S, thresholds.OUTAGE_REQUESTS * usual_request_s)
        return [silence for silence in self._silences if silence.duration_s >= least_s]

    def cpu_of(self, nth: int, ranks_cores: float, bytes_per_s: float) -> HostCpu | None:
        """Return the CPU use of the plan's nth host, whose ranks used so many cores to move data at this rate."""
        name = self._group.placement.hosts[nth].name if self._group.placement.hosts else next(iter(self._hosts), "")
        if not (sums := self._hosts.get(name)) or not sums.moved:
            return None
        cpu = HostCpu(host=name, cpus=sums.cpus, ranks_share=ranks_cores / sums.cpus)
        if sums.helpers_cpu_s is not None:
            cpu.helpers_share = sums.helpers_cpu_s / sums.moved * bytes_per_s / sums.cpus
        if sums.moved_inside:
            cpu.busy_share = sums.busy_moved / sums.moved_inside
            cpu.helpers_share = cpu.helpers_share and max(0, min(cpu.helpers_share, cpu.busy_share - cpu.ranks_share))
        return cpu

    def full_links(self) -> list[FullLink]:
        """Return the links that were full for most of the work, with traffic that was the ranks' own."""
        found = []
        for host, sums in self._hosts.items():
            links = []
            for name, samples in sums.full.items():
                rate, used = (sum(column) / len(samples) for column in zip(*samples, strict=True))
                if 2 * len(samples) >= sums.intervals and used <= thresholds.LINK_TOO_FULL_PERCENT:
                    links.append(FullLink(host, name, rate, used, 100 * len(samples) / sums.intervals))
            if (
                thresholds.CARRIES_TIMES[0] * sums.moved
                <= sum(sums.link_bytes[link.name] for link in links)
                <= thresholds.CARRIES_TIMES[1] * sums.moved
            ):
                found += links
        return found

    def _count(self, old: HostSample, new: HostSample, row: HostRow, moved: int, inside: bool) -> None:
        sums, seconds = self._hosts[new.host], new.clock_s - old.clock_s
        sums.cpus, sums.moved = new.usable_cpus or sums.cpus, sums.moved + moved
        if (helpers_s := self._helpers_cpu_s(new)) is None:
            sums.helpers_cpu_s = None
        elif sums.helpers_cpu_s is not None:
            sums.helpers_cpu_s += max(0, helpers_s - (self._helpers_cpu_s(old) or 0))
        for link in row.links:
            # On loopback each byte is both sent and received.
            both = link.received_bytes_per_s + link.sent_bytes_per_s * (link.name != "lo")
            sums.link_bytes[link.name] += round(both * seconds)
            if inside and (used := link.used_percent or 0) >= thresholds.LINK_FULL_PERCENT:
                sums.full[link.name].append((link.bytes_per_s, used))
        sums.intervals += inside
        if inside and row.cpu_percent is not None:
            sums.moved_inside += moved
            sums.busy_moved += moved * row.cpu_percent / 100

    def _helpers_cpu_s(self, host: HostSample) -> float | None:
        """Return the CPU time that the storage's client software has used outside the ranks, if it can be told."""
        group, interrupts_s = self._group, host.load.cpu_interrupt_s or 0
        if mounts.is_fuse(group.target.file_system):
            return None if host.daemon_cpu_s is None else host.daemon_cpu_s + interrupts_s
        if group.target.file_system in (*mounts.ON_A_DEVICE, *mounts.IN_MEMORY) or not group.target.backend.is_mounted:
            return interrupts_s
        # A network file system works in kernel threads. One with a cache of its own has a daemon unknown to us.
        if own_cache(group.target) is not OwnCache.NONE:
            return None
        # The kernel's time includes the ranks' own, which is nearly all that they use.
        return interrupts_s + (host.load.cpu_system_s or 0) - sum(rank.cpu_s or 0 for rank in host.ranks)

    def _follow_silence(self, before: Tick, now: Tick, answered: bool, unix_s: float | None) -> None:
        last = self._silences[-1] if self._silences and not self._silences[-1].ended else None
        if answered:
            self._answered_after_s = before.elapsed_s
            if last:
                last.ended, last.duration_s = True, (before.elapsed_s + now.elapsed_s) / 2 - last.start_s
            return
        ages = {rank.rank: held.age_s for rank in now.ranks if (held := rank.oldest_request) and held.blocked}
        if ages and not last:
            start_s = max(self._answered_after_s, now.elapsed_s - max(ages.values()))
            start_unix_s = unix_s and unix_s - now.elapsed_s + start_s
            self._silences.append(last := Outage(start_s=start_s, start_unix_s=start_unix_s, duration_s=0, ended=False))
        if ages and last:
            last.duration_s, last.only_on = now.elapsed_s - last.start_s, self._only_on(now, set(ages))

    def _only_on(self, now: Tick, waiting: set[int]) -> list[str]:
        endpoints = {self._group.target.endpoint_of(rank) or "" for rank in waiting}
        if len(endpoints) < min(self._group.ranks, len(self._group.target.endpoints)):
            return sorted(endpoints)
        hosts = [host.host for host in now.hosts if any(rank.rank in waiting for rank in host.ranks)]
        return hosts if len(hosts) < len(now.hosts) else []


def _moved(host: HostSample) -> int:
    return sum(
        (rank.read_bytes or 0) + (rank.written_bytes or 0) + (rank.cache.fetched_bytes if rank.cache else 0)
        for rank in host.ranks
    )


def _is_served(row: HostRow) -> bool:
    """Say whether the kernel has seen the mount's own device or server complete a request."""
    return any(served.mean_latency_s is not None for served in row.storage)


def _traffic(row: HostRow) -> float:
    rates = (
        row.disk_read_bytes_per_s,
        row.disk_write_bytes_per_s,
        row.net_received_bytes_per_s,
        row.net_sent_bytes_per_s,
    )
    return sum(filter(None, rates))


def _has_traffic(row: HostRow) -> bool:
    sent, written = row.net_sent_bytes_per_s or 0, row.disk_write_bytes_per_s or 0
    return _is_served(row) or sent > thresholds.NETWORK_NOISE_BYTES_PER_S or written > thresholds.DISK_NOISE_BYTES_PER_S
