"""fio on the same files as feedbench. Without --iomem=mmap it would be a four times too easy baseline."""

import json
import os
import shutil
import subprocess
import sys
from statistics import median

from feedbench.workloads.content import SMALL_BUFFER_BYTES

CORES = len(os.sched_getaffinity(0))


def read(train, jobs, options, alignment=1, wrapper=()):
    """Read each file whole, in requests as large as ours, and return fio's figures."""
    files = sorted(train.iterdir())
    block = min(4 << 20, *(file.stat().st_size for file in files)) // alignment * alignment
    common = f"rw=read bs={block} iomem=mmap invalidate=0 file_service_type=sequential group_reporting {options}"
    text = "\n".join(["[global]", *common.split(), f"directory={train}\n"])
    for job in range(jobs):
        text += f"[job{job}]\n" + "".join(f"filename={file.name}\n" for file in files[job::jobs] or files)
    command = [*wrapper, "fio", "--readonly", "--alloc-size=262144", "--output-format=json", "-"]
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    if done.returncode:
        sys.exit(f"fio failed: {done.stderr}")
    return json.loads(done.stdout[done.stdout.index("{") :])["jobs"][0]["read"]


def read_rate(train):
    return read(train, CORES, "openfiles=1 time_based runtime=2")["bw_bytes"]


def run(folder, verb, options, wrapper=()):
    """Run jobs in a new folder, remove that, and return fio's figures."""
    folder.mkdir()
    words = f"name=job iomem=mmap group_reporting output-format=json {options}".split()
    output = subprocess.check_output([*wrapper, "fio", f"--directory={folder}", *(f"--{word}" for word in words)])
    shutil.rmtree(folder)
    os.sync()
    return json.loads(output[output.index(b"{") :])["jobs"][0][verb]


def write(folder, files, size, options, wrapper=()):
    """Have each job write so many new files, one after another."""
    each = "openfiles=1 file_service_type=sequential create_on_open=1 fallocate=none"
    return run(folder, "write", f"rw=write nrfiles={files} filesize={size} {each} {options}", wrapper)


def write_rate(folder, files, size):
    """Write the same number of files of the same size, in requests as large as ours, with a job for each core."""
    return write(folder, max(1, files // CORES), size, f"numjobs={CORES} bs={SMALL_BUFFER_BYTES}")["bw_bytes"]


def against(table, what, pairs, share=None):
    """Give the median of our rates as a share of the median of fio's."""
    ours, baseline = (median(column) for column in zip(*pairs, strict=True))
    target = (f"{share:.0%} of fio", ours >= share * baseline) if share else ()
    rates = (
        f"{ours / 1e9:.1f} of {baseline / 1e9:.1f} GB/s"
        if baseline > 1e8
        else f"{ours:,.0f} of {baseline:,.0f} a second"
    )
    table.row(what, f"{ours / baseline:.0%} of fio ({rates})", *target)
    return baseline
