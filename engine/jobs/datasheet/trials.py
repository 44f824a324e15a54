"""One rank's part in laying out the data, and in each trial of a point."""

import contextlib
import os
from collections.abc import Callable, Iterator
from itertools import chain, takewhile
from time import monotonic, monotonic_ns, process_time

from feedbench.engine.io import pattern as patterns
from feedbench.engine.io.pattern import Names, Pattern
from feedbench.engine.io.problems import named
from feedbench.engine.io.repeater import Repeater
from feedbench.engine.jobs.datasheet.group import SheetGroup
from feedbench.engine.jobs.datasheet.messages import Tried
from feedbench.engine.jobs.datasheet.own_folder import OwnFolder
from feedbench.engine.jobs.datasheet.points import Point
from feedbench.engine.rank.link import Link
from feedbench.engine.rank.world import World
from feedbench.engine.telemetry import counter_page, latency
from feedbench.workloads.keys import key

# A round of requests queues if it takes this many times as long as a single one. Then it may take this share of a
# trial, and the next round twice that. Requests that all end together after seconds would look like an outage.
_QUEUES_TIMES, _ROUND_SHARE, _LONGEST_TRIAL_COUNTED_S = 1.5, 1 / 8, 2
# Storage that answers slowly, but no slower for more requests, gets more unless a round takes this long.
_SLOWEST_ROUND_S = 0.7
# A host that asks the server about its own files asks about each this often, so that looking the name up counts little.
_STATS_A_FILE = 32
_KEPT_PACE_SHARE = 0.9


