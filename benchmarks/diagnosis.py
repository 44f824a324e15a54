"""How fast and how rightly faults are named, the false alarms over healthy runs, and what watching costs.

Needs root and FUSE. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import os
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path

import watch_feeds
import watch_real_jobs
from harness import Table, workspace
from support.datasets import SMALL
from support.faults import FAULTS, Stage

CORES = len(os.sched_getaffinity(0))
GIVE_UP_S = 60
# A forecast or a kill comes when the resource runs out, however fast we are.
PACED_BY_THE_FAULT = ("oom-killed",)
HEALTHY_S = 20
# Files at their real sizes.
HEALTHY = {"retinanet": 2400, "unet3d": 28, "resnet50": 16, "cosmoflow": 400, "dlrm": 1, "flux": 3}


def faults(table, data, disk):
    for name, fault in FAULTS.items():
        with workspace(disk) as (cli, scratch), Stage(cli, data, scratch) as stage:
            job = fault.cause(stage)
            timer = threading.Timer(GIVE_UP_S, job.process.terminate)
            timer.start()
            try:
                finding = job.finding(fault.kind)
                took = time.monotonic() - stage.injected_at
                right = fault.culprits in (None, finding["culprits"])
                blamed = "" if fault.culprits is None else f", {'right' if right else 'WRONG'} culprit"
                in_time = took <= 15 or fault.kind in PACED_BY_THE_FAULT
                table.row(name, f"{fault.kind} after {took:.1f} s{blamed}", "15 s, the culprit", right and in_time)
            except AssertionError:
                table.row(name, f"no {fault.kind}", "15 s, the culprit", False)
            timer.cancel()
            cli.close()


@contextlib.contextmanager
def overload(count):
    burners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()


def false_alarms(table, disk):
    for model, files in HEALTHY.items():
        with workspace(disk) as (cli, data):
            alarms = cli.datagen(data, model, files, ranks=2).alarms()
            notes = set()
            for burners in (0, 4 * CORES):
                with overload(burners):
                    job = cli.start(f"training run -m {model} -na 2 -p train.epochs=10000 -dd", data)
                    since = job.stepping(1)["elapsed_s"]
                    job.until("progress", lambda event, since=since: event["elapsed_s"] > since + HEALTHY_S)
                    job.process.terminate()
                    alarms += job.finish().alarms()
                    notes |= {event["kind"] for event in job.all("finding") if event["severity"] == "info"}
            report(table, f"healthy {model}: datagen, idle and overloaded", alarms, notes)
    with workspace(disk) as (cli, scratch):
        cli.datagen(scratch, "retinanet", 1200, *SMALL["retinanet"])
        stage, alarms = Stage(cli, scratch, scratch), []
        for burners in (0, 4 * CORES):
            with overload(burners):
                alarms += stage.torchrun(300).finish().alarms()
                for mode in ("read_by_mmap", "read_a_socket", "compute_and_log"):
                    alarms += stage.plain(mode, scratch / "file", HEALTHY_S).finish().alarms()
        report(table, "healthy watched: torchrun, mmap, socket, compute", alarms, ())


def report(table, what, alarms, notes):
    explained = f"; info: {', '.join(sorted(notes))}" if notes else ""
    table.row(what, f"{len(alarms)} alarms{explained}", "no alarm", not alarms)
    for alarm in alarms:
        print(f"    {alarm['kind']}: {alarm['summary']}")


def cost(table, cli, what, job, seconds=30):
    job.until(
        "progress", lambda event: event["rank_count"] == 64 and event["phase"] != "starting" and event["elapsed_s"] > 12
    )
    watchers = [
        process
        for name in ("supervisor", "probe", "watch.output_copier")
        for process in cli.processes(f"engine.{name}")
    ]
    # A scan of the cache is a short-lived child of the probe, whose time the probe's own includes.
    watchers = [process for process in watchers if "cache_scan" not in " ".join(process.cmdline())]

    def used():
        return sum(sum(process.cpu_times()[:4]) for process in watchers)

    before, started = used(), time.monotonic()
    job.until("progress", lambda _: time.monotonic() - started > seconds)
    share = 100 * (used() - before) / (time.monotonic() - started)
    table.row(what, f"{share:.1f}% of a core", "3%", share < 3)
    job.process.terminate()
    job.finish()


def costs(table, data, disk):
    with workspace(disk) as (cli, scratch):
        loop = "import sys, time\nwhile True: open(sys.executable, 'rb').read(); time.sleep(0.2)"
        reader = shlex.join([sys.executable, "-S", "-c", loop])
        ranks = f"for r in $(seq 0 63); do PMI_RANK=$r {reader} & done; wait"
        cost(table, cli, "watching 64 processes", cli.start("watch -- sh -c", ranks))
        (cache := scratch / "cache").mkdir()
        for number in range(100_000):
            (cache / f"chunk-0-{number}.bin").touch()
            (cache / f"chunk-0-{number}.bin.cnt").write_text("1" if number % 10 == 0 else "0")
        job = cli.start(f"watch --cache-dir {cache} --cache-size 1G -- sh -c", ranks)
        cost(table, cli, "the same, with a cache of 100,000 shards", job, 180)
        run = "training run -m retinanet -na 64 -p reader.batch_size=2 train.epochs=10000 -dd"
        cost(table, cli, "supervising 64 of our own ranks", cli.start(run, data))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--disk", default="/var/tmp", help="needs 5 GB free (default: %(default)s)")
    parts = ["faults", "healthy", "cost", "real", "feeds"]
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    parser.add_argument("--python", default=sys.executable, help="one that has the real-jobs extra")
    parser.add_argument("--dlio", help="an environment with DLIO at 14f7a02, which has the rereading stall")
    parser.add_argument("--hosts", nargs="+", default=["quiet", "busy"], choices=["quiet", "busy"])
    parser.add_argument("--only", nargs="+", default=[""], help="real jobs, such as lightning or trainer-deadlock")
    parser.add_argument("--keep", type=lambda text: Path(text).absolute(), help="store the real jobs' recordings here")
    args = parser.parse_args()
    table = Table()
    with workspace(args.disk) as (cli, data):
        cli.datagen(data, "retinanet", 1200, *SMALL["retinanet"])
        if "faults" in args.parts:
            faults(table, data, args.disk)
        if "healthy" in args.parts:
            false_alarms(table, args.disk)
        if "cost" in args.parts:
            costs(table, data, args.disk)
        if "real" in args.parts:
            watch_real_jobs.run(table, data, args)
        if "feeds" in args.parts:
            watch_feeds.run(table, args)
    sys.exit(bool(table.missed))


if __name__ == "__main__":
    main()
