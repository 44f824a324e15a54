"""Two ranks with no launcher, of which rank 1 fails as MODE says: self_launched.py lightning|spawn MODE FOLDER"""

import ctypes
import os
import subprocess
import sys
import time

import torch
import torch.distributed as dist

style, mode, folder = sys.argv[1:]


def train(rank):
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    for step in range(1000):
        if step == 40 and rank == 1:
            ctypes.string_at(0) if mode == "segfault" else int("bad batch")
        dist.all_reduce(torch.ones(9))
        time.sleep(0.1)


if __name__ == "__main__" and style == "spawn":
    torch.multiprocessing.spawn(train, nprocs=2)
elif __name__ == "__main__":
    if "LOCAL_RANK" not in os.environ:
        os.environ.update(LOCAL_RANK="0", WORLD_SIZE="2")
        subprocess.Popen([sys.executable, *sys.argv], env=os.environ | {"LOCAL_RANK": "1"})
    train(int(os.environ["LOCAL_RANK"]))
