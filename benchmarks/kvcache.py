"""The KV cache's CPU and memory, beside fio and upstream's script, and its bytes against the kernel's counters."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import cpu_cost
import fio
import psutil

# Upstream's script needs 1.5 GB of memory even for this.
SETTING = (
    "--model tiny-1b --num-users 4 --gpu-mem-gb 0 --cpu-mem-gb 0 --max-concurrent-allocs 2 --generation-mode none "
    "--seed 42 --storage-capacity-gb 4"
)
UNIT_S, OPTION_S = 5, 8
# What fio moves in a unit of length, in files as large as a usual entry.
FIO_FILES, ENTRY_BYTES = 8, 256 << 20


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


def fio_costs(folder):
    """Return what a GB of synced writes and of cold reads costs fio, in requests of our sizes."""

    def writes(length, wrapper):
        return fio.write(folder / "new", FIO_FILES * length, ENTRY_BYTES, "bs=256k fsync_on_close=1", wrapper)[
            "io_bytes"
        ]

    def reads(length, wrapper):
        return fio.read(folder / "old", 1, f"openfiles=1 invalidate=1 loops={length}", wrapper=wrapper)["io_bytes"]

    (folder / "old").mkdir()
    for number in range(FIO_FILES):
        (folder / "old" / str(number)).write_bytes(os.urandom(ENTRY_BYTES))
    os.sync()
    return cpu_cost.medians({"written": writes, "read": reads}, long=3)


def option(table, cli, folder, number, by_fio=None):
    """Without `by_fio` it uses direct I/O."""
    runs = []

    def work(length, wrapper):
        os.sync()
        before = psutil.disk_io_counters()
        line = f"kvcache run --option {number} --trials 1 -d {OPTION_S * length} {'--o-direct' * (not by_fio)}"
        job = cli.start(line, "--cache-dir", folder, wrapper=wrapper).finish()
        assert not job.code, job.result
        runs.append((job, before, psutil.disk_io_counters()))
        shutil.rmtree(folder)
        return job.metrics["read_bytes"] + job.metrics["written_bytes"]

    cost = cpu_cost.cost(work, long=3)
    (short, _, _), (job, before, after) = runs
    if not by_fio:
        return table.row(f"KV cache option {number}, direct, CPU-s per GB", f"{cost:.3f}", "0.1", cost <= 0.1)
    moved = {verb: job.metrics[f"{verb}_bytes"] - short.metrics[f"{verb}_bytes"] for verb in by_fio}
    mixed = sum(by_fio[verb] * moved[verb] for verb in moved) / sum(moved.values())
    cpu_cost.against(table, "  buffered", cost, mixed, "fio's mix,", 1)
    for verb, counter in (("read", "read_bytes"), ("written", "write_bytes")):
        # Option 2 may serve all of a short run's reads from its RAM tier.
        if reported := job.metrics[f"{verb}_bytes"]:
            apart = reported / (getattr(after, counter) - getattr(before, counter)) - 1
            measured = f"{reported / 1e9:.1f} GB, {apart:+.2%}"
            table.row(f"  {verb}, against the block counters", measured, "2%", abs(apart) <= 0.02)
    rss = max(rank["rss_bytes"] or 0 for event in job.all("progress") for rank in event["ranks"])
    return table.row("  memory", f"{rss / 1e6:.0f} MB a rank", "300 MB", rss < 300e6)


def run(table, cli, scratch, checkout):
    if checkout:
        costs = cpu_cost.medians({"ours": ours(cli, scratch / "ours"), "upstream": upstream(checkout, scratch)})
        cpu_cost.against(table, "KV cache, 4 users, CPU-s per GB", costs["ours"], costs["upstream"], "upstream's")
    by_fio = fio_costs(scratch)
    for number in (1, 2, 3):
        option(table, cli, scratch / "ours", number)
        option(table, cli, scratch / "ours", number, by_fio)
