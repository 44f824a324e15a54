"""feedbench beside fio and other peers, on the same work and in the same run. Exits with 1 if a target is missed."""

import argparse
import json
import math
import mmap
import os
import shutil
import subprocess
import sys
import time
import timeit
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

import cluster
import disk_cost
import dlio
import fio
import kvcache
import s3_cost
import small_requests
from harness import Table, workspace
from support.datasets import sparse_dlrm
from support.storage import Storage, fuse_available

PARTS = (
    *("generate", "read", "small", "held", "steps", "direct", "cold", "writes", "checkpoints", "kvcache", "sheet"),
    *("s3", "s3dlio", "scale", "agreement", "supervisor"),
)
CORES = len(os.sched_getaffinity(0))
ROUNDS = 3
# Generating is noisier, so it has more rounds, each of half a dataset. That takes less than the warm memory.
GENERATION_ROUNDS, WARM_BYTES = 5, 5 << 30
# fio waits about as long as our ranks take to start, so that its memory is no warmer.
START_UP_S = 1
HELD_STEPS, HELD_SHARE = 250, 0.85
SMALL_FILES = 48_000
# Each dataset is far larger than a CPU's caches. Records have their real sizes.
FILES = {"retinanet": 15_360, "unet3d": 56, "dlrm": 4, "flux": 8, "resnet50": 32, "cosmoflow": 1500}
# dlrm on a b200 reads in the step's own thread. Its rate is measured with the readers that the mi355 has.
READERS = {"dlrm": ("reader.read_threads=4", "reader.prefetch_size=2")}
RETINANET_BYTES_PER_S = 24 * 322_624 / 0.04755
DLIO_DLRM_BYTES_PER_S = 97e6


def train(cli, data, model, ranks, *params):
    job = cli.run(f"training run -m {model} -na {ranks} -dd", data, "-p", *READERS.get(model, ()), *params)
    assert job.code in (0, 3), job.result
    return job.metrics


