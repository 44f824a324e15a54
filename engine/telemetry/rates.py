"""Rates, from the counters of two samples."""

from collections.abc import Callable, Iterable
from functools import cached_property

from feedbench.engine.telemetry.samples import HostSample, LinkLoad, RankSample, Served, Tick, earlier_samples
from feedbench.engine.telemetry.snapshot import HostRow, LinkRow, RankRow, ServedRow


class Change:
    """One host, from one sample to the next."""

    def __init__(self, before: HostSample | None, now: HostSample) -> None:
        self._now, self._before = now, before or HostSample(now.host, 0, [])
        self._seconds = now.clock_s - (before.clock_s if before else 0)

    @cached_property
    def _earlier(self) -> list[RankSample]:
        return earlier_samples(self._before.ranks, self._now.ranks)

    def moved(self, counter: Callable[[RankSample], int | None]) -> int:
        pairs = zip(self._earlier, self._now.ranks, strict=True)
        return sum([change for old, new in pairs if (change := (counter(new) or 0) - (counter(old) or 0)) > 0])

    def rank_rows(self) -> Iterable[RankRow]:
        for old, new in zip(self._earlier, self._now.ranks, strict=True):
            waited = (
                self._rate(old.times.io_wait_s if old.times else 0, new.times.io_wait_s, 100) if new.times else None
            )
            yield RankRow(
                rank=new.rank,
                host=self._now.host,
                pid=new.pid,
                state=new.state,
                step=new.step,
                read_bytes_per_s=self._rate(old.read_bytes, new.read_bytes),
                write_bytes_per_s=self._rate(old.written_bytes, new.written_bytes),
                rss_bytes=new.rss_bytes,
                cpu_percent=self._rate(old.cpu_s, new.cpu_s, 100),
                io_wait_percent=waited and min(waited, 100),
                workers=new.workers.count if new.workers else 0,
                storage_read_bytes_per_s=self._rate(old.outside.storage_read_bytes, new.watched.storage_read_bytes)
                if new.watched
                else None,
                pss_bytes=new.pss_bytes,
                waits_on=new.outside.waits_on,
                network_read_bytes_per_s=self._rate(old.outside.network_read_bytes, new.watched.network_read_bytes)
                if new.watched
                else None,
            )

    def host_row(self) -> HostRow:
        old, new, memory = self._before.load, self._now.load, self._now.memory
        cores = self._rate(old.cpu_total_s, new.cpu_total_s)
        return HostRow(
            host=self._now.host,
            cpu_percent=self._rate(old.cpu_busy_s, new.cpu_busy_s, 100 / cores) if cores else None,
            disk_read_bytes_per_s=self._rate(old.disk_read_bytes, new.disk_read_bytes),
            disk_write_bytes_per_s=self._rate(old.disk_written_bytes, new.disk_written_bytes),
            net_received_bytes_per_s=self._rate(old.net_received_bytes, new.net_received_bytes),
            net_sent_bytes_per_s=self._rate(old.net_sent_bytes, new.net_sent_bytes),
            io_pressure_percent=self._rate(old.io_stalled_s, new.io_stalled_s, 100),
            memory_free_bytes=memory.free_bytes if memory else None,
            disk_free_bytes=min((space.free_bytes for space in self._now.spaces), default=None),
            cache=self._now.cache,
            storage=list(self._served_rows()),
            links=list(self.link_rows()),
        )

    def _served_rows(self) -> Iterable[ServedRow]:
        earlier = {served.source: served for served in self._before.served}
        for new in self._now.served:
            old = earlier.get(new.source) or Served(new.source, 0)
            if per_s := self._rate(old.count, new.count):
                in_flight, busy = self._rate(old.total_s, new.total_s), self._rate(old.busy_s, new.busy_s, 100)
                yield ServedRow(new.source, per_s, in_flight and in_flight / per_s, in_flight, busy and min(100, busy))

    def link_rows(self) -> Iterable[LinkRow]:
        earlier = {link.name: link for link in self._before.links}
        for new in self._now.links:
            old = earlier.get(new.name) or LinkLoad(new.name, 0, 0, None)
            received, sent = (
                self._rate(old.received_bytes, new.received_bytes),
                self._rate(old.sent_bytes, new.sent_bytes),
            )
            yield LinkRow(new.name, received or 0, sent or 0, new.speed_bytes_per_s)

    def _rate(self, old: float | None, new: float | None, scale: float = 1) -> float | None:
        if new is None or self._seconds <= 0:
            return None
        change = new - (old or 0)
        return scale * change / self._seconds if change > 0 else 0.0


def changes(before: Tick | None, now: Tick) -> list[Change]:
    earlier = {host.host: host for host in before.hosts} if before else {}
    return [Change(earlier.get(host.host), host) for host in now.hosts]


def rows(changed: list[Change]) -> tuple[list[RankRow], list[HostRow]]:
    return [row for change in changed for row in change.rank_rows()], [change.host_row() for change in changed]
