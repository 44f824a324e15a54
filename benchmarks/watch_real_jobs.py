"""Watch real Lightning, Trainer, torchrun, litdata and DLIO jobs, healthy and with faults, and score the findings."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import dlio
from harness import workspace
from support.faults import Stage

from feedbench.engine.records import journal

JOBS = Path(__file__).with_name("real_jobs")
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
HEALTHY_STEPS, FAULT_AT_STEP, GIVE_UP_S = 160, 90, 50


class Expected(NamedTuple):
    kind: str
    culprits: list[int]
    words: str = ""
    severity: str = "critical"


FAULTS = {
    "deadlock": Expected("straggler", [1]),
    "segfault": Expected("crashed", [1], "SIGSEGV"),
    "exception": Expected("crashed", [1], "ValueError: a bad batch"),
    "worker-exception": Expected("crashed", [1], "ValueError: a damaged sample"),
    "worker-killed": Expected("killed", [1], "Worker"),
    "slow-rank": Expected("straggler", [1], "last at nearly every step", "warning"),
    "slow-storage": Expected("slowdown", [], "waiting for data", "warning"),
    "leak": Expected("memory-growth", [1]),
    "stopped": Expected("straggler", [1], "stopped by a signal"),
    "rereading": Expected("flat-reads", [0], "again and again", "warning"),
}
CASES = {
    "torchrun": ["none", "exception", "slow-rank", "leak"],
    "lightning": ["none", "deadlock", "segfault", "worker-exception"],
    "trainer": ["none", "deadlock", "worker-killed", "slow-rank"],
    "litdata": ["none", "slow-storage"],
    "dlio": ["none", "stopped", "rereading"],
}


def environment(fault, trigger, data, steps):
    """Return what tells a job its work and its fault, and keeps it off the network."""
    return {
        "FAULT": fault,
        "TRIGGER": str(trigger),
        "DATA": str(data),
        "STEPS": str(steps),
        "GLOO_SOCKET_IFNAME": "lo",
        "MASTER_ADDR": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
        "FORCE_COLOR": "1",
        "HF_HUB_OFFLINE": "1",
        "LITDATA_DISABLE_VERSION_CHECK": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }


def command(library, fault, stage, python, installed_dlio):
    """Return the words after `feedbench watch`."""
    if library == "dlio":
        return ["--", *_dlio_command(fault, stage, installed_dlio)]
    script = JOBS / f"{library}_job.py"
    if library == "litdata":
        source, cache = stage.scratch / "chunks", stage.scratch / "cache"
        subprocess.run([python, script, source], env=stage.cli.env | {"STEPS": "300"}, check=True, capture_output=True)
        return ["--cache-dir", cache, "--cache-size", "30MB", "--", python, script, source, cache]
    limited = stage.in_cgroup(3 << 30) if fault in ("leak", "none") else []
    return ["--", *limited, python, *(TORCHRUN if library != "lightning" else []), script]


def _dlio_command(fault, stage, installed):
    stage.cli.env |= dlio.launcher.rank_variables(dlio.Launching())
    if fault == "rereading":
        stage.cli.datagen(stage.scratch, "flux", 1)
        changes = {"reader.read_threads": 1, "reader.file_shuffle": "off", "reader.sample_shuffle": "off"}
        return dlio.command(installed, stage.scratch, stage.scratch, "flux", 1, 1, changes | {"reader.batch_size": 288})
    changes = {"train.epochs": 2 if fault == "none" else 20, "train.computation_time": 0.1, "reader.batch_size": 6}
    small = {"dataset.record_length_bytes": 100_000, "dataset.record_length_bytes_stdev": 0}
    stage.cli.datagen(stage.scratch, "unet3d", 960, *(f"{key}={value}" for key, value in small.items()))
    changes |= small | {"reader.read_threads": 2}
    return dlio.command(installed, stage.scratch, stage.scratch, "unet3d", 960, 2, changes)


@contextlib.contextmanager
def neighbours():
    """Two busy processes for each core, and 2 MB/s over loopback."""
    burners = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2 * len(os.sched_getaffinity(0)))
    ]
    done = threading.Event()

    def talk():
        with (
            socket.create_server(("127.0.0.1", 0)) as server,
            socket.create_connection(server.getsockname()) as out,
            server.accept()[0] as back,
        ):
            while not done.wait(0.01):
                out.sendall(bytes(20_000))
                back.recv(20_000, socket.MSG_WAITALL)

    threading.Thread(target=talk).start()
    try:
        yield
    finally:
        done.set()
        for burner in burners:
            burner.kill()
            burner.wait()


def watch(library, fault, stage, words):
    """Return the ended job, and the time after its start at which the fault struck."""
    job, struck_s = stage.cli.start("watch", *words), None
    if fault != "none":
        if fault == "rereading":
            event = job.until("progress", lambda event: event["totals"]["steps"])
        else:
            event = job.until("progress", lambda event: (event["totals"]["step"] or 0) >= FAULT_AT_STEP)
        struck_s = event["elapsed_s"]
        os.kill(event["ranks"][1]["pid"], signal.SIGSTOP) if fault == "stopped" else stage.trigger.touch()
        # A leak grows with the steps, so on a slow host its kill comes late, however early we forecast it.
        deadline = time.monotonic() + GIVE_UP_S * (4 if fault == "leak" else 1)
        # A few seconds more, in which a second finding for the same cause would show.
        while job.next()["event"] != "result" and time.monotonic() < deadline:
            deadline = min(deadline, time.monotonic() + 3) if job.alarms() and fault != "leak" else deadline
        job.process.terminate()
    return job.finish(), struck_s


def score(library, fault, job, struck_s):
    """Return right, missed, wrong or false, and what was seen."""
    alarms = job.alarms()
    named = "; ".join(f"{alarm['severity']} {alarm['kind']} {alarm['culprits']}" for alarm in alarms)
    if fault == "none":
        # The one finding that a healthy job may get says only what is seen.
        alarms = [a for a in alarms if not (a["severity"] == "warning" and "Rank 0 has computed" in a["summary"])]
        caches = [host["cache"] for event in job.all("progress")[:-1] for host in event["hosts"] if host["cache"]]
        if alarms or any(cache["orphaned_shards"] for cache in caches):
            return "false", named or "orphaned shards"
        ranks = max(event["rank_count"] for event in job.all("progress"))
        seen = not job.code and ranks == (1 if library == "litdata" else 2) and job.metrics["steps_per_s"]
        return "right" if seen else "wrong", f"{ranks} ranks, {job.metrics['steps']} steps, exit {job.code} {named}"
    if not alarms:
        return "missed", ""
    first, *later = alarms
    if first["elapsed_s"] < struck_s:
        return "false", named
    kind, culprits, words, severity = FAULTS[fault]
    right = (first["kind"], first["culprits"], first["severity"]) == (kind, culprits, severity) and words in first[
        "summary"
    ]
    seen = f"{first['kind']} after {first['elapsed_s'] - struck_s:.0f} s"
    if fault == "leak":
        notice_s = later[0]["elapsed_s"] - first["elapsed_s"] if later else 0
        right = right and notice_s >= 5 and [(a["kind"], a["culprits"]) for a in later] == [("oom-killed", [1])]
        seen, later = f"forecast {notice_s:.0f} s before the kill", []
    return ("right", seen) if right and not later else ("wrong", f"{named}: {first['summary']}")


def keep(job, folder, places):
    """Store what the diagnosis saw, for tests/samples/real-jobs. This machine's paths are crossed out."""

    def crossed_out(data):
        for place in map(os.fsencode, filter(None, places)):
            data = data.replace(place, b"/".ljust(len(place), b"x"))
        return data

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plan.json").write_bytes(crossed_out((job.run_dir / "plan.json").read_bytes()))
    (folder / "journal").write_bytes(b"".join(journal.rewritten(job.run_dir / "journal", crossed_out)))