class Trials:
    def __init__(self, link: Link, world: World, group: SheetGroup, folder: OwnFolder, repeater: Repeater) -> None:
        self._link, self._world, self._group, self._folder, self._repeater = link, world, group, folder, repeater
        self._depths: dict[Point, int] = {}
        # Reads and writes go on where the last ones ended, which is the data that a server is least likely to hold.
        self._next_stripe = self._patterns_made = 0
        self.stripes, self.last_round_s = 0, 0.0
        # Stripe N is laid out in the version that is this number plus N.
        self.layout_salt = self._new_salt()

    def lay_out(self) -> None:
        group, repeater = self._group, self._repeater
        self._link.page.enter(counter_page.IO_WAIT)
        repeater.volume.open()
        pattern = Pattern(patterns.WRITING, group.stripe_bytes, last_turn=group.most_stripes, salt=self.layout_salt)
        until_ns = monotonic_ns() + int(group.workload.layout_s * 1e9)

        def one_round(depth: int) -> None:
            some = pattern._replace(last_turn=min(group.most_stripes, self.stripes + depth))
            self.stripes = repeater.run(some, depth, self.stripes)

        most = max(point.most_depth * point.request_bytes for point in group.workload.points) // group.stripe_bytes
        depth = _deepened(one_round, 1, max(1, min(most, 16)), group.workload.layout_s)
        self.stripes = repeater.run(pattern._replace(until_ns=until_ns), depth, self.stripes)
        self._link.page.enter(counter_page.FLUSHING)
        repeater.sync()

    def depth_of(self, point: Point, seconds: float, most: int) -> int:
        """Return how many requests can be in flight, if the last are to be back soon after so many seconds."""
        pattern = self._pattern(point)._replace(per_turn=1, shuffled=True, places=self._requests_in(point))

        def one_round(depth: int) -> None:
            started_s = monotonic()
            self._repeater.run(pattern._replace(last_turn=depth, salt=self._new_salt()), depth)
            self.last_round_s = monotonic() - started_s

        first = min(most, point.depth or self._depths.get(point, 1))
        self._link.page.enter(counter_page.IO_WAIT)
        self._depths[point] = _deepened(one_round, first, most, seconds)
        return self._depths[point]

    def transfer(self, number: int, point: Point) -> None:
        if point.operation != "write":
            return self._transfer(number, point, point.most_depth)
        with self._repeater.volume.rewriting(point.request_bytes) as most:
            return self._transfer(number, point, min(most, point.most_depth))

    def _transfer(self, number: int, point: Point, most_depth: int) -> None:
        ranks, seconds = self._group.ranks_in(point), self._group.workload.trial_s * point.time_share
        depth = self.depth_of(point, seconds, most_depth) if self._world.rank in ranks else 0
        self.sync()
        if not depth:
            return
        pattern, first = self._pattern(point), 0
        if point.rate:
            every_ns = int(1e9 * point.request_bytes * len(ranks) / point.rate) or 1
            first_due_ns = monotonic_ns() + every_ns * ranks.index(self._world.rank) // len(ranks)
            pattern = pattern._replace(first_due_ns=first_due_ns, every_ns=every_ns)
        elif not pattern.shuffled:
            first = self._next_stripe
        pattern = pattern._replace(until_ns=monotonic_ns() + int(seconds * 1e9))
        self._link.page.enter(counter_page.IO_WAIT)
        with self._reported(number, point.operation, len(ranks)) as tried:
            taken = self._repeater.run(pattern, depth, first)
            if point.operation == "write":
                self._link.page.enter(counter_page.FLUSHING)
                self._repeater.sync()
            tried.data_bytes = self._requests_in(point) * point.request_bytes
            if point.rate:
                due = (pattern.until_ns - pattern.first_due_ns) // pattern.every_ns
                tried.kept_pace = taken >= _KEPT_PACE_SHARE * due
        self._next_stripe = self._next_stripe if pattern.shuffled or point.part else taken

    def files(self, number: int, point: Point) -> None:
        """Create empty files, stat them, list them and delete them. Another host's are used where there is one."""
        group, rank, ranks = self._group, self._world.rank, self._group.ranks_in(point)
        names, takes_part = _names(point, rank), rank in ranks

        def phase(operation: str, pattern: Pattern, timed: bool = True) -> int:
            self.sync()
            if not takes_part:
                return 0
            # No bytes move, so only a request that does not come back shows a stall.
            self._link.page.enter(counter_page.RESTING)
            until_ns = monotonic_ns() + int(group.workload.trial_s * 1e9) if timed else patterns.NEVER
            with self._reported(number, operation, len(ranks)):
                return self._repeater.run(pattern._replace(until_ns=until_ns), point.most_depth)

        if takes_part:
            self._folder.make_folders(names)
        self._repeater.turn[0], self._folder.empty_files = 0, (names, None)
        count = phase("create", Pattern(patterns.CREATING, last_turn=group.most_empty_files, names=names))
        self._folder.empty_files, counts = (names, count), self._world.gather(count)

        other = ranks[(ranks.index(rank) + max(group.placement.ranks_per_host)) % len(ranks)] if takes_part else rank
        if group.crosses_hosts(point):
            stats = Pattern(patterns.STATTING, last_turn=counts[other], names=_names(point, other))
        elif group.has_server:
            stats = Pattern(patterns.ASKING_SERVER, per_turn=_STATS_A_FILE, places=max(1, count), names=names)
        else:
            stats = Pattern(patterns.STATTING, places=max(1, count), names=names)
        phase("stat", stats)
        self.sync()
        if rank in (listers := ranks[:1] if point.shared else ranks):
            self._list(number, stats.names, len(listers))
        phase("delete", Pattern(patterns.DELETING, last_turn=count, names=names), timed=False)
        self._folder.empty_files = names, 0

    def sync(self) -> None:
        self._link.page.enter(counter_page.SYNC_WAIT)
        self._world.sync()

    def _list(self, number: int, names: Names, ranks: int) -> None:
        store, path, until_s = self._link.store(), self._group.own_folder, monotonic() + self._group.workload.trial_s
        folders = (f"{path}/{names.folder(nth).decode()}" for nth in range(names.folders))
        self._link.page.enter(counter_page.RESTING)
        with named(path), self._reported(number, "list", ranks) as tried:
            listed = chain.from_iterable(map(store.files_below, folders))
            tried.count = sum(1 for _ in takewhile(lambda _: monotonic() < until_s, listed))

    def _pattern(self, point: Point) -> Pattern:
        operation, size = patterns.WRITING if point.operation == "write" else patterns.READING, point.request_bytes
        if point.operation == "random-read" or point.rate:
            return Pattern(operation, size, places=self._requests_in(point), shuffled=True, salt=self._new_salt())
        per_turn = self._group.stripe_bytes // size
        return Pattern(operation, size, per_turn, self._requests_in(point) // per_turn, salt=self._new_salt())

    def _requests_in(self, point: Point) -> int:
        return max(1, self.stripes // (point.part or 1)) * self._group.stripe_bytes // point.request_bytes

    def _new_salt(self) -> int:
        self._patterns_made += 1
        return key(self._group.random_seed, self._world.rank, self._patterns_made) >> 1

    @contextlib.contextmanager
    def _reported(self, number: int, operation: str, ranks: int) -> Iterator[Tried]:
        page, tried = self._link.page, Tried(point=number, operation=operation, ranks=ranks, count=0, seconds=0)
        before, busy_ns = page.requests.tolist(), page.total(counter_page.REQUEST_NS)
        started_s, cpu_s = monotonic(), process_time()
        yield tried
        tried.seconds = monotonic() - started_s
        tried.cores = (process_time() - cpu_s) / tried.seconds
        tried.host_share = tried.cores / len(os.sched_getaffinity(0))
        tried.busy_s = (page.total(counter_page.REQUEST_NS) - busy_ns) / 1e9
        tried.latency = latency.sparse(now - then for now, then in zip(page.requests, before, strict=True))
        tried.count += sum(tried.latency.values())
        self._link.report(tried, urgent=False)


def _deepened(one_round: Callable[[int], None], depth: int, most: int, seconds: float) -> int:
    """Double the requests in flight, as TCP's slow start does, until a round of them only queues for too long."""
    first_s, seconds = 0.0, min(seconds, _LONGEST_TRIAL_COUNTED_S)
    while True:
        started_s = monotonic()
        one_round(depth)
        took_s = monotonic() - started_s
        queues = depth > 1 and (not first_s or took_s > _QUEUES_TIMES * first_s)
        if depth >= most or took_s > (seconds * _ROUND_SHARE if queues else _SLOWEST_ROUND_S):
            return depth
        first_s, depth = first_s or took_s, min(most, 2 * depth)


def _names(point: Point, rank: int) -> Names:
    """Linux makes one file at a time in a folder, so each request in flight gets a folder unless all share one."""
    if point.shared:
        return Names(b"shared-", b"%d-" % rank)
    return Names(b"rank%d-" % rank, b"%d-" % rank, point.most_depth)
