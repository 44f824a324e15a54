"""`qualify` against known caps, fio and mdtest, on one slow host of four, and through a freeze. It needs root."""

import argparse
import contextlib
import json
import re
import subprocess
import sys

from harness import Table, workspace
from support import acceptance
from support.beds import using
from support.storage import Storage

RANKS, BYTES_PER_S, IOPS, METADATA_S = 2, 60e6, 500, 0.002
QUALIFY = "qualify -m retinanet --time-budget 60 --max-size 400M --require"
# Each requirement's work, as fio's options.
FIO = {"read": "rw=read bs=4M", "write": "rw=write bs=4M", "iops": "rw=randread bs=4k"}


def measured(cli, folder, *names):
    """Return what a qualification measures for these requirements. They come first, so it is stopped after them."""
    line = [QUALIFY, *(f"{name}={'1MB/s' if name in ('read', 'write') else 1}" for name in names), "-dd", folder]
    job = cli.start(*line)
    job.until("run-result", lambda event: event["job"] == "datasheet")
    cli.run("stop", job.until("started")["sequence_id"])
    job.finish()
    cli.run(*line, "--discard")
    return {each["name"]: each["measured"] for each in job.result["requirements"]}


def fio(wrapper, folder, name):
    options = f"name=job directory={folder} size=32M numjobs=8 direct=1 time_based runtime=5 group_reporting unlink=1"
    command = [*wrapper, "fio", "--output-format=json", *(f"--{word}" for word in f"{options} {FIO[name]}".split())]
    output = subprocess.check_output(command, text=True)
    job = json.loads(output[output.index("{") :])["jobs"][0]
    return job["read"]["iops"] if name == "iops" else job[name]["bw_bytes"]


def near(table, what, ours, theirs, percent):
    table.row(what, f"{ours:,.0f} and {theirs:,.0f}", f"{percent}% apart", abs(ours / theirs - 1) <= percent / 100)


def rates(table, name, cli, wrapper, folder, caps):
    for key, ours in measured(cli, folder, *caps).items():
        near(table, f"{key} on {name}, and the cap", ours, caps[key], 10)
        near(table, "  and fio", ours, fio(wrapper, folder, key), 10)


def metadata(table, name, cli, wrapper, folder, mdtest, files):
    job = cli.run(f"datasheet run -np {RANKS} --max-size 1G --point files files,shared -dd", folder)
    for point, flags in (("files", ["-u"]), ("files,shared", [])):
        command = [
            *wrapper,
            "env",
            "-C",
            folder,
            "mpirun.openmpi",
            "--allow-run-as-root",
            "--oversubscribe",
            "-np",
            str(RANKS),
            mdtest,
        ]
        output = subprocess.check_output(
            [*command, "-F", "-C", "-T", "-r", "-i", "3", "-n", str(files), "-d", "mdtest", *flags], text=True
        )
        for operation, words in (("create", "creation"), ("stat", "stat"), ("delete", "removal")):
            ours = next(
                each for each in job.metrics["points"] if (each["point"], each["operation"]) == (point, operation)
            )
            theirs = float(re.search(rf"File {words}\s+\S+\s+\S+\s+(\S+)", output)[1])
            near(table, f"{point} {operation} on {name}, and mdtest", ours["per_s"], theirs, 15)


@contextlib.contextmanager
def store(tmpfs, **built):
    with workspace(tmpfs) as (cli, scratch):
        (scratch / "source").mkdir()
        with contextlib.closing(Storage(scratch / "source", scratch, writable=True, **built)) as storage:
            yield cli, storage


def caps(table, args):
    with store(args.tmpfs, bandwidth=BYTES_PER_S) as (cli, storage):
        rates(table, "FUSE", cli, [], storage.path, {"read": BYTES_PER_S, "write": BYTES_PER_S})
    with workspace("/var/tmp") as (cli, _), using.started("disk") as disk:
        disk.cap(bps=int(BYTES_PER_S))
        rates(
            table,
            "the disk",
            using.on(disk, cli),
            disk.wrapper,
            disk.folder,
            {"read": BYTES_PER_S, "write": BYTES_PER_S},
        )
        disk.cap(iops=IOPS)
        rates(table, "the disk", cli, disk.wrapper, disk.folder, {"iops": IOPS})


def files(table, args):
    if not args.mdtest:
        return table.row("metadata", "not compared: give --mdtest")
    with store(args.tmpfs, metadata_time=METADATA_S) as (cli, storage):
        metadata(table, "FUSE", cli, [], storage.path, args.mdtest, 250)
    with workspace("/var/tmp") as (cli, _), using.started("disk") as disk:
        return metadata(table, "the disk", using.on(disk, cli), disk.wrapper, disk.folder, args.mdtest, 30_000)


def hosts(table, args):
    for slow in ("n2", None):
        with workspace("/var/tmp") as (cli, scratch), acceptance.four_hosts(scratch, slow) as (cluster, folder):
            results = (acceptance.up_to_the_hosts(cli, cluster, folder) for _ in range(args.runs))
            tried = [result["metrics"]["per_host"] for result in results]
        named = [[each["host"] for each in run if each["outlier"]] for run in tried if len(run) == 4]
        right = named.count([slow] if slow else [])
        what = "one host of four at half the rate is named" if slow else "none is named when all are alike"
        table.row(what, f"{right} of {args.runs}", "all", right == args.runs)


def cache(table, args):
    for mib in (64, 0):
        with store(args.tmpfs, bandwidth=BYTES_PER_S, cache_mib=mib) as (cli, storage):
            figures = cli.run("qualify -m retinanet --time-budget 150 --max-size 1G -dd", storage.path).metrics
        rates = ", ".join(f"{each['read_bytes_per_s'] / 1e6:.0f} MB/s" for each in figures["by_amount"])
        said = figures["depends_on_amount"]
        table.row(
            f"the rate depends on the amount, with a cache of {mib} MiB",
            f"{said}: {rates}",
            str(bool(mib)),
            said is bool(mib),
        )


def soak(table, args):
    with store(args.tmpfs, bandwidth=BYTES_PER_S) as (cli, storage):
        job = cli.start("qualify --time-budget 30 --max-size 200M --soak 15 -dd", storage.path)
        frozen_unix_s = acceptance.freeze_in_the_soak(job, storage)
        (pause,) = job.finish().metrics["soak"]["pauses"]
    errors = pause["start_unix_s"] - frozen_unix_s, pause["duration_s"] - acceptance.FROZEN_S
    text = "{:+.2f} s in its start, {:+.2f} s in its length".format(*errors)
    table.row("a freeze of 5 s in a soak", text, "1 s", max(map(abs, errors)) <= 1)


def main():
    parts = {part.__name__: part for part in (caps, files, hosts, cache, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--mdtest", help="its path, built with Open MPI")
    parser.add_argument("--runs", type=int, default=10, help="on four hosts, of each kind (default: %(default)s)")
    parser.add_argument("--tmpfs", default="/dev/shm")
    args, table = parser.parse_args(), Table()
    for name in args.only:
        parts[name](table, args)
    sys.exit(bool(table.missed))


if __name__ == "__main__":
    main()
