"""Dropping the page cache between phases, outside any clock."""

from feedbench.engine.rank.link import Link
from feedbench.engine.rank.world import World
from feedbench.engine.system import page_cache
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.rank_messages import CacheDrop


class CacheDropper:
    def __init__(self, link: Link, world: World) -> None:
        self._link, self._world = link, world
        # One rank does it for its host, and gives up after a refusal.
        self._ours = world.leads

    def drop(self) -> None:
        """Drop the page cache if the plan says so. All ranks call this together, and return when it is done."""
        if not self._link.group.target.drop_caches:
            return
        self._link.page.enter(counter_page.SYNC_WAIT)
        self._world.sync()
        if self._ours:
            self._link.page.enter(counter_page.FLUSHING)
            try:
                page_cache.drop(self._link.group.target.drop_caches_timeout_s)
                self._link.send(CacheDrop(None))
            except page_cache.DropFailed as failure:
                self._link.send(CacheDrop(str(failure)))
                self._ours = failure.timed_out
        self._world.sync()
