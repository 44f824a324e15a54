"""A loading rank. It evicts the model, waits for the others, and reads by one method, and then does so for the next."""

from time import monotonic

from feedbench.engine.jobs.modelload.group import ModelLoadGroup
from feedbench.engine.jobs.modelload.loaders import Loader
from feedbench.engine.jobs.modelload.messages import Loaded
from feedbench.engine.rank.cache_dropper import CacheDropper
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.world import World, take_part, turns
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.rank_messages import Finished


def main(link: Link, group: ModelLoadGroup) -> None:
    take_part(link, group, _all_methods)


def _all_methods(link: Link, world: World, group: ModelLoadGroup) -> Finished:
    page, caches, loader = link.page, CacheDropper(link, world), Loader(link, group, world.rank)
    reports, stuck, cpu_s = [], 0.0, 0.0
    for turn in turns(link, world, group.steps):
        method = group.workload.methods[turn]
        page.enter(counter_page.FLUSHING)
        if world.leads and group.target.evicts:
            stuck = max(stuck, loader.evict())
        caches.drop()
        link.wait_for_start()
        page.enter(counter_page.SYNC_WAIT)
        world.sync()
        before, fetched, cpu_s = page.total(counter_page.READ_BYTES), link.fetched(), cpu_s - link.cpu_s()
        page.enter(counter_page.IO_WAIT)
        started = monotonic()
        with link.burst(method), loader.loaded(method):
            seconds = monotonic() - started
        read, cpu_s = page.total(counter_page.READ_BYTES) - before, cpu_s + link.cpu_s()
        shared = min(read, _shared_bytes(group, method, world.place_on_host))
        reports.append(Loaded(seconds, read, shared, link.fetched(fetched), late=link.is_over()))
        link.report(reports[-1])
        page.words[counter_page.STEP] += 1
        page.enter(counter_page.SYNC_WAIT)
        world.sync()
    return link.finished(
        sum(each.seconds for each in reports),
        cpu_s=cpu_s,
        fetched_bytes=None if link.fetched() is None else sum(each.fetched_bytes or 0 for each in reports),
        shared_bytes=sum(each.shared_bytes for each in reports),
        stuck_percent=stuck if world.leads else None,
    )


def _shared_bytes(group: ModelLoadGroup, method: str, place_on_host: int) -> int:
    if not place_on_host or method == "direct" or not group.target.backend.has_page_cache:
        return 0
    has_own_slices = method in ("mmap", "prefetch") and place_on_host < group.workload.tensor_parallel
    return group.undivided_bytes if has_own_slices else group.model_bytes
