"""Processes that use one cache at random, and are killed at random."""

import multiprocessing
import os
import random
import time
from pathlib import Path

from feedbench.engine.storage.cache import cache_folder
from feedbench.engine.storage.cache.cache_ledger import Ledger
from feedbench.engine.storage.cache.shared_cache import Cache

SHARD_BYTES = 3000


def content(number):
    return (b"%010d" % number) * (SHARD_BYTES // 10)


def access(cache, number):
    def fetch(fd):
        # In two halves, so that a kill can leave one.
        os.write(fd, content(number)[:1000])
        os.write(fd, content(number)[1000:])

    return cache.obtain(f"{number:032x}", SHARD_BYTES, fetch, lambda: None)[0]


def _use(folder, limit, shards, seed, counts, slot):
    cache, noise, held = Cache(str(folder), limit), random.Random(seed), []
    while True:
        number = noise.randrange(shards)
        held.append((number, access(cache, number)))
        if len(held) > 2:
            number, fd = held.pop(0)
            if os.pread(fd, 2 * SHARD_BYTES, 0) != content(number) or not os.fstat(fd).st_nlink:
                os._exit(1)
            os.close(fd)
        counts[slot] += 1


def size_now(folder):
    """Under the cache's own lock, so that no file is counted that has made way for another that is counted too."""
    root = Path(folder, cache_folder.ROOT)
    with Ledger(root).locked():
        return sum(
            entry.stat().st_size
            for below in (root, root / "shards", root / "parts")
            for entry in os.scandir(below)
            if entry.is_file()
        )


def churn(folder, limit, shards, processes, kills, accesses_a_kill, looks=20):
    """Returns the accesses made and the largest size seen. It fails on a wrong byte or a hang."""
    context, noise = multiprocessing.get_context("spawn"), random.Random(1)
    counts, largest = context.RawArray("q", processes), 0

    def start(slot):
        user = context.Process(target=_use, args=(folder, limit, shards, noise.random(), counts, slot), daemon=True)
        user.start()
        return user

    users = list(map(start, range(processes)))
    try:
        for kill in range(kills):
            wanted, deadline = sum(counts) + accesses_a_kill, time.monotonic() + 60
            while sum(counts) < wanted:
                assert time.monotonic() < deadline, "the cache hangs"
                assert all(user.is_alive() for user in users), "a user failed, or read a wrong or evicted shard"
                time.sleep(0.005)
            if not kill % max(1, kills // looks):
                largest = max(largest, size_now(folder))
            users[slot := noise.randrange(processes)].kill()
            users[slot].join(60)
            users[slot] = start(slot)
    finally:
        for user in users:
            user.kill()
            user.join(60)
    return sum(counts), largest
