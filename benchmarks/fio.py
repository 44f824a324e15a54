"""fio on the same files as feedbench. Without --iomem=mmap it would be a four times too easy baseline."""

import json
import os
import shutil
import subprocess
import sys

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


def write_rate(folder, files, size):
    """Write the same number of files of the same size, in requests as large as ours, with a job for each core."""
    folder.mkdir()
    command = ["fio", "--name=job", f"--numjobs={CORES}", "--rw=write", f"--bs={SMALL_BUFFER_BYTES}", "--iomem=mmap"]
    command += [f"--directory={folder}", f"--nrfiles={max(1, files // CORES)}", f"--filesize={size}", "--openfiles=1"]
    command += ["--file_service_type=sequential", "--create_on_open=1", "--fallocate=none", "--group_reporting"]
    output = subprocess.check_output([*command, "--output-format=json"])
    shutil.rmtree(folder)
    return json.loads(output)["jobs"][0]["write"]["bw_bytes"]
