"""Hold `modelload` to real loaders: the requests and bytes that a server sees, and the time.

Give it a folder with one model.safetensors. On NFS it has to be small, such as all-MiniLM-L6-v2: a real loader's
copies of gpt2 take more mappings than user-mode Linux may have.
"""

import argparse
import contextlib
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from harness import Table, workspace
from support.beds import using
from support.storage import Storage

# The Makefile puts two releases here. From 0.17 on, the streamer uses direct I/O.
STREAMERS = Path(sys.prefix, "streamers")
# Each prints the seconds that it took, and reads as vLLM does.
_PRELUDE = """
import os, sys, threading, time, torch, safetensors, safetensors.torch
sys.path.insert(0, sys.argv[2])
from runai_model_streamer import SafetensorsStreamer
torch.set_num_threads(1)
path = sys.argv[1]
with open(path, "rb") as file:
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
# It stands for the GPU's memory, which a server has allocated before it loads.
gpu = torch.ones(256 << 20, dtype=torch.uint8)
def take(tensor):
    for part in tensor.reshape(-1).view(torch.uint8).split(len(gpu)):
        gpu[: len(part)].copy_(part)
def mapped():
    with safetensors.safe_open(path, "pt") as file:
        for name in file.keys():
            take(file.get_tensor(name))
def blocks():
    with open(path, "rb") as file:
        while file.read(16 << 20):
            pass
def streamed():
    with SafetensorsStreamer() as streamer:
        streamer.stream_file(path)
        for _, tensor in streamer.get_tensors():
            take(tensor)
started = time.monotonic()
"""
REAL = {
    "mmap": "mapped()",
    "prefetch": "threading.Thread(target=blocks, daemon=True).start(); mapped()",
    "read": "safetensors.torch.load(open(path, 'rb').read())",
    "parallel": "streamed()",
    "direct": "streamed()",
}


def compare(table, where, cli, folder, counts, timed):
    """`counts` returns the server's requests and bytes so far."""
    for method, code in REAL.items():
        program = f"{_PRELUDE}{code}\nprint(time.monotonic() - started)"
        streamer = STREAMERS / ("0.16.1" if method == "parallel" else "0.18.0")
        command = [*cli.wrapper, sys.executable, "-c", program, f"{folder}/model.safetensors", streamer]
        trials = []
        for _ in range(3 if timed else 1):
            first, real_s = counts(), float(subprocess.check_output(command, text=True).split()[-1])
            second, job = counts(), cli.run(f"modelload run --method {method} --model-dir", folder)
            trials.append(
                [
                    [*np.subtract(second, first), real_s],
                    [*np.subtract(counts(), second), job.metrics["time_to_ready_s"]],
                ]
            )
        real, ours = np.median(trials, axis=0)
        rows = [("requests", ours[0], real[0], 0.1), ("MB", ours[1] / 1e6, real[1] / 1e6, 0.1)]
        for name, own, theirs, most in [*rows, *[("seconds", ours[2], real[2], 0.2)] * timed]:
            measured = f"{own:,.1f} and {theirs:,.1f}"
            table.row(
                f"{method} on {where}: {name}", measured, f"{most:.0%} apart", bool(abs(own / theirs - 1) <= most)
            )


def on_fuse(latency_s, table, model):
    with (
        workspace("/var/tmp") as (cli, scratch),
        contextlib.closing(
            Storage(shutil.copytree(model, scratch / "model"), scratch / "fuse", cached=True, read_latency=latency_s)
        ) as storage,
    ):

        def counts():
            reads = storage.calls("read")
            return len(reads), sum(call.size for call in reads)

        compare(table, f"FUSE at {1000 * latency_s:g} ms", cli, storage.path, counts, timed=True)


def on_nfs(table, model):
    with workspace("/var/tmp") as (cli, _), using.started("nfs") as bed:
        shutil.copy(model / "model.safetensors", bed.export)
        (bed.export / "model.safetensors").chmod(0o644)
        compare(table, "NFS", using.on(bed, cli), bed.folder, lambda: (bed.served_reads(), bed.served_bytes()), False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    beds = {"fuse": partial(on_fuse, 0.02), "quick-fuse": partial(on_fuse, 0.004), "nfs": on_nfs}
    parser.add_argument("model", type=Path)
    parser.add_argument("--beds", nargs="*", choices=beds, default=list(beds))
    args, table = parser.parse_args(), Table()
    for name in args.beds:
        beds[name](table, args.model)
    sys.exit(bool(table.missed))


if __name__ == "__main__":
    main()
