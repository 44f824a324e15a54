"""feedbench beside fio, on the same files on tmpfs and in the same run. Exits with 1 if a target is missed."""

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
from itertools import cycle
from pathlib import Path
from statistics import median

import dlio
from harness import Table, workspace
from support.datasets import sparse_dlrm
from support.storage import Storage, fuse_available

from feedbench.workloads.content import SMALL_BUFFER_BYTES

CORES = len(os.sched_getaffinity(0))
ROUNDS = 3
# More than any dataset takes.
WARM_BYTES = 9 << 30
# fio waits about as long as our ranks take to start, so that its memory is no warmer.
START_UP_S = 1
HELD_STEPS = 250
# Each dataset is far larger than a CPU's caches. Records have their real sizes.
FILES = {"retinanet": 15_360, "unet3d": 56, "dlrm": 6, "flux": 8, "resnet50": 32, "cosmoflow": 1500}
# dlrm on a b200 reads in the step's own thread. Its rate is measured with the readers that the mi355 has.
READERS = {"dlrm": ("reader.read_threads=4", "reader.prefetch_size=2")}
RETINANET_BYTES_PER_S = 24 * 322_624 / 0.04755
DLIO_DLRM_BYTES_PER_S = 97e6


def fio(train, seconds=2):
    """Bytes a second, with a job for each core and each file read whole, as we do."""
    files = sorted(train.iterdir())
    block = min(4 << 20, *(file.stat().st_size for file in files))
    options = f"rw=read\nbs={block}\niomem=mmap\ninvalidate=0\nopenfiles=1\nfile_service_type=sequential\n"
    text = f"[global]\n{options}time_based\nruntime={seconds}\ngroup_reporting\ndirectory={train}\n"
    for job in range(CORES):
        text += f"[job{job}]\n" + "".join(f"filename={file.name}\n" for file in files[job::CORES] or files)
    done = subprocess.run(
        ["fio", "--readonly", "--output-format=json", "-"], input=text, text=True, capture_output=True
    )
    if done.returncode:
        sys.exit(f"fio failed: {done.stderr}")
    return json.loads(done.stdout)["jobs"][0]["read"]["bw_bytes"]


def train(cli, data, model, ranks, *params):
    job = cli.run(f"training run -m {model} -na {ranks} -dd", data, "-p", *READERS.get(model, ()), *params)
    assert job.code in (0, 3), job.result
    return job.metrics


def fio_write(folder, files, size):
    """The same number of files of the same size, in requests as large as ours, with a job for each core."""
    folder.mkdir()
    command = ["fio", "--name=job", f"--numjobs={CORES}", "--rw=write", f"--bs={SMALL_BUFFER_BYTES}", "--iomem=mmap"]
    command += [f"--directory={folder}", f"--nrfiles={max(1, files // CORES)}", f"--filesize={size}", "--openfiles=1"]
    command += ["--file_service_type=sequential", "--create_on_open=1", "--fallocate=none", "--group_reporting"]
    output = subprocess.check_output([*command, "--output-format=json"])
    shutil.rmtree(folder)
    return json.loads(output)["jobs"][0]["write"]["bw_bytes"]


def against_fio(table, what, pairs, share=None):
    ours, baseline = (median(column) for column in zip(*pairs, strict=True))
    target = (f"{share:.0%} of fio", ours >= share * baseline) if share else ()
    table.row(what, f"{ours / baseline:.0%} of fio ({ours / 1e9:.1f} of {baseline / 1e9:.1f} GB/s)", *target)
    return baseline