def warm_memory():
    """A virtual machine hands freed memory back within seconds, and getting it again costs more than the write."""
    mmap.mmap(-1, WARM_BYTES, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def generation(table, cli, data, model):
    pairs, files = [], FILES[model] // 2
    for _ in range(GENERATION_ROUNDS):
        warm_memory()
        metrics = cli.datagen(data, model, files, ranks=CORES).metrics
        shutil.rmtree(data / model)
        warm_memory()
        time.sleep(START_UP_S)
        baseline = fio.write_rate(data / "fio", files, metrics["written_bytes"] // files)
        pairs.append((metrics["write_bytes_per_s"], baseline))
    fio.against(table, f"{model}, generation, {CORES} ranks", pairs, 0.85)


def read_rate(table, cli, data, model, installed=None, title=None):
    """The target is for as many ranks as fio has jobs."""
    size = sum(file.stat().st_size for file in (data / model / "train").iterdir())
    ways = {f"{title or model}, no compute, {CORES} ranks": [CORES], "  with --no-scatter": [CORES, "--no-scatter"]}
    pairs = {what: [] for what in ways}
    for _ in range(ROUNDS):
        baseline = fio.read_rate(data / model / "train")
        unpaced = ("train.computation_time=0", f"train.epochs={math.ceil(2 * baseline / size)}")
        for what, (ranks, *flags) in ways.items():
            pairs[what].append((train(cli, data, model, ranks, *unpaced, *flags)["read_bytes_per_s"], baseline))
    for what in ways:
        baseline = fio.against(table, what, pairs[what], 0.92)
    if installed and model in dlio.LOADED_BY_TORCH:
        rate = dlio.run(installed, data, model, FILES[model], 1, {"train.computation_time": 0, "train.epochs": 1})[
            "read_bytes_per_s"
        ]
        fio.against(table, "  one rank of DLIO", [(rate, baseline)])
    return baseline


def short_steps(table, cli, data):
    """One sample a step, so that a row group lasts 6,144 steps and next to nothing is read."""
    for ranks in (1, 2):
        steps = "-p reader.batch_size=1 train.total_training_steps=15000 train.epochs=1"
        job = cli.run(f"training run -m dlrm -na {ranks} {steps}", *READERS["dlrm"], "-dd", data)
        cpu = median(rank["cpu_percent"] for event in job.all("progress")[2:-1] for rank in event["ranks"])
        au = job.metrics["nominal_au_percent"]
        measured = f"nominal AU {au:.1f}%, {cpu:.0f}% of a core a rank"
        what = f"dlrm's 0.375 ms step, {ranks} rank{'s' * (ranks > 1)}"
        table.row(what, measured, "88%, under 25%", au >= 88 and cpu < 25)


def promptness(table, cli, data):
    one_step = ("train.epochs=1", "train.total_training_steps=2")
    first = median(train(cli, data, "retinanet", 2, *one_step)["time_to_first_step_s"] for _ in range(ROUNDS))
    table.row("Command to first step, 2 ranks", f"{first:.2f} s", "1.5 s", first <= 1.5)
    for line in ("--help", "training datasize -m unet3d -ma 8"):
        seconds = median(timeit.repeat(lambda line=line: cli.text(line), number=1, repeat=ROUNDS))
        table.row(f"feedbench {line}", f"{seconds:.2f} s", "0.3 s", seconds <= 0.3)
    job = cli.start("training run -m retinanet -na 64 -p train.computation_time=0.5 train.epochs=100 -dd", data)
    job.stepping()
    ours = [*cli.processes("engine.supervisor"), *cli.processes("engine.probe")]
    used = []
    for pause_s in (20, 0):
        used.append(sum(sum(process.cpu_times()[:4]) for process in ours))
        time.sleep(pause_s)
    cli.run("stop")
    cpu = 100 * (used[1] - used[0]) / 20
    table.row("Probe and supervisor, 64 ranks", f"{cpu:.1f}% of a core", "3%", cpu <= 3)


def linked(data, name, count):
    """The same bytes under more names, because in a short epoch the read-ahead would hide the steady rate."""
    source, root = data / "retinanet", data / name / "retinanet"
    (root / "train").mkdir(parents=True)
    for index, file in zip(range(count), cycle(sorted((source / "train").iterdir()))):
        os.link(file, root / "train" / f"img_{index:0{len(str(count))}}_of_{count}.jpeg")
    manifest = json.loads((source / "feedbench-manifest.json").read_text())
    manifest["dataset"] |= {"num_files_train": count, "num_files_generated": count}
    (root / "feedbench-manifest.json").write_text(json.dumps(manifest))
    return root


def accelerators_held(table, cli, data, baseline):
    ranks = math.ceil(HELD_SHARE * baseline / RETINANET_BYTES_PER_S)
    root = linked(data, "long", ranks * 24 * HELD_STEPS)
    one_epoch = ("train.epochs=1", f"train.total_training_steps={HELD_STEPS}")
    au = median(train(cli, root, "retinanet", ranks, *one_epoch)["nominal_au_percent"] for _ in range(ROUNDS))
    what = f"retinanet, {ranks} b200: {HELD_SHARE:.0%} of what fio would feed"
    table.row(what, f"nominal AU {au:.1f}%", "85% nominal AU", au >= 85)


def start_up(table, cli, scratch, model, count, most_mb):
    storage = Storage(scratch / model, scratch / f"fuse-{model}-{count}", phantoms=count)
    try:
        steps = "train.total_training_steps=" + ("100" if model == "retinanet" else "500")
        job = cli.run(f"training run -m {model} -na 2 -p train.epochs=1 {steps} -dd", storage.path)
    finally:
        storage.close()
    rss = max(rank["rss_bytes"] or 0 for event in job.all("progress") for rank in event["ranks"]) / 1e6
    first = job.metrics["time_to_first_step_s"]
    measured = f"first step {first:.2f} s, RSS {rss:.0f} MB a rank"
    table.row(f"{model}, 2 ranks, {count:,} files on FUSE", measured, f"3 s, {most_mb} MB", first < 3 and rss < most_mb)


def checkpoints(table, cli, scratch, direct):
    """Two ranks of a llama3-8b cut down to 1.2 GB each, beside two fio jobs that write, sync and read as much."""
    small = disk_cost.SMALL_MODEL
    line = f"checkpointing run -m llama3-8b -np 2 -ncw 1 -ncr 1 --drop-caches {small} {'--o-direct' * direct} -cf"
    rounds, rss = [], 0
    for _ in range(ROUNDS):
        job = cli.run(line, scratch / "ours")
        rss = max(rss, *(rank["rss_bytes"] or 0 for event in job.all("progress") for rank in event["ranks"]))
        shutil.rmtree(scratch / "ours")
        (folder := scratch / "fio").mkdir()
        common = [
            "fio",
            "--name=job",
            "--numjobs=2",
            "--bs=4m",
            "--iomem=mmap",
            "--group_reporting",
            "--fallocate=none",
        ]
        common += [f"--directory={folder}", f"--size={job.metrics['checkpoint_bytes'] // 2}", f"--direct={int(direct)}"]
        for verb, more in (("write", ["--end_fsync=1"]), ("read", ["--invalidate=1"])):
            output = subprocess.check_output([*common, f"--rw={verb}", *more, "--output-format=json"])
            baseline = json.loads(output)["jobs"][0][verb]["bw_bytes"]
            rounds.append((verb, job.metrics[f"slowest_{verb}_bytes_per_s"], baseline))
        shutil.rmtree(folder)
    for verb in ("write", "read"):
        ours, baseline = (median(row[at] for row in rounds if row[0] == verb) for at in (1, 2))
        measured = f"{ours / baseline:.0%} of fio ({ours / 1e9:.2f} of {baseline / 1e9:.2f} GB/s), {rss / 1e6:.0f} MB"
        what = f"checkpoint {verb} on disk, {'direct' if direct else 'buffered'}"
        table.row(what, measured, "90%, 300 MB", ours >= 0.9 * baseline and rss < 300e6)


def on_tmpfs(table, args):
    for model in args.models if {"generate", "read", "held", "steps"}.intersection(args.parts) else ():
        with workspace(args.tmpfs) as (cli, data):
            if "generate" in args.parts:
                generation(table, cli, data, model)
            if {"read", "held", "steps"}.intersection(args.parts):
                cli.datagen(data, model, FILES[model], ranks=CORES)
            if "read" in args.parts:
                read_rate(table, cli, data, model, args.dlio)
            if model == "retinanet" and "held" in args.parts:
                accelerators_held(
                    table, cli, data, median(fio.read_rate(data / model / "train") for _ in range(ROUNDS))
                )
            if model in ("retinanet", "dlrm") and "steps" in args.parts:
                (promptness if model == "retinanet" else short_steps)(table, cli, data)
    if "small" in args.parts:
        with workspace(args.tmpfs) as (cli, data):
            cli.datagen(data, "retinanet", SMALL_FILES, "dataset.record_length_bytes=4096", ranks=CORES)
            read_rate(table, cli, data, "retinanet", title="4 KiB files")


def at_scale(table, cli, scratch):
    rate = cli.datagen(scratch / "real", "dlrm", 1).metrics["write_bytes_per_s"]
    measured = f"{rate / 1e6:,.0f} MB/s, {rate / DLIO_DLRM_BYTES_PER_S:.1f} x DLIO's 97"
    table.row("dlrm, generation to disk, one rank, synced", measured, "3 x DLIO", rate >= 3 * DLIO_DLRM_BYTES_PER_S)
    cli.datagen(scratch / "retinanet/retinanet", "retinanet", 1)
    (scratch / "retinanet/retinanet/feedbench-manifest.json").unlink()
    sparse_dlrm(scratch / "dlrm")
    for count in (10_000, 16_690_097, 10**9):
        start_up(table, cli, scratch, "retinanet", count, 40)
    start_up(table, cli, scratch, "dlrm", 369, 200)


def on_disk(table, args):
    def reads(table, cli, scratch, measure):
        cli.datagen(scratch, "retinanet", disk_cost.FILES, ranks=CORES)
        measure(table, cli, scratch)

    parts = {
        "direct": [partial(reads, measure=disk_cost.direct_reads)],
        "cold": [partial(reads, measure=disk_cost.cold_reads)],
        "writes": [disk_cost.direct_writes],
        "checkpoints": [partial(checkpoints, direct=direct) for direct in (False, True)],
        "kvcache": [partial(kvcache.run, checkout=args.upstream)],
        "sheet": [small_requests.run],
        "s3": [s3_cost.plain_gets],
        "s3dlio": [partial(s3_cost.beside_s3dlio, installed=args.s3dlio.resolve())],
        "scale": [at_scale],
    }
    for measure in (each for part in parts if part in args.parts for each in parts[part]):
        with workspace(args.disk) as (cli, scratch):
            measure(table, cli, scratch)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tmpfs", default="/dev/shm", help="needs 9 GB free (default: %(default)s)")
    parser.add_argument("--disk", default="/var/tmp", help="on ext4 or XFS; needs 35 GB free (default: %(default)s)")
    parser.add_argument("--models", nargs="*", default=list(FILES), choices=FILES)
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument(
        "--s3dlio", type=Path, default=".venv/s3dlio", help="where pip has put it (default: %(default)s)"
    )
    parser.add_argument("--dlio", type=Path, help="the environment in which DLIO is installed, to measure that too")
    parser.add_argument("--upstream", type=Path, help="a checkout of mlcommons/storage, to measure its KV cache script")
    args = parser.parse_args()
    if not all(map(shutil.which, ("fio", "nginx", "wrk", "weed"))) or not fuse_available() or os.geteuid():
        sys.exit("The benchmark needs root, SeaweedFS's `weed`, and: apt-get install fio fuse3 nginx-light wrk")
    table = Table()
    on_tmpfs(table, args)
    on_disk(table, args)
    if args.dlio and "agreement" in args.parts:
        dlio.compare(table, args.dlio, args.disk)
    if "supervisor" in args.parts:
        cluster.supervisor(table)
    sys.exit(bool(table.missed))


if __name__ == "__main__":
    main()
