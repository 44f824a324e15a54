"""Hold feedbench's verdicts to real storage: Ceph, NFS and capped disks. Exits with 1 if one is wrong. It needs root.

First every job that reads runs on every bed, and its bytes are set against the server's own count. Then each known
limit has to be named in every one of several runs.
"""

import argparse
import contextlib
import sys
from collections import Counter

from harness import Table, workspace
from support import objects
from support.beds import known_limits, reading_jobs, using


def slow_endpoint(cli, scratch):
    with contextlib.closing(objects.Server(scratch)) as server:
        job, slow = known_limits.slow_endpoint(cli, server)
    assert job.result["conclusion"]["limit"] != "slow-endpoint" or slow in job.result["conclusion"]["text"]
    return job


LIMITS = {
    "iops": ("storage-iops", lambda cli, _: known_limits.capped_disk(cli, iops=known_limits.IOPS)),
    "bytes": ("storage-bandwidth", lambda cli, _: known_limits.capped_disk(cli, bps=known_limits.BYTES_PER_S)),
    "cpu": ("client-cpu", known_limits.full_cpu),
    "endpoint": ("slow-endpoint", slow_endpoint),
    **{
        f"frozen-{name}": ("outage", lambda cli, _, name=name: known_limits.frozen_server(cli, name)[0])
        for name in ("cephfs", "radosgw", "nfs")
    },
}


def cold_reads(table, name, jobs):
    with workspace("/var/tmp") as (cli, _), using.started(name) as bed:
        data = reading_jobs.data_on(bed, using.on(bed, cli))
        for each in (each for each in jobs if reading_jobs.can_run(bed, each)):
            job, read, served = reading_jobs.run(bed, cli, each, data)
            measured = f"{served / max(1, read):.0%} of {read >> 20} MiB; {job.result['status']}"
            table.row(f"{each} on {name}: the server sent", measured, "90%", served >= 0.9 * read > 0)


def named_limit(table, name, times):
    (expected, run), named = LIMITS[name], Counter()
    for _ in range(times):
        with workspace("/var/tmp") as (cli, scratch):
            result = run(cli, scratch).result
        answer = (result.get("conclusion") or {}).get("limit")
        named[answer if answer != expected or len(known_limits.sides(result)) == 1 else "a contradiction"] += 1
        if answer != expected or named["a contradiction"]:
            print(result["message"], result.get("conclusion"), sep="\n")
    measured = ", ".join(f"{limit} in {count}" for limit, count in named.items())
    table.row(f"the limit of {name}", measured, expected, named[expected] == times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, names in (("--beds", using.BEDS), ("--jobs", reading_jobs.JOBS), ("--limits", LIMITS)):
        parser.add_argument(flag, nargs="*", choices=names, default=list(names))
    parser.add_argument("--times", type=int, default=10)
    args, table = parser.parse_args(), Table()
    for name in args.beds:
        cold_reads(table, name, args.jobs)
    for name in args.limits:
        named_limit(table, name, args.times)
    sys.exit(bool(table.missed))


if __name__ == "__main__":
    main()