def warm_memory():
    """A virtual machine hands freed memory back within seconds, and getting it again costs more than the write."""
    mmap.mmap(-1, WARM_BYTES, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def generation(table, cli, data, model):
    pairs = []
    for _ in range(ROUNDS):
        warm_memory()
        metrics = cli.datagen(data, model, FILES[model], ranks=CORES).metrics
        shutil.rmtree(data / model)
        warm_memory()
        time.sleep(START_UP_S)
        baseline = fio_write(data / "fio", FILES[model], metrics["written_bytes"] // FILES[model])
        pairs.append((metrics["write_bytes_per_s"], baseline))
    against_fio(table, f"{model}, generation, {CORES} ranks", pairs, 0.7)


def read_rate(table, cli, data, model, installed):
    """The target is for as many ranks as fio has jobs. One rank's threads share an interpreter lock."""
    size = sum(file.stat().st_size for file in (data / model / "train").iterdir())
    pairs = {1: [], CORES: []}
    for _ in range(ROUNDS):
        baseline = fio(data / model / "train")
        unpaced = ("train.computation_time=0", f"train.epochs={math.ceil(2 * baseline / size)}")
        for ranks, found in pairs.items():
            found.append((train(cli, data, model, ranks, *unpaced)["read_bytes_per_s"], baseline))
    against_fio(table, f"{model}, no compute, {CORES} ranks", pairs[CORES], 0.75 if model == "retinanet" else 0.9)
    baseline = against_fio(table, "  one rank", pairs[1])
    if installed and model in dlio.LOADED_BY_TORCH:
        rate = dlio.run(installed, data, model, FILES[model], 1, {"train.computation_time": 0, "train.epochs": 1})[
            "read_bytes_per_s"
        ]
        against_fio(table, "  one rank of DLIO", [(rate, baseline)])
    return baseline


def short_steps(table, cli, data):
    """One sample a step, so that a row group lasts 6,144 steps and next to nothing is read."""
    for ranks in (1, 2):
        steps = "-p reader.batch_size=1 train.total_training_steps=15000 train.epochs=1"
        job = cli.run(f"training run -m dlrm -na {ranks} {steps}", *READERS["dlrm"], "-dd", data)
        cpu = median(rank["cpu_percent"] for event in job.all("progress")[2:-1] for rank in event["ranks"])
        au = job.metrics["nominal_au_percent"]
        measured = f"nominal AU {au:.1f}%, {cpu:.0f}% of a core a rank"
        table.row(
            f"dlrm's 0.375 ms step, {ranks} rank{'s' * (ranks > 1)}", measured, "80%, under 25%", au >= 80 and cpu < 25
        )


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
    counts = {share: math.ceil(share * baseline / RETINANET_BYTES_PER_S) for share in (0.4, 0.6, 0.75)}
    root = linked(data, "long", max(counts.values()) * 24 * HELD_STEPS)
    for share, ranks in counts.items():
        one_epoch = ("train.epochs=1", f"train.total_training_steps={HELD_STEPS}")
        au = median(train(cli, root, "retinanet", ranks, *one_epoch)["nominal_au_percent"] for _ in range(3))
        target = ("85% nominal AU", au >= 85) if share != 0.6 else ()
        table.row(f"retinanet, {ranks} b200: {share:.0%} of what fio would feed", f"nominal AU {au:.1f}%", *target)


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
    small = "-p model.num_layers=2 model.transformer.vocab_size=32000 checkpoint.time_between_checkpoints=0"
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tmpfs", default="/dev/shm", help="needs 9 GB free (default: %(default)s)")
    parser.add_argument(
        "--disk", default="/var/tmp", help="for generation and checkpoints; needs 4 GB free (default: %(default)s)"
    )
    parser.add_argument("--models", nargs="*", default=list(FILES), choices=FILES)
    parser.add_argument("--dlio", type=Path, help="the environment in which DLIO is installed, to measure that too")
    args = parser.parse_args()
    if not shutil.which("fio") or not fuse_available():
        sys.exit("The benchmark needs fio and FUSE: apt-get install fio fuse3")
    table = Table()
    for model in args.models:
        with workspace(args.tmpfs) as (cli, data):
            generation(table, cli, data, model)
            cli.datagen(data, model, FILES[model], ranks=CORES)
            baseline = read_rate(table, cli, data, model, args.dlio)
            if model == "retinanet":
                accelerators_held(table, cli, data, baseline)
                promptness(table, cli, data)
            if model == "dlrm":
                short_steps(table, cli, data)
    if args.dlio:
        dlio.compare(table, args.dlio, args.disk)
    with workspace(args.disk) as (cli, scratch):
        rate = cli.datagen(scratch / "real", "dlrm", 1).metrics["write_bytes_per_s"]
        measured = f"{rate / 1e6:,.0f} MB/s, {rate / DLIO_DLRM_BYTES_PER_S:.1f} x DLIO's 97"
        table.row("dlrm, generation to disk, one rank, synced", measured, "3 x DLIO", rate >= 3 * DLIO_DLRM_BYTES_PER_S)
        cli.datagen(scratch / "retinanet/retinanet", "retinanet", 1)
        (scratch / "retinanet/retinanet/feedbench-manifest.json").unlink()
        sparse_dlrm(scratch / "dlrm")
        for count in (10_000, 16_690_097, 10**9):
            start_up(table, cli, scratch, "retinanet", count, 80)
        start_up(table, cli, scratch, "dlrm", 369, 200)
    for direct in (False, True):
        with workspace(args.disk) as (cli, scratch):
            checkpoints(table, cli, scratch, direct)
    sys.exit(bool(table.missed))


if __name__ == "__main__":
    main()
