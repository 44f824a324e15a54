"""Kills one of a run's processes at a random moment, again and again. Exits with 1 if anything is left wrong."""

import argparse
import contextlib
import json
import random
import shutil
import sys
import time
from collections import Counter

import psutil
from console import Tty
from harness import Table, workspace
from support.waiting import wait_for

from feedbench.workloads import manifest

FILES = 3000
SMALL = f"-p dataset.record_length_bytes=100000 dataset.num_files_train={FILES}"
JOBS = {
    "datagen": f"training datagen -m retinanet -np 2 {SMALL} -dd",
    "training": f"training run -m retinanet -na 2 {SMALL} train.epochs=1 train.computation_time=0.015 metric.au=0 -dd",
    "checkpointing": "checkpointing run -m llama3-8b -np 2 -ncw 2 -ncr 2 -p model.num_layers=1 "
    "model.transformer.hidden_size=128 checkpoint.time_between_checkpoints=0.1 -cf",
}
VICTIMS = {
    "console": lambda words: "bin/feedbench" in words,
    "supervisor": lambda words: "engine.supervisor" in words,
    "probe": lambda words: "engine.probe" in words,
    "launcher": lambda words: "mpiexec" in words or "hydra" in words,
    "rank": lambda words: "engine.rank" in words and "mpiexec" not in words,
}


def named(cli, victim):
    found = []
    for process in cli.processes():
        with contextlib.suppress(psutil.Error):
            found += [process] if VICTIMS[victim](" ".join(process.cmdline())) else []
    return found


def once(cli, scratch, data, job, victim, noise):
    """Returns the run's status, or raises."""
    folder = data if job == "training" else scratch / "new"
    with contextlib.closing(Tty(cli, [*JOBS[job].split(), folder], (80, 24))) as tty:
        while not named(cli, victim) and not list(cli.results.glob("feedbench/*/result.json")):
            tty.drain(0.01)
        tty.drain(noise.uniform(0, 1.5))
        with contextlib.suppress(IndexError, psutil.Error):
            noise.choice(named(cli, victim)).kill()
        deadline = time.monotonic() + 30
        while cli.processes("feedbench.engine") and time.monotonic() < deadline:
            tty.drain(0.05)
    time.sleep(0.3)
    wait_for(lambda: not cli.processes(), "no orphan", 30)
    status = "not started"
    for run in cli.run("runs").result["runs"]:
        status = run["status"]
        assert cli.run("report", run["run_dir"], "--csv", scratch / "r.csv").code == 0, "the run folder does not open"
        if status in ("passed", "completed", "inconclusive"):
            with open(f"{run['run_dir']}/result.json") as file:
                assert whole(job, json.load(file)["metrics"], folder), "a false success"
    if job == "datagen" and (folder / "retinanet" / manifest.COMPLETE).exists():
        assert cli.run("training verify -m retinanet -dd", folder).code == 0, "a dataset is wrongly marked complete"
    shutil.rmtree(scratch / "new", ignore_errors=True)
    return status


def whole(job, metrics, folder):
    if job == "datagen":
        return (folder / "retinanet" / manifest.COMPLETE).exists()
    if job == "training":
        return metrics["read_bytes"] == FILES // 48 * 48 * 316 * 316
    return (
        metrics["read_bytes"]
        == sum(path.stat().st_size for path in folder.rglob("*.pt"))
        == 2 * metrics["checkpoint_bytes"]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    args, table, outcomes, problems = parser.parse_args(), Table(), Counter(), 0
    noise = random.Random(args.seed)
    with workspace(None) as (maker, data):
        maker.run(JOBS["datagen"], data / "data")
        for number in range(args.kills):
            job, victim = list(JOBS)[number % 3], list(VICTIMS)[number % 5]
            with workspace(None) as (cli, scratch):
                try:
                    outcomes[once(cli, scratch, data / "data", job, victim, noise)] += 1
                except AssertionError as problem:
                    problems += 1
                    left = [" ".join(process.cmdline())[:100] for process in cli.processes()]
                    print(f"Kill {number}, the {victim} in {job}: {problem} {left}", flush=True)
    table.row("Outcomes", ", ".join(f"{count} {status}" for status, count in outcomes.most_common()))
    table.row(f"{args.kills} kills: orphans, false successes, damage", str(problems), "0", not problems)
    sys.exit(bool(table.missed))


if __name__ == "__main__":
    main()
