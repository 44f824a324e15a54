"""The training loop. A step waits for its batch, sleeps for the accelerator's time, and syncs with all ranks."""

import os
from array import array
from itertools import islice
from time import monotonic_ns
from typing import Protocol

from feedbench.engine.jobs.dataset import eviction, schedule
from feedbench.engine.jobs.dataset.group import DatasetGroup
from feedbench.engine.jobs.dataset.reading import Reading
from feedbench.engine.jobs.training.messages import Epoch, FirstStep
from feedbench.engine.rank.cache_dropper import CacheDropper
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.waits import sleep_until
from feedbench.engine.rank.world import World
from feedbench.engine.system import linux
from feedbench.engine.telemetry import counter_page
from feedbench.engine.telemetry.rank_messages import Finished

# Readers that refill the moment a sync ends keep other ranks from starting their step. So they are
# let go a little way into it. Reads start later than DLIO's, never earlier.
_LONGEST_HOLD_NS = 3_000_000
_SHORTEST_HOLD_NS = 200_000
_HOLD_SHARE = 16
# Being woken takes some tens of microseconds. Only in a short step is that worth spinning for, on a CPU of one's own.
_SPIN_NS, _SHORT_STEP_NS = 25_000, 2_000_000
_FILES_SAMPLED_FROM = 4096


class Loader(Protocol):
    def prepare(self, rank: int, epoch: int) -> None: ...
    def release(self, taken: int) -> None: ...
    def wait(self, step: int) -> None: ...
    def end_at(self, steps: int) -> None: ...
    def finish(self) -> None: ...


def run(link: Link, world: World, group: DatasetGroup, feed: Loader) -> Finished:
    caches = CacheDropper(link, world)
    stuck_percent = eviction.prepare(link, group, _first_files(group, world.rank))
    linux.sleep_precisely()
    wall_s, cpu_s, earlier_au, before = 0.0, 0.0, 0.0, link.fetched()
    for epoch in range(1, group.workload.train.epochs + 1):
        caches.drop()
        feed.prepare(world.rank, epoch)
        link.wait_for_start()
        world.sync()
        cpu_s -= link.cpu_s()
        record = _epoch(link, world, group, feed, epoch, earlier_au)
        cpu_s += link.cpu_s()
        earlier_au += record.window_compute_s / record.window_s
        feed.finish()
        # Only the result needs epochs. Short ones, passed on one by one, would keep waking the supervisor.
        link.report(record, urgent=False)
        wall_s += record.wall_s
    fetched, readers = link.fetched(before), link.page.reader_load()
    return link.finished(wall_s, cpu_s=cpu_s, fetched_bytes=fetched, readers=readers, stuck_percent=stuck_percent)


def _first_files(group: DatasetGroup, rank: int) -> list[int]:
    samples = group.most_steps * group.workload.reader.batch_size
    count = min(_FILES_SAMPLED_FROM, -(-samples // group.workload.dataset.num_samples_per_file))
    return list(islice(schedule.own_files(group, rank, 1), count))


def _epoch(link: Link, world: World, group: DatasetGroup, feed: Loader, epoch: int, earlier_au: float) -> Epoch:
    words, enter = link.page.words, link.page.enter
    steps, ahead, last_step = group.most_steps, Reading(group).steps_ahead, world.announced
    # Rank 0 alone watches the clock.
    duration_ns = 0 if world.rank else round((group.duration_s or 0) * 1e9)
    step_ns = round(group.workload.train.computation_time * 1e9)
    hold_ns = min(_LONGEST_HOLD_NS, step_ns // _HOLD_SHARE)
    spin_ns = _SPIN_NS if 0 < step_ns < _SHORT_STEP_NS and link.ranks_here <= len(os.sched_getaffinity(0)) else 0
    before, read_before = words[: counter_page.SLOT_COUNT].tolist(), link.page.total(counter_page.READ_BYTES)
    # In one store, so that the probe never sees half of a change of epoch.
    header = array("q", before)
    header[counter_page.EPOCH], header[counter_page.EARLIER_AU] = epoch, round(earlier_au * 1e6)
    header[counter_page.EARLIER_COMPUTE_NS], header[counter_page.EARLIER_TOTAL_NS] = (
        before[counter_page.AU_COMPUTE_NS],
        before[counter_page.AU_TOTAL_NS],
    )
    words[: counter_page.SLOT_COUNT] = memoryview(header)
    first_step_ns = longest_step_ns = longest_compute_ns = 0

    started = counted_to = monotonic_ns()
    feed.release(0)
    step = 0
    while step < steps:
        waiting = enter(counter_page.IO_WAIT)
        feed.wait(step)
        computing = enter(counter_page.COMPUTING)
        words[counter_page.IO_WAIT_NS] += computing - waiting
        if hold_ns >= _SHORTEST_HOLD_NS:
            sleep_until(computing + hold_ns, 0)
        feed.release(step + 1)
        if step_ns:
            sleep_until(computing + step_ns, spin_ns)
        syncing = enter(counter_page.SYNC_WAIT)
        computed = syncing - computing if step_ns else 0
        words[counter_page.COMPUTE_NS] += computed
        if not step:
            # The official window leaves out the first step's wait and compute, but not its sync.
            counted_to = syncing
            words[counter_page.IN_AU_WINDOW] = 1
        # The last step is named so early that all which was read ahead is still used, and the epoch ends on time.
        if duration_ns and (syncing - started) * (step + 1 + ahead * (step >= ahead)) >= duration_ns * (step + 1):
            last_step.value, duration_ns = step + 1 + ahead, 0
        world.sync(spin_ns)
        if 0 < last_step.value < steps:
            feed.end_at(steps := last_step.value)
        now = enter(counter_page.RUNNING)
        words[counter_page.SYNC_WAIT_NS] += now - syncing
        words[counter_page.AU_COMPUTE_NS] += computed if step else 0
        words[counter_page.AU_TOTAL_NS] += now - counted_to
        longest_compute_ns = max(longest_compute_ns, computed)
        if step:
            longest_step_ns = max(longest_step_ns, now - counted_to)
        else:
            first_step_ns = now - started
        counted_to = now
        words[counter_page.STEP] += 1
        if not step and epoch == 1 and not world.rank:
            link.report(FirstStep())
        step += 1
    words[counter_page.IN_AU_WINDOW] = 0

    def seconds(word: int) -> float:
        return (words[word] - before[word]) / 1e9

    return Epoch(
        epoch=epoch,
        steps=steps,
        wall_s=(counted_to - started) / 1e9,
        compute_s=seconds(counter_page.COMPUTE_NS),
        io_wait_s=seconds(counter_page.IO_WAIT_NS),
        sync_wait_s=seconds(counter_page.SYNC_WAIT_NS),
        window_s=seconds(counter_page.AU_TOTAL_NS),
        window_compute_s=seconds(counter_page.AU_COMPUTE_NS),
        read_bytes=link.page.total(counter_page.READ_BYTES) - read_before,
        reading_s=(max(slot[counter_page.ENDED] for slot in link.page.slots()) - started) / 1e9,
        first_step_s=first_step_ns / 1e9,
        longest_step_s=longest_step_ns / 1e9,
        longest_compute_s=longest_compute_ns / 1e9,
    )
