"""The KV cache benchmark's CPU and memory, beside upstream's script, and its bytes against the kernel's counters."""

import json
import shlex
import shutil
import subprocess
import sys
import time

import cpu_cost
import psutil
from harness import workspace

# Upstream's script needs 1.5 GB of memory even for this.
SETTING = (
    "--model tiny-1b --num-users 4 --gpu-mem-gb 0 --cpu-mem-gb 0 --max-concurrent-allocs 2 --generation-mode none "
    "--seed 42 --storage-capacity-gb 4"
)
UNIT_S, OPTION_S = 5, 20


def ours(cli, folder):
    def work(length, wrapper):
        job = cli.start(f"kvcache run {SETTING} -d {UNIT_S * length} --cache-dir", folder, wrapper=wrapper).finish()
        assert not job.code, job.result
        shutil.rmtree(folder)
        return job.metrics["read_bytes"] + job.metrics["written_bytes"]

    return work


def upstream(checkout, scratch):
    def work(length, wrapper):
        script, output = checkout / "kv_cache_benchmark/kv-cache.py", scratch / "upstream.json"
        words = [*shlex.split(SETTING), "--duration", str(UNIT_S * length), "--config", script.with_name("config.yaml")]
        words += ["--cache-dir", scratch / "theirs", "--output", output]
        subprocess.run([*wrapper, sys.executable, script, *words], cwd=scratch, check=True, capture_output=True)
        shutil.rmtree(scratch / "theirs")
        figures = json.loads(output.read_text())["summary"]["cache_stats"]
        return 2**30 * sum(figures[f"tier_storage_kv_bytes_{verb}_gb"] for verb in ("read", "written"))

    return work


def option(table, cli, folder, number):
    subprocess.run(["sync"], check=True)
    before, started = psutil.disk_io_counters(), time.monotonic()
    job = cli.run(f"kvcache run --option {number} --trials 1 -d {OPTION_S} --cache-dir", folder)
    after = psutil.disk_io_counters()
    assert not job.code, job.result
    shutil.rmtree(folder)
    rss = max(rank["rss_bytes"] or 0 for event in job.all("progress") for rank in event["ranks"])
    table.row(f"KV cache option {number}, memory", f"{rss / 1e6:.0f} MB a rank", "300 MB", rss < 300e6)
    for verb, name, counter in (("read", "read_bytes", "read_bytes"), ("written", "written_bytes", "write_bytes")):
        reported, counted = job.metrics[name], getattr(after, counter) - getattr(before, counter)
        # Option 2 may serve all of a short run's reads from its RAM tier.
        if reported:
            measured = f"{reported / 1e9:.1f} GB in {time.monotonic() - started:.0f} s, {reported / counted - 1:+.2%}"
            table.row(f"  {verb}, against the block counters", measured, "2%", abs(reported / counted - 1) <= 0.02)


def run(table, disk, checkout):
    with workspace(disk) as (cli, scratch):
        works = {"ours": ours(cli, scratch / "ours")} | ({"upstream": upstream(checkout, scratch)} if checkout else {})
        costs = cpu_cost.medians(works)
        measured = f"{costs['ours']:.2f}" + (f", against upstream's {costs['upstream']:.2f}" if checkout else "")
        table.row("KV cache, CPU-s per GB", measured, "0.2", costs["ours"] <= 0.2)
        for number in (1, 2, 3):
            option(table, cli, scratch / "ours", number)
