"""Watch jobs that get their data in other ways than by plain reads, and score the findings and the figures."""

import contextlib
import json
import subprocess
import time
from collections import Counter
from pathlib import Path

import yaml
from harness import workspace
from support.faults import Stage
from support.storage import Storage
from support.web_server import WebServer
from watch_real_jobs import JOBS, TORCHRUN, environment

STEPS, FAULT_AT_STEP, GIVE_UP_S = 160, 20, 30
CASES = {
    "accelerate": ["none", "frozen-mount", "worker-killed", "exception"],
    "s3fs": ["none", "frozen-server", "deadlock", "exception"],
    "webdataset": ["none", "frozen-server", "worker-exception", "segfault"],
    "safetensors": ["none", "frozen-mount", "segfault"],
    "checkpoint": ["none", "full-disk", "frozen-saves", "deadlock"],
    "shell": ["none", "frozen-mount", "exception", "deadlock"],
}
# The kinds of finding that are right, and words that the summary must have.
FAULTS = {
    "frozen-mount": ("storage-hang", "/data/mount"),
    "frozen-saves": ("storage-hang", "/saves/mount"),
    "frozen-server": ("storage-hang", "{server}"),
    "full-disk": ("disk-full", ""),
    "worker-killed": ("killed", "Worker"),
    "worker-exception": ("crashed", "a damaged sample"),
    "exception": ("crashed", "ValueError: a bad batch"),
    "segfault": ("crashed", "SIGSEGV"),
    "deadlock": ("straggler flat-reads", "lock"),
}


def command(library, python, scratch):
    script = [JOBS / "fed_job.py", library]
    if library == "shell":
        (path := scratch / "train.sh").write_text('#!/bin/bash\necho starting\n"$@" 2>&1 | tee train.log\n')
        path.chmod(0o755)
        return [path, python, *script]
    launchers = {"checkpoint": TORCHRUN, "accelerate": ["-m", "accelerate.commands.launch", "--cpu"]}
    return [python, *launchers.get(library, []), *script]


def start(library, fault, stage, source, python):
    """Return the job, what strikes it, and its server's address."""
    scratch = stage.scratch
    (written := scratch / "written").mkdir()
    data = stage.enter_context(contextlib.closing(Storage(source, scratch / "data", bandwidth=7e6, cached=True)))
    saves = stage.enter_context(contextlib.closing(Storage(written, scratch / "saves", bandwidth=30e6, writable=True)))
    server = stage.enter_context(contextlib.closing(WebServer(source, delay_s=0.15)))
    disk = stage.small_disk("60m") if fault == "full-disk" else saves.path
    stage.cli.env |= environment(fault, stage.trigger, data.path, STEPS) | {
        "SERVER": server.address,
        "SAVES": str(disk),
    }
    frozen = {"frozen-mount": data, "frozen-saves": saves, "frozen-server": server}.get(fault)
    strike = (lambda: stage.enter_context(frozen.frozen())) if frozen else stage.trigger.touch
    return stage.cli.start("watch --", *command(library, python, scratch)), strike, server.address


def with_fault(library, fault, job, strike, server):
    # These strike at the next save.
    step = {"frozen-saves": 34, "full-disk": 74}.get(fault, FAULT_AT_STEP)
    struck_s = job.until("progress", lambda event: (event["totals"]["step"] or 0) >= step)["elapsed_s"]
    strike()
    deadline = time.monotonic() + GIVE_UP_S
    while job.next()["event"] != "result" and time.monotonic() < deadline:
        deadline = min(deadline, time.monotonic() + 2) if alarms(job) else deadline
    job.process.terminate()
    if not alarms(job):
        return "missed", ""
    first, (kinds, words) = alarms(job)[0], FAULTS[fault]
    culprits = {"deadlock": [[1]], "frozen-saves": [[0], [1], [0, 1]]} if library == "checkpoint" else {}
    right = first["kind"] in kinds.split() and words.format(server=server) in first["summary"]
    right &= fault == "full-disk" or first["culprits"] in culprits.get(fault, [[0]])
    took_s = first["elapsed_s"] - struck_s
    return "wrong" if not right else "late" if took_s > 15 else "right", f"{took_s:.0f} s, {first['summary']}"


def alarms(job):
    """These stores are slow, which a job is rightly told whatever its fault."""
    return [alarm for alarm in job.alarms() if alarm["kind"] != "storage-bound"]


def healthy(table, library, cli, job):
    metrics, own = job.finish().metrics, json.loads(Path("own.json").read_text())
    shares = metrics["time_percent"] or {}
    waited = shares.get("data_wait", 0) + shares.get("decoding", 0)
    close = abs(waited - own["wait_percent"]) <= 10
    table.row(f"{library}: time waiting for data", f"{waited:.0f}%", f"{own['wait_percent']:.0f}% ± 10", close)
    if cli.run("report --workload like.yaml").code:
        table.row(f"{library}: the imitation's demand", "refused", "15%", False)
    else:
        like = yaml.safe_load(Path("like.yaml").read_text())
        step_bytes = like["dataset"]["record_length_bytes"] * like["reader"]["batch_size"]
        off = step_bytes / like["train"]["computation_time"] / own["demand"] - 1
        table.row(f"{library}: the imitation's demand", f"{off:+.0%}", "15%", abs(off) <= 0.15)
    if own["saves_s"] or metrics["checkpoints"]:
        seen = [round(each["duration_s"], 1) for each in metrics["checkpoints"]]
        counted = [round(each, 1) for each in own["saves_s"]]
        table.row(f"{library}: seconds of each save", str(seen), str(counted), len(seen) == len(counted))
    named = "; ".join(f"{alarm['severity']} {alarm['summary']}" for alarm in alarms(job))
    return "false" if named or job.code else "right", named


def run(table, args):
    outcomes = Counter()
    for library, faults in CASES.items():
        if not (chosen := [fault for fault in faults if f"{library}-{fault}".startswith(tuple(args.only))]):
            continue
        with workspace(args.disk) as (maker, source):
            env = maker.env | environment("none", source, source, STEPS) | {"SERVER": ""}
            subprocess.run([args.python, JOBS / "fed_job.py", library, "new"], env=env, check=True, capture_output=True)
            for fault in chosen:
                with workspace(args.disk) as (cli, here), Stage(cli, source, here) as stage, contextlib.chdir(here):
                    job, *struck = start(library, fault, stage, source, args.python)
                    outcome, seen = (
                        healthy(table, library, cli, job)
                        if fault == "none"
                        else with_fault(library, fault, job, *struck)
                    )
                outcomes[outcome] += 1
                table.row(f"{library}: {fault}", f"{outcome} {seen}", "right", outcome == "right")
    counts = ", ".join(f"{count} {name}" for name, count in outcomes.items())
    table.row("jobs fed in other ways", counts, "all right", outcomes["right"] == outcomes.total())