def run(table, data, args):
    outcomes = Counter()
    for host in args.hosts:
        for library, fault in ((library, fault) for library, faults in CASES.items() for fault in faults):
            if (library == "dlio" and not args.dlio) or not any(
                f"{library}-{fault}".startswith(name) for name in args.only
            ):
                continue
            with workspace(args.disk) as (cli, scratch), Stage(cli, data, scratch) as stage, contextlib.chdir(scratch):
                steps = HEALTHY_STEPS if fault == "none" else 2000
                cli.env |= environment(fault, stage.trigger, stage.train, steps)
                words = command(library, fault, stage, args.python, args.dlio)
                with neighbours() if host == "busy" else contextlib.nullcontext():
                    job, struck_s = watch(library, fault, stage, words)
                outcome, seen = score(library, fault, job, struck_s)
                outcomes[outcome] += 1
                table.row(f"{library}, {host} host: {fault}", f"{outcome}: {seen}", "right", outcome == "right")
                if args.keep:
                    places = (data, scratch, Path(args.python).parents[1], args.dlio, JOBS.parents[1], sys.base_prefix)
                    keep(job, args.keep / f"{library}-{fault}-{host}", places)
    counts = ", ".join(f"{outcomes[name]} {name}" for name in ("right", "missed", "wrong", "false"))
    table.row("real jobs", counts, "all right", outcomes["right"] == outcomes.total())
