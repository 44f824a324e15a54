"""The DataLoader, the node-local cache and the index, at scale. Exits with 1 if a target is missed."""

import argparse
import os
import random
import subprocess
import sys
import time
from statistics import median

import psutil
from harness import Table, workspace
from support import cache_load
from support.cli import FEEDBENCH

from feedbench.engine.storage.cache import cache_folder
from feedbench.engine.storage.cache.shared_cache import Cache

DLIO_RETINANET_BYTES_PER_S = 0.8e9
SHARDS = 100_000


def loader(table, disk):
    with workspace("/dev/shm") as (cli, data):
        cli.datagen(data, "retinanet", 9600, ranks=2)
        line = f"training run -m retinanet -dd {data} -p train.epochs=4 train.computation_time=0 --loader"
        rounds = [[cli.run(line, kind).metrics["read_bytes_per_s"] for kind in ("threads", "torch")] for _ in range(3)]
    threads, torch = map(median, zip(*rounds, strict=True))
    times = torch / DLIO_RETINANET_BYTES_PER_S
    measured = f"{torch / 1e9:.1f} GB/s, {times:.1f} x DLIO; threads {threads / 1e9:.1f}"
    table.row("retinanet, one rank, no compute, --loader torch", measured, "3 x DLIO's 0.8", times >= 3)


def limit_for(shards):
    return cache_folder.FIXED_BYTES + shards * cache_folder.charge(cache_load.SHARD_BYTES)


def cache(table, disk):
    costs = []
    for held in (1000, SHARDS):
        with workspace("/dev/shm") as (_, folder):
            shared, noise = Cache(str(folder), limit_for(held)), random.Random(1)
            fill, hits, misses = range(held), [noise.randrange(held) for _ in range(20_000)], range(held, held + 20_000)
            times = []
            for numbers in (fill, hits, misses):
                started = time.monotonic()
                for number in numbers:
                    os.close(cache_load.access(shared, number))
                times.append(1e6 * (time.monotonic() - started) / len(numbers))
            costs.append(times[1:])
    for what, small, large in zip(("hit", "miss that evicts"), *costs, strict=True):
        table.row(
            f"Cache, a {what}, among 1,000 and 100,000 shards",
            f"{small:.0f} and {large:.0f} us",
            "under 1.5 x",
            large < 1.5 * small,
        )
    with workspace("/dev/shm") as (_, folder):
        limit = limit_for(SHARDS // 2)
        accesses, largest = cache_load.churn(
            folder, limit, SHARDS, processes=16, kills=200, accesses_a_kill=2500, looks=40
        )
        Cache(str(folder), limit)
        left = cache_folder.scan(folder / cache_folder.ROOT)
        table.row(
            f"Cache, 16 processes, 200 kills, {accesses:,} accesses",
            f"at most {largest / limit:.0%} of the limit",
            "100%",
            largest <= limit,
        )
        stuck = left.pinned_shards + left.orphaned_shards
        table.row("  pinned or half fetched afterwards", f"{stuck} of {left.shards:,} shards", "0", not stuck)


def private_bytes(cli, index):
    job = cli.start("training run -p reader.batch_size=64 train.epochs=1000 --index", index)
    pid = job.stepping(2000)["ranks"][0]["pid"]
    memory = psutil.Process(pid).memory_info()
    cli.run("stop")
    return memory.rss - memory.shared


def index(table, disk, files=10_000_000):
    with workspace(disk) as (cli, scratch):
        # Hard links, because few disks have ten million inodes to spare.
        for number in range(files // 10_000):
            (folder := scratch / f"tree/class-{number:04}").mkdir(parents=True)
            (folder / "sample-0.jpg").write_bytes(bytes(100))
            fd = os.open(folder, os.O_RDONLY)
            for name in range(1, 10_000):
                os.link("sample-0.jpg", f"sample-{name}.jpg", src_dir_fd=fd, dst_dir_fd=fd)
            os.close(fd)
        started = time.monotonic()
        child = subprocess.Popen(
            [FEEDBENCH, "training", "scan", scratch / "tree", "--index", scratch / "all", "--count-copies"],
            stdout=subprocess.DEVNULL,
        )
        peak = os.wait4(child.pid, 0)[2].ru_maxrss / 1e3
        size = (scratch / "all").stat().st_size / 1e6
        measured = f"{time.monotonic() - started:.0f} s, {peak:.0f} MB; the index is {size:.0f} MB"
        table.row(f"Scan of {files:,} files", measured, "under 500 MB", peak < 500)
        cli.run("training scan", folder, "--index", scratch / "few", "--count-copies")
        few, many = (private_bytes(cli, scratch / name) / 1e6 for name in ("few", "all"))
        table.row(
            "  a rank's private memory, 10,000 files and all",
            f"{few:.1f} and {many:.1f} MB",
            "within 1 MB",
            many < few + 1,
        )


def main():
    parts = {"loader": loader, "cache": cache, "index": index}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", default=list(parts), choices=parts)
    parser.add_argument("--disk", default="/var/tmp", help="needs 2 GB free (default: %(default)s)")
    args, table = parser.parse_args(), Table()
    for part in args.parts:
        parts[part](table, args.disk)
    sys.exit(bool(table.missed))


if __name__ == "__main__":
    main()
